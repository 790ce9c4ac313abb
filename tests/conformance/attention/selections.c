// What only a selection has: its two forms, its counts, its sides, and lists of extreme lengths.
// The other files run their scenarios on selections too.
#include "attention/scenario.h"

enum {
    SORT_WINDOW = 8192, // The library sorts so many columns, or rows, at a time.
    LONG_WALK = 1024    // The queries of a key block from which work-groups share them.
};

static void use_indices(attention_recipe *recipe, blksp_dtype dtype, attention_sharing counts) {
    attention_operand_recipe *operands = recipe->operands;
    operands[INDICES].sharing = ONE;
    operands[SELECTION_MASK].sharing = ABSENT;
    operands[COUNTS].sharing = counts;
    operands[INDICES].dtype = operands[COUNTS].dtype = operands[KEY_COUNTS].dtype = dtype;
    recipe->layout_pattern = PATTERN_HALF;
    recipe->entries_per_column = 1;
}

static void use_i32(attention_recipe *recipe, generator *random) {
    (void)random;
    use_indices(recipe, BLKSP_I32, ABSENT);
}

static void use_strided_i64(attention_recipe *recipe, generator *random) {
    use_indices(recipe, BLKSP_I64, ABSENT);
    recipe->operands[INDICES].placement = random_unaligned_placement(random, true);
    recipe->operands[INDICES].placement.element_gap = 1;
}

static void use_counts(attention_recipe *recipe, generator *random) {
    use_indices(recipe, random_chance(random, 0.7) ? BLKSP_I64 : BLKSP_I32, ONE);
    recipe->layout_pattern = PATTERN_THICK;
}

static void use_mask(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->operands[INDICES].sharing = recipe->operands[COUNTS].sharing = ABSENT;
    recipe->operands[SELECTION_MASK].sharing = ONE;
    recipe->layout_pattern = PATTERN_HALF;
}

static void remove_entries(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->entries_per_column = 0;
}

// More than a wave's lanes, and far more than the columns.
static void lengthen_lists(attention_recipe *recipe, generator *random) {
    recipe->entries_per_column = (double)random_between(random, 20, 70);
}

static void give_each_slice_lists(attention_recipe *recipe, generator *random) {
    (void)random;
    attention_set_extents(recipe, 2, 3, recipe->queries, recipe->keys);
    recipe->layout = PER_SLICE;
    recipe->flat_layout = false;
}

static void flatten(attention_recipe *recipe, generator *random) {
    static const attention_sharing kinds[] = {PER_HEAD, PER_BATCH, PER_SLICE};
    give_each_slice_lists(recipe, random);
    recipe->layout = RANDOM_CHOICE(random, kinds);
    recipe->options.per_batch = recipe->layout == PER_BATCH;
    recipe->flat_layout = true;
}

// The axes are those of the host's tensor: matrices, rows and columns, or for the counts sequences,
// heads and rows.
#define BROADCAST(name, operand, axis)                              \
    static void name(attention_recipe *recipe, generator *random) { \
        give_each_slice_lists(recipe, random);                      \
        recipe->operands[operand].placement.broadcast[axis] = true; \
    }

BROADCAST(repeat_lists, INDICES, 1)
BROADCAST(repeat_mask_rows, SELECTION_MASK, 1)
BROADCAST(repeat_mask_columns, SELECTION_MASK, 2)
BROADCAST(share_counts_in_batch, COUNTS, 0)
BROADCAST(share_counts_in_heads, COUNTS, 1)
BROADCAST(share_counts_in_rows, COUNTS, 2)

static void spoil_unreal_keys(attention_recipe *recipe, generator *random) {
    attention_add_key_counts(recipe, random);
    recipe->nans |= NAN_IN_PADDING;
    recipe->layout_pattern = PATTERN_THICK;
}

static void empty_lines(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->layout_pattern = PATTERN_EMPTY_LINES;
}

static void spoil_unselected(attention_recipe *recipe, generator *random) {
    empty_lines(recipe, random);
    recipe->nans |= NAN_IN_HIDDEN_TOKENS;
}

static void plant_sink_column(attention_problem *problem, generator *random) {
    int64_t column = random_between(random, 0, 1) * (attention_key_blocks(&problem->recipe) - 1);
    const ref_pattern *shape = &problem->tensors[INDICES]->pattern;
    for (int64_t row = 0; row < shape->batch * shape->rows; row++)
        attention_select(problem, row, row % shape->columns, column);
}

