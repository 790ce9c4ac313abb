// Problems that reach the kernels and tiles of special shapes: narrow, tall, deep, grouped,
// paired, ragged and skewed, and the matrix tier's for blocks of 8 and for f64.
#include "matmul/scenario.h"
#include "operations.h"

#include <string.h>

// The sparse input is A, or B if that alone is sparse.
static bool is_b_long(const matmul_form *form) {
    return is_sparse(form->storage[B]) && !is_sparse(form->storage[A]);
}

// Every other draw has an unaligned short side. The emulator keeps to one width, and one program.
static void narrow(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    static const int widths[] = {1, 3, 16, 12, 8, 5, 2, 15};
    bool b_is_long = is_b_long(&recipe->form);
    int64_t length = random_between(random, 130, draw->small ? 140 : 700);
    int64_t width = draw->small ? 13 : widths[draw->number % COUNT_OF(widths)];
    recipe->m = b_is_long ? width : length;
    recipe->n = b_is_long ? length : width;
    recipe->k = random_between(random, 400, draw->small ? 420 : 1000);
    recipe_set_patterns(recipe, PATTERN_THICK);
    if (draw->small || draw->number % 4 == 1)
        recipe_set_batches(recipe, 1, 1, 1);
    else
        recipe_set_batches(recipe, 3, 3, draw->number % 4 == 3 ? 1 : 3);
    tensor_placement *placement = &recipe->operands[b_is_long ? A : B].placement;
    if (draw->number % 2 && !draw->small)
        *placement = random_unaligned_placement(random, placement->column_major);
    if (draw->small)
        placement->offset |= draw->number % 2;
}

// Rows with more steps than a group lists at once, which the second draw may not split.
static void narrow_and_long(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    narrow(recipe, random, draw);
    recipe->k =
        random_between(random, 9000, 9500) * (draw->small ? 1 : recipe->form.block / 16 + 1);
    *(is_b_long(&recipe->form) ? &recipe->n : &recipe->m) = draw->small ? 34 : 70;
    recipe_set_batches(recipe, 1, 1, 1);
    recipe->tile = draw->number == 2 ? "split=0" : NULL;
}

static void check_narrow(test_trial *trial, const void *problem) {
    check_matmul(trial, problem);
    matmul_call call = call_upload(trial, problem);
    const blksp_matmul_plan_info *info = blksp_matmul_plan_get_info(call_plan(trial, &call));
    const test_target *target = trial->target;
    bool has_none = target->place == ON_CPU || target->tier == BLKSP_TIER_HOPPER || target->tile ||
                    (target->tier == BLKSP_TIER_MATRIX && call.a.view.dtype == BLKSP_F64);
    EXPECT(trial, has_none || strstr(info->tile, "slices="), "the kernel is not the narrow one");
}

// Several bands of tall tiles, each of several tiles, and ragged on every side.
static void tall(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    static const pattern_kind patterns[] = {PATTERN_HALF, PATTERN_THIN, PATTERN_BAND,
                                            PATTERN_EMPTY_LINES, PATTERN_LONG_ROW};
    recipe->m = random_between(random, 130, 330);
    recipe->n = random_between(random, 260, 700);
    recipe->k = random_between(random, LEAST_EXTENT, 400);
    recipe_set_patterns(recipe, PATTERN_FULL);
    recipe->operands[C].pattern = patterns[draw->number / 2 % COUNT_OF(patterns)];
    static const char *const tiles[][2] = {
        {"height=128,reorder=1", "height=128"},
        {"height=64,width=128,reorder=1", "height=64,width=128"},
        {"height=128,width=64,reorder=1", "height=128,width=64"},
    };
    int shape = draw->number / 2 != 3 ? 0 : recipe->form.block < 64 ? 1 : 2;
    recipe->tile = tiles[shape][draw->number % 2];
    recipe->tile_tier = BLKSP_TIER_HOPPER;
}

// So many that the planner chooses tall tiles by itself, and each group gets several.
static void tall_by_default(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    (void)draw;
    recipe->m = random_between(random, 3000, 3100);
    recipe->n = random_between(random, 3000, 3100);
    recipe->k = LEAST_EXTENT;
    recipe_set_batches(recipe, 1, 1, 1);
    recipe->operands[C].pattern = PATTERN_THICK;
}

