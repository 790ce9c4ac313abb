#include "ops/common/any_block.h"

#include "base/error.h"
#include "base/host.h"

bsp_kernel_spec bsp_copy_any_spec(int element_bytes) {
    return bsp_unit_spec("kernels/convert/copy_any.cl", "copy_any", 1, element_bytes);
}

any_view bsp_any_view(const bsp_matrix *matrix) {
    i64 size = (i64)blksp_dtype_size(matrix->dtype);
    any_view view = {
        .offset = (i64)matrix->offset, .rows = (i32)matrix->rows, .columns = (i32)matrix->columns};
    if (!matrix->layout) {
        view.batch_stride = matrix->batch_stride * size;
        view.row_stride = matrix->row_stride * size;
        view.column_stride = matrix->column_stride * size;
        view.height = view.rows;
        view.width = view.columns;
        view.is_column_major = matrix->row_stride == 1;
        // Broadcast axes can overflow this, and the launch is then refused.
        if (__builtin_mul_overflow(matrix->batch, matrix->rows * matrix->columns, &view.elements))
            view.elements = INT64_MAX / 2;
        return view;
    }
    const blksp_layout_info *info = &matrix->layout->info;
    view.height = info->block_height;
    view.width = info->block_width;
    view.is_compressed = true;
    view.is_column_major = bsp_is_column_major(info->shape.block);
    view.batch_stride = size * view.height * view.width;
    view.row_stride = view.is_column_major ? size : size * view.width;
    view.column_stride = view.is_column_major ? size * view.height : size;
    view.elements = bsp_stored_elements(matrix);
    view.block_rows = (i32)info->block_rows;
    view.total_block_rows = (i32)(matrix->batch * info->block_rows);
    return view;
}

blksp_status bsp_table_if_compressed(blksp_context *context, const bsp_matrix *matrix,
                                     bsp_layout_table_kind kind, bsp_memory *out) {
    *out = NULL;
    return matrix->layout ? bsp_layout_table(context, matrix->layout, kind, out) : BLKSP_OK;
}

blksp_status bsp_copy_any(blksp_context *context, const bsp_matrix *source,
                          const bsp_matrix *target, bool transposed, uint64_t fill) {
    bsp_memory rows, coordinates;
    BSP_TRY(bsp_table_if_compressed(context, source, BSP_TABLE_ROWS, &rows));
    BSP_TRY(bsp_table_if_compressed(context, target, BSP_TABLE_COORDINATES, &coordinates));
    const any_view from = bsp_any_view(source), to = bsp_any_view(target);
    const i32 is_transposed = transposed;
    const bsp_argument arguments[] = {
        BSP_ARGUMENT(source->memory), BSP_ARGUMENT(from),         BSP_ARGUMENT(rows),
        BSP_ARGUMENT(target->memory), BSP_ARGUMENT(to),           BSP_ARGUMENT(coordinates),
        BSP_ARGUMENT(fill),           BSP_ARGUMENT(is_transposed)};
    const bsp_kernel_spec spec = bsp_copy_any_spec((int)blksp_dtype_size(target->dtype));
    return bsp_movement_launch(context, &spec, bsp_ceil_div(to.elements, BSP_MOVEMENT_THREADS),
                               arguments, BSP_COUNT(arguments));
}
