// A scenario is a kind of problem that can be drawn for any form.
#ifndef CONFORMANCE_MATMUL_SCENARIO_H
#define CONFORMANCE_MATMUL_SCENARIO_H

#include "matmul/call.h"

typedef struct matmul_draw matmul_draw;

typedef struct matmul_scenario {
    const char *name;
    // Either may be NULL. The first alters a random recipe, the second the values made from it.
    void (*alter_recipe)(matmul_recipe *recipe, generator *random, const matmul_draw *draw);
    void (*alter_values)(matmul_problem *problem, generator *random);
    int draws; // For each form.
    unsigned scope;
    trial_check *check;    // NULL for check_matmul().
    case_prepare *prepare; // Takes the matmul_draw. NULL for scenario_problem().
} matmul_scenario;

struct matmul_draw {
    const matmul_scenario *scenario;
    const matmul_form *form; // NULL for a random one.
    int number;
    bool small;
};

matmul_recipe scenario_recipe(generator *random, const matmul_draw *draw);

// The evaluated matmul_problem of a matmul_draw.
const void *scenario_problem(arena *owner, generator *random, const void *draw);

// The same for both gradients, with its check.
const void *prepare_backward(arena *owner, generator *random, const void *draw);
void check_backward(test_trial *trial, const void *data);

// Adds one case, named "matmul/SCENARIO/FORM/NUMBER". The emulator gets a second, small one.
void scenario_add_draw(case_registry *registry, const matmul_scenario *scenario,
                       const matmul_form *form, int number, unsigned scope);

// Only the emulator's case, for the first emulated unit or for all.
void scenario_add_small_draw(case_registry *registry, const matmul_scenario *scenario,
                             const matmul_form *form, int number, bool on_every_unit);

// Adds each scenario's draws for each core form.
void scenarios_add(case_registry *registry, const matmul_scenario *scenarios, int count);

#endif
