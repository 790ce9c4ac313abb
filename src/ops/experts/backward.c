// blksp_experts_backward(): the sort again, grad_y·w_out, the activation's backward, and a product
// for each gradient. Those that need x or grad_y gather them, as the forward does.
// blksp_experts_input_backward() is its last two products.
#include "base/error.h"
#include "base/host.h"
#include "ops/experts/layer.h"

// See kernels/experts/activation_backward.cl. All are in scratch, unless the caller has
// `gradients`.
typedef struct workspace {
    bsp_matrix hidden, gradients, factors;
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
    const bsp_matrix gradients = bsp_layer_placed(layer, own->gradients);
    const backward_task task = {bsp_experts_view(&tensors[BSP_EXPERTS_Y]),
                                bsp_experts_view(&tensors[BSP_EXPERTS_BIAS_OUT]),
                                bsp_experts_view(grad_weights),
                                (i64)saved->offset,
                                (i64)gradients.offset,
                                (i64)(layer->base + own->hidden.offset),
                                (i64)(layer->base + own->factors.offset)};
    const bsp_argument arguments[] = {BSP_ARGUMENT(layer->task),
                                      BSP_ARGUMENT(task),
                                      BSP_ARGUMENT(tensors[BSP_EXPERTS_INDEX].memory),
                                      BSP_ARGUMENT(tensors[BSP_EXPERTS_WEIGHTS].memory),
                                      BSP_ARGUMENT(saved->memory),
                                      BSP_ARGUMENT(tensors[BSP_EXPERTS_Y].memory),
                                      BSP_ARGUMENT(tensors[BSP_EXPERTS_BIAS_OUT].memory),
                                      BSP_ARGUMENT(layer->scratch.memory),
                                      BSP_ARGUMENT(gradients.memory),
                                      BSP_ARGUMENT(grad_weights->memory)};
    const bsp_kernel_spec spec = bsp_experts_backward_spec(
        saved->dtype,
        (int)bsp_min(bsp_experts_unit_bytes(saved), bsp_experts_unit_bytes(&gradients)),
        &call->options);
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

// The preactivation's gradient has a row for each slot, in the order of w_in's rows.
static bsp_matrix by_slot(bsp_matrix packed) {
    packed.columns *= packed.batch;
    packed.batch = 1;
    packed.batch_stride = 0;
    packed.row_stride = packed.rows > 1 ? packed.columns : 0;
    packed.column_stride = packed.columns > 1;
    return packed;
}

// gradient[e] = aᵀ·b over the rows of expert e, if the caller wants it.
static void add_sum_over_rows(bsp_layer *layer, bool is_gathered, bsp_matrix a, bsp_matrix b,
                              bsp_matrix gradient, double beta) {
    if (gradient.name)
        bsp_layer_add(layer, GROUPED_DEPTH, is_gathered, bsp_transposed(a), b, gradient)->beta =
            beta;
}

static void add_output_products(bsp_layer *layer, double beta, workspace *own) {
    const bsp_experts_call *call = &layer->call;
    const bsp_matrix *tensors = call->tensors, *gradients = call->gradients;
    const bsp_matrix grad_y = tensors[BSP_EXPERTS_Y];
    own->hidden = bsp_layer_reserve(layer, "the hidden values", call->hidden);
    own->gradients = gradients[BSP_EXPERTS_PREACTIVATION].name
                         ? by_slot(gradients[BSP_EXPERTS_PREACTIVATION])
                         : bsp_layer_reserve(layer, "the preactivation's gradient",
                                             tensors[BSP_EXPERTS_W_IN].rows);
    own->factors = bsp_layer_reserve(layer, "the rows' factors",
                                     FACTOR_BYTES / (int64_t)blksp_dtype_size(grad_y.dtype));
    bsp_layer_add(layer, GROUPED_ROWS, true, grad_y, tensors[BSP_EXPERTS_W_OUT], own->hidden);
    add_sum_over_rows(layer, true, grad_y, own->hidden, gradients[BSP_EXPERTS_W_OUT], beta);
    add_sum_over_rows(layer, true, grad_y, factor_column(own->factors, 0),
                      as_columns(gradients[BSP_EXPERTS_BIAS_OUT]), beta);
    add_sum_over_rows(layer, false, own->gradients, factor_column(own->factors, 1),
                      as_columns(gradients[BSP_EXPERTS_BIAS_IN]), beta);
}

static void add_input_products(bsp_layer *layer, double beta, const workspace *own) {
    const bsp_matrix *tensors = layer->call.tensors, *gradients = layer->call.gradients;
    add_sum_over_rows(layer, true, tensors[BSP_EXPERTS_X], own->gradients,
                      bsp_transposed(gradients[BSP_EXPERTS_W_IN]), beta);
    if (gradients[BSP_EXPERTS_X].name)
        bsp_layer_add(layer, GROUPED_ROWS, false, own->gradients, tensors[BSP_EXPERTS_W_IN],
                      bsp_layer_wide_rows(layer));
}

// Unless it starts `from_output`, the call's preactivation is that tensor's gradient.
static blksp_status run(bsp_layer *layer, bool from_output, double beta) {
    workspace own = {0};
    bsp_layer_start(layer);
    if (from_output)
        add_output_products(layer, beta, &own);
    else
        own.gradients = by_slot(layer->call.tensors[BSP_EXPERTS_PREACTIVATION]);
    add_input_products(layer, beta, &own);
    BSP_TRY(bsp_layer_prepare(layer));
    if (from_output) {
        BSP_TRY(bsp_layer_multiply(layer, 0, 1));
        BSP_TRY(pass_activation(layer, &own));
    }
    BSP_TRY(bsp_layer_multiply(layer, from_output, layer->product_count));
    const bsp_matrix *grad_x = &layer->call.gradients[BSP_EXPERTS_X];
    return grad_x->name ? bsp_layer_combine(layer, false, grad_x) : BLKSP_OK;
}

static blksp_status run_checked(bsp_layer *layer, bool from_output, double beta) {
    BSP_TRY(bsp_matmul_check_factors(&layer->call.tensors[BSP_EXPERTS_X], 1, beta));
    blksp_status status = run(layer, from_output, beta);
    bsp_scratch_release(layer->context, &layer->scratch);
    return status;
}

blksp_status blksp_experts_backward(blksp_context *context, const blksp_experts_tensors *tensors,
                                    const blksp_tensor *grad_y, double beta,
                                    const blksp_experts_gradients *gradients,
                                    const blksp_experts_options *options) {
    BSP_REQUIRE(gradients);
    bsp_layer layer = {.context = context};
    BSP_TRY(bsp_experts_check(context, BSP_EXPERTS_BACKWARD, tensors, grad_y, gradients, options,
                              &layer.call));
    return run_checked(&layer, true, beta);
}

blksp_status blksp_experts_input_backward(blksp_context *context,
                                          const blksp_experts_tensors *tensors,
                                          const blksp_tensor *grad_preactivation, double beta,
                                          const blksp_tensor *grad_x, const blksp_tensor *grad_w_in,
                                          const blksp_experts_options *options) {
    BSP_REQUIRE(tensors);
    BSP_REQUIRE(grad_preactivation);
    blksp_experts_tensors given;
    BSP_TRY(bsp_read_struct("tensors", tensors, &given, sizeof given));
    given.preactivation = grad_preactivation;
    const blksp_experts_gradients gradients = {.x = grad_x, .w_in = grad_w_in};
    bsp_layer layer = {.context = context};
    BSP_TRY(bsp_experts_check(context, BSP_EXPERTS_INPUT_BACKWARD, &given, NULL, &gradients,
                              options, &layer.call));
    return run_checked(&layer, false, beta);
}