// Every row has the first or the last of 32 columns, and one other.
static void add_sink_column(attention_recipe *recipe, generator *random) {
    use_i32(recipe, random);
    attention_set_extents(recipe, 1, 2, LONG_WALK + random_between(random, 70, 200),
                          32 * recipe->key_block - 5);
    recipe->key_heads = 1;
    recipe->entries_per_column = 2.0 / 32;
    recipe->edit = plant_sink_column;
}

// No head alone has enough queries.
static void share_sink_column(attention_recipe *recipe, generator *random) {
    add_sink_column(recipe, random);
    recipe->heads = 16;
    recipe->key_heads = 2;
    recipe->queries = LONG_WALK / 4 + 9;
}

static void lengthen_all_columns(attention_recipe *recipe, generator *random) {
    attention_set_extents(recipe, 1, 1, 3 * LONG_WALK + random_between(random, 1, 99),
                          2 * recipe->key_block + 3);
    recipe->layout_pattern = PATTERN_THICK;
}

static void make_deterministic(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->options.deterministic = true;
}

// Selects the blocks on both sides of the window's end, and the last.
static void plant_window_ends(attention_problem *problem, generator *random) {
    (void)random;
    int64_t rows = attention_query_blocks(&problem->recipe);
    int64_t columns = attention_key_blocks(&problem->recipe);
    const int64_t ends[] = {SORT_WINDOW - 1, SORT_WINDOW, (rows > columns ? rows : columns) - 1};
    for (int i = 0; i < COUNT_OF(ends); i++)
        attention_select(problem, ends[i] % rows, i, ends[i] % columns);
}

static void pass_window(attention_recipe *recipe, int64_t rows, int64_t columns) {
    attention_set_extents(recipe, 1, 1, rows * recipe->query_block,
                          columns * recipe->key_block - 1);
    recipe->layout_pattern = PATTERN_THIN;
    recipe->edit = plant_window_ends;
}

static void add_many_columns(attention_recipe *recipe, generator *random) {
    pass_window(recipe, 2, SORT_WINDOW + random_between(random, 2, 300));
    recipe->entries_per_column = 0.1;
}

static void add_many_rows(attention_recipe *recipe, generator *random) {
    pass_window(recipe, SORT_WINDOW + random_between(random, 2, 300), 3);
}

static void add_lists(case_registry *registry) {
    static const attention_scenario scenarios[] = {
        {"indices", .changes = {use_i32}},
        {"strided-i64", .changes = {use_strided_i64, give_each_slice_lists}},
        {"no-entries", .changes = {use_i32, remove_entries, attention_add_sinks}},
        {"many-entries", .changes = {use_strided_i64, lengthen_lists}},
        {"repeated-lists", .changes = {use_i32, repeat_lists}},
        {"counts", .changes = {use_counts, attention_add_causality}},
        {"counts-of-many-entries", .changes = {use_counts, lengthen_lists}},
        {"counts-of-1-sequence", .changes = {use_counts, share_counts_in_batch}},
        {"counts-of-1-head", .changes = {use_counts, share_counts_in_heads}},
        {"counts-of-1-row", .changes = {use_counts, share_counts_in_rows}},
        {"rank-3-indices", .changes = {use_counts, flatten}},
        {"mask", .changes = {use_mask}},
        {"mask-of-1-row", .changes = {use_mask, repeat_mask_rows}},
        {"mask-of-1-column", .changes = {use_mask, repeat_mask_columns}},
        {"rank-3-mask", .changes = {use_mask, flatten}},
        {"key-counts-window", .changes = {use_counts, attention_add_key_counts,
                                          attention_add_sink_tokens, attention_add_lengths}},
        {"key-counts-documents",
         .changes = {use_mask, attention_add_key_counts, attention_add_documents}},
        {"key-counts-decode",
         .changes = {attention_decode, attention_add_key_counts, attention_add_groups}},
        {"nan-in-unreal-keys", .changes = {spoil_unreal_keys, attention_add_causality}},
        {"sink-column-of-a-group", .changes = {share_sink_column, make_deterministic}},
        {"long-columns", .changes = {use_i32, lengthen_all_columns}},
    };
    attention_add_on_selections(registry, scenarios, COUNT_OF(scenarios));

    static const attention_scenario rows[] = {{"many-rows", .changes = {use_i32, add_many_rows}}};
    static const attention_scenario columns[] = {
        {"many-columns", .changes = {use_i32, add_many_columns}},
        {"many-columns-of-a-mask", .changes = {use_mask, add_many_columns}},
    };
    const attention_form narrow = {BLKSP_F16, 8, SIDES(16, 16)};
    ADD_SCENARIOS(registry, rows, TOKEN_FORM, ON_DEVICES);
    ADD_SCENARIOS(registry, rows, narrow, ON_DEVICES);
    ADD_SCENARIOS(registry, columns, narrow, ON_DEVICES);
}

