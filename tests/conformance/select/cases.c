// The lists of blksp_select_blocks().
#include "operations.h"
#include "select/problem.h"

#include <inttypes.h>

static void check(test_trial *trial, const void *problem) {
    run_select(trial, problem);
}

// Its parameters are a recipe with a dtype and an alignment.
static const void *prepare_random(arena *owner, generator *random, const void *parameters) {
    static const int64_t features[] = {8, 40, 64, 72, 1, 5, 33};
    select_recipe r = *(const select_recipe *)parameters;
    blksp_select_options *options = &r.options;
    options->query_block = 1 << random_between(random, 0, 7);
    options->key_block = 1 << random_between(random, 0, 6);
    r.batch = random_between(random, 1, 3);
    r.key_heads = random_between(random, 1, 2);
    r.heads = r.key_heads * random_between(random, 1, 3);
    r.queries = random_between(random, 1, 12 * options->query_block + 30);
    r.keys = random_between(random, 1, 40 * options->key_block + 150);
    r.features = features[random_between(random, 0, r.is_unaligned ? COUNT_OF(features) - 1 : 3)];
    options->local = (int)random_between(random, 0, 4);
    options->sinks = (int)random_between(random, 0, 2);
    int forced = options->local + options->sinks;
    r.room = forced + random_between(random, 1, 40);
    options->top = random_chance(random, 0.5) ? forced + (int)random_between(random, 0, 20) : 0;
    options->mass = random_chance(random, 0.5) ? random_fraction(random) : 0;
    options->has_scale = random_chance(random, 0.5);
    options->scale = 3 * random_fraction(random) - 1;
    options->causal = random_chance(random, 0.5);
    options->per_group = random_chance(random, 0.4);
    r.shares_keys = random_chance(random, 0.3);
    r.lacks_counts = random_chance(random, 0.2);
    r.length_count = random_chance(random, 0.5) ? 0 : random_chance(random, 0.7) ? r.batch : 1;
    return prepare_select(owner, random, &r);
}

#define BLOCKS(queries, keys) .query_block = (queries), .key_block = (keys)

// Rounding decides these lists, so only the same operations in the same order give their digest,
// which was recorded on a CPU. A change of that order changes it on all devices at once.
static void check_same_everywhere(test_trial *trial, const void *parameters) {
    select_recipe recipe = {.dtype = BLKSP_F32,
                            .batch = 1,
                            .heads = 3,
                            .key_heads = 1,
                            .queries = 600,
                            .keys = 9000,
                            .features = 40,
                            .room = 30,
                            .options = {BLOCKS(64, 128), .mass = 0.3, .per_group = true},
                            .values = NEAR_TIES};
    recipe.is_unaligned = *(const bool *)parameters;
    generator random = random_start(0, "any seed");
    const host_tensor *indices = run_select(trial, prepare_select(&trial->arena, &random, &recipe));
    uint32_t digest = 0;
    for (tensor_cursor at = {0}; host_tensor_next(indices, &at);)
        digest = 31 * digest + (uint32_t)(int32_t)ref_load(BLKSP_I32, indices->bytes + at.offset);
    EXPECT(trial, digest == 0xcd74b1b9, "the lists' digest is %#" PRIx32 ", unlike other devices'",
           digest);
}

#define EVERYWHERE (ON_DEVICES | ON_EMULATOR)
#define BF16 BLKSP_BF16

