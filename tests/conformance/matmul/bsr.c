// Products with blocks of any shape. Nearly every shape is a program of its own, so a default run
// has a few that are chosen, and --full has random ones.
#include "matmul/scenario.h"
#include "operations.h"

enum {
    EVERYWHERE = ON_DEVICES | ON_EMULATOR,
    ON_GPU_KERNELS = ON_GPU | ON_EMULATOR,
    RANDOM_CASES = 160
};

typedef struct bsr_shape {
    const char *name;
    matmul_form form; // Its block has only the order.
    int height, width;
    int64_t m, n, k;
    const char *tile;
    unsigned scope; // Without --full.
    bool has_long_row, is_backward;
} bsr_shape;

typedef struct bsr_case {
    matmul_scenario scenario;
    const bsr_shape *shape; // NULL for a random one.
} bsr_case;

static matmul_recipe recipe_of(generator *random, matmul_form form, int block) {
    form.block = 8; // Only for the extents, which the caller replaces.
    matmul_recipe recipe = random_recipe(random, &form, true);
    recipe.form.block = block;
    return recipe;
}

// The draws of a shape differ in what needs no other program.
static void chosen(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    const bsr_shape *shape = ((const bsr_case *)draw->scenario)->shape;
    *recipe = recipe_of(random, shape->form,
                        blksp_block(shape->height, shape->width) | shape->form.block);
    recipe->m = shape->m;
    recipe->n = shape->n;
    recipe->k = shape->k;
    recipe->tile = shape->tile;
    recipe_set_patterns(recipe, shape->has_long_row ? PATTERN_LONG_ROW : PATTERN_HALF);
    if (draw->number == 1)
        recipe_set_batches(recipe, 3, 3, shape->is_backward ? 3 : 1);
    if (draw->number == 2)
        recipe->alpha = 0;
}

static void plant_in_some(matmul_problem *problem, generator *random) {
    if (problem->recipe.k > 0 && problem->recipe.operands[A].batch > 0 &&
        (problem->recipe.alpha == 0 || random_chance(random, 0.3)))
        plant_non_finite(problem, random);
}

static int64_t random_length(generator *random, int64_t limit) {
    int64_t length = random_between(random, 1, limit);
    return random_chance(random, 0.5) ? round_up(length, 8) : length;
}

static void any(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    static const char *const tiles[] = {"bsr=1,slices=3", "bsr=1,stages=3", "bsr=1,split=0",
                                        "bsr=1,depth=1,teams=1"};
    matmul_form form = {.precision =
                            (matmul_precision)random_between(random, 0, PRECISION_COUNT - 1)};
    form.aligned = random_chance(random, 0.7);
    int compressed = (int)random_between(random, A, C);
    for (int operand = A; operand <= C; operand++) {
        bool is_transposed = random_chance(random, 0.5);
        form.storage[operand] = operand != compressed ? (is_transposed ? DENSE_T : DENSE_N)
                                : is_transposed && operand != C ? SPARSE_T
                                                                : SPARSE_N;
    }
    int block = draw->number % 8 ? random_other_block(random) : 4 << random_between(random, 0, 3);
    *recipe = recipe_of(random, form, block);
    recipe->tile = ref_is_standard_block(block) ? "bsr=1" : NULL;
    if (BLKSP_BLOCK_HEIGHT(block) <= 8 && BLKSP_BLOCK_WIDTH(block) <= 8 &&
        random_chance(random, 0.25))
        recipe->tile = RANDOM_CHOICE(random, tiles);
    int64_t *extents[] = {&recipe->n, &recipe->m, &recipe->k}; // What each operand lacks.
    for (int operand = A; operand <= C; operand++) {
        bool is_thin = operand == compressed && random_chance(random, 0.6);
        *extents[operand] = is_thin ? random_between(random, 1, 4) : random_length(random, 200);
        recipe->operands[operand].pattern = random_pattern_kind(random, true);
    }
    if (random_chance(random, 0.05))
        *RANDOM_CHOICE(random, extents) = 0;
    else if (random_chance(random, 0.05))
        recipe->operands[compressed].pattern = PATTERN_EMPTY;
}

// A long row must have been cut, which takes scratch memory.
static void check_long_row(test_trial *trial, const void *problem) {
    matmul_call call = call_upload(trial, problem);
    const blksp_matmul_plan_info *info = blksp_matmul_plan_get_info(call_plan(trial, &call));
    EXPECT(trial, trial->target->tile || info->scratch_bytes > 0, "the long row is not cut");
    check_matmul(trial, problem);
}

static void add(case_registry *registry, const bsr_case *own, int number, unsigned scope) {
    const matmul_scenario *scenario = &own->scenario;
    const matmul_draw draw = {scenario, .number = number};
    const test_case test = {scope, scenario->prepare, scenario->check,
                            arena_copy(&registry->arena, &draw, sizeof draw),
                            own->shape ? scenario->name : NULL};
    registry_add(registry, test, "matmul/bsr/%s/%d", scenario->name, number);
}

