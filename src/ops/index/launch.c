// Choosing between the walks of strips.h and bands.h, and launching their kernels.
#include <string.h>

#include "base/error.h"
#include "base/host.h"
#include "layout/layout.h"
#include "ops/index/call.h"

enum {
    BANDS = 4,        // Fixed by bands.h.
    BITMAP_BITS = 32, // Likewise.
    QUAD = 4,         // The fewest columns of a strip.
    // A strip of fewer elements leaves most of its work-group idle.
    SMALLEST_MEAN_STRIP = 256,
    SMALLEST_MEAN_COLUMN_STRIP = 2048,
    // Each round over a line reads all of its source again.
    MOST_MEAN_ROUNDS = 4,
    // The indices that one work-group may have to read while the others have long finished.
    MOST_STRIP_WORK = 1 << 21,
    // Columns are often few and long, so their strips get no more than this or a fair share.
    SMALL_STRIP_WORK = 1 << 15
};

bsp_kernel_spec bsp_index_spec(const char *file, const char *entry, blksp_dtype index, int threads,
                               int in_flight) {
    bsp_kernel_spec spec = {.file = file, .entry = entry};
    bsp_define(&spec, "THREADS", threads);
    bsp_define(&spec, "IN_FLIGHT", in_flight);
    bsp_define(&spec, "INDEX_BYTES", (int64_t)blksp_dtype_size(index));
    bsp_define(&spec, "INDEX_IS_SIGNED", index != BLKSP_U8);
    return spec;
}

// Block rows or block columns, over all batches.
static int64_t block_lines(const blksp_layout_info *info, int axis) {
    return info->shape.batch * (axis == 2 ? info->block_rows : info->block_columns);
}

static int64_t blocks_along(const blksp_layout_info *info, int axis) {
    return axis == 2 ? info->block_columns : info->block_rows;
}

// The stored elements of a line, if `info`'s are spread over the lines of `covered`.
static int64_t mean_line(const blksp_layout_info *info, const blksp_layout_info *covered,
                         int axis) {
    return info->block_count * info->shape.block / block_lines(covered, axis);
}

static int64_t longest_possible_line(const blksp_layout_info *info, int axis) {
    return bsp_min(blocks_along(info, axis), info->block_count) * info->shape.block;
}

static int64_t most_strip_work(const bsp_index_call *call) {
    int64_t share = bsp_stored_elements(&call->index) / call->context->traits.info.compute_units;
    return call->arguments.axis == 1 ? bsp_min(bsp_max(share, SMALL_STRIP_WORK), MOST_STRIP_WORK)
                                     : MOST_STRIP_WORK;
}

bool bsp_index_choose_strips(bsp_index_call *call, int64_t elements, bool limited,
                             int least_columns) {
    const blksp_layout_info *index = &call->index.layout->info, *indexed = &call->indexed->info;
    const blksp_layout_info *output = &call->output.layout->info;
    int axis = call->arguments.axis, block = output->shape.block;
    int alignments = call->index.alignment | call->source.alignment | call->output.alignment;
    if (axis == 0 || alignments != BSP_WIDEST_UNIT || call->output.bytes == 0 ||
        blocks_along(indexed, axis) > MAP_BLOCKS || blocks_along(index, axis) > MAP_BLOCKS)
        return false;
    int64_t held = limited ? mean_line(indexed, indexed, axis) : 0;
    int64_t line = bsp_max(held, mean_line(index, output, axis));
    int64_t lines = axis == 1 ? bsp_min(least_columns, block) : 1;
    if (axis == 1 ? lines * bsp_max(held, block) > elements : held > MOST_MEAN_ROUNDS * elements)
        return false;
    while (lines < block && 2 * lines * line <= elements)
        lines *= 2;
    if (lines * line < (axis == 1 ? SMALLEST_MEAN_COLUMN_STRIP : SMALLEST_MEAN_STRIP))
        return false;
    int64_t longest_round = (axis == 1 ? QUAD : 1) * longest_possible_line(indexed, axis);
    int64_t rounds = limited ? bsp_ceil_div(longest_round, elements) : 1;
    if (rounds * lines * longest_possible_line(index, axis) > most_strip_work(call))
        return false;
    call->arguments.lines_shift = bsp_log2(lines);
    return true;
}

// column_offsets, row_indices and column_blocks.
static int32_t *list_columns(const void *user, size_t *count) {
    const blksp_layout_info *info = user;
    size_t offsets = (size_t)block_lines(info, 1) + 1, blocks = (size_t)info->block_count;
    *count = offsets + 2 * blocks;
    int32_t *words = bsp_allocate(*count, sizeof *words);
    if (words && blocks > 0) {
        memcpy(words, info->column_offsets, offsets * sizeof *words);
        memcpy(words + offsets, info->row_indices, blocks * sizeof *words);
        memcpy(words + offsets + blocks, info->column_blocks, blocks * sizeof *words);
    }
    return words;
}

