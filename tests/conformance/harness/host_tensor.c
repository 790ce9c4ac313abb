#include "harness/host_tensor.h"

#include <math.h>
#include <string.h>

enum {
    FENCE_BYTES = 4096
};

tensor_placement random_aligned_placement(generator *random, bool column_major) {
    tensor_placement placement = {.column_major = column_major, .align_strides = true};
    placement.offset = ALIGNMENT * (int)random_between(random, 0, 3);
    placement.line_gap = random_chance(random, 0.4) ? (int)random_between(random, 1, 24) : 0;
    placement.batch_gap = random_chance(random, 0.3) ? (int)random_between(random, 1, 99) : 0;
    placement.interleave_batches = random_chance(random, 0.15);
    placement.drop_unit_batch = random_chance(random, 0.3);
    placement.null_if_empty = random_chance(random, 0.5);
    return placement;
}

tensor_placement random_unaligned_placement(generator *random, bool column_major) {
    tensor_placement placement = random_aligned_placement(random, column_major);
    placement.align_strides = random_chance(random, 0.25);
    placement.element_gap = random_chance(random, 0.25) ? (int)random_between(random, 1, 2) : 0;
    placement.stray_unit_strides = random_chance(random, 0.5);
    if (placement.align_strides || random_chance(random, 0.6))
        placement.offset += (int)random_between(random, 1, 7);
    else
        placement.line_gap |= 1;
    return placement;
}

tensor_placement random_placement(generator *random) {
    bool column_major = random_chance(random, 0.3);
    return random_chance(random, 0.5) ? random_aligned_placement(random, column_major)
                                      : random_unaligned_placement(random, column_major);
}

// Returns the elements from the first to the last.
static int64_t lay_out_dense(host_tensor *tensor) {
    const tensor_placement *placement = &tensor->placement;
    const int64_t shape[] = {placement->heads ? placement->heads : tensor->pattern.batch,
                             tensor->pattern.rows, tensor->pattern.columns};
    const int line_axis = placement->column_major ? 2 : 1;
    const int middle = placement->interleave_batches ? 0 : line_axis;
    const int inner_to_outer[] = {3 - line_axis, middle, line_axis - middle};
    const int gaps[] = {placement->line_gap, placement->batch_gap, placement->line_gap};
    int64_t multiple = placement->align_strides ? ALIGNMENT / (int64_t)ref_size(tensor->dtype) : 1;
    int64_t stride = 1 + placement->element_gap;
    int64_t span = 1;
    for (int i = 0; i < 3; i++) {
        int axis = inner_to_outer[i];
        tensor->strides[axis] = placement->broadcast[axis] ? 0 : stride;
        if (shape[axis] == 1 && placement->stray_unit_strides)
            tensor->strides[axis] = 3 * (int64_t)axis;
        span += (shape[axis] - 1) * tensor->strides[axis];
        if (!placement->broadcast[axis])
            stride = round_up(stride * shape[axis] + gaps[i], multiple);
    }
    if (placement->heads) {
        tensor->group_stride = stride;
        span += (tensor->pattern.batch / placement->heads - 1) * stride;
    }
    tensor->stored_count = ref_element_count(&tensor->pattern);
    return tensor->stored_count ? span : 0;
}

static int64_t lay_out_blocks(arena *owner, host_tensor *tensor) {
    int64_t entries = ref_mask_size(&tensor->pattern);
    tensor->block_numbers = ARENA_NEW(owner, int64_t, entries);
    tensor->mask_indices = ARENA_NEW(owner, int64_t, entries);
    for (int64_t i = 0; i < entries; i++) {
        tensor->block_numbers[i] = tensor->pattern.mask[i] ? tensor->block_count : -1;
        if (tensor->pattern.mask[i])
            tensor->mask_indices[tensor->block_count++] = i;
    }
    tensor->stored_count = tensor->block_count * ref_block_height(&tensor->pattern) *
                           ref_block_width(&tensor->pattern);
    return tensor->stored_count;
}

