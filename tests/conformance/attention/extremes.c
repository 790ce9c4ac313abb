// Scores so large that f32 cannot hold a row's log-sum-exp. Those of a row are equal or far apart,
// so that no rounding changes its probabilities.
#include "attention/functions.h"
#include "attention/scenario.h"

#include <float.h>
#include <math.h>

static bool is_covered(int64_t query) {
    return query % 4 == 1;
}

static void clear_first_feature(host_tensor *tensor) {
    for (tensor_cursor at = {0}; tensor && host_tensor_next(tensor, &at);)
        if (at.column == 0)
            ref_store(tensor->dtype, 0, tensor->bytes + at.offset);
}

// A covered query has only the feature that the keys and the embeddings lack.
static void cover_rows(attention_problem *problem, const double *covers, int count) {
    host_tensor *q = problem->tensors[Q], *bias = problem->tensors[BIAS];
    clear_first_feature(problem->tensors[K]);
    clear_first_feature(problem->tensors[EMBEDDINGS]);
    // The score function's offsets would be lost in the rounding.
    host_tensor *table = problem->tensors[TABLE];
    for (tensor_cursor at = {0}; table && host_tensor_next(table, &at);)
        if (at.index != gain_index((ref_pair_place){.head = at.row}))
            ref_store(table->dtype, 0, table->bytes + at.offset);
    for (tensor_cursor at = {0}; host_tensor_next(q, &at);)
        if (is_covered(at.row) && at.column > 0)
            ref_store(q->dtype, 0, q->bytes + at.offset);
    for (tensor_cursor at = {0}; host_tensor_next(bias, &at);)
        if (!at.overhang && is_covered(at.row))
            ref_store(BLKSP_F32, covers[at.row / 4 % count], bias->bytes + at.offset);
}

static void plant_covers(attention_problem *problem, generator *random) {
    (void)random;
    static const double covers[] = {-1e9, -FLT_MAX, -1e4, 1e10, -1e6};
    cover_rows(problem, covers, COUNT_OF(covers));
}

static void cover_by_bias(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->operands[BIAS].pattern = PATTERN_FULL;
    recipe->operands[BIAS].dtype = BLKSP_F32;
    recipe->has_exact_extremes = true;
    recipe->edit = plant_covers;
}

static void plant_covers_without_gradient(attention_problem *problem, generator *random) {
    host_tensor *grad_o = problem->tensors[GRAD_O];
    plant_covers(problem, random);
    for (tensor_cursor at = {0}; host_tensor_next(grad_o, &at);)
        if (is_covered(at.row) && at.row % 3 != 0)
            ref_store(grad_o->dtype, 0, grad_o->bytes + at.offset);
}

// As for padding that the loss leaves out.
static void drop_some_gradients(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->edit = plant_covers_without_gradient;
}

static void plant_level_sinks(attention_problem *problem, generator *random) {
    (void)random;
    cover_rows(problem, (const double[]){-1e9}, 1);
    fill_constant(problem->tensors[SINKS], -1e9);
}

static void add_level_sinks(attention_recipe *recipe, generator *random) {
    attention_add_sinks(recipe, random);
    recipe->edit = plant_level_sinks;
}

static void keep_grad_k(attention_recipe *recipe, generator *random) {
    (void)random;
    for (attention_operand operand = GRAD_Q; operand < ATTENTION_OPERANDS; operand++)
        if (operand != GRAD_K)
            recipe->operands[operand].sharing = ABSENT;
}

static void use_six_queries(attention_recipe *recipe, generator *random) {
    attention_decode(recipe, random);
    recipe->queries = 6;
    recipe->options.tile = "split=5";
}

// Only feature 0 counts, in which each key has one of two values.
static void plant_huge_products(attention_problem *problem, generator *random) {
    host_tensor *q = problem->tensors[Q], *k = problem->tensors[K];
    for (tensor_cursor at = {0}; host_tensor_next(q, &at);)
        ref_store(q->dtype,
                  at.column > 0 ? 0 : (at.row % 3 ? 1 : -1) * (32000 - 16.0 * (double)at.row),
                  q->bytes + at.offset);
    for (tensor_cursor at = {0}; host_tensor_next(k, &at);)
        if (at.column == 0)
            ref_store(k->dtype, random_chance(random, 0.2) ? 31000 : 17000, k->bytes + at.offset);
}

