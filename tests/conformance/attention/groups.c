// Groups of query heads that share their keys and their blocks, so that a tile's rows can hold
// several heads of several queries.
#include "attention/scenario.h"

#include <stdio.h>

// Half of the problems are causal, and so on.
static void form_groups(attention_recipe *recipe, generator *random, int64_t group) {
    static const attention_sharing kinds[] = {ONE, PER_BATCH, PER_KEY_HEAD, PER_KEY_SLICE};
    static attention_change *const options[] = {attention_add_causality, attention_add_sink_tokens,
                                                attention_add_sinks};
    recipe->key_heads = random_between(random, 1, group < 16 ? 2 : 1);
    recipe->heads = group * recipe->key_heads;
    recipe->queries =
        random_between(random, 17, 40) + (recipe->layout != ABSENT ? recipe->block : 0);
    recipe->keys = random_between(random, 129, 200);
    recipe->layout = recipe->layout != ABSENT ? RANDOM_CHOICE(random, kinds) : ABSENT;
    recipe->layout_pattern = PATTERN_THICK;
    for (int i = 0; i < COUNT_OF(options); i++)
        if (random_chance(random, 0.5))
            options[i](recipe, random);
    if (random_chance(random, 0.5))
        attention_add_documents(recipe, random);
    else if (random_chance(random, 0.7))
        recipe->operands[QUERY_LENGTHS].sharing = recipe->operands[KEY_LENGTHS].sharing = PER_BATCH;
}

#define GROUP_OF(heads)                                                         \
    static void group_of_##heads(attention_recipe *recipe, generator *random) { \
        form_groups(recipe, random, heads);                                     \
    }

GROUP_OF(2)
GROUP_OF(3)
GROUP_OF(7)
GROUP_OF(16)
GROUP_OF(32)
GROUP_OF(48)

static void add_groups(case_registry *registry, attention_form form,
                       attention_directions directions) {
    static const struct {
        int heads;
        attention_change *change;
    } groups[] = {{2, group_of_2},   {3, group_of_3},   {7, group_of_7},
                  {16, group_of_16}, {32, group_of_32}, {48, group_of_48}};
    for (int i = 0; i < COUNT_OF(groups); i++) {
        char name[40];
        snprintf(name, sizeof name, "%sgroup-of-%d",
                 form.key_block || form.page_size ? "" : "unselected-", groups[i].heads);
        const attention_scenario scenario = {arena_copy(&registry->arena, name, sizeof name),
                                             {groups[i].change},
                                             .directions = directions};
        attention_add_scenarios(registry, &scenario, 1, form, ON_DEVICES);
    }
}

void add_attention_group_cases(case_registry *registry) {
    const attention_form forms[] = {
        SMALL_FORM(.block = 0),
        SMALL_FORM(.block = 16),
        SMALL_FORM(.block = 32),
        PLAIN_FORM,
        SMALL_FORM(SIDES(16, 64)),
        SELECT_FORM,
        LARGE_FORM(SIDES(1, 128)),
        PAGED_FORM,
        SMALL_FORM(.page_size = 8),
        SMALL_FORM(SIDES(1, 64), .page_size = 16),
        SMALL_FORM(SIDES(64, 64), .page_size = 16),
    };
    for (int i = 0; i < COUNT_OF(forms); i++)
        add_groups(registry, forms[i], FORWARD_ONLY);
    add_groups(registry, TOKEN_FORM, BOTH_DIRECTIONS);
}
