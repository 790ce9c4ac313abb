// blksp_experts(): the sort, a gathering product with the activation in its epilogue, a second
// product, and the weighted sum.
#include "base/error.h"
#include "ops/experts/layer.h"

// Narrows the columns to the gates, and gives the distance from each to its partner.
static int64_t keep_gates(bsp_matrix *matrix, blksp_gating gating) {
    matrix->columns /= 2;
    int64_t up = matrix->column_stride * (gating == BLKSP_STACKED ? matrix->columns : 1);
    matrix->column_stride *= matrix->columns > 1 ? 1 + (gating == BLKSP_INTERLEAVED) : 0;
    return up;
}

static void add_products(bsp_layer *layer) {
    const bsp_experts_call *call = &layer->call;
    const bsp_matrix *tensors = call->tensors;
    const bsp_matrix hidden = bsp_layer_reserve(layer, "the hidden values", call->hidden);
    bsp_matmul_call *first = bsp_layer_add(layer, GROUPED_ROWS, true, tensors[BSP_EXPERTS_X],
                                           bsp_transposed(tensors[BSP_EXPERTS_W_IN]), hidden);
    first->options.activation = call->options.activation;
    first->bias = tensors[BSP_EXPERTS_BIAS_IN];
    first->copy = tensors[BSP_EXPERTS_PREACTIVATION];
    if (call->options.gating != BLKSP_UNGATED) {
        first->grouping.is_gated = true;
        first->grouping.b_up = keep_gates(&first->b, call->options.gating);
        first->grouping.bias_up = keep_gates(&first->bias, call->options.gating);
    }
    bsp_layer_add(layer, GROUPED_ROWS, false, hidden, bsp_transposed(tensors[BSP_EXPERTS_W_OUT]),
                  bsp_layer_wide_rows(layer))
        ->bias = tensors[BSP_EXPERTS_BIAS_OUT];
}

static blksp_status run(bsp_layer *layer) {
    bsp_layer_start(layer);
    add_products(layer);
    BSP_TRY(bsp_layer_prepare(layer));
    BSP_TRY(bsp_layer_multiply(layer, 0, layer->product_count));
    return bsp_layer_combine(layer, true, &layer->call.tensors[BSP_EXPERTS_Y]);
}

blksp_status blksp_experts(blksp_context *context, const blksp_experts_tensors *tensors,
                           const blksp_tensor *y, const blksp_experts_options *options) {
    bsp_layer layer = {.context = context};
    BSP_TRY(
        bsp_experts_check(context, BSP_EXPERTS_FORWARD, tensors, y, NULL, options, &layer.call));
    blksp_status status = run(&layer);
    bsp_scratch_release(context, &layer.scratch);
    return status;
}
