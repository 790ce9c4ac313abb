// blksp_experts_backward(): the sort again, grad_y·w_out, the activation's backward, and a product
// for each gradient. Those that need x or grad_y gather them, as the forward does.
#include "base/error.h"
#include "base/host.h"
#include "ops/experts/layer.h"

// The tensors in scratch: see kernels/experts/activation_backward.cl.
typedef struct workspace {
    bsp_matrix hidden, gradients, factors, grad_rows;
} workspace;

bsp_kernel_spec bsp_experts_backward_spec(blksp_dtype dtype, int unit_bytes,
                                          const blksp_experts_options *options) {
    bsp_kernel_spec spec = {.file = "kernels/experts/activation_backward.cl",
                            .entry = "experts_activation_backward",
                            .serial_on_cpu = true};
    bsp_define(&spec, "THREADS", BSP_MOVEMENT_THREADS);
    bsp_define(&spec, "ACTIVATION", options->activation);
    bsp_define(&spec, "GATED", options->gating != BLKSP_UNGATED);
    bsp_define(&spec, "INTERLEAVED", options->gating == BLKSP_INTERLEAVED);
    bsp_define_floats(&spec, dtype, unit_bytes);
    return spec;
}

static blksp_status pass_activation(const bsp_layer *layer, const workspace *own) {
    const bsp_experts_call *call = &layer->call;
    const bsp_matrix *tensors = call->tensors, *saved = &tensors[BSP_EXPERTS_PREACTIVATION];
    const bsp_matrix *grad_weights = &call->gradients[BSP_EXPERTS_WEIGHTS];
    const backward_task task = {bsp_experts_view(&tensors[BSP_EXPERTS_Y]),
                                bsp_experts_view(&tensors[BSP_EXPERTS_BIAS_OUT]),
                                bsp_experts_view(grad_weights),
                                (i64)saved->offset,
                                (i64)(layer->base + own->hidden.offset),
                                (i64)(layer->base + own->gradients.offset),
                                (i64)(layer->base + own->factors.offset)};
    const bsp_argument arguments[] = {BSP_ARGUMENT(layer->task),
                                      BSP_ARGUMENT(task),
                                      BSP_ARGUMENT(tensors[BSP_EXPERTS_INDEX].memory),
                                      BSP_ARGUMENT(tensors[BSP_EXPERTS_WEIGHTS].memory),
                                      BSP_ARGUMENT(saved->memory),
                                      BSP_ARGUMENT(tensors[BSP_EXPERTS_Y].memory),
                                      BSP_ARGUMENT(tensors[BSP_EXPERTS_BIAS_OUT].memory),
                                      BSP_ARGUMENT(layer->scratch.memory),
                                      BSP_ARGUMENT(grad_weights->memory)};
    const bsp_kernel_spec spec =
        bsp_experts_backward_spec(saved->dtype, bsp_experts_unit_bytes(saved), &call->options);
    return bsp_movement_launch(layer->context, &spec,
                               bsp_ceil_div(saved->rows, BSP_MOVEMENT_THREADS / TEAM), arguments,
                               BSP_COUNT(arguments));
}

// A bias's gradient as a column for each expert.
static bsp_matrix as_columns(bsp_matrix gradient) {
    bsp_matrix columns = bsp_transposed(gradient);
    columns.batch = gradient.rows;
    columns.batch_stride = gradient.row_stride;
    columns.columns = 1;
    columns.column_stride = 0;
    return columns;
}

// 0 for the rows' weights, and 1 for ones.
static bsp_matrix factor_column(bsp_matrix factors, int which) {
    factors.columns = 1;
    factors.column_stride = 0;
    factors.offset += (size_t)which * (FACTOR_BYTES / 2);
    return factors;
}

// gradient[e] = aᵀ·b over the rows of expert e, if the caller wants it.
static void add_sum_over_rows(bsp_layer *layer, bsp_matrix a, bsp_matrix b, bsp_matrix gradient,
                              double beta) {
    if (gradient.name)
        bsp_layer_add(layer, GROUPED_DEPTH, bsp_transposed(a), b, gradient)->beta = beta;
}

static void add_products(bsp_layer *layer, double beta, workspace *own) {
    const bsp_experts_call *call = &layer->call;
    const bsp_matrix *tensors = call->tensors, *gradients = call->gradients;
    const bsp_matrix grad_y = tensors[BSP_EXPERTS_Y], w_in = tensors[BSP_EXPERTS_W_IN];
    own->hidden = bsp_layer_reserve(layer, "the hidden values", call->hidden);
    own->gradients = bsp_layer_reserve(layer, "the preactivation's gradient", w_in.rows);
    own->factors = bsp_layer_reserve(layer, "the rows' factors",
                                     FACTOR_BYTES / (int64_t)blksp_dtype_size(grad_y.dtype));
    bsp_layer_add(layer, GROUPED_ROWS, grad_y, tensors[BSP_EXPERTS_W_OUT], own->hidden);
    add_sum_over_rows(layer, grad_y, own->hidden, gradients[BSP_EXPERTS_W_OUT], beta);
    add_sum_over_rows(layer, tensors[BSP_EXPERTS_X], own->gradients,
                      bsp_transposed(gradients[BSP_EXPERTS_W_IN]), beta);
    add_sum_over_rows(layer, grad_y, factor_column(own->factors, 0),
                      as_columns(gradients[BSP_EXPERTS_BIAS_OUT]), beta);
    add_sum_over_rows(layer, own->gradients, factor_column(own->factors, 1),
                      as_columns(gradients[BSP_EXPERTS_BIAS_IN]), beta);
    if (!gradients[BSP_EXPERTS_X].name)
        return;
    own->grad_rows = bsp_layer_reserve(layer, "the rows' gradients", call->width);
    bsp_layer_add(layer, GROUPED_ROWS, own->gradients, w_in, own->grad_rows);
}

static blksp_status run(bsp_layer *layer, double beta) {
    workspace own = {0};
    bsp_layer_start(layer);
    add_products(layer, beta, &own);
    BSP_TRY(bsp_layer_prepare(layer));
    BSP_TRY(bsp_layer_multiply(layer, 0, 1));
    BSP_TRY(pass_activation(layer, &own));
    BSP_TRY(bsp_layer_multiply(layer, 1, layer->product_count));
    const bsp_matrix *grad_x = &layer->call.gradients[BSP_EXPERTS_X];
    return grad_x->name ? bsp_layer_combine(layer, &own.grad_rows, false, grad_x) : BLKSP_OK;
}

blksp_status blksp_experts_backward(blksp_context *context, const blksp_experts_tensors *tensors,
                                    const blksp_tensor *grad_y, double beta,
                                    const blksp_experts_gradients *gradients,
                                    const blksp_experts_options *options) {
    BSP_REQUIRE(gradients);
    bsp_layer layer = {.context = context};
    BSP_TRY(bsp_experts_check(context, tensors, grad_y, gradients, options, &layer.call));
    BSP_TRY(bsp_matmul_check_factors(&layer.call.tensors[BSP_EXPERTS_X], 1, beta));
    blksp_status status = run(&layer, beta);
    bsp_scratch_release(context, &layer.scratch);
    return status;
}