static blksp_status own_table(blksp_context *context, const blksp_layout *layout,
                              bsp_table_lister *list, bsp_memory *out) {
    bsp_table_recipe recipe = {.list = list, .user = &layout->info};
    return bsp_layout_pair_table(context, layout, layout, &recipe, out);
}

static blksp_status line_table(const bsp_index_call *call, const blksp_layout *layout,
                               bsp_memory *out) {
    return call->arguments.axis == 1 ? own_table(call->context, layout, list_columns, out)
                                     : bsp_layout_table(call->context, layout, BSP_TABLE_ROWS, out);
}

static int64_t bitmap_entries(const blksp_layout_info *info) {
    return info->shape.batch * info->block_rows * bsp_ceil_div(info->block_columns, BITMAP_BITS);
}

// A bitmap grows with the grid, so it must have no more entries than the rows' table has words.
static bool suits_bitmap(const blksp_layout_info *info) {
    return info->block_count > 0 &&
           bitmap_entries(info) <= info->block_count + info->shape.batch * info->block_rows;
}

static int32_t *list_bitmap(const void *user, size_t *count) {
    const blksp_layout_info *info = user;
    *count = 2 * (size_t)bitmap_entries(info);
    uint32_t *words = bsp_allocate(*count, sizeof *words);
    int64_t row_entries = bsp_ceil_div(info->block_columns, BITMAP_BITS);
    for (int64_t row = 0; words && row < info->shape.batch * info->block_rows; row++) {
        for (int32_t block = info->row_offsets[row]; block < info->row_offsets[row + 1]; block++) {
            int32_t column = info->column_indices[block];
            uint32_t *entry = words + 2 * (row * row_entries + column / BITMAP_BITS);
            if (entry[0] == 0)
                entry[1] = (uint32_t)block;
            entry[0] |= UINT32_C(1) << column % BITMAP_BITS;
        }
    }
    return (int32_t *)words;
}

static blksp_status launch(const bsp_index_call *call, const bsp_kernel *kernel, int64_t groups,
                           int threads, index_call shapes, bsp_memory index_table,
                           bsp_memory indexed_table) {
    const bsp_argument arguments[] = {BSP_ARGUMENT(shapes),
                                      BSP_ARGUMENT(call->index.memory),
                                      BSP_ARGUMENT(index_table),
                                      BSP_ARGUMENT(indexed_table),
                                      BSP_ARGUMENT(call->source.memory),
                                      BSP_ARGUMENT(call->output.memory),
                                      BSP_ARGUMENT(call->cells),
                                      BSP_ARGUMENT(call->report)};
    return bsp_kernel_launch(call->context, kernel,
                             &(bsp_launch){groups, threads, arguments, BSP_COUNT(arguments)});
}

blksp_status bsp_index_launch_strips(const bsp_index_call *call, const bsp_kernel *kernel) {
    const blksp_layout_info *output = &call->output.layout->info;
    int64_t lines = block_lines(output, call->arguments.axis) * output->shape.block;
    bsp_memory index_table, indexed_table;
    BSP_TRY(line_table(call, call->index.layout, &index_table));
    BSP_TRY(line_table(call, call->indexed, &indexed_table));
    return launch(call, kernel, lines >> call->arguments.lines_shift, call->threads,
                  call->arguments, index_table, indexed_table);
}

blksp_status bsp_index_launch_bands(const bsp_index_call *call, const bsp_kernel_spec *spec,
                                    const bsp_matrix *covered) {
    int64_t groups = bsp_ceil_div(bsp_stored_elements(covered), BANDS * BSP_MOVEMENT_THREADS);
    if (groups == 0)
        return BLKSP_OK;
    bsp_memory index_table, indexed_table = NULL;
    BSP_TRY(
        bsp_layout_table(call->context, call->index.layout, BSP_TABLE_COORDINATES, &index_table));
    const blksp_layout *indexed = call->indexed;
    index_call shapes = call->arguments;
    shapes.has_bitmap = indexed && suits_bitmap(&indexed->info);
    if (shapes.has_bitmap)
        BSP_TRY(own_table(call->context, indexed, list_bitmap, &indexed_table));
    else if (indexed)
        BSP_TRY(bsp_layout_table(call->context, indexed, BSP_TABLE_ROWS, &indexed_table));
    const bsp_kernel *kernel;
    BSP_TRY(bsp_kernel_get(call->context, spec, &kernel));
    return launch(call, kernel, groups, BSP_MOVEMENT_THREADS, shapes, index_table, indexed_table);
}
