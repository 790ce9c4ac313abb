// Outer sums and differences of two vectors, and their gradients.
#include "ops/broadcast/broadcast.h"

#include "base/error.h"
#include "base/host.h"
#include "blksp/broadcast.h"
#include "layout/layout.h"
#include "ops/common/overhang.h"

#include "kernels/broadcast/arguments.h"

enum {
    // Fixed by the kernels: a thread takes four quads, and a tile must fit a work-group.
    GROUP_ELEMENTS = 16 * BSP_MOVEMENT_THREADS,
    LARGEST_TILE = 64
};

static bsp_kernel_spec spec_for(const char *file, const char *entry, blksp_dtype dtype) {
    bsp_kernel_spec spec = bsp_movement_spec(file, entry, 1);
    int64_t bytes = (int64_t)blksp_dtype_size(dtype);
    bsp_define(&spec, "VALUE_BYTES", bytes);
    if (bsp_dtype_is_float(dtype)) {
        bsp_define_floats(&spec, dtype, (int)bytes);
    } else {
        bsp_define(&spec, "IS_BOOL", dtype == BLKSP_BOOL);
    }
    return spec;
}

bsp_kernel_spec bsp_broadcast_outer_spec(blksp_dtype dtype) {
    return spec_for("kernels/broadcast/outer.cl", "broadcast_outer", dtype);
}

bsp_kernel_spec bsp_broadcast_tile_sums_spec(blksp_dtype dtype, bool ragged) {
    bsp_kernel_spec spec = spec_for("kernels/broadcast/tile_sums.cl", "broadcast_tile_sums", dtype);
    bsp_define(&spec, "RAGGED", ragged);
    spec.serial_on_cpu = true;
    return spec;
}

bsp_kernel_spec bsp_broadcast_reduce_spec(blksp_dtype dtype) {
    return spec_for("kernels/broadcast/reduce.cl", "broadcast_reduce", dtype);
}

static blksp_status check_matrix(const blksp_context *context, const blksp_tensor *tensor,
                                 const char *name, unsigned flags, bsp_matrix *out) {
    BSP_REQUIRE(context);
    BSP_TRY(bsp_compressed_from_tensor(context, tensor, name, flags, out));
    return bsp_require_arithmetic(context, out);
}

// In `out` the vector's batch is the rows, and its length the columns.
static blksp_status check_vector(const blksp_context *context, const blksp_tensor *tensor,
                                 const char *name, unsigned flags, const bsp_matrix *matrix,
                                 int side, bsp_matrix *out) {
    bool is_of_rows = side == ROW_SUMS;
    BSP_TRY(bsp_vectors_from_tensor(
        context, tensor, name, flags, matrix->batch, is_of_rows ? matrix->rows : matrix->columns,
        is_of_rows ? "the batch and rows of the matrix" : "the batch and columns of the matrix",
        out));
    BSP_TRY(bsp_require_same_dtype(out, matrix));
    return flags & BSP_OUTPUT ? bsp_require_disjoint(out, matrix)
                              : bsp_require_disjoint(matrix, out);
}

static vector_view view_vector(const bsp_matrix *vector) {
    int64_t bytes = (int64_t)blksp_dtype_size(vector->dtype);
    return (vector_view){.offset = (i64)vector->offset,
                         .batch_stride = vector->row_stride * bytes,
                         .stride = vector->column_stride * bytes,
                         .batch = (i32)vector->rows,
                         .length = (i32)vector->columns};
}

static blocks_view view_blocks(const bsp_matrix *matrix) {
    const blksp_layout_info *info = &matrix->layout->info;
    return (blocks_view){.offset = (i64)matrix->offset,
                         .count = (i32)info->block_count,
                         .block_shift = bsp_log2(info->shape.block),
                         .tile_shift = bsp_log2(bsp_min(info->shape.block, LARGEST_TILE)),
                         .is_aligned = matrix->alignment == BSP_WIDEST_UNIT};
}

static blksp_status outer(blksp_context *context, const blksp_tensor *a, const blksp_tensor *b,
                          const blksp_tensor *y, i32 subtracts) {
    bsp_matrix target, first, second;
    BSP_TRY(check_matrix(context, y, "y", BSP_OUTPUT, &target));
    BSP_TRY(check_vector(context, a, "a", BSP_INPUT, &target, ROW_SUMS, &first));
    BSP_TRY(check_vector(context, b, "b", BSP_INPUT, &target, COLUMN_SUMS, &second));
    if (subtracts && target.dtype == BLKSP_BOOL)
        return BSP_INVALID("y.dtype is bool, but subtraction does not support bool");
    if (target.bytes == 0)
        return BLKSP_OK;

    bsp_memory coordinates;
    BSP_TRY(bsp_layout_table(context, target.layout, BSP_TABLE_COORDINATES, &coordinates));
    vector_view a_view = view_vector(&first), b_view = view_vector(&second);
    blocks_view blocks = view_blocks(&target);
    const bsp_argument arguments[] = {BSP_ARGUMENT(first.memory),  BSP_ARGUMENT(a_view),
                                      BSP_ARGUMENT(second.memory), BSP_ARGUMENT(b_view),
                                      BSP_ARGUMENT(subtracts),     BSP_ARGUMENT(target.memory),
                                      BSP_ARGUMENT(blocks),        BSP_ARGUMENT(coordinates)};
    bsp_kernel_spec spec = bsp_broadcast_outer_spec(target.dtype);
    int64_t groups = bsp_ceil_div(bsp_stored_elements(&target), GROUP_ELEMENTS);
    return bsp_movement_launch(context, &spec, groups, arguments, BSP_COUNT(arguments));
}

