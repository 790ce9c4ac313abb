#include "ops/experts/layer.h"

#include "base/error.h"
#include "base/host.h"
#include "ops/elementwise/view.h"
#include "plan/reuse.h"

#include <math.h>

enum {
    THREADS = BSP_MOVEMENT_THREADS,
    SMALLEST_CHUNK = 4 * THREADS,
    MOST_CHUNKS = 128, // Each reads the counts of all.
    ROWS_IN_FLIGHT = 8,
    ALIGNMENT = 256,
    // From these, gathering a row for every tile that reads it costs more than copying it once.
    COPY_HIDDEN = 4096,
    COPY_GROUP_ROWS = 64,
};

#define MOST_SCRATCH_BYTES 0x1p56

_Static_assert(MOST_EXPERTS == BLKSP_MAX_GROUPS, "the sort must have a counter for each expert");

bsp_kernel_spec bsp_experts_sort_spec(void) {
    bsp_kernel_spec spec = {
        .file = "kernels/experts/sort.cl", .entry = "experts_sort", .serial_on_cpu = true};
    bsp_define(&spec, "THREADS", THREADS);
    return spec;
}

bsp_kernel_spec bsp_experts_combine_spec(blksp_dtype dtype, int unit_bytes) {
    bsp_kernel_spec spec =
        bsp_movement_spec("kernels/experts/combine.cl", "experts_combine", ROWS_IN_FLIGHT);
    bsp_define_floats(&spec, dtype, unit_bytes);
    return spec;
}

bsp_kernel_spec bsp_experts_copy_spec(blksp_dtype dtype, int unit_bytes) {
    bsp_kernel_spec spec =
        bsp_movement_spec("kernels/experts/copy_rows.cl", "experts_copy_rows", 1);
    bsp_define_floats(&spec, dtype, unit_bytes);
    return spec;
}

experts_view bsp_experts_view(const bsp_matrix *matrix) {
    i64 size = (i64)blksp_dtype_size(matrix->dtype);
    return (experts_view){(i64)matrix->offset, matrix->row_stride * size,
                          matrix->column_stride * size};
}

int bsp_experts_unit_bytes(const bsp_matrix *matrix) {
    return bsp_has_wide_units(matrix) ? BSP_WIDEST_UNIT : (int)blksp_dtype_size(matrix->dtype);
}

// What is too large gets a size that cannot overflow, and is refused with the total.
static bsp_matrix reserve(bsp_layer *layer, const char *name, blksp_dtype dtype, int64_t rows,
                          int64_t columns) {
    double bytes = (double)rows * (double)columns * (double)blksp_dtype_size(dtype);
    const bsp_matrix matrix = {.name = name,
                               .dtype = dtype,
                               .batch = 1,
                               .rows = rows,
                               .columns = columns,
                               .row_stride = rows > 1 ? columns : 0,
                               .column_stride = columns > 1,
                               .bytes = (size_t)fmin(bytes, MOST_SCRATCH_BYTES),
                               .offset = (size_t)fmin(layer->own_bytes, MOST_SCRATCH_BYTES),
                               .alignment = BSP_WIDEST_UNIT};
    layer->own_bytes += ceil(bytes / ALIGNMENT) * ALIGNMENT;
    return matrix;
}

bsp_matrix bsp_layer_reserve(bsp_layer *layer, const char *name, int64_t columns) {
    const bsp_experts_call *call = &layer->call;
    return reserve(layer, name, call->tensors[BSP_EXPERTS_X].dtype, call->tokens * call->top,
                   columns);
}

bsp_matrix bsp_layer_wide_rows(bsp_layer *layer) {
    if (!layer->wide_rows.name)
        layer->wide_rows = bsp_layer_reserve(layer, "the slots' features", layer->call.width);
    return layer->wide_rows;
}

