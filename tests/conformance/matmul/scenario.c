#include "matmul/scenario.h"

matmul_recipe scenario_recipe(generator *random, const matmul_draw *draw) {
    matmul_form form = draw->form ? *draw->form : random_form(random);
    matmul_recipe recipe = random_recipe(random, &form, draw->small);
    if (draw->scenario->alter_recipe)
        draw->scenario->alter_recipe(&recipe, random, draw);
    return recipe;
}

const void *scenario_problem(arena *owner, generator *random, const void *draw) {
    const matmul_scenario *scenario = ((const matmul_draw *)draw)->scenario;
    matmul_recipe recipe = scenario_recipe(random, draw);
    matmul_problem *problem = problem_create(owner, random, &recipe);
    if (scenario->alter_values)
        scenario->alter_values(problem, random);
    product_evaluate(owner, &problem->product);
    return problem;
}

static void add_case(case_registry *registry, matmul_draw draw, unsigned scope) {
    const matmul_scenario *scenario = draw.scenario;
    test_case test = {.scope = scope | ON_EVERY_TIER,
                      .prepare = scenario->prepare ? scenario->prepare : scenario_problem,
                      .check = scenario->check ? scenario->check : check_matmul,
                      .parameters = arena_copy(&registry->arena, &draw, sizeof draw),
                      .group = draw.form ? form_name(&registry->arena, draw.form) : NULL};
    registry_add(registry, test, "matmul/%s/%s/%s%d", scenario->name,
                 draw.form ? test.group : "any", draw.small ? "small-" : "", draw.number);
}

void scenario_add_small_draw(case_registry *registry, const matmul_scenario *scenario,
                             const matmul_form *form, int number, bool on_every_unit) {
    add_case(registry, (matmul_draw){scenario, form, number, true},
             ON_EMULATOR | (on_every_unit ? ON_EVERY_UNIT : 0));
}

void scenario_add_draw(case_registry *registry, const matmul_scenario *scenario,
                       const matmul_form *form, int number, unsigned scope) {
    // Other extents may need another tile, and so another program.
    bool is_sample = form && is_on_every_unit(form) && !scenario->alter_recipe;
    add_case(registry, (matmul_draw){scenario, form, number, false}, scope & ON_DEVICES);
    if (scope & ON_EMULATOR)
        scenario_add_small_draw(registry, scenario, form, number, is_sample);
}

void scenarios_add(case_registry *registry, const matmul_scenario *scenarios, int count) {
    form_list forms = core_forms();
    for (int i = 0; i < count; i++)
        for (int form = 0; form < forms.count; form++) {
            unsigned scope = scenarios[i].scope;
            if (!is_emulated(&forms.items[form]) && !registry->full)
                scope &= ON_DEVICES;
            for (int number = 0; number < scenarios[i].draws; number++)
                scenario_add_draw(registry, &scenarios[i], &forms.items[form], number, scope);
        }
}