void add_matmul_bsr_cases(case_registry *registry) {
#define BY_ROWS(precision) \
    { precision, 0, {SPARSE_N, DENSE_N, DENSE_N}, true }
#define BY_COLUMNS(precision) \
    { precision, 0, {SPARSE_T, DENSE_N, DENSE_N}, true }
#define SAMPLED(precision) \
    { precision, 0, {DENSE_N, DENSE_T, SPARSE_N}, true }
#define VECTOR(storage) \
    { F64, 0, {storage, DENSE_T, DENSE_T}, true }
    static const bsr_shape shapes[] = {
        {"vector-3", VECTOR(SPARSE_N), 3, 3, 90, 1, 180, .scope = EVERYWHERE},
        {"vector-4", VECTOR(SPARSE_N), 4, 4, 120, 1, 240, "bsr=1", .scope = ON_GPU},
        {"vector-6", VECTOR(SPARSE_N), 6, 6, 120, 1, 324, .scope = ON_GPU},
        {"vector-8", VECTOR(SPARSE_N), 8, 8, 160, 1, 432, "bsr=1", .scope = ON_GPU},
        {"vector-transposed", VECTOR(SPARSE_T), 6, 6, 120, 1, 324, .scope = ON_GPU},
        {"vectors-3", BY_ROWS(F64), 3, 3, 90, 16, 180, .scope = ON_GPU},
        {"vectors-6", BY_ROWS(F64), 6, 6, 60, 16, 180, .scope = ON_GPU},
        {"vectors-8", BY_ROWS(F64), 8, 8, 80, 16, 240, "bsr=1", .scope = ON_GPU},
        {"vectors-apart",
         {F64, 0, {DENSE_N, SPARSE_T, DENSE_N}, true},
         3,
         3,
         19,
         90,
         180,
         "pack=1",
         .scope = ON_DEVICES},
        {"ragged", BY_COLUMNS(BF16), 2, 5, 41, 7, 63, "slices=3,stages=2", .scope = ON_DEVICES},
        {"column-major",
         {F32, BLKSP_COLUMN_MAJOR, {SPARSE_N, DENSE_T, DENSE_T}, true},
         12,
         2,
         50,
         3,
         40,
         .scope = ON_DEVICES},
        {"on-the-right",
         {F16, 0, {DENSE_N, SPARSE_T, DENSE_N}, true},
         4,
         7,
         150,
         200,
         64,
         .scope = ON_GPU_KERNELS},
        {"largest",
         {F32, 0, {SPARSE_N, DENSE_N, DENSE_N}, false},
         31,
         32,
         70,
         37,
         100,
         .scope = ON_GPU},
        {"long-row", VECTOR(SPARSE_N), 3, 3, 90, 1, 9000, .scope = ON_DEVICES,
         .has_long_row = true},
        {"long-row-scalars", BY_ROWS(F32), 1, 1, 40, 5, 20000, .scope = ON_GPU,
         .has_long_row = true},
        {"sampled", SAMPLED(F64), 3, 3, 61, 50, 16, .scope = ON_DEVICES},
        {"sampled-column-major",
         {F16_TO_F32, BLKSP_COLUMN_MAJOR, {DENSE_T, DENSE_N, SPARSE_N}, true},
         6,
         4,
         40,
         48,
         70,
         .scope = ON_DEVICES},
        {"backward", BY_ROWS(F64), 3, 3, 60, 16, 48, .scope = ON_DEVICES, .is_backward = true},
        {"backward-sampled", SAMPLED(BF16), 5, 2, 43, 51, 24, .scope = ON_GPU, .is_backward = true},
    };
    for (const bsr_shape *shape = shapes; shape < shapes + COUNT_OF(shapes); shape++) {
        const bsr_case own = {{shape->name, chosen, plant_in_some,
                               .check = shape->is_backward    ? check_backward
                                        : shape->has_long_row ? check_long_row
                                                              : check_matmul,
                               .prepare = shape->is_backward ? prepare_backward : scenario_problem},
                              shape};
        const bsr_case *kept = arena_copy(&registry->arena, &own, sizeof own);
        for (int number = 0; number < 5; number++) // The GPU's tile depends on the pattern.
            add(registry, kept, number,
                (registry->full ? EVERYWHERE : shape->scope) &
                    (number == 0 || registry->full ? EVERYWHERE : ON_DEVICES));
    }
    static const bsr_case forward = {
        {"random", any, plant_in_some, .check = check_matmul, .prepare = scenario_problem}, NULL};
    static const bsr_case backward = {
        {"random-backward", any, .check = check_backward, .prepare = prepare_backward}, NULL};
    for (int number = 0; registry->full && number < RANDOM_CASES; number++)
        add(registry, number % 5 == 4 ? &backward : &forward, number, EVERYWHERE);
}