// The matrix tier takes short query blocks with a dense mask and bias alone, and gathers queries
// only without relative terms too.
static void add_dense_pairs(case_registry *registry) {
    static const attention_scenario scenarios[] = {
        {"dense-pairs", .changes = {use_i32, attention_keep_pairs_dense}},
        {"dense-pairs-causal-groups", .changes = {use_counts, attention_keep_pairs_dense,
                                                  attention_add_causality, attention_add_groups}},
    };
    attention_form form = EVERYTHING_FORM(SIDES(1, 16));
    ADD_SCENARIOS(registry, scenarios, form, ON_DEVICES);
    form.extras -= WITH_RELATIVE_TERMS;
    ADD_SCENARIOS(registry, scenarios, form, ON_DEVICES);
}

void add_attention_selection_cases(case_registry *registry) {
    add_lists(registry);
    add_dense_pairs(registry);
    static const attention_scenario scenarios[] = {
        {"empty-lines", .changes = {use_i32, empty_lines}},
        {"causal-groups", .changes = {attention_add_causality, attention_add_lengths,
                                      attention_add_groups, attention_add_sinks}},
        {"window-documents", .changes = {attention_add_sink_tokens, attention_add_documents}},
        {"nan-in-unselected-blocks", .changes = {spoil_unselected}},
    };
    static const attention_scenario sink[] = {
        {"sink-column", .changes = {add_sink_column}, BACKWARD_ONLY}};
    // Key counts take programs of their own, so only some forms have them.
    static const attention_scenario padded[] = {
        {"key-counts", .changes = {use_counts, attention_add_key_counts, attention_add_causality}},
        {"key-counts-sink-column", .changes = {add_sink_column, attention_add_key_counts},
         BACKWARD_ONLY},
    };
    const struct {
        attention_form form;
        unsigned scope, padded_scope;
    } forms[] = {
        {SELECT_FORM, ON_DEVICES, ON_DEVICES | ON_EMULATOR},
        {TOKEN_FORM, ON_DEVICES, ON_DEVICES | ON_EMULATED_MATRIX},
        {RICH_SELECT_FORM, ON_DEVICES, ON_DEVICES},
        {EVERYTHING_FORM(SIDES(1, 16)), ON_DEVICES, 0},
        {SMALL_FORM(SIDES(16, 64)), ON_DEVICES, 0},
        {SMALL_FORM(SIDES(32, 16)), ON_DEVICES, ON_GPU},
        {SMALL_FORM(SIDES(64, 128)), ON_DEVICES, ON_DEVICES},
        {SMALL_FORM(SIDES(256, 256)), ON_DEVICES, 0},
        {SMALL_FORM(SIDES(4, 8)), ON_DEVICES, ON_DEVICES},
        {SMALL_FORM(SIDES(8, 32), .extras = WITH_SOFT_CAP), ON_DEVICES, 0},
        {SMALL_FORM(SIDES(1, 16)), ON_GPU, 0},
        {LARGE_FORM(SIDES(128, 128)), ON_GPU, ON_GPU},
        {LARGE_FORM(SIDES(128, 64)), ON_DEVICES, 0},
        {LARGE_FORM(SIDES(64, 64)), ON_GPU, 0},
        {LARGE_FORM(SIDES(1, 128)), ON_DEVICES, 0},
        {LARGE_FORM(SIDES(1, 64)), ON_GPU, 0},
        {SMALL_FORM(SIDES(1, 256), .extras = WITH_SOFT_CAP), ON_GPU, 0},
        {{BLKSP_BF16, 72, .value_features = 200, SIDES(1, 32)}, ON_GPU, 0},
        {{BLKSP_F16, 21, .extras = UNALIGNED, .value_features = 37, SIDES(1, 32)}, ON_GPU, 0},
    };
    for (int i = 0; i < COUNT_OF(forms); i++) {
        ADD_SCENARIOS(registry, scenarios, forms[i].form, forms[i].scope);
        ADD_SCENARIOS(registry, sink, forms[i].form, forms[i].scope);
        if (forms[i].padded_scope)
            ADD_SCENARIOS(registry, padded, forms[i].form, forms[i].padded_scope);
    }
    ADD_SCENARIOS(
        registry, scenarios,
        ((attention_form){BLKSP_F32, 20, .extras = UNALIGNED, .value_features = 7, SIDES(1, 8)}),
        ON_DEVICES);
}
