// The forward product with special scalars and values.
#include "matmul/scenario.h"
#include "operations.h"

#include <math.h>

// Real values, with factors that no dtype holds exactly.
static void inexact_scalars(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    (void)draw;
    recipe->values = REALS;
    recipe->k = recipe->form.block + random_between(random, 24, 90);
    recipe_set_batches(recipe, 1, 1, 1);
    recipe->alpha = 0.5 + random_fraction(random);
    recipe->beta = -0.5 - random_fraction(random);
}

static void zero_alpha(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    (void)random;
    recipe->alpha = 0;
    recipe->beta = draw->number ? -2 : 0;
}

static void spoil_inputs(matmul_problem *problem, generator *random) {
    (void)random;
    fill_constant(problem->tensors[A], NAN);
    fill_constant(problem->tensors[B], INFINITY);
}

// An alpha that rounds to 0 in f32 must leave the inputs unread, as 0 does.
static void check_vanishing_alpha(test_trial *trial, const void *problem) {
    matmul_call call = call_upload(trial, problem);
    double alpha = call.a.view.dtype == BLKSP_F64 ? -0.0 : 1e-60;
    call_expect_accepted(trial, &call,
                         blksp_matmul(trial->context, alpha, &call.a.view, &call.b.view,
                                      call.problem->product.beta, &call.c.view, &call.options));
    call_expect_result(trial, &call);
}

// Ragged on every side, with blocks that are absent beside blocks that are present.
static void half_absent(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    int64_t block = recipe->form.block;
    int64_t whole = block < 64 ? 96 : (draw->small ? 1 : 2) * block;
    recipe->m = whole + 8;
    recipe->n = draw->small ? 56 : whole + 8;
    recipe->k = whole + random_between(random, 1, block - 1);
    recipe_set_batches(recipe, 1, 1, 1);
    recipe_set_patterns(recipe, PATTERN_HALF);
    recipe->operands[C].pattern = PATTERN_THICK;
}

// Only a result this large gets a GPU's largest tiles, and several hundred of them.
static void large(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    half_absent(recipe, random, draw);
    recipe->m = 8 * random_between(random, 380, 400);
    recipe->n = 8 * random_between(random, 380, 400);
}

// Sums far beyond the range of f16, which alpha brings back or leaves to overflow.
static void wide_range(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    inexact_scalars(recipe, random, draw);
    bool narrow = input_dtype(recipe->form.precision) == BLKSP_F16;
    double scale_a = narrow ? 0x1p12 : 0x1p70, scale_b = narrow ? 0x1p3 : 0x1p-30;
    recipe->operands[A].scale = scale_a;
    recipe->operands[B].scale = scale_b;
    if (draw->number == 0)
        recipe->alpha /= scale_a * scale_b;
}

// A sum of ones stalls at 256 in bf16 and at 2048 in f16.
static void long_sum_of_ones(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    (void)random;
    (void)draw;
    recipe->m = recipe->n = LEAST_EXTENT;
    recipe->k = 16384;
    recipe->alpha = 1;
    recipe_set_batches(recipe, 1, 1, 1);
    recipe_set_patterns(recipe, PATTERN_THICK);
}

static void set_inputs_to_one(matmul_problem *problem, generator *random) {
    (void)random;
    fill_constant(problem->tensors[A], 1);
    fill_constant(problem->tensors[B], 1);
}

// Integers that need every bit of the inputs, so f32 cannot pass as TF32, nor f64 as f32.
static void every_input_bit(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    (void)random;
    (void)draw;
    recipe->values = WIDE_INTEGERS;
    recipe->k = recipe->form.block + 24;
    recipe_set_batches(recipe, 1, 1, 1);
    recipe_set_patterns(recipe, PATTERN_THICK);
}

void add_matmul_value_cases(case_registry *registry) {
    static const matmul_scenario scenarios[] = {
        {"inexact-scalars", inexact_scalars, .draws = 1, .scope = ON_DEVICES | ON_EMULATOR},
        {"zero-alpha", zero_alpha, spoil_inputs, .draws = 2, .scope = ON_DEVICES | ON_EMULATOR},
        {"vanishing-alpha", zero_alpha, spoil_inputs, .draws = 1, .scope = ON_DEVICES,
         .check = check_vanishing_alpha},
        {"non-finite", half_absent, plant_non_finite, .draws = 5,
         .scope = ON_DEVICES | ON_EMULATOR},
        {"wide-range", wide_range, .draws = 2, .scope = ON_DEVICES | ON_EMULATOR},
        {"sum-of-ones", long_sum_of_ones, set_inputs_to_one, .draws = 1, .scope = ON_DEVICES},
        {"every-bit", every_input_bit, .draws = 2, .scope = ON_DEVICES | ON_EMULATOR},
    };
    static const matmul_scenario large_scenario = {.name = "large", large, plant_non_finite};
    scenarios_add(registry, scenarios, COUNT_OF(scenarios));
    form_list core = core_forms();
    // Each takes the reference seconds, so by default only the forms with the largest tiles.
    for (const matmul_form *form = core.items; form < core.items + core.count; form++)
        if (registry->full || form->block >= 64)
            scenario_add_draw(registry, &large_scenario, form, 0, ON_GPU);
}
