// Attention's options on random problems: each alone, then in pairs, or in every combination.
#include "attention/scenario.h"
#include "harness/combinations.h"

#include <stdio.h>
#include <string.h>

static void add_causal_window(attention_recipe *recipe, generator *random) {
    attention_add_window(recipe, random);
    recipe->options.causal = true;
}

static void add_causal_sink_tokens(attention_recipe *recipe, generator *random) {
    attention_add_sink_tokens(recipe, random);
    recipe->options.causal = true;
}

static void make_square(attention_recipe *recipe, generator *random) {
    if (random_chance(random, 0.5))
        recipe->queries = round_up(recipe->queries, recipe->block);
    recipe->keys = recipe->queries;
}

static void make_few_queries(attention_recipe *recipe, generator *random) {
    attention_decode(recipe, random);
    recipe->queries = random_between(random, 2, 9);
}

typedef struct option_level {
    const char *name; // NULL for leaving the option out.
    attention_change *change;
} option_level;

// The options that a kernel reads at run time, in the order in which they change a recipe.
static const option_space run_time_space = {MOST_CHANGES, {4, 6, 3, 2, 2, 2}};
static const option_level levels[MOST_CHANGES][6] = {
    {{0}, {"square", make_square}, {"decode", attention_decode}, {"few-queries", make_few_queries}},
    {{0},
     {"causal", attention_add_causality},
     {"window", attention_add_window},
     {"causal-window", add_causal_window},
     {"sink-tokens", attention_add_sink_tokens},
     {"causal-sink-tokens", add_causal_sink_tokens}},
    {{0}, {"lengths", attention_add_lengths}, {"documents", attention_add_documents}},
    {{0}, {"groups", attention_add_groups}},
    {{0}, {"sinks", attention_add_sinks}},
    {{0}, {"compressed", attention_compress}},
};

static void add_combination(case_registry *registry, const combination *chosen, attention_form form,
                            unsigned scope) {
    char name[80] = "";
    attention_scenario scenario = {0};
    for (int factor = 0; factor < run_time_space.factors; factor++) {
        const option_level *level = &levels[factor][chosen->level[factor]];
        scenario.changes[factor] = level->change;
        if (level->name)
            snprintf(name + strlen(name), sizeof name - strlen(name), "%s%s", name[0] ? "+" : "",
                     level->name);
    }
    if (scenario.changes[0] == attention_decode || scenario.changes[0] == make_few_queries)
        scope &= ~ON_EMULATED_MATRIX;
    scenario.name = name[0] ? arena_copy(&registry->arena, name, sizeof name) : "plain";
    attention_add_scenarios(registry, &scenario, 1, form, scope);
}

static int option_count(const combination *chosen) {
    int count = 0;
    for (int factor = 0; factor < run_time_space.factors; factor++)
        count += chosen->level[factor] != 0;
    return count;
}

// A failure among the first cases points at one option.
static void add_options(case_registry *registry, attention_form form, unsigned scope) {
    combination_list all = every_combination(&registry->arena, &run_time_space);
    for (int i = 0; i < all.count; i++)
        if (option_count(&all.items[i]) <= 1)
            add_combination(registry, &all.items[i], form, scope);
    combination_list mixed =
        registry->full ? all
                       : complete_pairs(&registry->arena, &run_time_space, (combination_list){0});
    for (int i = 0; i < mixed.count; i++)
        if (option_count(&mixed.items[i]) > 1)
            add_combination(registry, &mixed.items[i], form, scope);
}

static void add_form(case_registry *registry, attention_form form) {
    static const attention_scenario scenarios[] = {
        {.name = "random"},
        {"random-causal", .changes = {attention_add_causality, attention_add_lengths,
                                      attention_add_groups, attention_add_sinks}},
        {"random-documents", .changes = {attention_add_sink_tokens, attention_add_documents}},
        {"random-decode", .changes = {attention_decode, attention_add_causality,
                                      attention_add_lengths, attention_add_groups}},
    };
    ADD_SCENARIOS(registry, scenarios, form, ON_DEVICES);
}

