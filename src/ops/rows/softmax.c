// Softmax and its gradient.
#include "blksp/softmax.h"

#include <math.h>

#include "base/error.h"
#include "base/host.h"
#include "ops/rows/job.h"

#define LOG2_E 1.4426950408889634074

// Within these limits the scale, and its product with LOG2_E, are normal numbers in f32.
static blksp_status check_scale(double scale) {
    if (scale == 0 || (fabs(scale) >= 1e-37 && fabs(scale) <= 1e37))
        return BLKSP_OK;
    return BSP_INVALID("scale is %g, but must be 0 or have a magnitude from 1e-37 to 1e37", scale);
}

blksp_status blksp_softmax(blksp_context *context, double scale, const blksp_tensor *x,
                           const blksp_tensor *y, const blksp_softmax_options *options) {
    blksp_softmax_options chosen;
    BSP_TRY(bsp_read_struct("options", options, &chosen, sizeof chosen));
    bsp_matrix input, output;
    BSP_TRY(check_scale(scale));
    BSP_TRY(bsp_check_rows(context, x, "x", BSP_INPUT, &input));
    BSP_TRY(bsp_check_matching_rows(context, y, "y", BSP_OUTPUT, &input, &output));
    BSP_TRY(bsp_require_same_or_disjoint(&output, &input));
    double sign = (scale > 0) - (scale < 0), rate = scale == 0 ? 1 : fabs(scale) * LOG2_E;
    return bsp_row_job_run(context, &(bsp_row_job){.kernel = BSP_ROW_SOFTMAX,
                                                   .first = &input,
                                                   .output = &output,
                                                   .scalars = {sign, rate},
                                                   .zero_masked_rows = chosen.zero_masked_rows});
}

blksp_status blksp_softmax_backward(blksp_context *context, double scale, const blksp_tensor *y,
                                    const blksp_tensor *grad_y, const blksp_tensor *grad_x) {
    bsp_matrix result, gradient, output;
    BSP_TRY(check_scale(scale));
    BSP_TRY(bsp_check_rows(context, y, "y", BSP_INPUT, &result));
    BSP_TRY(bsp_check_matching_rows(context, grad_y, "grad_y", BSP_INPUT, &result, &gradient));
    BSP_TRY(bsp_check_matching_rows(context, grad_x, "grad_x", BSP_OUTPUT, &result, &output));
    BSP_TRY(bsp_require_same_or_disjoint(&output, &result));
    BSP_TRY(bsp_require_same_or_disjoint(&output, &gradient));
    return bsp_row_job_run(context, &(bsp_row_job){.kernel = BSP_ROW_SOFTMAX_BACKWARD,
                                                   .first = &result,
                                                   .second = &gradient,
                                                   .output = &output,
                                                   .scalars = {scale}});
}