void bsp_layer_start(bsp_layer *layer) {
    const bsp_experts_call *call = &layer->call;
    const bsp_matrix *index = &call->tensors[BSP_EXPERTS_INDEX];
    const bsp_matrix *weights = &call->tensors[BSP_EXPERTS_WEIGHTS];
    int64_t slots = call->tokens * call->top;
    int64_t chunk = bsp_max(SMALLEST_CHUNK, bsp_ceil_div(slots, MOST_CHUNKS));
    layer->task = (experts_task){.index = bsp_experts_view(index),
                                 .weights = bsp_experts_view(weights),
                                 .tokens = (i32)call->tokens,
                                 .top = (i32)call->top,
                                 .experts = (i32)call->experts,
                                 .width = (i32)call->width,
                                 .hidden = (i32)call->hidden,
                                 .chunks = (i32)bsp_max(1, bsp_ceil_div(slots, chunk)),
                                 .chunk_slots = (i32)chunk,
                                 .has_wide_index = index->dtype == BLKSP_I64,
                                 .has_f32_weights = weights->dtype == BLKSP_F32};
    layer->counts = reserve(layer, "counts", BLKSP_I32, layer->task.chunks, call->experts);
    layer->ends = reserve(layer, "ends", BLKSP_I32, 1, call->experts);
    layer->tokens = reserve(layer, "tokens", BLKSP_I32, 1, slots);
    layer->rows = reserve(layer, "rows", BLKSP_I32, 1, slots);
}

bsp_matmul_call *bsp_layer_add(bsp_layer *layer, int axis, bool is_gathered, bsp_matrix a,
                               bsp_matrix b, bsp_matrix c) {
    const bsp_experts_call *call = &layer->call;
    const blksp_experts_options *options = &call->options;
    if (is_gathered && call->hidden >= COPY_HIDDEN &&
        call->tokens * call->top >= COPY_GROUP_ROWS * call->experts) {
        bool by_depth = axis == GROUPED_DEPTH;
        layer->sources[layer->product_count] = by_depth ? bsp_transposed(a) : a;
        a = by_depth ? bsp_transposed(bsp_layer_wide_rows(layer)) : bsp_layer_wide_rows(layer);
        is_gathered = false;
    }
    bsp_matmul_call *product = &layer->products[layer->product_count++];
    *product = (bsp_matmul_call){
        a,
        b,
        c,
        .options = {.allow_tf32 = options->allow_tf32,
                    .tier = options->tier,
                    .tile = options->tile},
        .alpha = 1,
        .is_gradient = true,
        .grouping = {axis, layer->ends, .x_rows = is_gathered ? layer->tokens : (bsp_matrix){0}}};
    return product;
}

bsp_matrix bsp_layer_placed(const bsp_layer *layer, bsp_matrix matrix) {
    if (matrix.name && !matrix.buffer) {
        matrix.memory = layer->scratch.memory;
        matrix.offset += layer->base;
    }
    return matrix;
}

// Gives its offset in bytes.
static i64 place(const bsp_layer *layer, bsp_matrix *matrix) {
    *matrix = bsp_layer_placed(layer, *matrix);
    return (i64)matrix->offset;
}

static blksp_status sort(bsp_layer *layer) {
    experts_task *task = &layer->task;
    task->counts_at = place(layer, &layer->counts);
    task->ends_at = place(layer, &layer->ends);
    task->tokens_at = place(layer, &layer->tokens);
    task->rows_at = place(layer, &layer->rows);
    const bsp_kernel_spec spec = bsp_experts_sort_spec();
    for (i32 places_now = task->chunks == 1; places_now < 2; places_now++) {
        const i32 counts_now = task->chunks == 1 || !places_now;
        const bsp_argument arguments[] = {
            BSP_ARGUMENT(*task), BSP_ARGUMENT(counts_now), BSP_ARGUMENT(places_now),
            BSP_ARGUMENT(layer->call.tensors[BSP_EXPERTS_INDEX].memory),
            BSP_ARGUMENT(layer->scratch.memory)};
        BSP_TRY(bsp_movement_launch(layer->context, &spec, task->chunks, arguments,
                                    BSP_COUNT(arguments)));
    }
    return BLKSP_OK;
}

