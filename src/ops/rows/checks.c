// Checks of the matrices of an operation along rows.
#include "base/error.h"
#include "layout/layout.h"
#include "ops/rows/job.h"

blksp_status bsp_require_countable_rows(const bsp_matrix *matrix) {
    if (!matrix->layout && matrix->batch * matrix->rows > INT32_MAX)
        return BSP_UNSUPPORTED("%s has %" PRId64 " rows over all batches, but a dense tensor must "
                               "have fewer than 2^31",
                               matrix->name, matrix->batch * matrix->rows);
    return BLKSP_OK;
}

blksp_status bsp_check_rows(const blksp_context *context, const blksp_tensor *tensor,
                            const char *name, unsigned flags, bsp_matrix *out) {
    BSP_REQUIRE(context);
    BSP_TRY(bsp_matrix_from_tensor(context, tensor, name, flags, out));
    BSP_TRY(bsp_require_floats(context, out));
    return bsp_require_countable_rows(out);
}

blksp_status bsp_check_matching_rows(const blksp_context *context, const blksp_tensor *tensor,
                                     const char *name, unsigned flags, const bsp_matrix *model,
                                     bsp_matrix *out) {
    BSP_TRY(bsp_matrix_from_tensor(context, tensor, name, flags, out));
    BSP_TRY(bsp_require_same_dtype(out, model));
    if (!out->layout != !model->layout)
        return BSP_INVALID("%s has %s layout, but must be %s like %s", name,
                           out->layout ? "a" : "no", out->layout ? "dense" : "compressed",
                           model->name);
    BSP_TRY(bsp_require_same_shape(out, model));
    if (out->layout && !bsp_layout_equal(out->layout, model->layout))
        return BSP_INVALID("%s has other blocks than %s, but their layouts must be equal", name,
                           model->name);
    return BLKSP_OK;
}