host_tensor *host_tensor_create(arena *owner, const char *name, tensor_role role, blksp_dtype dtype,
                                ref_pattern pattern, tensor_placement placement) {
    host_tensor *tensor = ARENA_NEW(owner, host_tensor, 1);
    *tensor =
        (host_tensor){.name = name, .dtype = dtype, .pattern = pattern, .placement = placement};
    int64_t span = pattern.block ? lay_out_blocks(owner, tensor) : lay_out_dense(tensor);
    size_t element_size = ref_size(dtype);
    tensor->offset = FENCE_BYTES + (size_t)placement.offset * element_size;
    tensor->size = tensor->offset + (size_t)span * element_size + FENCE_BYTES;
    tensor->bytes = ARENA_NEW(owner, uint8_t, tensor->size);
    memset(tensor->bytes, role == INPUT ? POISON_BYTE : OUTPUT_FENCE_BYTE, tensor->size);
    for (tensor_cursor at = {0}; role == OUTPUT && host_tensor_next(tensor, &at);)
        memset(tensor->bytes + at.offset, POISON_BYTE, element_size);
    return tensor;
}

host_tensor *host_tensor_copy(arena *owner, const host_tensor *tensor) {
    host_tensor *copy = arena_copy(owner, tensor, sizeof *tensor);
    copy->bytes = arena_copy(owner, tensor->bytes, tensor->size);
    return copy;
}

uint8_t *host_tensor_at(const host_tensor *tensor, int64_t batch, int64_t row, int64_t column) {
    int64_t heads = tensor->placement.heads;
    int64_t group = heads ? batch / heads : 0;
    int64_t index = group * tensor->group_stride + (batch - group * heads) * tensor->strides[0] +
                    row * tensor->strides[1] + column * tensor->strides[2];
    if (tensor->block_numbers) {
        int64_t number =
            tensor->block_numbers[ref_mask_index(&tensor->pattern, batch, row, column)];
        if (number < 0)
            return NULL;
        int64_t height = ref_block_height(&tensor->pattern),
                width = ref_block_width(&tensor->pattern);
        index = tensor->pattern.block & BLKSP_COLUMN_MAJOR
                    ? (number * width + column % width) * height + row % height
                    : (number * height + row % height) * width + column % width;
    }
    return tensor->bytes + tensor->offset + (size_t)index * ref_size(tensor->dtype);
}

// Moves to the start of the next row of a dense tensor, or of a block.
static void start_row(const host_tensor *tensor, tensor_cursor *at) {
    const ref_pattern *pattern = &tensor->pattern;
    int64_t height = ref_block_height(pattern), width = ref_block_width(pattern);
    bool compressed = tensor->mask_indices != NULL;
    at->left_in_row = compressed ? width : pattern->columns;
    int64_t rows_visited = at->visited / at->left_in_row;
    if (compressed) {
        int64_t entry = tensor->mask_indices[rows_visited / height];
        int64_t block_row = entry / ref_block_columns(pattern);
        at->batch = block_row / ref_block_rows(pattern);
        at->row = block_row % ref_block_rows(pattern) * height + rows_visited % height;
        at->column = entry % ref_block_columns(pattern) * width;
    } else {
        at->batch = rows_visited / pattern->rows;
        at->row = rows_visited % pattern->rows;
        at->column = 0;
    }
    at->index = (at->batch * pattern->rows + at->row) * pattern->columns + at->column;
    at->offset = (size_t)(host_tensor_at(tensor, at->batch, at->row, at->column) - tensor->bytes);
}

