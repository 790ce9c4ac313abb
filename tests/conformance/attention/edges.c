// Unusual shapes, layouts and placements, most of which have tripped other attention libraries.
#include "attention/scenario.h"
#include "harness/planning.h"

#include <string.h>

static void empty_layout(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->layout_pattern = PATTERN_EMPTY;
}

static void plant_first_block(attention_problem *problem, generator *random) {
    (void)random;
    if (problem->recipe.key_block)
        attention_select(problem, 0, 0, 0);
    else
        problem->layout.mask[0] = 1;
}

// The layout [[1, 0], [0, 0]].
static void keep_first_block(attention_recipe *recipe, generator *random) {
    attention_set_extents(recipe, 1, 1, 2 * recipe->block, 2 * recipe->block);
    empty_layout(recipe, random);
    recipe->operands[COUNTS].sharing = ABSENT;
    recipe->edit = plant_first_block;
}

static void remove_batch(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->batch = 0;
    recipe->layout = ONE;
}

static void remove_queries(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->queries = 0;
}

static void remove_keys(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->keys = 0;
}

static void remove_features(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->features = 0;
}

static void remove_value_features(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->value_features = 0;
}

static void keep_one_pair(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->queries = recipe->keys = 1;
}

// Small enough for Oclgrind, with more than one step.
static void make_tiny(attention_recipe *recipe, generator *random) {
    (void)random;
    attention_set_extents(recipe, 1, 1, 9, 35);
    recipe->layout_pattern = PATTERN_FULL;
}

// The fence after k and v is NaN.
static void decode_to_fence(attention_recipe *recipe, generator *random) {
    attention_set_extents(recipe, 1, 1, 1, random_between(random, 129, 227));
    recipe->layout_pattern = PATTERN_FULL;
    recipe->operands[K].placement = recipe->operands[V].placement =
        (tensor_placement){.align_strides = true};
}

static void decode_hundred_keys(attention_recipe *recipe, generator *random) {
    (void)random;
    attention_set_extents(recipe, 1, 1, 1, 100);
    recipe->layout_pattern = PATTERN_FULL;
    recipe->options.causal = true;
}

static void plant_no_keys(attention_problem *problem, generator *random) {
    (void)random;
    fill_constant(problem->tensors[KEY_LENGTHS], 0);
}

static void empty_splits(attention_recipe *recipe, generator *random) {
    attention_decode(recipe, random);
    recipe->operands[KEY_LENGTHS].sharing = PER_BATCH;
    recipe->options.tile = "split=4";
    recipe->edit = plant_no_keys;
}

// Tall tiles are split too, and some of their splits are empty.
static void force_splits(attention_recipe *recipe, generator *random) {
    static const char *const tiles[] = {"split=2", "split=3", "split=7"};
    recipe->options.tile = RANDOM_CHOICE(random, tiles);
}

// A GPU does this by default, in heads that are too slow to emulate.
static void force_sharing(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->options.tile = "grad_kv.across=2,grad_kv.fused=1";
    recipe->options.deterministic = false;
}

static void check_on_nvidia(test_trial *trial, const void *problem) {
    if (strcmp(trial->target->unit, "nvidia") != 0)
        trial_skip(trial, "only NVIDIA's unit shares weights between waves");
    check_attention(trial, problem);
}

static void plant_two_documents(attention_problem *problem, generator *random) {
    (void)random;
    attention_store(problem->tensors[QUERY_DOCUMENTS], (const double[]){0, 150, 300});
    attention_store(problem->tensors[KEY_DOCUMENTS], (const double[]){0, 70, 180});
}

static void pack_unequal_documents(attention_recipe *recipe, generator *random) {
    attention_add_documents(recipe, random);
    attention_set_extents(recipe, 1, 1, 300, 180);
    recipe->documents = 2;
    recipe->operands[QUERY_DOCUMENTS].sharing = recipe->operands[KEY_DOCUMENTS].sharing = ONE;
    recipe->layout_pattern = PATTERN_FULL;
    recipe->edit = plant_two_documents;
}

static void group_heads(attention_recipe *recipe, int64_t heads, int64_t key_heads) {
    attention_set_extents(recipe, 1, heads, recipe->block + 9, 2 * recipe->block + 1);
    recipe->key_heads = key_heads;
    recipe->layout = PER_HEAD;
    recipe->layout_pattern = PATTERN_HALF;
    recipe->options.per_batch = false;
}

static void group_nine_heads(attention_recipe *recipe, generator *random) {
    (void)random;
    group_heads(recipe, 9, 3);
}

