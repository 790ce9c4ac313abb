#include "experts/problem.h"

#include <math.h>

static ref_pattern shape_of(const layer_recipe *recipe, int tensor) {
    int64_t parts = recipe->gating ? 2 : 1, n = recipe->hidden, d = recipe->width;
    switch (tensor >= LAYER_GRADIENTS && tensor < LAYER_Y ? tensor - LAYER_GRADIENTS : tensor) {
    case REF_EXPERTS_W_IN:
        return (ref_pattern){recipe->experts, parts * n, d, 0, NULL};
    case REF_EXPERTS_W_OUT:
        return (ref_pattern){recipe->experts, d, n, 0, NULL};
    case REF_EXPERTS_BIAS_IN:
        return (ref_pattern){1, recipe->experts, parts * n, 0, NULL};
    case REF_EXPERTS_BIAS_OUT:
        return (ref_pattern){1, recipe->experts, d, 0, NULL};
    case REF_EXPERTS_WEIGHTS:
    case REF_EXPERTS_INDEX:
        return (ref_pattern){1, recipe->tokens, recipe->top, 0, NULL};
    case LAYER_PREACTIVATION:
        return (ref_pattern){parts, recipe->tokens * recipe->top, n, 0, NULL};
    default:
        return (ref_pattern){1, recipe->tokens, d, 0, NULL};
    }
}

static bool is_parameter(int operand) {
    return operand >= REF_EXPERTS_W_IN && operand <= REF_EXPERTS_BIAS_OUT;
}

static host_tensor *create(arena *owner, generator *random, const layer_problem *problem, int i) {
    static const char *const names[LAYER_TENSORS] = {"x",
                                                     "w_in",
                                                     "w_out",
                                                     "bias_in",
                                                     "bias_out",
                                                     "weights",
                                                     "index",
                                                     "grad_y",
                                                     "grad_x",
                                                     "grad_w_in",
                                                     "grad_w_out",
                                                     "grad_bias_in",
                                                     "grad_bias_out",
                                                     "grad_weights",
                                                     "y",
                                                     "preactivation",
                                                     "grad_preactivation"};
    const layer_recipe *recipe = problem->recipe;
    bool is_gradient = i >= LAYER_GRADIENTS && i < LAYER_Y;
    int operand = is_gradient ? i - LAYER_GRADIENTS : i;
    bool is_bias = operand == REF_EXPERTS_BIAS_IN || operand == REF_EXPERTS_BIAS_OUT;
    if ((is_bias && !recipe->has_biases) ||
        (recipe->forward_only && (is_gradient || i == LAYER_PREACTIVATION)) ||
        (i == LAYER_GRAD_PREACTIVATION && !recipe->has_two_calls))
        return NULL;
    blksp_dtype dtype = recipe->dtype;
    if (operand == REF_EXPERTS_INDEX)
        dtype = recipe->has_wide_index ? BLKSP_I64 : BLKSP_I32;
    else if (operand == REF_EXPERTS_WEIGHTS
                 ? recipe->has_f32_weights
                 : is_gradient && is_parameter(operand) && recipe->has_f32_gradients)
        dtype = BLKSP_F32;
    // No tier needs these aligned.
    bool is_free =
        operand == REF_EXPERTS_INDEX || operand == REF_EXPERTS_WEIGHTS || (is_bias && !is_gradient);
    bool is_transposed = recipe->has_transposed_weights && is_parameter(operand) && !is_bias;
    tensor_placement placement = recipe->is_skewed || is_free
                                     ? random_placement(random)
                                     : random_aligned_placement(random, is_transposed);
    if (i >= LAYER_PREACTIVATION)
        placement = (tensor_placement){.offset = recipe->is_skewed};
    host_tensor *tensor = host_tensor_create(
        owner, names[i], i < LAYER_GRADIENTS ? INPUT : OUTPUT, dtype,
        shape_of(recipe, i == LAYER_GRAD_PREACTIVATION ? LAYER_PREACTIVATION : i), placement);
    if (i == REF_EXPERTS_INDEX ||
        (i >= LAYER_GRADIENTS && (!is_parameter(operand) || problem->beta == 0)))
        return tensor;
    if (recipe->is_whole)
        fill_whole_numbers(tensor, random, is_parameter(i) ? 1 : 2);
    else
        fill_reals(tensor, random, i == REF_EXPERTS_W_IN ? 2 / sqrt((double)recipe->width + 1) : 1);
    return tensor;
}

static void draw_routing(generator *random, const layer_recipe *recipe, host_tensor *index) {
    // The last is an expert in its low 32 bits.
    const double skipped[] = {-1, (double)recipe->experts, INT32_MIN, 0x1p32};
    for (tensor_cursor at = {0}; host_tensor_next(index, &at);) {
        double expert = (double)random_between(random, 0, recipe->experts - (recipe->experts > 0));
        if (recipe->routing == ONE_POPULAR_EXPERT && random_chance(random, 0.6))
            expert = 2;
        if (random_chance(random, 0.1))
            expert = RANDOM_CHOICE(random, skipped);
        if (recipe->routing == POISONED_EXPERT && (at.row % 7 == 0) != (expert == 1))
            expert = at.row % 7 == 0 && at.column == 0 ? 1 : -1;
        ref_store(index->dtype, expert, index->bytes + at.offset);
    }
}

