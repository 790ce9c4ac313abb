// The checks of a product's bias, activation and preactivation.
#include "ops/matmul/problem.h"

#include "base/error.h"
#include "base/host.h"
#include "ops/common/checks.h"

blksp_status bsp_matmul_check_options(blksp_tier tier, blksp_activation activation) {
    if ((unsigned)tier >= BSP_TIER_COUNT)
        return BSP_INVALID("options.tier is %d, which is no tier", (int)tier);
    if ((unsigned)activation > BLKSP_SILU)
        return BSP_INVALID("options.activation is %d, but must be 0 or a blksp_activation",
                           (int)activation);
    return BLKSP_OK;
}

blksp_status bsp_matmul_refuse_activation(blksp_activation activation) {
    if (activation != 0)
        return BSP_INVALID(
            "options.activation is set, but the backward starts from the gradient of "
            "the preactivation: get that from blksp_activate_backward(), and pass 0");
    return BLKSP_OK;
}

static blksp_status read_copy(const blksp_context *context, const blksp_tensor *tensor,
                              unsigned flags, const bsp_matrix *c, bsp_matrix *out) {
    BSP_TRY(bsp_matrix_from_tensor(context, tensor, "preactivation",
                                   BSP_OUTPUT | BSP_ANY_BLOCK | flags, out));
    BSP_TRY(bsp_require_same_dtype(out, c));
    BSP_TRY(bsp_require_same_shape(out, c));
    if (!bsp_layout_equal(out->layout, c->layout) || !bsp_same_strides(out, c))
        return BSP_INVALID("preactivation must have the layout or the strides of %s", c->name);
    return BLKSP_OK;
}

blksp_status bsp_matmul_read_epilogue(const blksp_context *context, const blksp_tensor *bias,
                                      const blksp_tensor *preactivation, unsigned flags,
                                      bsp_matmul_call *call) {
    if (bias) {
        BSP_TRY(bsp_vectors_from_tensor(context, bias, "bias", BSP_INPUT | flags, 1,
                                        call->c.columns, "an element for each output feature",
                                        &call->bias));
        BSP_TRY(bsp_require_same_dtype(&call->bias, &call->c));
    }
    if (preactivation)
        BSP_TRY(read_copy(context, preactivation, flags, &call->c, &call->copy));
    const bsp_matrix *all[] = {&call->c, &call->copy, &call->a, &call->b, &call->bias};
    for (int output = 0; output < 2 && !(flags & BSP_BUFFER_OPTIONAL); output++)
        for (size_t other = (size_t)output + 1; other < BSP_COUNT(all); other++)
            BSP_TRY(bsp_require_disjoint(all[output], all[other]));
    return BLKSP_OK;
}