blksp_status bsp_layer_prepare(bsp_layer *layer) {
    if (layer->own_bytes > MOST_SCRATCH_BYTES)
        return BSP_UNSUPPORTED("the call needs %.3g bytes of scratch memory, which no device has",
                               layer->own_bytes);
    for (int i = 0; i < layer->product_count; i++) {
        bsp_call call;
        bsp_matmul_as_call(&layer->products[i], &call);
        BSP_TRY(bsp_plan_find(layer->context, &call, &layer->plans[i]));
        int64_t pieces = bsp_ceil_div((int64_t)layer->plans[i]->scratch_bytes, ALIGNMENT);
        layer->base = (size_t)bsp_max((int64_t)layer->base, pieces * ALIGNMENT);
    }
    BSP_TRY(bsp_scratch_acquire(layer->context, layer->base + (size_t)layer->own_bytes, false,
                                &layer->scratch));
    return sort(layer);
}

// A thread for each unit of a matrix that has a row for each token.
static int64_t groups_for(const bsp_matrix *matrix) {
    int elements = bsp_experts_unit_bytes(matrix) / (int)blksp_dtype_size(matrix->dtype);
    return bsp_ceil_div(matrix->rows * matrix->columns / elements, THREADS);
}

static blksp_status copy_rows(const bsp_layer *layer, const bsp_matrix *source) {
    const experts_view view = bsp_experts_view(source);
    const i64 rows_at = (i64)(layer->base + layer->wide_rows.offset);
    const bsp_argument arguments[] = {BSP_ARGUMENT(layer->task), BSP_ARGUMENT(view),
                                      BSP_ARGUMENT(rows_at), BSP_ARGUMENT(source->memory),
                                      BSP_ARGUMENT(layer->scratch.memory)};
    const bsp_kernel_spec spec =
        bsp_experts_copy_spec(source->dtype, bsp_experts_unit_bytes(source));
    return bsp_movement_launch(layer->context, &spec, groups_for(source), arguments,
                               BSP_COUNT(arguments));
}

blksp_status bsp_layer_multiply(bsp_layer *layer, int first, int end) {
    for (int i = first; i < end; i++) {
        const bsp_matrix *source = &layer->sources[i];
        if (source->name && (i == 0 || source->name != source[-1].name))
            BSP_TRY(copy_rows(layer, source));
        bsp_matmul_call *product = &layer->products[i];
        bsp_matrix *operands[] = {&product->a, &product->b, &product->c, &product->grouping.ends,
                                  &product->grouping.x_rows};
        for (size_t j = 0; j < BSP_COUNT(operands); j++)
            place(layer, operands[j]);
        bsp_call call;
        bsp_matmul_as_call(product, &call);
        BSP_TRY(bsp_plan_run(layer->context, layer->plans[i], &call, layer->scratch.memory));
    }
    return BLKSP_OK;
}

blksp_status bsp_layer_combine(const bsp_layer *layer, bool is_weighted, const bsp_matrix *target) {
    const experts_view view = bsp_experts_view(target);
    const i64 source_at = (i64)(layer->base + layer->wide_rows.offset);
    bsp_memory weights = is_weighted ? layer->call.tensors[BSP_EXPERTS_WEIGHTS].memory : NULL;
    const bsp_argument arguments[] = {BSP_ARGUMENT(layer->task),
                                      BSP_ARGUMENT(view),
                                      BSP_ARGUMENT(source_at),
                                      BSP_ARGUMENT(weights),
                                      BSP_ARGUMENT(layer->scratch.memory),
                                      BSP_ARGUMENT(target->memory)};
    const bsp_kernel_spec spec =
        bsp_experts_combine_spec(target->dtype, bsp_experts_unit_bytes(target));
    return bsp_movement_launch(layer->context, &spec, groups_for(target), arguments,
                               BSP_COUNT(arguments));
}
