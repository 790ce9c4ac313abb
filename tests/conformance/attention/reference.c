// Checks of the checks: the reference's gradients against finite differences of its forward, and
// the bounds against the results of slightly wrong problems.
#include "attention/scenario.h"
#include "reference/gradient.h"

typedef struct varied_input {
    const attention_problem *problem;
    attention_operand operand;
    ref_attention_pair *pairs;
} varied_input;

static int64_t row_count(const ref_attention *attention) {
    return attention->batch * attention->heads * attention->queries;
}

static const double **input_of(ref_attention *attention, attention_operand gradient) {
    const double **inputs[] = {&attention->q,
                               &attention->k,
                               &attention->v,
                               &attention->sinks.values,
                               &attention->embeddings.values,
                               &attention->bias.values};
    return inputs[gradient - GRAD_Q];
}

// The output is o, and then lse.
static void forward(const void *state, const double *input, double *output) {
    const varied_input *varied = state;
    ref_attention attention = varied->problem->reference;
    *input_of(&attention, varied->operand) = input;
    ref_attention_row row = {.pairs = varied->pairs};
    for (int64_t index = 0; index < row_count(&attention); index++) {
        ref_attention_open_row(&attention, index, &row);
        ref_attention_forward(&attention, &row, output);
        output[row_count(&attention) * attention.value_features + index] = row.lse;
    }
}

static void shrink(attention_recipe *recipe, generator *random) {
    (void)random;
    attention_set_extents(recipe, 2, 4, 7, 10);
    recipe->key_heads = 2;
    recipe->layout_pattern = PATTERN_THICK;
    if (recipe->operands[BIAS].sharing)
        recipe->operands[BIAS].sharing = PER_SLICE;
}

static void check_gradients(test_trial *trial, const void *data) {
    const attention_problem *problem = data;
    ref_attention attention = problem->reference;
    arena *owner = &trial->arena;
    varied_input varied = {problem, GRAD_Q, ARENA_NEW(owner, ref_attention_pair, attention.keys)};
    int64_t lse_at = row_count(&attention) * attention.value_features;
    int64_t output_count = lse_at + row_count(&attention);
    double *output = ARENA_NEW(owner, double, output_count);
    double *given = ARENA_NEW(owner, double, output_count), *results[ATTENTION_OPERANDS] = {0};
    generator random = problem->recipe.patterns;
    for (int64_t i = 0; i < output_count; i++)
        given[i] = 2 * random_fraction(&random) - 1;
    // The lse of padding is its sink, but passes no gradient on.
    for (int64_t i = 0; i < row_count(&attention); i++)
        if (i % attention.queries >= ref_attention_valid_queries(&attention, i / attention.queries))
            given[lse_at + i] = 0;
    for (attention_operand operand = GRAD_Q; operand < ATTENTION_OPERANDS; operand++)
        if (problem->tensors[operand])
            results[operand] =
                ARENA_NEW(owner, double, ref_element_count(&problem->tensors[operand]->pattern));

    forward(&varied, attention.q, output);
    const ref_attention_gradients gradients = {output,
                                               output + lse_at,
                                               given,
                                               given + lse_at,
                                               results[GRAD_Q],
                                               results[GRAD_K],
                                               results[GRAD_V],
                                               results[GRAD_SINKS],
                                               results[GRAD_EMBEDDINGS],
                                               results[GRAD_BIAS]};
    ref_attention_row row = {.pairs = varied.pairs};
    for (int64_t index = 0; index < row_count(&attention); index++) {
        ref_attention_open_row(&attention, index, &row);
        ref_attention_backward(&attention, &row, &gradients);
    }
    for (; varied.operand < ATTENTION_OPERANDS; varied.operand++) {
        const host_tensor *tensor = problem->tensors[varied.operand];
        if (!tensor)
            continue;
        const ref_gradient_problem check = {forward,
                                            &varied,
                                            ref_element_count(&tensor->pattern),
                                            output_count,
                                            *input_of(&attention, varied.operand),
                                            given,
                                            results[varied.operand]};
        double error = ref_gradient_error(&check);
        EXPECT(trial, error <= REF_GRADIENT_TOLERANCE, "%s is off by %g", tensor->name, error);
        results[varied.operand][0] += 0.001;
        EXPECT(trial, ref_gradient_error(&check) > REF_GRADIENT_TOLERANCE, "a wrong %s passed",
               tensor->name);
    }
}