static void group_twelve_heads(attention_recipe *recipe, generator *random) {
    (void)random;
    group_heads(recipe, 12, 2);
}

// The heads of a group fill more than one tile when they stand in for its queries.
static void decode_large_group(attention_recipe *recipe, generator *random) {
    attention_set_extents(recipe, 1, 150, 1, random_between(random, 130, 200));
    recipe->key_heads = 1;
    recipe->layout = ONE;
    recipe->layout_pattern = PATTERN_FULL;
}

static void share_all(attention_recipe *recipe, attention_sharing sharing) {
    attention_set_extents(recipe, 2, 2, recipe->queries, recipe->keys);
    recipe->layout = sharing;
    recipe->layout_pattern = PATTERN_HALF;
    recipe->flat_layout = true;
    recipe->options.per_batch = sharing == PER_BATCH;
    recipe->operands[KEY_LENGTHS].sharing = PER_BATCH;
    for (attention_operand operand = MASK; operand <= BIAS; operand++) {
        recipe->operands[operand].flat = true;
        if (recipe->operands[operand].sharing)
            recipe->operands[operand].sharing = sharing;
    }
}

// With as many sequences as heads, this takes an axis for the heads.
static void share_by_head(attention_recipe *recipe, generator *random) {
    (void)random;
    share_all(recipe, PER_HEAD);
}

// And this takes `per_batch`.
static void share_by_batch(attention_recipe *recipe, generator *random) {
    (void)random;
    share_all(recipe, PER_BATCH);
}

static void share_each_its_own_way(attention_recipe *recipe, generator *random) {
    (void)random;
    attention_set_extents(recipe, 2, 4, recipe->queries, recipe->keys);
    recipe->key_heads = 2;
    recipe->layout = PER_KEY_HEAD;
    recipe->layout_pattern = PATTERN_HALF;
    if (recipe->operands[MASK].sharing) {
        recipe->operands[MASK].sharing = PER_BATCH;
        recipe->operands[BIAS].sharing = PER_KEY_SLICE;
    }
}

// A mask of keys beside a bias of queries.
static void broadcast_pairs(attention_recipe *recipe, generator *random) {
    (void)random;
    for (attention_operand operand = MASK; operand <= BIAS; operand++) {
        recipe->operands[operand].compressed = false;
        recipe->operands[operand].placement.broadcast[operand == MASK ? 1 : 2] = true;
    }
    recipe->nans = 0;
}

static void plant_shared_keys(attention_problem *problem, generator *random) {
    (void)random;
    problem->tensors[K]->group_stride = problem->tensors[V]->group_stride = 0;
}

static void share_keys(attention_recipe *recipe, generator *random) {
    (void)random;
    attention_set_extents(recipe, 3, 2, recipe->queries, recipe->keys);
    recipe->edit = plant_shared_keys;
}

static void narrow_window(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->options.window = 1;
}

static void widen_window(attention_recipe *recipe, generator *random) {
    recipe->options.window = random_chance(random, 0.5) ? INT64_MAX : (INT64_C(1) << 32) + 3;
}

static void widen_sink_tokens(attention_recipe *recipe, generator *random) {
    recipe->options.window = 3;
    recipe->options.sink_tokens = random_chance(random, 0.5) ? INT64_MAX : INT64_C(1) << 32;
}

static void use_1025_tokens(attention_recipe *recipe, generator *random) {
    (void)random;
    attention_set_extents(recipe, 1, 1, 1025, 1025);
}

static void flatten(attention_recipe *recipe, generator *random) {
    (void)random;
    attention_set_extents(recipe, 1, 4, recipe->queries, recipe->keys);
    recipe->key_heads = 2;
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++)
        recipe->operands[operand].flat = true;
}

static void compress_all(attention_recipe *recipe, generator *random) {
    flatten(recipe, random);
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++)
        if (attention_is_activation(operand) || operand == MASK || operand == BIAS)
            recipe->operands[operand].compressed = true;
}

// q has only its first block of features, and v and o only their second.
static void part_features(attention_recipe *recipe, generator *random) {
    static const uint8_t first[] = {1, 0}, second[] = {0, 1};
    compress_all(recipe, random);
    attention_set_extents(recipe, 1, 1, recipe->block, recipe->block);
    recipe->operands[Q].blocks = recipe->operands[GRAD_Q].blocks = first;
    recipe->operands[K].pattern = PATTERN_FULL;
    recipe->operands[V].blocks = recipe->operands[GRAD_V].blocks = second;
    recipe->operands[O].blocks = recipe->operands[GRAD_O].blocks = second;
}

