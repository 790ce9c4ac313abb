// Paged k and v: each size of page, alone and with a selection or a layout, and packed queries.
// Every page table is shuffled, shares pages, and has junk in most of its unused entries.
#include "attention/scenario.h"

static void decode_groups(attention_recipe *recipe, generator *random) {
    attention_set_extents(recipe, 3, 8, 1, random_between(random, 500, 700));
    recipe->key_heads = 2;
    recipe->layout = recipe->layout == ABSENT ? ABSENT : PER_KEY_SLICE;
    recipe->layout_pattern = PATTERN_HALF;
    recipe->operands[KEY_LENGTHS].sharing = PER_BATCH;
    recipe->options.causal = true;
}

// As when a draft is verified.
static void use_three_queries(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->queries = 3;
}

static void order_pool(attention_recipe *recipe, bool slots_first) {
    recipe->operands[K].placement.interleave_batches = slots_first;
    recipe->operands[V].placement.interleave_batches = slots_first;
}

// Without NaN, so that all results are the fast kernel's, and none the repair's.
static void put_heads_first(attention_recipe *recipe, generator *random) {
    (void)random;
    order_pool(recipe, false);
    recipe->nans &= ~(unsigned)NAN_IN_HIDDEN_TOKENS;
}

static void put_slots_first(attention_recipe *recipe, generator *random) {
    put_heads_first(recipe, random);
    order_pool(recipe, true);
}

static void spoil_unused_slots(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->operands[KEY_LENGTHS].sharing = PER_BATCH;
    recipe->nans |= NAN_IN_HIDDEN_TOKENS;
}

static void pack(attention_recipe *recipe, generator *random, int64_t sequences, int64_t queries) {
    attention_add_documents(recipe, random);
    attention_set_extents(recipe, 1, 8, queries, recipe->keys);
    recipe->key_heads = 2;
    recipe->documents = sequences;
    recipe->layout = recipe->layout == ABSENT ? ABSENT : PER_KEY_HEAD;
    recipe->layout_pattern = PATTERN_THICK;
    recipe->operands[KEY_LENGTHS].sharing = PER_BATCH;
    recipe->options.causal = true;
}

// Steps of decoding and empty sequences around a new prompt, a later part of one, and one that has
// fewer keys than queries. The last 9 queries are padding.
static void plant_mixed_batch(attention_problem *problem, generator *random) {
    (void)random;
    double keys = (double)problem->recipe.keys;
    attention_store(problem->tensors[QUERY_DOCUMENTS],
                    (const double[]){0, 0, 1, 2, 139, 140, 140, 175, 176, 181, 181});
    attention_store(problem->tensors[KEY_LENGTHS],
                    (const double[]){9, keys, 1, 137, 129, 0, keys - 3, 0, 3, keys + 1});
}

static void pack_mixed_batch(attention_recipe *recipe, generator *random) {
    pack(recipe, random, 10, 190);
    recipe->edit = plant_mixed_batch;
}

static void plant_one_query_each(attention_problem *problem, generator *random) {
    (void)random;
    host_tensor *starts = problem->tensors[QUERY_DOCUMENTS];
    for (tensor_cursor at = {0}; host_tensor_next(starts, &at);)
        ref_store(BLKSP_I32, (double)at.column, starts->bytes + at.offset);
}

// More sequences than a wave has lanes.
static void pack_decoding(attention_recipe *recipe, generator *random) {
    pack(recipe, random, 70, 70);
    recipe->heads = 4;
    recipe->key_heads = 1;
    recipe->edit = plant_one_query_each;
}

static void drop_causality(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->options.causal = false;
}

static void drop_lengths(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->operands[KEY_LENGTHS].sharing = ABSENT;
}