// Steps that hold several small blocks along the depth, in rows that go round the ring many times.
static void deep(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    static const char *const tiles[] = {"depth=64,group=4", "depth=64,width=256,group=1",
                                        "depth=32,group=4"};
    recipe->m = 8 * random_between(random, 20, 40);
    recipe->n = 8 * random_between(random, 20, 40);
    recipe->k = random_between(random, 300, draw->number ? 1000 : 3000);
    recipe->tile = recipe->form.block == 16 && draw->number == 0 ? "depth=64,width=256,group=8"
                                                                 : tiles[draw->number % 3];
    recipe->tile_tier = BLKSP_TIER_HOPPER;
}

// Groups of block rows that are no neighbours. The last draw's sums are long enough to be split.
static void grouped(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    static const pattern_kind patterns[] = {PATTERN_HALF, PATTERN_EMPTY_LINES, PATTERN_HALF};
    bool is_long = draw->number == 2;
    recipe->m = 8 * random_between(random, 40, is_long ? 50 : 120);
    recipe->n = 8 * random_between(random, 40, is_long ? 50 : 120);
    recipe->k = is_long ? random_between(random, 5000, 6000) : random_between(random, 300, 900);
    recipe_set_batches(recipe, is_long ? 1 : 2, is_long ? 1 : 2, is_long ? 1 : 2);
    recipe_set_patterns(recipe, patterns[draw->number]);
    recipe->tile = recipe->form.block == 64 ? "height=64,group=2" : "group=4";
    recipe->tile_tier = BLKSP_TIER_HOPPER;
}

// Two work-groups share their loads, over several rounds. Odd counts leave tiles without a partner.
static void paired(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    static const pattern_kind patterns[] = {PATTERN_HALF, PATTERN_THICK, PATTERN_EMPTY_LINES,
                                            PATTERN_BAND};
    int64_t side = draw->number < 2 ? 40 : 300;
    recipe->m = 8 * random_between(random, side, side + 40);
    recipe->n = 8 * random_between(random, side, side + 40);
    recipe->k = random_between(random, 200, draw->number < 2 ? 1500 : 300);
    recipe_set_batches(recipe, 1, draw->number ? 1 : 3, draw->number ? 1 : 3);
    recipe_set_patterns(recipe, PATTERN_FULL);
    recipe->operands[C].pattern = patterns[draw->number];
    recipe->tile = recipe->form.block < 64 ? "multicast=1" : "multicast=1,height=128";
    recipe->tile_tier = BLKSP_TIER_HOPPER;
}

// A last step that holds the overhang of both inputs, after whole blocks where they are small. B
// has a full layout, and so has A in the first two draws.
static void ragged_depth(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    int block = recipe->form.block;
    const char *const tiles[] = {NULL, "height=64,width=128,depth=128",
                                 block < 64 ? "depth=64,group=4" : NULL};
    recipe->m = 8 * random_between(random, 33, 40);
    recipe->n = 8 * random_between(random, 33, 40);
    recipe->k = 3 * block + (draw->number ? random_between(random, block / 2, block - 1) : 1);
    recipe_set_patterns(recipe, PATTERN_FULL);
    recipe->operands[A].pattern = draw->number == 2 ? PATTERN_HALF : PATTERN_FULL;
    recipe->tile = tiles[draw->number];
    recipe->tile_tier = BLKSP_TIER_HOPPER;
}

// Long sums in tiles of one length. On most devices, one of the draws leaves few for a last round.
static void last_round(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    int64_t batch = 17 << draw->number;
    recipe->m = recipe->n = 128;
    recipe->k = 8 * random_between(random, 400, 420);
    recipe_set_batches(recipe, batch, 1, batch);
    recipe->tile = "height=64,width=64,residents=1";
}

// Dense operands without gaps and with odd extents, so that rows start at every place of 16 bytes.
static void skewed_rows(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    int64_t side = draw->number ? 2200 : 100;
    recipe->m = 2 * random_between(random, side / 2, side / 2 + 30) + 1;
    recipe->n = 2 * random_between(random, side / 2, side / 2 + 30) + 1;
    recipe->k = 2 * random_between(random, 70, 90) + 1;
    recipe_set_batches(recipe, 1, 1, 1);
    recipe_set_patterns(recipe, PATTERN_HALF);
    for (int operand = A; operand <= C; operand++) {
        tensor_placement *placement = &recipe->operands[operand].placement;
        *placement = (tensor_placement){.column_major = placement->column_major};
    }
}

