#include "ops/common/checks.h"

#include "base/error.h"
#include "layout/layout.h"
#include "runtime/buffer.h"

blksp_status bsp_operand_from_tensor(const blksp_context *context, const blksp_tensor *tensor,
                                     const char *name, unsigned flags, bsp_matrix *out) {
    if (tensor && !tensor->layout && tensor->rank > 3)
        return BSP_INVALID("%s has rank %d, but must have a rank of at most 3", name, tensor->rank);
    bsp_array array;
    BSP_TRY(bsp_array_from_tensor(context, tensor, name, flags, &array));
    *out = array.matrix;
    return BLKSP_OK;
}

blksp_status bsp_vectors_from_tensor(const blksp_context *context, const blksp_tensor *tensor,
                                     const char *name, unsigned flags, int64_t count,
                                     int64_t length, const char *meaning, bsp_matrix *out) {
    BSP_TRY(bsp_operand_from_tensor(context, tensor, name, flags, out));
    BSP_TRY(bsp_require_dense(out));
    if (out->batch != 1 || out->rows != count || out->columns != length)
        return BSP_INVALID("%s has shape " BSP_EXTENTS ", but must be " BSP_EXTENTS ": %s", name,
                           BSP_EXTENTS_VALUES(out), INT64_C(1), count, length, meaning);
    return BLKSP_OK;
}

blksp_status bsp_require_dense(const bsp_matrix *matrix) {
    if (matrix->layout)
        return BSP_INVALID("%s has a layout, but must be a dense tensor", matrix->name);
    return BLKSP_OK;
}

blksp_status bsp_require_arithmetic(const blksp_context *context, const bsp_matrix *matrix) {
    if (matrix->dtype == BLKSP_F64 && !context->traits.info.has_f64)
        return BSP_UNSUPPORTED("%s has dtype f64, which %s cannot compute in", matrix->name,
                               context->traits.info.name);
    return BLKSP_OK;
}

blksp_status bsp_require_floats(const blksp_context *context, const bsp_matrix *matrix) {
    if (!bsp_dtype_is_float(matrix->dtype))
        return BSP_INVALID("%s has dtype %s, but must be f16, bf16, f32 or f64", matrix->name,
                           blksp_dtype_name(matrix->dtype));
    return bsp_require_arithmetic(context, matrix);
}

blksp_status bsp_require_same_dtype(const bsp_matrix *a, const bsp_matrix *b) {
    if (a->dtype != b->dtype)
        return BSP_INVALID("%s is %s and %s is %s, but they must have the same dtype", a->name,
                           blksp_dtype_name(a->dtype), b->name, blksp_dtype_name(b->dtype));
    return BLKSP_OK;
}

blksp_status bsp_require_same_shape(const bsp_matrix *a, const bsp_matrix *b) {
    if (a->batch != b->batch || a->rows != b->rows || a->columns != b->columns)
        return BSP_INVALID("%s is " BSP_EXTENTS " and %s is " BSP_EXTENTS
                           ", but they must have the same shape",
                           a->name, BSP_EXTENTS_VALUES(a), b->name, BSP_EXTENTS_VALUES(b));
    return BLKSP_OK;
}

blksp_status bsp_require_token_ranges(const bsp_array *lengths) {
    if (lengths->shape[3] == 2 && lengths->strides[3] == 1)
        return BLKSP_OK;
    return BSP_INVALID("%s has rank 2 and rows of %" PRId64 " with a stride of %" PRId64
                       ", but each must be a contiguous pair: the first valid token and the end",
                       lengths->matrix.name, lengths->shape[3], lengths->strides[3]);
}

bool bsp_same_strides(const bsp_matrix *a, const bsp_matrix *b) {
    return a->batch_stride == b->batch_stride && a->row_stride == b->row_stride &&
           a->column_stride == b->column_stride;
}

static bool is_same_tensor(const bsp_matrix *a, const bsp_matrix *b) {
    if (!a->buffer || !b->buffer || a->buffer->space != b->buffer->space ||
        a->buffer->start + a->offset != b->buffer->start + b->offset)
        return false;
    if (a->layout && b->layout)
        return bsp_layout_equal(a->layout, b->layout);
    return !a->layout && !b->layout && bsp_same_strides(a, b);
}

blksp_status bsp_require_same_or_disjoint(const bsp_matrix *output, const bsp_matrix *input) {
    return is_same_tensor(output, input) ? BLKSP_OK : bsp_require_disjoint(output, input);
}