bool host_tensor_next(const host_tensor *tensor, tensor_cursor *at) {
    if (at->visited == tensor->stored_count)
        return false;
    if (at->left_in_row == 0) {
        start_row(tensor, at);
    } else {
        at->column++;
        at->index++;
        int block = tensor->pattern.block;
        int64_t in_block = block & BLKSP_COLUMN_MAJOR ? BLKSP_BLOCK_HEIGHT(block) : 1;
        at->offset += ref_size(tensor->dtype) * (size_t)(block ? in_block : tensor->strides[2]);
    }
    at->visited++;
    at->left_in_row--;
    at->overhang = at->row >= tensor->pattern.rows || at->column >= tensor->pattern.columns;
    return true;
}

static double with_random_sign(generator *random, double magnitude) {
    return magnitude * (1 - 2 * (double)(random_bits(random) & 1));
}

void fill_whole_numbers(host_tensor *tensor, generator *random, int64_t bound) {
    for (tensor_cursor at = {0}; host_tensor_next(tensor, &at);) {
        double value =
            at.overhang ? 0 : with_random_sign(random, (double)random_between(random, 1, bound));
        ref_store(tensor->dtype, value, tensor->bytes + at.offset);
    }
}

void fill_reals(host_tensor *tensor, generator *random, double bound) {
    for (tensor_cursor at = {0}; host_tensor_next(tensor, &at);) {
        double value =
            at.overhang ? 0 : with_random_sign(random, bound * (1 + random_fraction(random)) / 2);
        ref_store(tensor->dtype, value, tensor->bytes + at.offset);
    }
}

void fill_bits(host_tensor *tensor, generator *random) {
    for (tensor_cursor at = {0}; host_tensor_next(tensor, &at);) {
        uint64_t bits = at.overhang ? 0 : random_bits(random);
        if (tensor->dtype == BLKSP_BOOL)
            tensor->bytes[at.offset] = bits & 1;
        else
            memcpy(tensor->bytes + at.offset, &bits, ref_size(tensor->dtype));
    }
}

void fill_constant(host_tensor *tensor, double value) {
    for (tensor_cursor at = {0}; host_tensor_next(tensor, &at);)
        ref_store(tensor->dtype, at.overhang ? 0 : value, tensor->bytes + at.offset);
}

// A maximum may pass over NaN, and a cast to an integer makes it 0, so some of it is finite. As an
// index, 1 is mostly good and 100 mostly bad.
static double garbage(blksp_dtype dtype, const tensor_cursor *at) {
    static const double floats[] = {NAN, 30000, -INFINITY}, integers[] = {1, 100, 1};
    int64_t choice = (at->row + at->column) % COUNT_OF(floats);
    return dtype == BLKSP_BOOL ? 1 : ref_is_floating(dtype) ? floats[choice] : integers[choice];
}

const host_tensor *with_soiled_overhang(arena *owner, const host_tensor *tensor) {
    const ref_pattern *pattern = &tensor->pattern;
    if (!pattern->block || (pattern->rows % ref_block_height(pattern) == 0 &&
                            pattern->columns % ref_block_width(pattern) == 0))
        return tensor;
    host_tensor *copy = host_tensor_copy(owner, tensor);
    for (tensor_cursor at = {0}; host_tensor_next(copy, &at);)
        if (at.overhang && ref_load(copy->dtype, copy->bytes + at.offset) == 0)
            ref_store(copy->dtype, garbage(copy->dtype, &at), copy->bytes + at.offset);
    return copy;
}

ref_matrix host_tensor_matrix(arena *owner, const host_tensor *tensor, bool transpose) {
    const ref_pattern *pattern = &tensor->pattern;
    double *values = ARENA_NEW(owner, double, ref_element_count(pattern));
    for (tensor_cursor at = {0}; host_tensor_next(tensor, &at);) {
        int64_t mirrored = (at.batch * pattern->columns + at.column) * pattern->rows + at.row;
        if (!at.overhang)
            values[transpose ? mirrored : at.index] =
                ref_load(tensor->dtype, tensor->bytes + at.offset);
    }
    return (ref_matrix){transpose ? transposed_pattern(owner, pattern) : *pattern, values};
}
