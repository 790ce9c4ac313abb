// A scenario is a kind of attention problem that can be drawn for any form.
#ifndef CONFORMANCE_ATTENTION_SCENARIO_H
#define CONFORMANCE_ATTENTION_SCENARIO_H

#include "attention/call.h"
#include "harness/registry.h"

enum {
    MOST_CHANGES = 6
};

// An emulated kernel takes ten seconds or more to compile, so without --full the emulator gets two
// forms, and a few cases of selections and pages. The tiles of RICH_FORM are the same for any
// number of tokens. Those of PLAIN_FORM are shorter for 32 tokens or fewer, so such cases are left
// to the devices.
enum {
    RICH_SCOPE = ON_DEVICES | ON_EMULATOR | ON_EVERY_UNIT,
    PLAIN_SCOPE = ON_DEVICES | ON_EMULATED_MATRIX
};

typedef enum attention_directions {
    BOTH_DIRECTIONS,
    FORWARD_ONLY,
    BACKWARD_ONLY
} attention_directions;

typedef struct attention_scenario {
    const char *name;
    attention_change *changes[MOST_CHANGES]; // Made to a random recipe in turn. Any may be NULL.
    attention_directions directions;
    trial_check *check;    // NULL for check_attention().
    case_prepare *prepare; // Takes the attention_draw. NULL for attention_draw_problem().
    const char *group;     // NULL for that of the form and the direction.
    bool is_one_pass;      // A backward that builds one kernel, and so goes to every unit.
} attention_scenario;

typedef struct attention_draw {
    attention_scenario scenario;
    attention_form form;
    bool backward;
} attention_draw;

// Each new form costs a program for each pass, tier and matrix unit, so most cases share these.
#define PLAIN_FORM ((attention_form){.dtype = BLKSP_F16, .features = 64, .block = 64})
#define WIDE_FORM ((attention_form){.dtype = BLKSP_BF16, .features = 128, .block = 128})
#define RICH_FORM ((attention_form){BLKSP_BF16, 32, 16, .extras = WITH_EVERYTHING})
#define SINGLE_FORM ((attention_form){.dtype = BLKSP_F32, .features = 20, .block = 32})

// The dtype, head size and extras of the first three above, for selections and pages.
#define SMALL_FORM(...) ((attention_form){.dtype = BLKSP_F16, .features = 64, __VA_ARGS__})
#define LARGE_FORM(...) ((attention_form){.dtype = BLKSP_BF16, .features = 128, __VA_ARGS__})
#define EVERYTHING_FORM(...) \
    ((attention_form){BLKSP_BF16, 32, .extras = WITH_EVERYTHING, __VA_ARGS__})
#define SIDES(queries, keys) .query_block = (queries), .key_block = (keys)
#define SELECT_FORM SMALL_FORM(SIDES(64, 64))
#define TOKEN_FORM SMALL_FORM(SIDES(1, 64))
#define RICH_SELECT_FORM EVERYTHING_FORM(SIDES(32, 16))
#define PAGED_FORM SMALL_FORM(.page_size = 16)

attention_recipe attention_draw_recipe(generator *random, const attention_draw *draw);

// The attention_problem of an attention_draw.
const void *attention_draw_problem(arena *owner, generator *random, const void *draw);

// Adds each scenario as "attention/DIRECTION/FORM/SCENARIO", for every tier.
void attention_add_scenarios(case_registry *registry, const attention_scenario *scenarios,
                             int count, attention_form form, unsigned scope);

#define ADD_SCENARIOS(registry, array, form, scope) \
    attention_add_scenarios(registry, array, COUNT_OF(array), form, scope)

// On the four forms above. A scope of 0 leaves RICH_FORM out.
void attention_add_on_forms(case_registry *registry, const attention_scenario *scenarios, int count,
                            unsigned plain_scope, unsigned rich_scope);

// On SELECT_FORM and TOKEN_FORM.
void attention_add_on_selections(case_registry *registry, const attention_scenario *scenarios,
                                 int count);

// One query, and enough keys to split.
attention_change attention_decode;

void add_attention_reference_cases(case_registry *registry);
void add_attention_option_cases(case_registry *registry);
void add_attention_value_cases(case_registry *registry);
void add_attention_isolation_cases(case_registry *registry);
void add_attention_extreme_cases(case_registry *registry);
void add_attention_malformed_cases(case_registry *registry);
void add_attention_edge_cases(case_registry *registry);
void add_attention_selection_cases(case_registry *registry);
void add_attention_page_cases(case_registry *registry);
void add_attention_function_cases(case_registry *registry);
void add_attention_group_cases(case_registry *registry);
void add_attention_plan_cases(case_registry *registry);
void add_attention_validation_cases(case_registry *registry);
void add_attention_stress_cases(case_registry *registry);

#endif