blksp_status blksp_broadcast_add(blksp_context *context, const blksp_tensor *a,
                                 const blksp_tensor *b, const blksp_tensor *y) {
    return outer(context, a, b, y, false);
}

blksp_status blksp_broadcast_sub(blksp_context *context, const blksp_tensor *a,
                                 const blksp_tensor *b, const blksp_tensor *y) {
    return outer(context, a, b, y, true);
}

static blksp_status sum_tiles(blksp_context *context, const bsp_matrix *source, bsp_memory sums) {
    if (source->bytes == 0)
        return BLKSP_OK;
    bsp_memory coordinates = NULL;
    if (bsp_is_ragged(source))
        BSP_TRY(bsp_layout_table(context, source->layout, BSP_TABLE_COORDINATES, &coordinates));
    blocks_view blocks = view_blocks(source);
    matrix_edges edges = bsp_edges_of(source);
    const bsp_argument arguments[] = {BSP_ARGUMENT(source->memory), BSP_ARGUMENT(blocks),
                                      BSP_ARGUMENT(sums), BSP_ARGUMENT(coordinates),
                                      BSP_ARGUMENT(edges)};
    bsp_kernel_spec spec = bsp_broadcast_tile_sums_spec(source->dtype, bsp_is_ragged(source));
    int64_t groups = bsp_ceil_div(bsp_stored_elements(source), GROUP_ELEMENTS);
    return bsp_movement_launch(context, &spec, groups, arguments, BSP_COUNT(arguments));
}

static blksp_status reduce(blksp_context *context, const bsp_matrix *source, bsp_memory sums,
                           i32 side, i32 sign, const bsp_matrix *target) {
    if (target->bytes == 0)
        return BLKSP_OK;
    bsp_memory lines;
    BSP_TRY(bsp_layout_table(context, source->layout,
                             side == ROW_SUMS ? BSP_TABLE_ROWS : BSP_TABLE_COLUMNS, &lines));
    blocks_view blocks = view_blocks(source);
    vector_view view = view_vector(target);
    int64_t groups;
    line_grid grid = bsp_line_grid(view.batch, view.length, 1, &groups);
    const bsp_argument arguments[] = {
        BSP_ARGUMENT(sums), BSP_ARGUMENT(blocks),         BSP_ARGUMENT(lines), BSP_ARGUMENT(side),
        BSP_ARGUMENT(sign), BSP_ARGUMENT(target->memory), BSP_ARGUMENT(view),  BSP_ARGUMENT(grid)};
    bsp_kernel_spec spec = bsp_broadcast_reduce_spec(source->dtype);
    return bsp_movement_launch(context, &spec, groups, arguments, BSP_COUNT(arguments));
}

static blksp_status backward(blksp_context *context, const blksp_tensor *grad_y,
                             const blksp_tensor *grad_a, const blksp_tensor *grad_b, i32 b_sign) {
    bsp_matrix source, first = {0}, second = {0};
    BSP_TRY(check_matrix(context, grad_y, "grad_y", BSP_INPUT, &source));
    BSP_TRY(bsp_require_floats(context, &source));
    if (grad_a)
        BSP_TRY(check_vector(context, grad_a, "grad_a", BSP_OUTPUT, &source, ROW_SUMS, &first));
    if (grad_b)
        BSP_TRY(check_vector(context, grad_b, "grad_b", BSP_OUTPUT, &source, COLUMN_SUMS, &second));
    BSP_TRY(bsp_require_disjoint(&first, &second));
    if (first.bytes == 0 && second.bytes == 0)
        return BLKSP_OK;

    size_t count = 2 * (size_t)(bsp_stored_elements(&source) >> view_blocks(&source).tile_shift);
    bsp_scratch sums;
    BSP_TRY(bsp_scratch_acquire(context, count * bsp_real_bytes(source.dtype), false, &sums));
    blksp_status status = sum_tiles(context, &source, sums.memory);
    if (status == BLKSP_OK)
        status = reduce(context, &source, sums.memory, ROW_SUMS, 1, &first);
    if (status == BLKSP_OK)
        status = reduce(context, &source, sums.memory, COLUMN_SUMS, b_sign, &second);
    bsp_scratch_release(context, &sums);
    return status;
}

blksp_status blksp_broadcast_add_backward(blksp_context *context, const blksp_tensor *grad_y,
                                          const blksp_tensor *grad_a, const blksp_tensor *grad_b) {
    return backward(context, grad_y, grad_a, grad_b, 1);
}

blksp_status blksp_broadcast_sub_backward(blksp_context *context, const blksp_tensor *grad_y,
                                          const blksp_tensor *grad_a, const blksp_tensor *grad_b) {
    return backward(context, grad_y, grad_a, grad_b, -1);
}