// Blocks of 8 in sums that go round the ring, with several numbers of steps in a stage. The
// emulator keeps to the first two tiles, of which the second packs Y if it can.
static void half_fragments(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    static const char *const tiles[] = {NULL,
                                        "pack=1",
                                        "pack=0,width=256",
                                        "width=128,steps=8,stages=2",
                                        "width=16,steps=2",
                                        "width=512,steps=2,across=8,stages=3"};
    static const pattern_kind patterns[] = {PATTERN_HALF, PATTERN_EMPTY_LINES, PATTERN_LONG_ROW};
    const matmul_storage *storage = recipe->form.storage;
    bool b_is_long = is_b_long(&recipe->form);
    bool may_pack = storage[b_is_long ? A : B] == (b_is_long ? DENSE_N : DENSE_T);
    *(b_is_long ? &recipe->n : &recipe->m) = random_between(random, 41, draw->small ? 48 : 300);
    *(b_is_long ? &recipe->m : &recipe->n) = random_between(random, 41, draw->small ? 64 : 600);
    recipe->k = random_between(random, 250, draw->small ? 300 : 900);
    recipe_set_patterns(recipe, patterns[draw->number % COUNT_OF(patterns)]);
    bool fits =
        !is_sparse(storage[C]) && (draw->number == 1 ? may_pack : recipe->form.precision != F64);
    recipe->tile = fits ? tiles[draw->number] : NULL;
    recipe->tile_tier = BLKSP_TIER_MATRIX;
}

// The tiles of large products, in sums that go round the ring.
static void large_tiles(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    static const char *const tiles[] = {"width=128", "width=128,depth=8,stages=4",
                                        "width=256,stages=2"};
    recipe->m = random_between(random, 130, 300);
    recipe->n = random_between(random, 260, 400);
    recipe->k = random_between(random, 200, 500);
    recipe->tile = tiles[draw->number];
    recipe->tile_tier = BLKSP_TIER_MATRIX;
}

// Large tiles and long sums, with which NVIDIA's waves prefetch fragments. The first two draws have
// whole units of 16 bytes and no beta, so that a 16-bit C is rounded in registers.
static void prefetched(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    static const char *const tiles[] = {"height=128,width=128,depth=32", "height=128,width=256",
                                        "height=128,width=128"};
    int unit = draw->number < 2 ? 8 : 1;
    recipe->m = unit * random_between(random, 72 / unit, (draw->small ? 120 : 500) / unit);
    recipe->n = unit * random_between(random, 72 / unit, (draw->small ? 120 : 500) / unit);
    recipe->k = unit * random_between(random, 1400 / unit, 1600 / unit);
    recipe->beta = unit > 1 ? 0 : recipe->beta;
    if (draw->small)
        recipe_set_batches(recipe, 1, 1, 1);
    recipe_set_patterns(recipe, draw->number == 1 ? PATTERN_EMPTY_LINES : PATTERN_HALF);
    recipe->tile = tiles[draw->number];
    recipe->tile_tier = BLKSP_TIER_MATRIX;
}

static void add_draws(case_registry *registry, const matmul_scenario *scenario,
                      const matmul_form *forms, int count) {
    for (int i = 0; i < count; i++)
        for (int number = 0; number < scenario->draws; number++)
            scenario_add_draw(registry, scenario, &forms[i], number, scenario->scope);
}

