// Malformed lengths and documents give NaN and a report, and leave the other sequences alone.
#include "attention/scenario.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// Of the second of two sequences.
typedef struct fault {
    attention_operand operand;
    int64_t row, column, value;
} fault;

typedef struct malformed_problem {
    attention_problem *problem;
    fault planted;
} malformed_problem;

static const fault faults[] = {{QUERY_LENGTHS, 0, 1, -1},  {KEY_LENGTHS, 0, 1, INT32_MIN},
                               {QUERY_DOCUMENTS, 1, 0, 1}, {KEY_DOCUMENTS, 1, 0, -4},
                               {QUERY_DOCUMENTS, 1, 2, 0}, {KEY_DOCUMENTS, 1, 300, -1}};

static void expect_nan(attention_problem *problem, attention_operand output) {
    const host_tensor *tensor = problem->tensors[output];
    bool is_shared = (output == GRAD_SINKS || output == GRAD_EMBEDDINGS) &&
                     problem->recipe.operands[output].sharing != PER_SLICE;
    int64_t count = ref_element_count(&tensor->pattern);
    for (int64_t i = is_shared ? 0 : count / 2; i < count; i++)
        bounds_set(&problem->bounds[output], i, tensor->dtype, NAN, 0);
}

static malformed_problem plant(arena *owner, generator *random, const attention_draw *draw,
                               fault planted) {
    attention_recipe recipe = attention_draw_recipe(random, draw);
    attention_set_extents(&recipe, 2, 2, 2 * recipe.block, 3 * recipe.block);
    recipe.key_heads = random_between(random, 1, 2);
    attention_operand first = planted.operand <= KEY_LENGTHS ? QUERY_LENGTHS : QUERY_DOCUMENTS;
    if (first == QUERY_DOCUMENTS)
        attention_add_documents(&recipe, random);
    recipe.documents = planted.column + 1;
    recipe.operands[first].sharing = recipe.operands[first + 1].sharing = PER_BATCH;
    attention_problem *problem = attention_problem_create(owner, random, &recipe);
    ref_store(BLKSP_I32, (double)planted.value,
              host_tensor_at(problem->tensors[planted.operand], 0, planted.row, planted.column));
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++)
        if (problem->tensors[operand] && attention_is_output(&recipe, operand))
            expect_nan(problem, operand);
    return (malformed_problem){problem, planted};
}

static const void *prepare_faults(arena *owner, generator *random, const void *draw) {
    malformed_problem *all = ARENA_NEW(owner, malformed_problem, COUNT_OF(faults));
    for (int i = 0; i < COUNT_OF(faults); i++)
        all[i] = plant(owner, random, draw, faults[i]);
    return all;
}

static void check_fault(test_trial *trial, const malformed_problem *malformed) {
    attention_call call = attention_upload(trial, malformed->problem);
    fault planted = malformed->planted;
    blksp_bad_index bad;
    EXPECT_OK(trial, attention_run_plan(&call, attention_plan(trial, &call)));
    attention_expect_result(trial, &call);
    EXPECT_OK(trial, blksp_index_report_take(trial->context, call.report, &bad));
    EXPECT(trial, bad.found, "the report is empty");
    EXPECT(trial,
           strcmp(bad.operand, call.tensors[planted.operand].host->name) == 0 &&
               bad.row == planted.row && bad.column == planted.column && bad.value == planted.value,
           "the report has %" PRId64 " at (%" PRId64 ", %" PRId64 ") of %s", bad.value, bad.row,
           bad.column, bad.operand);

    trial_note(trial, "again, without a report");
    call.report = NULL;
    attention_restore_outputs(trial, &call);
    EXPECT_OK(trial, attention_run_directly(trial, &call));
    attention_expect_result(trial, &call);
}

static void check_faults(test_trial *trial, const void *all) {
    for (int i = 0; i < COUNT_OF(faults); i++)
        check_fault(trial, (const malformed_problem *)all + i);
}

void add_attention_malformed_cases(case_registry *registry) {
    static const attention_scenario scenarios[] = {
        {"malformed-bounds",
         {attention_add_sinks},
         .check = check_faults,
         .prepare = prepare_faults},
        {"malformed-bounds-compressed",
         {attention_compress},
         .check = check_faults,
         .prepare = prepare_faults},
    };
    ADD_SCENARIOS(registry, scenarios, PLAIN_FORM, ON_DEVICES);
    ADD_SCENARIOS(registry, scenarios, RICH_FORM, RICH_SCOPE);
}