static void broadcast_gradient(attention_recipe *recipe, generator *random) {
    bool *axes = recipe->operands[GRAD_O].placement.broadcast;
    axes[0] = axes[1] = true;
    axes[2] = random_chance(random, 0.5);
}

static void broadcast_keys(attention_recipe *recipe, generator *random) {
    (void)random;
    attention_set_extents(recipe, 2, 2, recipe->queries, recipe->keys);
    recipe->operands[K].placement.broadcast[0] = recipe->operands[V].placement.broadcast[0] = true;
}

static void drop_lse(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->operands[LSE].sharing = ABSENT;
}

// One case for each gradient, which is then the only output.
static void keep_gradient(attention_recipe *recipe, attention_operand kept) {
    for (attention_operand operand = GRAD_Q; operand < ATTENTION_OPERANDS; operand++)
        if (operand != kept)
            recipe->operands[operand].sharing = ABSENT;
}

#define KEEP_GRADIENT(name, operand)                                \
    static void name(attention_recipe *recipe, generator *random) { \
        attention_add_sinks(recipe, random);                        \
        keep_gradient(recipe, operand);                             \
    }

static void drop_grad_k(attention_recipe *recipe, generator *random) {
    attention_add_groups(recipe, random);
    recipe->operands[GRAD_K].sharing = ABSENT;
}

static void drop_grad_v(attention_recipe *recipe, generator *random) {
    attention_add_groups(recipe, random);
    recipe->operands[GRAD_V].sharing = ABSENT;
}

KEEP_GRADIENT(keep_grad_q, GRAD_Q)
KEEP_GRADIENT(keep_grad_k, GRAD_K)
KEEP_GRADIENT(keep_grad_v, GRAD_V)
KEEP_GRADIENT(keep_grad_sinks, GRAD_SINKS)
KEEP_GRADIENT(keep_grad_embeddings, GRAD_EMBEDDINGS)
KEEP_GRADIENT(keep_grad_bias, GRAD_BIAS)

// The backward has too many tensors for all of them to be far at once.
static void set_reach(attention_recipe *recipe, tensor_reach reach) {
    static const attention_operand forward[] = {Q, K, V, O},
                                   backward[] = {K, GRAD_O, GRAD_Q, GRAD_V};
    for (int i = 0; i < COUNT_OF(forward); i++)
        recipe->operands[recipe->backward ? backward[i] : forward[i]].reach = reach;
}

static void move_far(attention_recipe *recipe, generator *random) {
    (void)random;
    set_reach(recipe, FAR_OFFSET);
}

static void spread_batches(attention_recipe *recipe, generator *random) {
    (void)random;
    attention_set_extents(recipe, 3, 1, recipe->queries, recipe->keys);
    set_reach(recipe, FAR_STRIDE);
}

static void spread_tokens(attention_recipe *recipe, generator *random) {
    (void)random;
    attention_set_extents(recipe, 1, 1, recipe->queries, recipe->keys);
    set_reach(recipe, FAR_STRIDE);
}

static void spread_pages(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->operands[K].reach = recipe->operands[V].reach = FAR_STRIDE;
}

// Where there is no pass to clear it.
static void check_on_poisoned_scratch(test_trial *trial, const void *problem) {
    use_poisoned_scratch(trial);
    check_attention(trial, problem);
}