static void add_narrow_cases(case_registry *registry) {
    static const matmul_form forms[] = {
        {BF16, 16, {SPARSE_N, DENSE_N, DENSE_N}, true},
        {F16, 32, {DENSE_N, SPARSE_N, DENSE_N}, true},
        {BF16_TO_F32, 64, {SPARSE_T, DENSE_T, DENSE_T}, true},
        {F16, 128, {DENSE_N, SPARSE_T, DENSE_N}, true},
        {BF16, 128, {DENSE_N, DENSE_N, DENSE_N}, true},
        {TF32, 32, {SPARSE_N, DENSE_N, DENSE_T}, true},
        {F32, 4, {SPARSE_N, DENSE_N, DENSE_N}, true},
        {F32, 16, {SPARSE_N, DENSE_N, DENSE_N}, true},
        {F64, 64, {DENSE_T, SPARSE_N, DENSE_N}, true},
    };
    static const matmul_scenario scenarios[] = {
        {"narrow", narrow, .draws = 8, .scope = ON_GPU, .check = check_narrow},
        {"narrow-non-finite", narrow, plant_non_finite, .draws = 2, .scope = ON_GPU,
         .check = check_narrow},
        {"narrow-long", narrow_and_long, .draws = 3, .scope = ON_GPU, .check = check_narrow},
    };
    for (int i = 0; i < COUNT_OF(scenarios); i++) {
        add_draws(registry, &scenarios[i], forms, COUNT_OF(forms));
        for (int form = 0; form < (registry->full ? COUNT_OF(forms) : 2); form++)
            for (int number = 0; number < scenarios[i].draws && number < 3; number++)
                scenario_add_small_draw(registry, &scenarios[i], &forms[form], number,
                                        form == 0 && i == 0 && number == 0);
    }
}

static void add_matrix_unit_cases(case_registry *registry) {
    static const matmul_form eights[] = {
        {BF16, 8, {DENSE_N, SPARSE_T, DENSE_N}, true},
        {F64, 8, {SPARSE_N, DENSE_T, DENSE_N}, true},
        {F16, 8, {SPARSE_T, DENSE_N, DENSE_N}, true},
        {BF16, 8, {SPARSE_N, DENSE_N, DENSE_N}, true},
        {F16_TO_F32, 8, {SPARSE_N, DENSE_T, DENSE_T}, false},
        {BF16, 8, {DENSE_T, DENSE_N, SPARSE_N}, true},
        {F16, 8, {DENSE_N, DENSE_T, SPARSE_N}, false},
        {BF16_TO_F32, 8, {SPARSE_N, DENSE_N, SPARSE_N}, true},
        {TF32, 8, {SPARSE_N, DENSE_T, DENSE_N}, true},
        {TF32, 8, {DENSE_T, SPARSE_N, DENSE_N}, false},
        {F64, 8, {DENSE_N, SPARSE_N, DENSE_N}, false},
    };
    static const matmul_form doubles[] = {
        {F64, 64, {SPARSE_N, DENSE_N, DENSE_N}, true},
        {F64, 16, {DENSE_N, SPARSE_N, DENSE_N}, true},
        {F64, 32, {DENSE_T, DENSE_T, SPARSE_N}, true},
        {F64, 64, {DENSE_N, DENSE_T, SPARSE_N}, false},
    };
    static const matmul_form halves[] = {
        {BF16, 128, {SPARSE_N, DENSE_N, DENSE_N}, true},
        {F16, 128, {DENSE_N, DENSE_T, SPARSE_N}, true},
        {F16_TO_F32, 256, {DENSE_T, SPARSE_N, DENSE_N}, true},
        {BF16, 128, {DENSE_T, DENSE_N, DENSE_N}, true},
    };
    static const matmul_scenario scenarios[] = {
        {"half-fragments", half_fragments, plant_non_finite, .draws = 6, .scope = ON_GPU},
        {"large-tiles", large_tiles, plant_non_finite, .draws = 3, .scope = ON_GPU},
        {"prefetched", prefetched, plant_non_finite, .draws = 3, .scope = ON_GPU},
    };
    add_draws(registry, &scenarios[2], halves, COUNT_OF(halves));
    scenario_add_small_draw(registry, &scenarios[2], &halves[0], 0, false);
    add_draws(registry, &scenarios[0], eights, COUNT_OF(eights));
    add_draws(registry, &scenarios[1], doubles, COUNT_OF(doubles));
    for (int form = 0; form < (registry->full ? COUNT_OF(eights) : 2); form++)
        for (int number = 0; number < (registry->full || form == 0 ? 2 : 1); number++)
            scenario_add_small_draw(registry, &scenarios[0], &eights[form], number, false);
}