static void poison(host_tensor *const *tensors) {
    for (int i = 0; i < REF_EXPERTS_INPUTS; i++) {
        bool is_matrix = i == REF_EXPERTS_W_IN || i == REF_EXPERTS_W_OUT;
        for (tensor_cursor at = {0};
             tensors[i] && i != REF_EXPERTS_INDEX && host_tensor_next(tensors[i], &at);)
            if (is_matrix ? at.batch == 1 : is_parameter(i) ? at.row == 1 : at.row % 7 == 0)
                ref_store(tensors[i]->dtype, NAN, tensors[i]->bytes + at.offset);
    }
}

static double read_double(const void *values, int64_t index) {
    return ((const double *)values)[index];
}

ref_experts layer_reference(arena *owner, const layer_problem *problem) {
    const layer_recipe *recipe = problem->recipe;
    ref_experts layer = {ref_arithmetic_of(recipe->dtype, recipe->allows_tf32),
                         recipe->activation,
                         recipe->gating,
                         recipe->top,
                         recipe->experts,
                         recipe->width,
                         recipe->hidden,
                         .read = read_double,
                         .room = ARENA_NEW(owner, ref_number, 4 * recipe->hidden)};
    layer.arithmetic.last_place *= !recipe->is_whole;
    for (int i = 0; i < REF_EXPERTS_INPUTS; i++)
        if (problem->tensors[i])
            layer.tensors[i] = host_tensor_matrix(owner, problem->tensors[i], false).values;
    return layer;
}

static void evaluate(arena *owner, layer_problem *problem) {
    const layer_recipe *recipe = problem->recipe;
    const ref_experts layer = layer_reference(owner, problem);
    ref_total *totals[LAYER_CHECKED] = {0}, *rows[REF_EXPERTS_GRADIENTS];
    for (int i = LAYER_GRADIENTS; i < LAYER_CHECKED; i++)
        totals[i] = problem->tensors[i] ? totals_for(owner, problem->tensors[i]) : NULL;
    for (int i = 0; i < REF_EXPERTS_GRADIENTS; i++)
        rows[i] = totals[LAYER_GRADIENTS + i];
    for (int64_t token = 0; token < recipe->tokens; token++) {
        ref_experts_forward(&layer, token, totals[LAYER_Y] + token * recipe->width);
        if (recipe->forward_only)
            continue;
        ref_experts_backward(&layer, token, rows);
        rows[REF_EXPERTS_X] += recipe->width;
        rows[REF_EXPERTS_WEIGHTS] += recipe->top;
    }
    for (int i = LAYER_GRADIENTS; i < LAYER_CHECKED; i++) {
        const host_tensor *output = problem->tensors[i];
        if (!output)
            continue;
        add_old_values(output, is_parameter(i - LAYER_GRADIENTS) ? problem->beta : 0, totals[i]);
        problem->bounds[i] = bounds_of_totals(owner, output, totals[i], &layer.arithmetic, 0);
    }
}

const void *prepare_layer(arena *owner, generator *random, const void *parameters) {
    layer_problem *problem = ARENA_NEW(owner, layer_problem, 1);
    problem->recipe = parameters;
    problem->beta = random_chance(random, 0.5) ? 0 : -2;
    for (int i = 0; i < LAYER_TENSORS; i++)
        problem->tensors[i] = create(owner, random, problem, i);
    draw_routing(random, problem->recipe, problem->tensors[REF_EXPERTS_INDEX]);
    if (problem->recipe->routing == POISONED_EXPERT)
        poison(problem->tensors);
    evaluate(owner, problem);
    return problem;
}

layer_call upload_layer(test_trial *trial, const layer_problem *problem) {
    const layer_recipe *recipe = problem->recipe;
    blksp_tier tier = trial->target->tier;
    layer_call call = {problem, .options = {sizeof call.options, recipe->activation, recipe->gating,
                                            recipe->allows_tf32, tier,
                                            recipe->tile && tier > BLKSP_TIER_PORTABLE
                                                ? recipe->tile
                                                : trial->target->tile}};
    for (int i = 0; i < LAYER_TENSORS; i++) {
        if (problem->tensors[i])
            call.on[i] = device_tensor_upload_far(
                trial, problem->tensors[i],
                i == REF_EXPERTS_X || i == REF_EXPERTS_GRAD_Y ? recipe->reach : NEAR, 0);
        call.views[i] = call.on[i].view;
    }
    return call;
}

blksp_status run_layer(test_trial *trial, const layer_call *call, bool is_backward) {
    const blksp_tensor *x[LAYER_TENSORS], *const *grad = x + LAYER_GRADIENTS;
    for (int i = 0; i < LAYER_TENSORS; i++)
        x[i] = call->views[i].dtype ? &call->views[i] : NULL;
    const blksp_tensor *between = x[LAYER_GRAD_PREACTIVATION];
    blksp_experts_tensors tensors = {
        sizeof tensors, x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[LAYER_PREACTIVATION]};
    const blksp_experts_gradients gradients = {sizeof gradients,
                                               between ? NULL : grad[0],
                                               between ? NULL : grad[1],
                                               grad[2],
                                               grad[3],
                                               grad[4],
                                               grad[5],
                                               between};
    if (!is_backward)
        return blksp_experts(trial->context, &tensors, x[LAYER_Y], &call->options);
    double beta = call->problem->beta;
    blksp_status status = blksp_experts_backward(trial->context, &tensors, x[REF_EXPERTS_GRAD_Y],
                                                 beta, &gradients, &call->options);
    if (status != BLKSP_OK || !between)
        return status;
    tensors.preactivation = NULL;
    return blksp_experts_input_backward(trial->context, &tensors, between, beta, grad[0], grad[1],
                                        &call->options);
}