static void add_shapes(case_registry *registry) {
    static const attention_scenario scenarios[] = {
        {"empty-layout", .changes = {empty_layout}},
        {"empty-layout-sinks", .changes = {empty_layout, attention_add_sinks}},
        {"first-block-only", .changes = {keep_first_block}},
        {"no-batch", .changes = {remove_batch, attention_add_sinks}},
        {"no-queries", .changes = {remove_queries, attention_add_sinks}},
        {"no-keys", .changes = {remove_keys}},
        {"no-keys-sinks", .changes = {remove_keys, attention_add_sinks}},
        {"one-pair", .changes = {keep_one_pair}},
        {"tiny", .changes = {make_tiny}},
        {"decode-to-fence", .changes = {decode_to_fence}},
        {"decode-100-keys", .changes = {decode_hundred_keys}},
        {"decode-large-group", .changes = {decode_large_group, attention_add_sinks}},
        {"decode-by-key-head", .changes = {attention_decode, share_each_its_own_way}},
        {"empty-splits", .changes = {empty_splits}, FORWARD_ONLY},
        {"empty-splits-sinks", .changes = {empty_splits, attention_add_sinks}, FORWARD_ONLY},
        {"splits", .changes = {force_splits, attention_add_causality}, FORWARD_ONLY},
        {"splits-without-lse", .changes = {force_splits, drop_lse}, FORWARD_ONLY},
        {"without-lse", .changes = {drop_lse}, FORWARD_ONLY},
        {"unequal-documents", .changes = {pack_unequal_documents}},
        {"9-heads-over-3", .changes = {group_nine_heads}},
        {"12-heads-over-2", .changes = {group_twelve_heads}},
        {"shared-by-head", .changes = {share_by_head}},
        {"shared-by-batch", .changes = {share_by_batch}},
        {"shared-each-its-own-way", .changes = {share_each_its_own_way}},
        {"shared-keys", .changes = {share_keys}},
        {"window-of-1", .changes = {narrow_window}},
        {"huge-window", .changes = {widen_window}},
        {"huge-sink-tokens", .changes = {widen_sink_tokens}},
        {"rank-3", .changes = {flatten}},
        {"all-compressed", .changes = {compress_all}},
        {"only-q", .changes = {keep_grad_q}, BACKWARD_ONLY},
        {"only-k", .changes = {keep_grad_k}, BACKWARD_ONLY, .is_one_pass = true},
        {"only-v", .changes = {keep_grad_v}, BACKWARD_ONLY, .is_one_pass = true},
        {"without-k", .changes = {drop_grad_k}, BACKWARD_ONLY},
        {"without-v", .changes = {drop_grad_v}, BACKWARD_ONLY},
        {"only-sinks", .changes = {keep_grad_sinks}, BACKWARD_ONLY},
    };
    ADD_SCENARIOS(registry, scenarios, PLAIN_FORM, ON_DEVICES);
    ADD_SCENARIOS(registry, scenarios, RICH_FORM, RICH_SCOPE);
    ADD_SCENARIOS(registry, scenarios, WIDE_FORM, ON_GPU);
    attention_add_on_selections(registry, scenarios, COUNT_OF(scenarios));

    static const attention_scenario rich[] = {
        // Naming its check keeps it from running without relative terms.
        {"only-embeddings", .changes = {keep_grad_embeddings}, BACKWARD_ONLY,
         .check = check_attention},
        {"only-bias", .changes = {keep_grad_bias}, BACKWARD_ONLY},
        {"broadcast-pairs", .changes = {broadcast_pairs}},
        {"output-layout", .changes = {part_features}},
    };
    ADD_SCENARIOS(registry, rich, RICH_FORM, RICH_SCOPE);
    ADD_SCENARIOS(registry, rich, EVERYTHING_FORM(SIDES(1, 16)), ON_DEVICES);
}

void add_attention_edge_cases(case_registry *registry) {
    add_shapes(registry);
    static const attention_scenario odd[] = {
        {"no-features", .changes = {remove_features}},
        {"no-value-features", .changes = {remove_value_features}},
        {"broadcast-gradient", .changes = {broadcast_gradient}, BACKWARD_ONLY},
        {"broadcast-keys", .changes = {broadcast_keys}},
    };
    ADD_SCENARIOS(registry, odd, PLAIN_FORM, ON_DEVICES);

    static const attention_scenario biased[] = {
        {"causal-1025-tokens", .changes = {use_1025_tokens, attention_add_causality}}};
    ADD_SCENARIOS(registry, biased, ((attention_form){BLKSP_BF16, 64, 0, .extras = WITH_BIAS}),
                  ON_DEVICES);

    static const attention_scenario far[] = {
        {"far-offsets", .changes = {move_far}, .group = FAR_GROUP},
        {"far-batches", .changes = {spread_batches}, .group = FAR_GROUP},
        {"far-tokens", .changes = {spread_tokens}, .group = FAR_GROUP},
    };
    ADD_SCENARIOS(registry, far, PLAIN_FORM, ON_DEVICES);
    static const attention_scenario shared[] = {
        {"paired-and-fused", {force_sharing}, BACKWARD_ONLY, .check = check_on_nvidia},
    };
    ADD_SCENARIOS(registry, shared, PLAIN_FORM, ON_EMULATED_MATRIX);
    static const attention_scenario pool[] = {
        {"no-keys", .changes = {remove_keys, attention_add_sinks}},
        {"no-queries", {remove_queries}, .check = check_on_poisoned_scratch},
        {"varlen-no-queries", .changes = {attention_add_documents, remove_queries}},
        {"far-pages", .changes = {spread_pages}, .group = FAR_GROUP},
    };
    ADD_SCENARIOS(registry, pool, PAGED_FORM, ON_DEVICES);
}