void add_matmul_kernel_cases(case_registry *registry) {
    static const matmul_form sampled[] = {
        {F16, 16, {DENSE_N, DENSE_T, SPARSE_N}, true},
        {BF16, 32, {DENSE_T, DENSE_N, SPARSE_N}, true},
        {BF16, 64, {DENSE_N, DENSE_T, SPARSE_N}, true},
        {F16_TO_F32, 16, {DENSE_T, DENSE_N, SPARSE_N}, true},
        {BF16_TO_F32, 64, {DENSE_N, DENSE_N, SPARSE_N}, true},
        {BF16, 16, {DENSE_N, DENSE_N, SPARSE_N}, true}, // These two gather the rows of A.
        {F16_TO_F32, 32, {DENSE_N, DENSE_N, SPARSE_N}, true},
        {F16, 32, {SPARSE_N, SPARSE_T, SPARSE_N}, true}, // On full layouts.
    };
    static const matmul_form small_blocks[] = {
        {BF16, 16, {SPARSE_N, DENSE_T, DENSE_N}, true},
        {F16_TO_F32, 16, {DENSE_T, SPARSE_N, DENSE_N}, true},
        {F16, 32, {DENSE_N, SPARSE_T, DENSE_N}, true},
    };
    static const matmul_scenario deep_steps = {"deep", deep, plant_non_finite, .draws = 4,
                                               .scope = ON_GPU};
    static const matmul_form skewed[] = {
        {BF16, 64, {SPARSE_N, DENSE_N, DENSE_N}, false},
        {F16, 32, {DENSE_N, DENSE_T, SPARSE_N}, false},
        {TF32, 128, {DENSE_T, SPARSE_N, DENSE_N}, false},
    };
    static const matmul_scenario tall_scenarios[] = {
        {"tall", tall, .draws = 10, .scope = ON_GPU},
        {"tall-non-finite", tall, plant_non_finite, .draws = 2, .scope = ON_GPU},
    };
    static const matmul_scenario by_default = {"tall-by-default", tall_by_default, .draws = 1,
                                               .scope = ON_GPU};
    static const matmul_scenario rows = {"skewed-rows", skewed_rows, plant_non_finite, .draws = 2,
                                         .scope = ON_GPU};
    static const matmul_form groups[] = {
        {BF16, 16, {SPARSE_N, DENSE_N, DENSE_N}, true},
        {F16_TO_F32, 32, {DENSE_N, SPARSE_N, DENSE_N}, true},
        {F16, 64, {SPARSE_T, DENSE_T, DENSE_N}, true},
    };
    static const matmul_form pairs[] = {
        {BF16, 128, {DENSE_N, DENSE_N, DENSE_N}, true},
        {F16, 128, {DENSE_N, DENSE_T, SPARSE_N}, true},
        {BF16_TO_F32, 256, {DENSE_T, DENSE_N, SPARSE_N}, true},
        {F16, 32, {SPARSE_N, SPARSE_N, DENSE_N}, true}, // On full layouts.
    };
    static const matmul_scenario reordered = {"grouped", grouped, plant_non_finite, .draws = 3,
                                              .scope = ON_GPU};
    static const matmul_scenario multicast = {"paired", paired, plant_non_finite, .draws = 4,
                                              .scope = ON_GPU};
    static const matmul_scenario leftover = {"last-round", last_round, .draws = 2, .scope = ON_GPU};
    static const matmul_form both_compressed[] = {
        {BF16, 16, {SPARSE_T, SPARSE_T, DENSE_N}, true},
        {F16, 32, {SPARSE_N, SPARSE_N, DENSE_N}, true},
        {BF16_TO_F32, 128, {SPARSE_T, SPARSE_T, DENSE_T}, true},
    };
    static const matmul_scenario ragged = {"ragged-depth", ragged_depth, plant_non_finite,
                                           .draws = 3, .scope = ON_GPU};
    add_narrow_cases(registry);
    add_matrix_unit_cases(registry);
    add_draws(registry, &ragged, both_compressed, COUNT_OF(both_compressed));
    add_draws(registry, &leftover, pairs, 1);
    add_draws(registry, &reordered, groups, COUNT_OF(groups));
    add_draws(registry, &multicast, pairs, COUNT_OF(pairs));
    for (int i = 0; i < COUNT_OF(tall_scenarios); i++)
        add_draws(registry, &tall_scenarios[i], sampled, COUNT_OF(sampled));
    add_draws(registry, &deep_steps, small_blocks, COUNT_OF(small_blocks));
    add_draws(registry, &by_default, sampled, 2);
    add_draws(registry, &rows, skewed, COUNT_OF(skewed));
    for (int i = 0; i < (registry->full ? COUNT_OF(skewed) : 1); i++)
        scenario_add_small_draw(registry, &rows, &skewed[i], 0, false);
}
