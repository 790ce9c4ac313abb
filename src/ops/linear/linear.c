// A linear layer and its gradients, as products and column sums.
#include "blksp/linear.h"

#include "base/error.h"
#include "base/host.h"
#include "blksp/layout_algebra.h"
#include "layout/builder.h"
#include "ops/linear/column_sums.h"
#include "ops/matmul/matmul.h"

blksp_status blksp_layout_linear(const blksp_layout *layout, int64_t out_features, bool has_bias,
                                 blksp_layout **out) {
    BSP_TRY(bsp_builder_check_source(layout, out));
    BSP_TRY(bsp_check_extent("out_features", out_features, 0));
    blksp_layout_shape shape = layout->info.shape;
    shape.columns = out_features;
    return has_bias ? blksp_layout_full(shape, out)
                    : blksp_layout_row_stripes(layout, out_features, out);
}

static blksp_status check_shapes(const bsp_matrix *x, const bsp_matrix *weight,
                                 const bsp_matrix *y) {
    if (weight->batch != 1)
        return BSP_INVALID("weight has batch %" PRId64 ", but must have 1: all batches share it",
                           weight->batch);
    if (weight->columns != x->columns)
        return BSP_INVALID("x has %" PRId64 " columns and weight has %" PRId64
                           ", but the input features must agree",
                           x->columns, weight->columns);
    if (y->batch != x->batch || y->rows != x->rows || y->columns != weight->rows)
        return BSP_INVALID("%s has shape " BSP_EXTENTS ", but x and weight give " BSP_EXTENTS,
                           y->name, BSP_EXTENTS_VALUES(y), x->batch, x->rows, weight->rows);
    return BLKSP_OK;
}

// The product x·weightᵀ. `result` is y or its gradient.
static blksp_status read_product(const blksp_context *context, const blksp_tensor *x,
                                 const blksp_tensor *weight, const blksp_tensor *result,
                                 const char *name, unsigned flags,
                                 const blksp_linear_options *options, bsp_matmul_call *out) {
    BSP_REQUIRE(context);
    blksp_linear_options chosen;
    BSP_TRY(bsp_read_struct("options", options, &chosen, sizeof chosen));
    BSP_TRY(bsp_matmul_check_options(chosen.tier, chosen.activation));
    *out = (bsp_matmul_call){.options = {.transpose_b = true,
                                         .allow_tf32 = chosen.allow_tf32,
                                         .tier = chosen.tier,
                                         .activation = chosen.activation,
                                         .preactivation = chosen.preactivation}};
    BSP_TRY(bsp_read_floats(context, x, "x", BSP_INPUT, &out->a));
    BSP_TRY(bsp_read_floats(context, weight, "weight", BSP_INPUT, &out->b));
    BSP_TRY(bsp_read_floats(context, result, name, flags, &out->c));
    BSP_TRY(bsp_require_same_dtype(&out->a, &out->b));
    BSP_TRY(bsp_matmul_check_result(&out->a, &out->c));
    return check_shapes(&out->a, &out->b, &out->c);
}

blksp_status blksp_linear(blksp_context *context, const blksp_tensor *x, const blksp_tensor *weight,
                          const blksp_tensor *bias, const blksp_tensor *y,
                          const blksp_linear_options *options) {
    bsp_matmul_work work = {.count = 1};
    bsp_matmul_call *product = &work.calls[0];
    BSP_TRY(read_product(context, x, weight, y, "y", BSP_OUTPUT, options, product));
    BSP_TRY(bsp_matmul_read_epilogue(context, bias, product->options.preactivation, 0, product));
    BSP_TRY(bsp_matmul_prepare(context, &work));
    return bsp_matmul_finish(context, &work, BLKSP_OK, 1, 0);
}

static blksp_status read_bias_gradient(const blksp_context *context, const blksp_tensor *tensor,
                                       const bsp_matmul_call *forward, const bsp_matmul_work *work,
                                       bsp_matrix *out) {
    BSP_TRY(bsp_vectors_from_tensor(context, tensor, "grad_bias", BSP_OUTPUT, 1, forward->c.columns,
                                    "an element for each output feature", out));
    BSP_TRY(bsp_matmul_check_result(&forward->a, out));
    const bsp_matrix *inputs[] = {&forward->a, &forward->b, &forward->c};
    for (size_t i = 0; i < BSP_COUNT(inputs); i++)
        BSP_TRY(bsp_require_disjoint(out, inputs[i]));
    for (int i = 0; i < work->count; i++)
        BSP_TRY(bsp_require_disjoint(out, &work->calls[i].c));
    return BLKSP_OK;
}

blksp_status blksp_linear_backward(blksp_context *context, const blksp_tensor *x,
                                   const blksp_tensor *weight, const blksp_tensor *grad_y,
                                   double beta, const blksp_tensor *grad_x,
                                   const blksp_tensor *grad_weight, const blksp_tensor *grad_bias,
                                   const blksp_linear_options *options) {
    bsp_matmul_call forward;
    bsp_matmul_work work;
    bsp_matrix sums = {0};
    BSP_TRY(read_product(context, x, weight, grad_y, "grad_y", BSP_INPUT, options, &forward));
    BSP_TRY(bsp_matmul_check_factors(&forward.a, 1, beta));
    BSP_TRY(bsp_matmul_read_gradients(context, &forward, grad_x, "grad_x", grad_weight,
                                      "grad_weight", &work));
    if (grad_bias)
        BSP_TRY(read_bias_gradient(context, grad_bias, &forward, &work, &sums));

    BSP_TRY(bsp_matmul_prepare(context, &work));
    blksp_status status = bsp_column_sums(context, &forward.c, beta, &sums);
    return bsp_matmul_finish(context, &work, status, 1, beta);
}
