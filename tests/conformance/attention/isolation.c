// A token's infinity or NaN reaches no result but those of its own pairs.
#include "attention/scenario.h"

#include <math.h>

static void hide_by_window(attention_recipe *recipe, generator *random) {
    recipe->queries = random_between(random, 5, 20);
    recipe->options.window = random_between(random, 2, 20);
    recipe->layout_pattern = PATTERN_FULL;
    recipe->nans |= NAN_IN_HIDDEN_TOKENS;
}

static void decode_in_window(attention_recipe *recipe, generator *random) {
    hide_by_window(recipe, random);
    attention_decode(recipe, random);
    recipe->options.window = recipe->keys / 2;
}

// Hides some keys from all queries, as unwritten slots of a cache are, and some queries from all.
static void hide_lines(host_tensor *tensor, double hiding) {
    for (tensor_cursor at = {0}; host_tensor_next(tensor, &at);)
        if (!at.overhang && (at.column % 11 == 3 || at.row % 13 == 2))
            ref_store(tensor->dtype, hiding, tensor->bytes + at.offset);
}

static void plant_mask(attention_problem *problem, generator *random) {
    (void)random;
    hide_lines(problem->tensors[MASK], 1);
}

static void plant_bias(attention_problem *problem, generator *random) {
    (void)random;
    hide_lines(problem->tensors[BIAS], -INFINITY);
}

static void hide_by_mask(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->operands[MASK].pattern = recipe->operands[BIAS].pattern = PATTERN_FULL;
    recipe->nans |= NAN_IN_HIDDEN_TOKENS;
    recipe->edit = plant_mask;
}

static void hide_by_bias(attention_recipe *recipe, generator *random) {
    hide_by_mask(recipe, random);
    recipe->edit = plant_bias;
}

static void spoil_tokens(host_tensor *tensor, int64_t first, int64_t end) {
    for (tensor_cursor at = {0}; tensor && host_tensor_next(tensor, &at);)
        if (!at.overhang && at.row >= first && at.row < end)
            ref_store(tensor->dtype, NAN, tensor->bytes + at.offset);
}

static void plant_spoilt_document(attention_problem *problem, generator *random) {
    int64_t tokens = problem->recipe.queries, first = random_between(random, 1, tokens / 2);
    int64_t end = first + random_between(random, 1, tokens / 3);
    attention_store(problem->tensors[QUERY_DOCUMENTS],
                    (const double[]){0, (double)first, (double)end, (double)tokens});
    static const attention_operand spoilt[] = {Q, K, V, GRAD_O};
    for (int i = 0; i < COUNT_OF(spoilt); i++)
        spoil_tokens(problem->tensors[spoilt[i]], first, end);
}

// The middle one of three.
static void spoil_document(attention_recipe *recipe, generator *random) {
    attention_add_documents(recipe, random);
    recipe->keys = recipe->queries;
    recipe->documents = 3;
    recipe->operands[QUERY_DOCUMENTS].sharing = ONE;
    recipe->operands[KEY_DOCUMENTS].sharing = ABSENT;
    recipe->edit = plant_spoilt_document;
}

static void plant_spoilt_end(attention_problem *problem, generator *random) {
    int64_t keys = problem->recipe.keys, first = keys - random_between(random, 1, 12);
    spoil_tokens(problem->tensors[K], first, keys);
    spoil_tokens(problem->tensors[V], first, keys);
}

// Earlier queries do not meet the last keys.
static void spoil_end(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->options.causal = true;
    recipe->layout_pattern = PATTERN_FULL;
    recipe->edit = plant_spoilt_end;
}

void add_attention_isolation_cases(case_registry *registry) {
    static const attention_scenario scenarios[] = {
        {"nan-in-a-document", .changes = {spoil_document, attention_add_groups}},
        {"nan-in-a-causal-document", .changes = {spoil_document, attention_add_causality}},
        {"nan-in-later-keys", .changes = {spoil_end, attention_add_sinks}, FORWARD_ONLY},
    };
    static const attention_scenario few_queries[] = {
        {"nan-outside-the-window", .changes = {hide_by_window}},
        {"nan-outside-the-decoding-window", .changes = {decode_in_window, attention_add_groups}},
    };
    static const attention_scenario hidden[] = {
        {"nan-behind-the-mask", .changes = {hide_by_mask, attention_add_groups}},
        {"nan-behind-the-bias", .changes = {hide_by_bias}},
    };
    attention_add_on_forms(registry, scenarios, COUNT_OF(scenarios), PLAIN_SCOPE, RICH_SCOPE);
    attention_add_on_forms(registry, few_queries, COUNT_OF(few_queries), ON_DEVICES, RICH_SCOPE);
    attention_add_on_selections(registry, scenarios, COUNT_OF(scenarios));
    attention_add_on_selections(registry, few_queries, COUNT_OF(few_queries));
    ADD_SCENARIOS(registry, few_queries, PAGED_FORM, ON_DEVICES);
    ADD_SCENARIOS(registry, hidden, RICH_FORM, RICH_SCOPE);
    ADD_SCENARIOS(registry, hidden, RICH_SELECT_FORM, ON_DEVICES);
    ADD_SCENARIOS(registry, hidden, EVERYTHING_FORM(.page_size = 16), ON_DEVICES);
    ADD_SCENARIOS(registry, scenarios, ((attention_form){BLKSP_F32, 300, .block = 0}), ON_DEVICES);
}