// Scores near 1e10, with gradients that f16 can hold.
static void enlarge_products(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->options.has_scale = true;
    recipe->options.scale = 10.3;
    recipe->operands[GRAD_O].scale = 0x1p-10;
    recipe->operands[GRAD_LSE].scale = 0x1p-10;
    recipe->has_exact_extremes = true;
    recipe->edit = plant_huge_products;
}

// The weights of early keys underflow, but for one that matters to a row, and one that spoils it.
static void plant_slope(attention_problem *problem, generator *random) {
    (void)random;
    host_tensor *bias = problem->tensors[BIAS];
    for (tensor_cursor at = {0}; host_tensor_next(bias, &at);) {
        double value = 0.5 * (double)(at.column - problem->recipe.keys);
        if (at.column == 70 && at.row % 64 == 5)
            value = 0;
        if (at.column == 141 && at.row % 64 == 39)
            value = NAN;
        if (!at.overhang)
            ref_store(BLKSP_F32, value, bias->bytes + at.offset);
    }
}

static void add_steep_bias(attention_recipe *recipe, generator *random) {
    cover_by_bias(recipe, random);
    recipe->has_exact_extremes = false;
    recipe->keys = 600;
    recipe->options.tile = "split=1";
    recipe->edit = plant_slope;
}

void add_attention_extreme_cases(case_registry *registry) {
    static const attention_scenario biased[] = {
        {"huge-bias", .changes = {cover_by_bias, attention_add_groups}},
        {"huge-bias-sinks", .changes = {cover_by_bias, add_level_sinks}},
        {"huge-bias-splits", .changes = {cover_by_bias, use_six_queries}, FORWARD_ONLY},
        {"huge-bias-on-padding", .changes = {cover_by_bias, drop_some_gradients}, BACKWARD_ONLY},
        {"huge-bias-only-k", .changes = {cover_by_bias, keep_grad_k}, BACKWARD_ONLY,
         .is_one_pass = true},
    };
    ADD_SCENARIOS(registry, biased, RICH_FORM, RICH_SCOPE);
    ADD_SCENARIOS(registry, biased, RICH_SELECT_FORM, ON_DEVICES);
    // Without relative terms, the Hopper tier takes these.
    ADD_SCENARIOS(registry, biased, SMALL_FORM(.block = 64, .extras = WITH_BIAS), ON_DEVICES);
    attention_add_scenarios(registry, biased, 2, SMALL_FORM(.extras = WITH_BIAS | WITH_FUNCTIONS),
                            ON_DEVICES);
    ADD_SCENARIOS(registry, biased, EVERYTHING_FORM(SIDES(1, 16)), ON_DEVICES);
    static const attention_scenario steep[] = {
        {"steep-bias", .changes = {add_steep_bias}, FORWARD_ONLY}};
    ADD_SCENARIOS(registry, steep, SMALL_FORM(.extras = WITH_BIAS | WITH_FUNCTIONS), ON_DEVICES);

    static const attention_scenario products[] = {
        {"huge-scores", .changes = {enlarge_products, attention_add_causality}}};
    static const attention_scenario split[] = {
        {"huge-scores-splits", .changes = {enlarge_products, use_six_queries}, FORWARD_ONLY}};
    attention_add_on_forms(registry, products, COUNT_OF(products), PLAIN_SCOPE, 0);
    attention_add_on_forms(registry, split, COUNT_OF(split), ON_DEVICES, 0);
    attention_add_on_selections(registry, products, COUNT_OF(products));
    attention_add_on_selections(registry, split, COUNT_OF(split));
    ADD_SCENARIOS(registry, products, PAGED_FORM, ON_DEVICES);
    static const attention_scenario padded[] = {
        {"huge-scores-key-counts", .changes = {enlarge_products, attention_add_key_counts}}};
    ADD_SCENARIOS(registry, padded, SELECT_FORM, ON_DEVICES);
}
