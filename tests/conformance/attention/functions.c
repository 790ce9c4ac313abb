// Mask and score functions, full blocks, and masks whose true elements allow.
#include "attention/functions.h"

#include "attention/scenario.h"

#include <math.h>
#include <string.h>

#define DISTANCE "int distance = max(-4, min(query - key, 4));\n"

// A negative distance counts from the end of the table's row.
static const blksp_attention_functions mask_and_gain = {
    .mask = "return (3 * query + key + head + (int)tensor1(batch, key)) % 5 != 0;",
    .score = DISTANCE "if ((query + 2 * key) % 11 == 0)\n"
                      "    return MINUS_INFINITY;\n"
                      "return score * tensor0(head, 5) + tensor0(head, distance);",
    .derivative = "return tensor0(head, 5);",
    .gradients = DISTANCE "add_gradient0(gradient * score, head, 5);\n"
                          "add_gradient0(gradient, head, distance);"};

blksp_attention_functions function_texts(attention_function_set set) {
    const blksp_attention_functions sets[] = {
        mask_and_gain,
        {.mask = mask_and_gain.mask,
         .score = DISTANCE "return score + tensor0(head, distance);",
         .derivative = "return 1;"},
        {.mask = mask_and_gain.mask}};
    return sets[set];
}

static bool reference_mask(const ref_attention *attention, ref_pair_place at) {
    double label = attention->functions.tensors[1].values[at.batch * attention->keys + at.key];
    return (3 * at.query + at.key + at.head + (int64_t)label) % 5 != 0;
}

int64_t gain_index(ref_pair_place at) {
    return at.head * TABLE_COLUMNS + 5;
}

int64_t offset_index(ref_pair_place at) {
    int64_t distance = (int64_t)fmax(-4, fmin((double)(at.query - at.key), 4));
    return at.head * TABLE_COLUMNS + (distance + TABLE_COLUMNS) % TABLE_COLUMNS;
}

static bool gain_hides(int64_t query, int64_t key) {
    return (query + 2 * key) % 11 == 0;
}

static double apply_gain(const ref_attention *attention, ref_pair_place at, double score,
                         double *slope) {
    const double *table = attention->functions.tensors[0].values;
    *slope = table[gain_index(at)];
    return gain_hides(at.query, at.key) ? -INFINITY : score * *slope + table[offset_index(at)];
}

static double add_offset(const ref_attention *attention, ref_pair_place at, double score,
                         double *slope) {
    *slope = 1;
    return score + attention->functions.tensors[0].values[offset_index(at)];
}

ref_functions reference_functions(attention_function_set set) {
    const ref_functions sets[] = {{.mask = reference_mask, .score = apply_gain},
                                  {.mask = reference_mask, .score = add_offset},
                                  {.mask = reference_mask}};
    return sets[set];
}

// With these two the Hopper tier fuses its backward, as it does for most users' functions.
static void use_offset(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->functions = MASK_AND_OFFSET;
    recipe->operands[GRAD_TABLE].sharing = ABSENT;
}

static void use_mask_alone(attention_recipe *recipe, generator *random) {
    use_offset(recipe, random);
    recipe->functions = MASK_ALONE;
}

// The repair would hide a fast kernel's faults, so only this scenario needs it.
static void spoil_hidden_tokens(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->nans |= NAN_IN_HIDDEN_TOKENS;
    recipe->queries = 3;
}

static void plant_hidden_bias(attention_problem *problem, generator *random) {
    host_tensor *bias = problem->tensors[BIAS];
    for (tensor_cursor at = {0}; host_tensor_next(bias, &at);)
        if (!at.overhang && gain_hides(at.row, at.column))
            ref_store(bias->dtype, random_chance(random, 0.5) ? NAN : INFINITY,
                      bias->bytes + at.offset);
}

// A pair that the score function hides stays hidden, whatever its bias is.
static void spoil_hidden_bias(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->edit = plant_hidden_bias;
}

static void keep_table_gradient(attention_recipe *recipe, generator *random) {
    (void)random;
    for (attention_operand operand = GRAD_Q; operand < GRAD_TABLE; operand++)
        recipe->operands[operand].sharing = ABSENT;
}