// Whether the bounds of `right` refuse what a faultless kernel would make of `wrong`.
static void expect_caught(test_trial *trial, const attention_problem *right,
                          attention_problem wrong, const char *fault) {
    for (attention_operand operand = O; operand <= LSE; operand++)
        wrong.tensors[operand] = host_tensor_copy(&trial->arena, right->tensors[operand]);
    attention_evaluate(&trial->arena, &wrong);
    for (attention_operand operand = Q; operand <= GRAD_V; operand++) {
        const host_tensor *tensor = right->tensors[operand];
        if (!tensor || !attention_is_output(&right->recipe, operand))
            continue;
        const value_bounds *bounds = &right->bounds[operand];
        bool caught = false;
        for (int64_t i = 0; i < ref_element_count(&tensor->pattern); i++) {
            double value = ref_round(tensor->dtype, wrong.expected[operand][i]);
            caught |= value < bounds->lowest[i] || value > bounds->highest[i];
        }
        EXPECT(trial, caught, "the bounds of %s let through %s", tensor->name, fault);
    }
}

static void lengthen(attention_recipe *recipe, generator *random) {
    (void)random;
    attention_set_extents(recipe, 1, 1, 64, 4200);
    recipe->layout_pattern = PATTERN_FULL;
}

static void add_wide_window(attention_recipe *recipe, generator *random) {
    (void)random;
    attention_set_extents(recipe, 1, 1, 300, 300);
    recipe->options.window = 150;
    recipe->layout_pattern = PATTERN_FULL;
}

static void check_bounds(test_trial *trial, const void *data) {
    const attention_problem *right = data;
    attention_problem wrong = *right;
    wrong.reference.options.window++;
    if (right->recipe.options.window)
        expect_caught(trial, right, wrong, "a window that is one key too wide");

    wrong = *right;
    wrong.reference.options.has_scale = true;
    wrong.reference.options.scale = ref_attention_scale(&right->reference) * 1.02;
    expect_caught(trial, right, wrong, "a scale that is 2% off");

    wrong = *right;
    ref_pattern *layout = &wrong.reference.layout;
    layout->mask = arena_copy(&trial->arena, layout->mask, (size_t)ref_mask_size(layout));
    layout->mask[ref_mask_size(layout) / 2] = 0;
    expect_caught(trial, right, wrong, "a missing block");
}

void add_attention_reference_cases(case_registry *registry) {
    static const attention_scenario gradients[] = {
        {"reference-gradients", {shrink}, BACKWARD_ONLY, .check = check_gradients},
        {"reference-gradients-causal",
         {shrink, attention_add_causality, attention_add_lengths, attention_add_sinks},
         BACKWARD_ONLY,
         .check = check_gradients},
        {"reference-gradients-documents",
         {shrink, attention_add_sink_tokens, attention_add_documents, attention_add_sinks},
         BACKWARD_ONLY,
         .check = check_gradients},
    };
    ADD_SCENARIOS(registry, gradients, ((attention_form){BLKSP_F32, 5, .block = 0}), ON_HOST);
    ADD_SCENARIOS(registry, gradients,
                  ((attention_form){BLKSP_F32, 3, 4, WITH_EVERYTHING, .value_features = 2}),
                  ON_HOST);

    ADD_SCENARIOS(registry, gradients, ((attention_form){BLKSP_F32, 5, SIDES(1, 4)}), ON_HOST);

    // The longest rows and the coarsest dtype have the widest bounds.
    static const attention_scenario bounds[] = {
        {"reference-bounds", {add_wide_window}, .check = check_bounds},
        {"reference-bounds-long-rows", {lengthen}, .check = check_bounds},
    };
    ADD_SCENARIOS(registry, bounds, WIDE_FORM, ON_HOST);
}
