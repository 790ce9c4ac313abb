// Inputs far from unit scale, NaNs that must and must not spread, and sums that must be exact.
#include "attention/scenario.h"

#include <math.h>

static void set_scale(attention_recipe *recipe, double scale) {
    recipe->options.has_scale = true;
    recipe->options.scale = scale;
}

static void negate_scale(attention_recipe *recipe, generator *random) {
    set_scale(recipe, -(0.5 + random_fraction(random)) / sqrt((double)recipe->features));
}

static void zero_scale(attention_recipe *recipe, generator *random) {
    (void)random;
    set_scale(recipe, 0);
}

// Scores reach hundreds, whose exponentials overflow unless each row is shifted.
static void enlarge_scores(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->operands[Q].scale = 16;
    recipe->operands[K].scale = 12;
}

// The unscaled products overflow f16, but the scores are as usual.
static void enlarge_products(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->operands[Q].scale *= 128;
    recipe->operands[K].scale *= 128;
    recipe->operands[EMBEDDINGS].scale /= 128;
    set_scale(recipe, 0x1p-14 / sqrt((double)recipe->features));
}

static void shrink_products(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->operands[Q].scale /= 64;
    recipe->operands[K].scale /= 64;
    set_scale(recipe, 0x1p12 / sqrt((double)recipe->features));
}

// For f16 the sums before the division overflow; for the others, nothing fits f16 at all.
static void enlarge_values(attention_recipe *recipe, generator *random) {
    (void)random;
    bool is_f16 = recipe->dtype == BLKSP_F16;
    recipe->operands[V].scale = is_f16 ? 0x1p14 : 0x1p70;
    recipe->operands[GRAD_O].scale = is_f16 ? 0x1p-12 : 0x1p-20;
    recipe->operands[BIAS].dtype = BLKSP_F32;
}

static void shrink_values(attention_recipe *recipe, generator *random) {
    (void)random;
    bool is_f16 = recipe->dtype == BLKSP_F16;
    recipe->operands[V].scale = is_f16 ? 0x1p-12 : 0x1p-60;
    recipe->operands[GRAD_O].scale = is_f16 ? 0x1p11 : 0x1p20;
    recipe->operands[GRAD_LSE].sharing = ABSENT;
    recipe->operands[BIAS].dtype = BLKSP_F32;
}

// Feature 0 adds `of_query` times `of_key` to the scaled products.
static void set_first_features(attention_problem *problem, double (*of_query)(int64_t token),
                               double (*of_key)(int64_t token, int64_t tokens)) {
    host_tensor *q = problem->tensors[Q], *k = problem->tensors[K];
    double unscaled = sqrt((double)problem->recipe.features);
    for (tensor_cursor at = {0}; host_tensor_next(q, &at);)
        if (at.column == 0)
            ref_store(q->dtype, of_query(at.row) * unscaled, q->bytes + at.offset);
    for (tensor_cursor at = {0}; host_tensor_next(k, &at);)
        if (at.column == 0)
            ref_store(k->dtype, of_key(at.row, k->pattern.rows), k->bytes + at.offset);
}

static double alternate(int64_t token) {
    return token % 2 ? 10 : -10;
}

static double level(int64_t token, int64_t tokens) {
    (void)token, (void)tokens;
    return 100;
}

static double climb(int64_t token, int64_t tokens) {
    return 12 * (double)token / (double)tokens;
}

static void plant_shifts(attention_problem *problem, generator *random) {
    (void)random;
    set_first_features(problem, alternate, level);
}

static void plant_slopes(attention_problem *problem, generator *random) {
    (void)random;
    set_first_features(problem, alternate, climb);
}

// Neighbouring rows have scores near 1000 and near -1000.
static void shift_rows(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->edit = plant_shifts;
}

// One row's maximum rises at every step of the walk, and the next row's is in its first step.
static void slope_rows(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->edit = plant_slopes;
}

static void plant_extreme_sinks(attention_problem *problem, generator *random) {
    (void)random;
    static const double logits[] = {-INFINITY, 150, -150, 0};
    host_tensor *sinks = problem->tensors[SINKS];
    for (tensor_cursor at = {0}; host_tensor_next(sinks, &at);)
        ref_store(BLKSP_F32, logits[at.index % COUNT_OF(logits)], sinks->bytes + at.offset);
}

static void add_extreme_sinks(attention_recipe *recipe, generator *random) {
    attention_set_extents(recipe, 1, 4, recipe->queries, recipe->keys);
    attention_add_sinks(recipe, random);
    recipe->layout_pattern = PATTERN_EMPTY_LINES;
    recipe->edit = plant_extreme_sinks;
}

static void spoil_absent_blocks(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->layout_pattern = PATTERN_EMPTY_LINES;
    recipe->nans |= NAN_IN_ABSENT_BLOCKS;
}

