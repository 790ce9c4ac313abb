// Malformed lengths, documents and page tables give NaN and a report, and leave the other sequences
// alone.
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
                               {QUERY_DOCUMENTS, 1, 2, 0}, {KEY_DOCUMENTS, 1, 300, -1},
                               {QUERY_LENGTHS, 1, 0, -1},  {KEY_LENGTHS, 1, 1, -2}};

static void expect_nan(attention_problem *problem, attention_operand output) {
    const host_tensor *tensor = problem->tensors[output];
    bool is_shared = (output == GRAD_SINKS || output == GRAD_EMBEDDINGS) &&
                     problem->recipe.operands[output].sharing != PER_SLICE;
    int64_t count = ref_element_count(&tensor->pattern);
    for (int64_t i = is_shared ? 0 : count / 2; i < count; i++)
        bounds_set(&problem->bounds[output], i, tensor->dtype, NAN, 0);
}

static void store_fault(attention_problem *problem, fault planted) {
    ref_store(BLKSP_I32, (double)planted.value,
              host_tensor_at(problem->tensors[planted.operand], 0, planted.row, planted.column));
}

static malformed_problem plant(arena *owner, generator *random, const attention_draw *draw,
                               fault planted) {
    attention_recipe recipe = attention_draw_recipe(random, draw);
    attention_set_extents(&recipe, 2, 2, 2 * recipe.block, 3 * recipe.block);
    recipe.key_heads = random_between(random, 1, 2);
    attention_operand first = planted.operand <= KEY_LENGTHS ? QUERY_LENGTHS : QUERY_DOCUMENTS;
    if (first == QUERY_DOCUMENTS)
        attention_add_documents(&recipe, random);
    else if (planted.row > 0)
        attention_add_first_tokens(&recipe, random);
    recipe.documents = planted.column + 1;
    recipe.operands[first].sharing = recipe.operands[first + 1].sharing = PER_BATCH;
    attention_problem *problem = attention_problem_create(owner, random, &recipe);
    store_fault(problem, planted);
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++)
        if (problem->tensors[operand] && attention_is_output(&recipe, operand))
            expect_nan(problem, operand);
    return (malformed_problem){problem, planted};
}

static const void *prepare_faults(arena *owner, generator *random, const void *draw) {
    malformed_problem *all = ARENA_NEW(owner, malformed_problem, COUNT_OF(faults) + 1);
    for (int i = 0; i < COUNT_OF(faults); i++)
        all[i] = plant(owner, random, draw, faults[i]);
    return all;
}

// An entry that the second sequence uses: that of its last query's last key.
static int64_t used_entry(arena *owner, const ref_attention *attention, int64_t index) {
    ref_attention_row row = {.pairs = ARENA_NEW(owner, ref_attention_pair, attention->keys)};
    ref_attention_open_row(attention, index, &row);
    return row.pairs[row.count - 1].key / attention->page_size;
}

static void plant_three_sequences(attention_problem *problem, generator *random) {
    (void)random;
    const double queries = (double)problem->recipe.queries, keys = (double)problem->recipe.keys;
    attention_store(problem->tensors[KEY_LENGTHS], (const double[]){keys / 2, keys - 21, keys});
    if (problem->tensors[QUERY_DOCUMENTS])
        attention_store(problem->tensors[QUERY_DOCUMENTS], (const double[]){0, 5, 40, queries});
}

// In the second of three sequences. A page table's column is found, and a value of 0 stands for the
// first number past the pages. Only packed queries have starts, whose fault spoils all sequences.
static const fault cache_faults[] = {{PAGE_TABLE, 1, 0, -1},        {PAGE_TABLE, 1, 0, 0},
                                     {PAGE_TABLE, 1, 0, INT32_MAX}, {KEY_LENGTHS, 0, 1, -7},
                                     {QUERY_DOCUMENTS, 0, 0, 2},    {QUERY_DOCUMENTS, 0, 2, 4}};

static void expect_nan_in_cache(attention_problem *problem, attention_operand faulty) {
    const attention_recipe *recipe = &problem->recipe;
    for (int64_t row = 0; row < recipe->batch * recipe->heads * recipe->queries; row++) {
        int64_t query = row % recipe->queries, width = recipe->value_features;
        bool is_second = attention_is_varlen(recipe) ? query >= 5 && query < 40
                                                     : row / recipe->queries / recipe->heads == 1;
        if (!is_second && faulty != QUERY_DOCUMENTS)
            continue;
        bounds_set(&problem->bounds[LSE], row, BLKSP_F32, NAN, 0);
        for (int64_t i = row * width; i < (row + 1) * width; i++)
            bounds_set(&problem->bounds[O], i, recipe->dtype, NAN, 0);
    }
}

static malformed_problem plant_in_cache(arena *owner, generator *random, attention_recipe recipe,
                                        fault planted) {
    bool is_varlen = attention_is_varlen(&recipe);
    recipe.batch = is_varlen ? 1 : 3;
    recipe.documents = 3;
    recipe.layout_pattern = PATTERN_FULL;
    recipe.operands[KEY_LENGTHS].sharing = PER_BATCH;
    recipe.edit = plant_three_sequences;
    attention_problem *problem = attention_problem_create(owner, random, &recipe);
    if (planted.operand == PAGE_TABLE) {
        planted.column = used_entry(owner, &problem->reference,
                                    is_varlen ? 39 : 2 * recipe.heads * recipe.queries - 1);
        if (planted.value == 0)
            planted.value = problem->tensors[K]->pattern.batch / recipe.key_heads;
    }
    store_fault(problem, planted);
    expect_nan_in_cache(problem, planted.operand);
    return (malformed_problem){problem, planted};
}

static const void *prepare_cache_faults(arena *owner, generator *random, const void *draw) {
    malformed_problem *all = ARENA_NEW(owner, malformed_problem, COUNT_OF(cache_faults) + 1);
    for (int i = 0; i < COUNT_OF(cache_faults); i++) {
        attention_recipe recipe = attention_draw_recipe(random, draw);
        if (cache_faults[i].operand != QUERY_DOCUMENTS || attention_is_varlen(&recipe))
            all[i] = plant_in_cache(owner, random, recipe, cache_faults[i]);
    }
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

// The list ends with an entry that has no problem.
static void check_faults(test_trial *trial, const void *all) {
    for (const malformed_problem *malformed = all; malformed->problem; malformed++)
        check_fault(trial, malformed);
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
    attention_add_on_selections(registry, scenarios, 1);

    static const attention_scenario caches[] = {
        {"malformed",
         {attention_add_causality},
         .check = check_faults,
         .prepare = prepare_cache_faults},
        {"malformed-decode",
         {attention_decode, attention_add_groups},
         .check = check_faults,
         .prepare = prepare_cache_faults},
        {"malformed-varlen",
         {attention_add_documents, attention_add_groups, attention_add_window},
         .check = check_faults,
         .prepare = prepare_cache_faults},
    };
    ADD_SCENARIOS(registry, caches, PAGED_FORM, ON_DEVICES);
    ADD_SCENARIOS(registry, caches, SMALL_FORM(SIDES(1, 64), .page_size = 16), ON_DEVICES);
}