void add_attention_page_cases(case_registry *registry) {
    static const attention_scenario decoding[] = {
        {"decode-heads-first", .changes = {decode_groups, put_heads_first}},
        {"decode-slots-first",
         .changes = {decode_groups, put_slots_first, use_three_queries, attention_add_sink_tokens}},
        {"decode-nan-in-unused-slots",
         .changes = {decode_groups, spoil_unused_slots, attention_add_window}},
    };
    static const attention_scenario prefill[] = {
        {"prefill-heads-first",
         .changes = {put_heads_first, attention_add_causality, attention_add_lengths}},
        {"prefill-slots-first",
         .changes = {put_slots_first, attention_add_window, attention_add_sinks}},
        {"prefill-nan-in-unused-slots", .changes = {spoil_unused_slots}},
    };
    static const attention_scenario mixed[] = {
        {"varlen-mixed", .changes = {pack_mixed_batch, put_slots_first}},
    };
    static const attention_scenario varlen[] = {
        {"varlen-window", .changes = {pack_mixed_batch, put_heads_first, attention_add_sink_tokens,
                                      attention_add_sinks}},
        {"varlen-nan-in-unused-slots",
         .changes = {pack_mixed_batch, spoil_unused_slots, drop_causality}},
        {"varlen-decode", .changes = {pack_decoding, put_slots_first}},
        {"varlen-full-caches",
         .changes = {attention_add_documents, drop_lengths, attention_add_causality}},
    };
    const struct {
        attention_form form;
        unsigned emulated_decoding, emulated_varlen;
    } forms[] = {
        {.form = SMALL_FORM(.page_size = 1)},
        {.form = SMALL_FORM(.page_size = 2)},
        {SMALL_FORM(.page_size = 8), .emulated_decoding = ON_EMULATOR | ON_EVERY_UNIT},
        {.form = PAGED_FORM},
        {.form = SMALL_FORM(.page_size = 256)},
        {.form = LARGE_FORM(.page_size = 64)},
        {.form = SMALL_FORM(SIDES(1, 64), .page_size = 16)},
        {SMALL_FORM(SIDES(64, 64), .page_size = 16), .emulated_varlen = ON_EMULATED_MATRIX},
        {.form = SMALL_FORM(SIDES(16, 16), .page_size = 256)},
        {.form = SMALL_FORM(SIDES(1, 16), .page_size = 2, .extras = WITH_SOFT_CAP)},
        {.form = LARGE_FORM(SIDES(1, 128), .page_size = 64)},
        {.form = {BLKSP_F32, 20, .value_features = 7, SIDES(4, 8), .page_size = 2}},
        {.form = SMALL_FORM(.block = 64, .page_size = 16)},
        {.form = EVERYTHING_FORM(.page_size = 16)},
        {.form = EVERYTHING_FORM(.block = 16, .page_size = 8)},
        {.form = EVERYTHING_FORM(SIDES(32, 16), .page_size = 64)},
    };
    for (int i = 0; i < COUNT_OF(forms); i++) {
        attention_form form = forms[i].form;
        ADD_SCENARIOS(registry, decoding, form, ON_DEVICES | forms[i].emulated_decoding);
        ADD_SCENARIOS(registry, prefill, form, ON_DEVICES);
        if (form.block || form.extras == WITH_EVERYTHING)
            continue;
        ADD_SCENARIOS(registry, mixed, form, ON_DEVICES | forms[i].emulated_varlen);
        ADD_SCENARIOS(registry, varlen, form, ON_DEVICES);
    }

    // The matrix tier takes small pages with no other mask and bias.
    static const attention_scenario dense[] = {
        {"dense-pairs",
         .changes = {attention_keep_pairs_dense, put_heads_first, attention_add_causality}}};
    ADD_SCENARIOS(registry, dense, EVERYTHING_FORM(.block = 16, .page_size = 8), ON_DEVICES);
    static const attention_scenario padded[] = {
        {"key-counts", .changes = {attention_add_key_counts, attention_add_causality}},
        {"key-counts-decode", .changes = {decode_groups, attention_add_key_counts}},
    };
    ADD_SCENARIOS(registry, padded, SMALL_FORM(SIDES(64, 64), .page_size = 16), ON_DEVICES);
}