// Their head sizes are not those of the chosen forms, so that no name comes twice.
static void add_every_form(case_registry *registry) {
    static const blksp_dtype dtypes[] = {BLKSP_F16, BLKSP_BF16, BLKSP_F32};
    static const int features[] = {16, 56, 120, 248}, blocks[] = {0, 16, 32, 64, 128};
    static const unsigned extras[] = {0, WITH_EVERYTHING};
    const option_space space = {
        4, {COUNT_OF(dtypes), COUNT_OF(features), COUNT_OF(blocks), COUNT_OF(extras)}};
    combination_list all = every_combination(&registry->arena, &space);
    for (int i = 0; i < all.count; i++) {
        const int *level = all.items[i].level;
        add_form(registry, (attention_form){dtypes[level[0]], features[level[1]], blocks[level[2]],
                                            .extras = extras[level[3]]});
    }
}

// They are compiled into the fast tiers, so they stay out of the combinations.
static void add_first_tokens(case_registry *registry) {
    static const attention_scenario scenarios[] = {
        {"first-tokens", .changes = {attention_add_first_tokens, attention_add_sinks}},
        {"first-tokens-causal", .changes = {make_square, attention_add_first_tokens,
                                            add_causal_sink_tokens, attention_add_groups}},
        {"first-tokens-window", .changes = {attention_add_first_tokens, attention_add_sink_tokens}},
        {"first-tokens-decode", .changes = {attention_decode, attention_add_first_tokens,
                                            add_causal_sink_tokens, attention_add_groups}},
    };
    static const attention_scenario varlen[] = {
        {"first-tokens-varlen", .changes = {attention_add_documents, attention_add_first_tokens,
                                            add_causal_sink_tokens, attention_add_groups}}};
    const attention_form forms[] = {PLAIN_FORM,  RICH_FORM,  SINGLE_FORM,
                                    SELECT_FORM, TOKEN_FORM, PAGED_FORM};
    for (int i = 0; i < COUNT_OF(forms); i++)
        ADD_SCENARIOS(registry, scenarios, forms[i], ON_DEVICES);
    ADD_SCENARIOS(registry, varlen, PAGED_FORM, ON_DEVICES);
}

void add_attention_option_cases(case_registry *registry) {
    add_first_tokens(registry);
    add_options(registry, PLAIN_FORM, PLAIN_SCOPE);
    add_options(registry, RICH_FORM, RICH_SCOPE);
    add_options(registry, WIDE_FORM, ON_GPU);
    add_options(registry, SINGLE_FORM, ON_DEVICES);

    add_options(registry, SELECT_FORM, ON_DEVICES);
    add_options(registry, TOKEN_FORM, ON_DEVICES);
    add_options(registry, RICH_SELECT_FORM, ON_DEVICES);
    add_options(registry, PAGED_FORM, ON_DEVICES);
    add_options(registry, SMALL_FORM(SIDES(1, 64), .page_size = 16), ON_DEVICES);

    static const attention_form forms[] = {
        {BLKSP_F16, 64, .block = 0},
        {BLKSP_BF16, 80, 128, .value_features = 24},
        {BLKSP_BF16, 96, .block = 128},
        {BLKSP_F16, 192, .block = 64},
        {BLKSP_F32, 300, .block = 0},
        {BLKSP_F16, 13, 8, .extras = UNALIGNED, .value_features = 37},
        {BLKSP_BF16, 21, 32, .value_features = 37},
        {BLKSP_F16, 64, 64, .extras = UNALIGNED},
        {BLKSP_F16, 64, 32, .extras = WITH_MASK},
        {BLKSP_BF16, 64, 0, .extras = WITH_BIAS},
        {BLKSP_F16, 128, 128, .extras = WITH_DROPOUT},
        {BLKSP_F16, 40, 64, .extras = WITH_RELATIVE_TERMS},
        {BLKSP_F32, 64, 0, .extras = WITH_EVERYTHING | UNALIGNED, .value_features = 7},
    };
    for (int i = 0; i < COUNT_OF(forms); i++)
        add_form(registry, forms[i]);
    if (registry->full)
        add_every_form(registry);
}