// A recipe starts with the dtype, batch, heads, key heads, queries, keys, features and K.
static const struct {
    const char *name;
    unsigned scope;
    select_recipe recipe;
} cases[] = {
    // clang-format off
    {"tiny", EVERYWHERE, {BF16, 1, 2, 1, 70, 90, 8, 6, {BLOCKS(64, 4), .mass = 0.3, .local = 1},
                          .values = REALS}},
    {"ties", EVERYWHERE, {BF16, 2, 2, 2, 280, 1200, 8, 37, {BLOCKS(4, 4), .local = 2}, .values = TIES}},
    {"ties-by-mass", EVERYWHERE,
     {BF16, 1, 2, 1, 40, 700, 8, 700, {BLOCKS(1, 1), .mass = 0.8, .sinks = 3}, .values = TIES}},
    {"not-finite", EVERYWHERE,
     {BF16, 1, 4, 2, 160, 400, 16, 90, {BLOCKS(4, 4), .sinks = 1}, .values = NOT_FINITE}},
    {"not-finite-by-mass", ON_DEVICES,
     {BLKSP_F16, 1, 4, 2, 160, 400, 16, 100, {BLOCKS(4, 4), .mass = 0.9}, .values = NOT_FINITE}},
    // 41 times its rounded reciprocal is less than 1.
    {"equal-and-ragged", ON_DEVICES,
     {BF16, 1, 3, 1, 41, 617, 8, 10, {BLOCKS(64, 64), .mass = 0.9, .per_group = true},
      .values = ALL_EQUAL}},
    {"whole-mass", ON_DEVICES,
     {BF16, 1, 1, 1, 9, 50, 8, 64, {BLOCKS(1, 1), .mass = 1, .has_scale = true, .scale = 1e30},
      .values = REALS}},
    {"least-mass", ON_DEVICES, {BF16, 1, 1, 1, 9, 50, 8, 4, {BLOCKS(1, 1), .mass = 1e-300}, .values = TIES}},
    {"only-forced", ON_DEVICES,
     {BF16, 1, 1, 1, 512, 512, 8, 9, {BLOCKS(32, 8), .top = 5, .local = 4, .sinks = 1}, .values = TIES}},
    {"more-forced-than-columns", ON_DEVICES,
     {BF16, 1, 1, 1, 20, 20, 8, 3, {BLOCKS(8, 8), .local = INT32_MAX, .sinks = INT32_MAX},
      .values = REALS}},
    {"more-queries-than-keys", EVERYWHERE,
     {BF16, 1, 1, 1, 300, 100, 8, 5, {BLOCKS(1, 8), .local = 1, .causal = true}, .values = REALS}},
    {"each-token", EVERYWHERE,
     {BF16, 1, 16, 1, 700, 700, 40, 16,
      {BLOCKS(1, 4), .local = 2, .sinks = 1, .causal = true, .per_group = true}, .values = REALS}},
    {"decoding", EVERYWHERE,
     {BF16, 5, 8, 2, 1, 3000, 16, 8, {BLOCKS(1, 16), .local = 1, .causal = true}, .length_count = 5}},
    {"shared-keys", ON_DEVICES,
     {BF16, 4, 2, 2, 3, 200, 8, 4, {BLOCKS(1, 16)}, .shares_keys = true, .length_count = 4}},
    {"largest-blocks", EVERYWHERE,
     {BF16, 1, 3, 1, 2500, 9000, 8, 3, {BLOCKS(1024, 1024), .per_group = true}, .values = REALS}},
    {"many-heads", EVERYWHERE,
     {BF16, 1, 66, 2, 21, 90, 8, 4, {BLOCKS(8, 4), .per_group = true}, .values = REALS}},
    {"team-of-64", EVERYWHERE, {BF16, 1, 1, 1, 7, 1023, 8, 32, {BLOCKS(1, 1)}, .values = TIES}},
    {"team-of-128", EVERYWHERE,
     {BF16, 1, 1, 1, 3, 1025, 8, 900, {BLOCKS(1, 1), .mass = 0.99, .local = 5}, .values = REALS}},
    {"long-rows", EVERYWHERE,
     {BF16, 1, 1, 1, 2, 70001, 8, 9000, {BLOCKS(1, 1), .mass = 0.5}, .values = TIES}},
    {"rounds-of-slices", ON_CPU, {BF16, 5, 2, 1, 50, 1000, 8, 8, {BLOCKS(1, 1)}, .values = TIES}},
    {"rounds-of-lines", ON_CPU,
     {BF16, 2, 3, 1, 101, 1000, 8, 8, {BLOCKS(1, 1), .causal = true}, .length_count = 2}},
    {"large-rounds-of-slices", ON_GPU,
     {BF16, 5, 1, 1, 2000, 2000, 8, 8, {BLOCKS(1, 1), .causal = true}, .values = TIES}},
    {"large-rounds-of-lines", ON_GPU,
     {BF16, 1, 3, 1, 2500, 2500, 8, 8, {BLOCKS(1, 1), .causal = true}, .values = TIES}},
    {"no-batch", ON_DEVICES, {BF16, 0, 2, 1, 9, 9, 8, 2, {BLOCKS(4, 4)}, .values = REALS}},
    {"no-queries", ON_DEVICES, {BF16, 1, 2, 1, 0, 9, 8, 2, {BLOCKS(4, 4)}, .values = REALS}},
    {"no-keys", ON_DEVICES, {BF16, 1, 2, 1, 9, 0, 8, 2, {BLOCKS(4, 4), .mass = 0.5}, .values = REALS}},
    {"no-features", ON_DEVICES, {BF16, 1, 2, 1, 9, 20, 0, 2, {BLOCKS(4, 4)}, .values = TIES}},
    {"no-keys-or-features", ON_DEVICES, {BF16, 1, 2, 1, 9, 0, 0, 2, {BLOCKS(4, 4)}, .values = TIES}},
    {"no-room", ON_DEVICES, {BF16, 1, 2, 1, 9, 20, 8, 0, {BLOCKS(4, 4)}, .values = REALS}},
    {"far-offset", ON_DEVICES, {BF16, 2, 2, 1, 40, 90, 8, 4, {BLOCKS(4, 8)}, .reach = FAR_OFFSET}},
    {"far-stride", ON_DEVICES, {BF16, 1, 1, 1, 40, 90, 8, 4, {BLOCKS(64, 8)}, .reach = FAR_STRIDE}},
    // clang-format on
};

void add_select_cases(case_registry *registry) {
    for (int i = 0; i < COUNT_OF(cases); i++)
        registry_add(registry,
                     (test_case){cases[i].scope, prepare_select, check, &cases[i].recipe,
                                 cases[i].recipe.reach == NEAR ? "select" : FAR_GROUP},
                     "select/%s", cases[i].name);
    static const bool is_unaligned[] = {false, true};
    for (int i = 0; i < COUNT_OF(is_unaligned); i++)
        registry_add(
            registry,
            (test_case){EVERYWHERE, NULL, check_same_everywhere, &is_unaligned[i], "select"},
            "select/same-everywhere/%s", i ? "unaligned" : "aligned");
    for (blksp_dtype dtype = BLKSP_F16; dtype <= BLKSP_F32; dtype++)
        for (int i = 0; i < (registry->full ? 100 : 12); i++) {
            select_recipe recipe = {.dtype = dtype, .is_unaligned = i % 2};
            registry_add(
                registry,
                (test_case){dtype == BLKSP_F32 && i < 4 ? EVERYWHERE : ON_DEVICES, prepare_random,
                            check, arena_copy(&registry->arena, &recipe, sizeof recipe), "select"},
                "select/random/%s/%d", blksp_dtype_name(dtype), i);
        }
}
