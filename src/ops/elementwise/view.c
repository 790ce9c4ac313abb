#include "ops/elementwise/view.h"

#include "base/error.h"
#include "base/host.h"
#include "layout/layout.h"

blksp_status bsp_read_floats(const blksp_context *context, const blksp_tensor *tensor,
                             const char *name, unsigned flags, bsp_matrix *out) {
    BSP_TRY(bsp_operand_from_tensor(context, tensor, name, flags, out));
    return bsp_require_floats(context, out);
}

bool bsp_has_wide_units(const bsp_matrix *matrix) {
    return bsp_has_units(matrix, BSP_WIDEST_UNIT / (int64_t)blksp_dtype_size(matrix->dtype));
}

matrix_extents bsp_extents_of(const bsp_matrix *matrix) {
    matrix_extents extents = {
        .batch = (i32)matrix->batch, .rows = (i32)matrix->rows, .columns = (i32)matrix->columns};
    if (matrix->layout) {
        const blksp_layout_info *info = &matrix->layout->info;
        extents.block_rows = (i32)info->block_rows;
        extents.block_columns = (i32)info->block_columns;
        extents.block_shift = bsp_log2(info->shape.block);
    }
    return extents;
}

blksp_status bsp_view_of(blksp_context *context, const bsp_matrix *matrix, tensor_view *view,
                         bsp_memory *rows) {
    i64 element_bytes = (i64)blksp_dtype_size(matrix->dtype);
    *view = (tensor_view){.offset = (i64)matrix->offset,
                          .batch_stride = matrix->batch_stride * element_bytes,
                          .row_stride = matrix->row_stride * element_bytes,
                          .column_stride = matrix->column_stride * element_bytes,
                          .form = FORM_DENSE};
    if (!matrix->layout)
        return BLKSP_OK;
    view->row_stride = matrix->layout->info.shape.block * element_bytes;
    view->form = bsp_layout_is_full(matrix->layout) ? FORM_FULL : FORM_SEARCHED;
    return view->form == FORM_FULL
               ? BLKSP_OK
               : bsp_layout_table(context, matrix->layout, BSP_TABLE_ROWS, rows);
}