static void plant_nan_queries(attention_problem *problem, generator *random) {
    host_tensor *q = problem->tensors[Q];
    for (tensor_cursor at = {0}; host_tensor_next(q, &at);)
        if (at.column == at.row % q->pattern.columns && random_chance(random, 0.1))
            ref_store(q->dtype, NAN, q->bytes + at.offset);
}

// Each gives a row of NaN if it has pairs, 0 if not, and leaves its neighbours alone.
static void spoil_queries(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->edit = plant_nan_queries;
}

static void spoil_decoding_queries(attention_recipe *recipe, generator *random) {
    attention_set_extents(recipe, 2, 8, 3, random_between(random, 600, 700));
    recipe->edit = plant_nan_queries;
}

// Some rows are all -infinity, and others only in their first steps.
static void plant_infinite_bias(attention_problem *problem, generator *random) {
    host_tensor *bias = problem->tensors[BIAS];
    for (tensor_cursor at = {0}; host_tensor_next(bias, &at);) {
        bool is_early = at.column < bias->pattern.columns * 3 / 4;
        if (!at.overhang &&
            (at.row % 5 == 0 || (at.row % 5 == 1 && is_early) || random_chance(random, 0.2)))
            ref_store(bias->dtype, -INFINITY, bias->bytes + at.offset);
    }
}

static void hide_by_bias(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->operands[BIAS].pattern = PATTERN_FULL;
    recipe->edit = plant_infinite_bias;
}

static void plant_uniform_weights(attention_problem *problem, generator *random) {
    (void)random;
    fill_constant(problem->tensors[Q], 0);
    fill_constant(problem->tensors[K], 0);
    fill_constant(problem->tensors[V], 1);
    if (problem->recipe.backward)
        fill_constant(problem->tensors[GRAD_O], 1);
}

// Sums of 65536 weights, or of 16384 gradients, which would stall if kept in a half type.
static const void *prepare_long_sum(arena *owner, generator *random, const void *draw) {
    attention_recipe recipe = attention_draw_recipe(random, draw);
    attention_set_extents(&recipe, 1, 1, recipe.backward ? 16384 : 2, recipe.backward ? 32 : 65536);
    recipe.layout_pattern = PATTERN_FULL;
    recipe.edit = plant_uniform_weights;
    attention_problem *problem = attention_problem_create(owner, random, &recipe);
    attention_operand sum = recipe.backward ? GRAD_V : O;
    for (int64_t i = 0; i < problem->tensors[sum]->stored_count; i++)
        bounds_set(&problem->bounds[sum], i, recipe.dtype, recipe.backward ? 512 : 1, 0);
    return problem;
}

void add_attention_value_cases(case_registry *registry) {
    static const attention_scenario scenarios[] = {
        {"large-scores", .changes = {enlarge_scores, attention_add_causality}},
        {"large-products", .changes = {enlarge_products}},
        {"small-products", .changes = {shrink_products}},
        {"large-values", .changes = {enlarge_values}},
        {"small-values", .changes = {shrink_values}},
        {"shifted-rows", .changes = {shift_rows, attention_add_window}},
        {"sloped-rows", .changes = {slope_rows}},
        {"extreme-sinks", .changes = {add_extreme_sinks}},
        {"nan-in-absent-blocks", .changes = {spoil_absent_blocks}},
        {"nan-in-queries", .changes = {spoil_queries, attention_add_causality}, FORWARD_ONLY},
    };
    static const attention_scenario few_queries[] = {
        {"sloped-splits", .changes = {attention_decode, attention_add_groups, slope_rows}},
        {"extreme-sinks-splits", .changes = {attention_decode, add_extreme_sinks}},
        {"nan-in-queries-splits", .changes = {spoil_decoding_queries}, FORWARD_ONLY},
    };
    // The fast tiers have kernels of their own for these.
    static const attention_scenario signs[] = {
        {"negative-scale", .changes = {negate_scale, attention_add_causality}},
        {"zero-scale", .changes = {zero_scale, attention_add_causality}},
    };
    attention_add_on_forms(registry, scenarios, COUNT_OF(scenarios), PLAIN_SCOPE, RICH_SCOPE);
    attention_add_on_forms(registry, few_queries, COUNT_OF(few_queries), ON_DEVICES, RICH_SCOPE);
    attention_add_on_forms(registry, signs, COUNT_OF(signs), ON_DEVICES, ON_DEVICES);
    attention_add_on_selections(registry, scenarios, COUNT_OF(scenarios));
    attention_add_on_selections(registry, few_queries, COUNT_OF(few_queries));

    static const attention_scenario biased[] = {
        {"infinite-bias", .changes = {hide_by_bias}},
    };
    ADD_SCENARIOS(registry, biased, RICH_FORM, RICH_SCOPE);
    ADD_SCENARIOS(registry, biased, RICH_SELECT_FORM, ON_DEVICES);
    static const attention_scenario sums[] = {{"long-sum", .prepare = prepare_long_sum}};
    ADD_SCENARIOS(registry, sums, PLAIN_FORM, ON_DEVICES);
    ADD_SCENARIOS(registry, sums, WIDE_FORM, ON_GPU);
}
