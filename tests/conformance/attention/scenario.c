#include "attention/scenario.h"

#include <stdio.h>
#include <string.h>

attention_recipe attention_draw_recipe(generator *random, const attention_draw *draw) {
    attention_recipe recipe = attention_random_recipe(random, draw->form, draw->backward);
    for (int i = 0; i < MOST_CHANGES; i++)
        if (draw->scenario.changes[i])
            draw->scenario.changes[i](&recipe, random);
    return recipe;
}

const void *attention_draw_problem(arena *owner, generator *random, const void *draw) {
    attention_recipe recipe = attention_draw_recipe(random, draw);
    return attention_problem_create(owner, random, &recipe);
}

void attention_decode(attention_recipe *recipe, generator *random) {
    recipe->queries = 1;
    recipe->keys = random_between(random, 600, 1500);
}

// As "backward/f16-d64-v32-b16-mask", where "b0" has no layout, or as
// "forward/f16-d64-select1x64-paged16".
static void name_programs(char *name, size_t size, attention_form form, bool backward) {
    static const char *const extras[] = {"cap",       "mask",      "bias", "dropout", "relative",
                                         "unaligned", "functions", "full", "allowing"};
    snprintf(name, size, "%s/%s-d%d", backward ? "backward" : "forward",
             blksp_dtype_name(form.dtype), form.features);
    if (form.value_features)
        snprintf(name + strlen(name), size - strlen(name), "-v%d", form.value_features);
    if (form.key_block)
        snprintf(name + strlen(name), size - strlen(name), "-select%dx%d", form.query_block,
                 form.key_block);
    else
        snprintf(name + strlen(name), size - strlen(name), "-b%d", form.block);
    if (form.page_size)
        snprintf(name + strlen(name), size - strlen(name), "-paged%d", form.page_size);
    bool everything = (form.extras & WITH_EVERYTHING) == WITH_EVERYTHING;
    snprintf(name + strlen(name), size - strlen(name), "%s", everything ? "-everything" : "");
    unsigned unnamed = everything ? form.extras - WITH_EVERYTHING : form.extras;
    for (int bit = 0; bit < COUNT_OF(extras); bit++)
        if (unnamed >> bit & 1)
            snprintf(name + strlen(name), size - strlen(name), "-%s", extras[bit]);
}

static void add_case(case_registry *registry, attention_draw draw, unsigned scope) {
    const attention_scenario *scenario = &draw.scenario;
    char programs[96];
    name_programs(programs, sizeof programs, draw.form, draw.backward);
    if (registry->full && scope & ON_DEVICES)
        scope |= ON_EMULATOR;
    if (draw.backward && !scenario->is_one_pass)
        scope &= ~ON_EVERY_UNIT;
    test_case test = {.scope = scope | ON_EVERY_TIER,
                      .prepare = scenario->prepare ? scenario->prepare : attention_draw_problem,
                      .check = scenario->check ? scenario->check : check_attention,
                      .parameters = arena_copy(&registry->arena, &draw, sizeof draw),
                      .group = scenario->group
                                   ? scenario->group
                                   : arena_copy(&registry->arena, programs, sizeof programs)};
    registry_add(registry, test, "attention/%s/%s", programs, scenario->name);
}

// That tier would miss such a scenario's mask, bias and dropout, so a GPU also runs it without the
// relative terms. A check of the scenario's own may rely on them.
static bool suits_hopper_but_for_relative_terms(const attention_scenario *scenario,
                                                attention_form form) {
    return form.extras == WITH_EVERYTHING && form.dtype != BLKSP_F32 && !scenario->check &&
           (!form.key_block || form.query_block >= 16) && (!form.page_size || form.page_size >= 16);
}

static void add_directions(case_registry *registry, attention_scenario scenario,
                           attention_form form, unsigned scope) {
    if (scenario.directions != BACKWARD_ONLY)
        add_case(registry, (attention_draw){scenario, form, false}, scope);
    if (scenario.directions != FORWARD_ONLY && !form.page_size)
        add_case(registry, (attention_draw){scenario, form, true}, scope);
}

void attention_add_scenarios(case_registry *registry, const attention_scenario *scenarios,
                             int count, attention_form form, unsigned scope) {
    attention_form without = form;
    without.extras &= ~(unsigned)WITH_RELATIVE_TERMS;
    for (int i = 0; i < count; i++) {
        add_directions(registry, scenarios[i], form, scope);
        if (suits_hopper_but_for_relative_terms(&scenarios[i], form))
            add_directions(registry, scenarios[i], without, ON_GPU);
    }
}

void attention_add_on_forms(case_registry *registry, const attention_scenario *scenarios, int count,
                            unsigned plain_scope, unsigned rich_scope) {
    attention_add_scenarios(registry, scenarios, count, PLAIN_FORM, plain_scope);
    attention_add_scenarios(registry, scenarios, rich_scope ? count : 0, RICH_FORM, rich_scope);
    attention_add_scenarios(registry, scenarios, count, SINGLE_FORM, ON_DEVICES);
    attention_add_scenarios(registry, scenarios, count, WIDE_FORM, ON_GPU);
}

void attention_add_on_selections(case_registry *registry, const attention_scenario *scenarios,
                                 int count) {
    attention_add_scenarios(registry, scenarios, count, SELECT_FORM, ON_DEVICES);
    attention_add_scenarios(registry, scenarios, count, TOKEN_FORM, ON_DEVICES);
}