static void expect_fault(test_trial *trial, const attention_call *call, blksp_status wanted,
                         const char *cause) {
    blksp_status status = attention_run_directly(trial, call);
    EXPECT(trial, status == wanted && strstr(blksp_last_error(), cause),
           "status %d and \"%s\", where \"%s\" is due", (int)status, blksp_last_error(), cause);
}

#define EXPECT_FAULT(change, status, cause) \
    (wrong = call, wrong.change, expect_fault(trial, &wrong, BLKSP_ERROR_##status, cause))

static void check_refusals(test_trial *trial, const void *problem) {
    attention_call call = attention_upload(trial, problem), wrong;
    blksp_attention_plan *plan = attention_plan(trial, &call);
    EXPECT_FAULT(functions.derivative = NULL, INVALID_ARGUMENT, "functions.derivative is NULL");
    EXPECT_FAULT(functions.gradients = NULL, INVALID_ARGUMENT, "functions.gradients is NULL");
    EXPECT_FAULT(options.deterministic = true, UNSUPPORTED, "no fixed order");
    EXPECT_FAULT(tensors[LABELS].view.dtype = BLKSP_F64, INVALID_ARGUMENT, "tensors[1] is f64");
    EXPECT_FAULT(tensors[GRAD_TABLE].view.shape[1]--, INVALID_ARGUMENT, "differs in its shape");
    EXPECT_FAULT(tensors[FULL_BLOCKS].view.shape[3]--, INVALID_ARGUMENT, "one for each key block");
    EXPECT_FAULT(layout = NULL, INVALID_ARGUMENT, "neither a layout nor a selection");
    // OpenCL writes "file:2:", and NVRTC "file(2)".
    EXPECT_FAULT(functions.mask = "\nreturn no_such_name;", COMPILE, "no_such_name");
    const char *place = strstr(blksp_last_error(), "functions.mask");
    EXPECT(trial, place && place[strlen("functions.mask") + 1] == '2', "no line in %s",
           blksp_last_error());
    expect_invalid(trial, attention_run_plan(&wrong, plan), "functions differs");
    EXPECT_FAULT(functions.mask = "key < query", INVALID_ARGUMENT, "functions.mask has no return");
    for (attention_operand operand = GRAD_Q; operand < ATTENTION_OPERANDS; operand++)
        if (call.tensors[operand].host)
            expect_unchanged(trial, &call.tensors[operand]);
}

typedef struct block_search {
    const char *mask;
    int window; // Of the keys that it allows, beyond the head's number.
} block_search;

enum {
    SEARCHED_QUERIES = 150,
    SEARCHED_KEYS = 333,
    SEARCHED_HEADS = 3
};

// Of one block: 1 if it allows some pair, and 2 if it hides one.
static int search_block(int window, tensor_cursor at, int height, int width) {
    int found = 0;
    for (int64_t i = at.row * height; i < (at.row + 1) * height && i < SEARCHED_QUERIES; i++)
        for (int64_t j = at.column * width; j < (at.column + 1) * width && j < SEARCHED_KEYS; j++)
            found |= j - i <= window * (at.batch / SEARCHED_HEADS + 1) + at.batch % SEARCHED_HEADS
                         ? 1
                         : 2;
    return found;
}

static void check_search(test_trial *trial, block_search search, int height, int width) {
    const ref_pattern grid = {2 * (int64_t)SEARCHED_HEADS,
                              round_up(SEARCHED_QUERIES, height) / height,
                              round_up(SEARCHED_KEYS, width) / width, 0, NULL};
    device_tensor flags[2];
    value_bounds bounds[2];
    for (int full = 0; full < 2; full++) {
        const tensor_placement placement = {
            .column_major = full, .offset = 3, .heads = SEARCHED_HEADS};
        host_tensor *host = host_tensor_create(&trial->arena, full ? "full_blocks" : "blocks",
                                               OUTPUT, BLKSP_BOOL, grid, placement);
        bounds[full] = bounds_create(&trial->arena, &grid);
        for (tensor_cursor at = {0}; host_tensor_next(host, &at);) {
            int found = search_block(search.window, at, height, width);
            bounds[full].lowest[at.index] = bounds[full].highest[at.index] =
                full ? found == 1 : found & 1;
        }
        flags[full] = device_tensor_upload(trial, host);
    }
    const blksp_attention_functions functions = {.mask = search.mask};
    EXPECT_OK(trial, blksp_mask_blocks(trial->context, &functions, SEARCHED_QUERIES, SEARCHED_KEYS,
                                       height, width, &flags[0].view, &flags[1].view));
    for (int full = 0; full < 2; full++)
        expect_within(trial, &flags[full], &bounds[full]);
    expect_invalid(trial,
                   blksp_mask_blocks(trial->context, &functions, SEARCHED_QUERIES + height,
                                     SEARCHED_KEYS, height, width, &flags[0].view, &flags[1].view),
                   "one for each query block");
}

// The two programs differ in nothing but the text.
static void check_mask_blocks(test_trial *trial, const void *unused) {
    (void)unused;
    static const block_search searches[] = {{"return key - query <= 47 * (batch + 1) + head;", 47},
                                            {"return key - query <= 15 * (batch + 1) + head;", 15}};
    for (int i = 0; i < COUNT_OF(searches); i++) {
        check_search(trial, searches[i], 16, 16);
        check_search(trial, searches[i], 3, 200);
    }
}

void add_attention_function_cases(case_registry *registry) {
    static const attention_scenario scenarios[] = {
        {.name = "random"},
        {"causal-groups",
         .changes = {attention_add_causality, attention_add_groups, attention_add_lengths}},
        {"decode", .changes = {attention_decode, attention_add_groups, attention_add_sinks}},
        {"hidden-nans", .changes = {spoil_hidden_tokens}},
    };
    static const attention_scenario fused[] = {
        {"offset", .changes = {use_offset}},
        {"offset-causal-groups", .changes = {use_offset, attention_add_causality,
                                             attention_add_groups, attention_add_lengths}},
        {"mask-alone", .changes = {use_mask_alone}},
        {"mask-alone-left-padding",
         .changes = {use_mask_alone, attention_add_first_tokens, attention_add_groups}},
    };
    static const attention_scenario biased[] = {{"hidden-bias", .changes = {spoil_hidden_bias}}};
    static const attention_scenario only_table[] = {
        {"only-table", .changes = {keep_table_gradient}, BACKWARD_ONLY}};
    static const attention_scenario refusals[] = {
        {.name = "refusals", .directions = BACKWARD_ONLY, .check = check_refusals}};
    enum {
        SKIPPING = WITH_FUNCTIONS | WITH_FULL_BLOCKS,
        // All that the Hopper tier takes.
        TERMS = WITH_EVERYTHING - WITH_RELATIVE_TERMS
    };
    // On a CPU they share their programs.
    const attention_form forms[] = {
        SMALL_FORM(.block = 64, .extras = SKIPPING),
        SMALL_FORM(.extras = WITH_FUNCTIONS),
        SMALL_FORM(SIDES(32, 16), .extras = SKIPPING | TERMS),
        SMALL_FORM(SIDES(1, 64), .extras = WITH_FUNCTIONS),
        SMALL_FORM(.page_size = 16, .extras = WITH_FUNCTIONS),
        SMALL_FORM(.block = 32, .extras = TERMS),
        SMALL_FORM(SIDES(64, 64), .extras = WITH_FULL_BLOCKS | WITH_ALLOWING_MASK),
    };
    for (int i = 0; i < COUNT_OF(forms); i++)
        ADD_SCENARIOS(registry, scenarios, forms[i], ON_DEVICES);
    const attention_form large = LARGE_FORM(SIDES(128, 128), .extras = SKIPPING);
    ADD_SCENARIOS(registry, scenarios, large, ON_GPU);
    const attention_form fusing[] = {forms[0], forms[1], large,
                                     SMALL_FORM(SIDES(16, 128), .extras = SKIPPING)};
    for (int i = 0; i < COUNT_OF(fusing); i++)
        ADD_SCENARIOS(registry, fused, fusing[i], ON_GPU);
    ADD_SCENARIOS(registry, biased, SMALL_FORM(.extras = WITH_BIAS | WITH_FUNCTIONS), ON_DEVICES);
    ADD_SCENARIOS(registry, only_table, forms[0], ON_DEVICES);
    ADD_SCENARIOS(registry, refusals, forms[0], ON_DEVICES);
    registry_add(registry,
                 (test_case){.scope = ON_DEVICES | ON_EMULATOR, .check = check_mask_blocks},
                 "attention/mask-blocks");
}
