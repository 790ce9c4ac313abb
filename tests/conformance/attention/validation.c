// Attention calls that must be refused, with a message that names the fault, and write nothing.
#include "attention/scenario.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

// Has every operand but lengths or documents, and no extent that is still valid when 1 less.
static void give_everything(attention_recipe *recipe, generator *random) {
    attention_set_extents(recipe, 3, 4, 21, 35);
    recipe->key_heads = 2;
    recipe->layout = PER_SLICE;
    recipe->options.per_batch = false;
    attention_add_sinks(recipe, random);
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++) {
        bool is_bound = operand >= QUERY_LENGTHS && operand <= KEY_DOCUMENTS;
        attention_operand_recipe *own = &recipe->operands[operand];
        bool is_table = operand >= INDICES && operand <= PAGE_TABLE;
        own->sharing = is_bound || is_table || operand == GRAD_TABLE ? ABSENT : PER_SLICE;
        own->flat = own->compressed = false;
        own->placement = (tensor_placement){.align_strides = true};
    }
}

static void give_lengths(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->operands[QUERY_LENGTHS].sharing = recipe->operands[KEY_LENGTHS].sharing = PER_BATCH;
}

static void give_documents(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->documents = 4;
    recipe->operands[QUERY_DOCUMENTS].sharing = recipe->operands[KEY_DOCUMENTS].sharing = PER_BATCH;
}

// By the one-call form and by the planner.
static void expect_refused(test_trial *trial, const attention_call *call, const char *subject,
                           const char *detail) {
    attention_parts parts;
    blksp_attention_tensors tensors = attention_tensors(call, &parts);
    blksp_attention_gradients gradients = attention_gradients(call);
    blksp_attention_plan *plan = NULL;
    blksp_status status = blksp_attention_plan_create(
        trial->context, &tensors, call->problem->recipe.backward ? &gradients : NULL,
        &call->options, &plan);
    blksp_attention_plan_destroy(plan);
    EXPECT(trial, status != BLKSP_OK, "a call was planned in spite of %s (%s)", subject, detail);
    expect_invalid(trial, status, subject);
    status = attention_run_directly(trial, call);
    expect_invalid(trial, status, subject);
    expect_invalid(trial, status, detail);
}

static void expect_nothing_written(test_trial *trial, const attention_call *call) {
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++)
        if (call->tensors[operand].host)
            expect_unchanged(trial, &call->tensors[operand]);
}

static void spoil_form(test_trial *trial, const attention_call *call, attention_operand operand) {
    const char *name = call->tensors[operand].host->name;
    attention_call wrong = *call;
    blksp_tensor *view = &wrong.tensors[operand].view;
    view->dtype = BLKSP_I8;
    expect_refused(trial, &wrong, name, "i8");

    // A row of indices or of a page table may have any length.
    int fixed_axes = view->rank - (operand == INDICES || operand == PAGE_TABLE);
    for (int axis = 0; axis < fixed_axes; axis++) {
        wrong = *call;
        char extent[24];
        snprintf(extent, sizeof extent, " %" PRId64, --view->shape[axis]);
        // q, k and v set the extents, so a message may blame another tensor for the difference.
        expect_refused(trial, &wrong, operand <= V ? "must" : name, extent);
    }

    wrong = *call;
    view->rank = view->rank == 1 ? 2 : 1;
    view->shape[1] = view->strides[1] = 1;
    expect_refused(trial, &wrong, name, "rank");

    wrong = *call;
    view->offset += call->tensors[operand].host->size;
    expect_refused(trial, &wrong, name, "buffer");
}

static void spoil_place(test_trial *trial, const attention_call *call, attention_operand output) {
    for (attention_operand other = Q; other < output; other++) {
        if (!call->tensors[other].host)
            continue;
        // In the output's own buffer, the other tensor may not fit.
        bool is_larger = call->tensors[other].host->size > call->tensors[output].host->size;
        attention_call wrong = *call;
        blksp_tensor *first = &wrong.tensors[other].view, *second = &wrong.tensors[output].view;
        first->buffer = second->buffer = is_larger ? first->buffer : second->buffer;
        first->offset = second->offset = 0;
        expect_refused(trial, &wrong, call->tensors[output].host->name, "overlap");
    }
    attention_call wrong = *call;
    wrong.tensors[output].view.strides[wrong.tensors[output].view.rank - 1] = 0;
    expect_refused(trial, &wrong, call->tensors[output].host->name, "stride");
}

static bool is_needed(const attention_call *call, attention_operand operand) {
    bool backward = call->problem->recipe.backward;
    if (operand == LSE || operand == BIAS || operand == SINKS || operand == GRAD_O)
        return backward;
    return operand <= O || operand == QUERY_DOCUMENTS ||
           (operand >= EMBEDDINGS && operand <= KEY_VALIDITY);
}

static void check_tensors(test_trial *trial, const void *problem) {
    attention_call call = attention_upload(trial, problem);
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++) {
        if (!call.tensors[operand].host)
            continue;
        spoil_form(trial, &call, operand);
        if (attention_is_output(&call.problem->recipe, operand))
            spoil_place(trial, &call, operand);
        attention_call without = call;
        without.tensors[operand].host = NULL;
        if (is_needed(&call, operand))
            expect_refused(trial, &without, call.tensors[operand].host->name, "NULL");
    }
    expect_nothing_written(trial, &call);
}

static const blksp_layout *blank_layout(test_trial *trial, ref_pattern shape) {
    ref_pattern blank = blank_pattern(&trial->arena, shape);
    return trial_layout(trial, &blank);
}

static void spoil_layouts(test_trial *trial, const attention_call *call) {
    static const struct {
        ref_pattern shape;
        const char *detail;
    } layouts[] = {
        {{3, 21, 35, 16, NULL}, "batch of 3"},
        {{1, 20, 35, 16, NULL}, "20 rows"},
        {{1, 21, 36, 16, NULL}, "36 columns"},
    };
    attention_call wrong = *call;
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        wrong.layout = blank_layout(trial, layouts[i].shape);
        expect_refused(trial, &wrong, "layout", layouts[i].detail);
    }
    wrong.options.per_batch = true;
    wrong.layout = blank_layout(trial, (ref_pattern){4, 21, 35, 16, NULL});
    expect_refused(trial, &wrong, "layout", "batch of 4");
    for (attention_operand operand = MASK; operand <= BIAS; operand++) {
        wrong = *call;
        wrong.tensors[operand].view.layout =
            blank_layout(trial, (ref_pattern){1, 21, 35, 32, NULL});
        expect_refused(trial, &wrong, call->tensors[operand].host->name, "32");
    }
}

static void give_two_by_two(attention_recipe *recipe, generator *random) {
    (void)random;
    attention_set_extents(recipe, 2, 2, 21, 35);
}

static void check_ambiguity(test_trial *trial, const void *problem) {
    static const char spellings[] =
        "(2, 1, queries, keys) for each sequence, or (1, 2, queries, keys)";
    attention_call call = attention_upload(trial, problem), wrong = call;
    wrong.layout = blank_layout(trial, (ref_pattern){2, 21, 35, 16, NULL});
    expect_refused(trial, &wrong, "layout has 2 matrices", spellings);
    for (attention_operand operand = MASK; operand <= BIAS; operand++) {
        wrong = call;
        blksp_tensor *view = &wrong.tensors[operand].view;
        *view = blksp_tensor_dense(view->buffer, view->dtype, 2, 21, 35);
        expect_refused(trial, &wrong, call.tensors[operand].host->name, spellings);
    }
    expect_nothing_written(trial, &call);
}

static void check_relations_of_tensors(test_trial *trial, const void *problem) {
    attention_call call = attention_upload(trial, problem), wrong = call;
    spoil_layouts(trial, &call);
    wrong.tensors[Q].view.shape[1] = wrong.tensors[O].view.shape[1] = 3;
    expect_refused(trial, &wrong, "3 heads", "2");

    wrong = call;
    wrong.tensors[V].view.dtype = BLKSP_F16;
    expect_refused(trial, &wrong, "v is f16", "bf16");

    wrong = call;
    wrong.tensors[KEY_LENGTHS] = call.tensors[KEY_DOCUMENTS];
    wrong.tensors[KEY_LENGTHS].view.rank = 1;
    expect_refused(trial, &wrong, "key_lengths", "not both");

    wrong = call;
    wrong.tensors[QUERY_DOCUMENTS].view.shape[1] = 1;
    expect_refused(trial, &wrong, "query_documents", "at least 2");
    wrong.tensors[QUERY_DOCUMENTS].view.shape[1] = wrong.tensors[QUERY_DOCUMENTS].view.strides[1] =
        2;
    expect_refused(trial, &wrong, "query_documents", "strides[1] is 2");
    expect_nothing_written(trial, &call);
}

#define EXPECT_CHANGE_REFUSED(field, value, subject, detail) \
    do {                                                     \
        attention_call wrong = call;                         \
        wrong.field = value;                                 \
        expect_refused(trial, &wrong, subject, detail);      \
    } while (0)
#define EXPECT_OPTION_REFUSED(field, ...) EXPECT_CHANGE_REFUSED(options.field, __VA_ARGS__)

static void check_options(test_trial *trial, const void *problem) {
    attention_call call = attention_upload(trial, problem);
    call.options.has_scale = true;
    EXPECT_OPTION_REFUSED(struct_size, 4, "struct_size", "4");
    EXPECT_OPTION_REFUSED(scale, NAN, "scale", "nan");
    EXPECT_OPTION_REFUSED(scale, -1e39, "scale", "-1e+39");
    EXPECT_OPTION_REFUSED(window, -1, "window", "-1");
    EXPECT_OPTION_REFUSED(sink_tokens, -2, "sink_tokens", "-2");
    EXPECT_OPTION_REFUSED(soft_cap, -3, "soft_cap", "-3");
    EXPECT_OPTION_REFUSED(soft_cap, INFINITY, "soft_cap", "inf");
    EXPECT_OPTION_REFUSED(soft_cap, NAN, "soft_cap", "nan");
    EXPECT_OPTION_REFUSED(dropout, 1, "dropout", "below 1");
    EXPECT_OPTION_REFUSED(dropout, -0.25, "dropout", "-0.25");
    EXPECT_OPTION_REFUSED(dropout, NAN, "dropout", "nan");
    EXPECT_OPTION_REFUSED(relative_terms, 0, "relative_terms", "0");
    EXPECT_OPTION_REFUSED(relative_terms, -1, "relative_terms", "-1");
    EXPECT_OPTION_REFUSED(relative_terms, BLKSP_MAX_RELATIVE_TERMS + 1, "relative_terms", "9");
    EXPECT_OPTION_REFUSED(relative_bounds[0].lowest, 99, "relative_bounds[0]", "99");
    EXPECT_OPTION_REFUSED(relative_bounds[0].lowest, INT32_MIN, "relative_bounds", "embeddings");
    EXPECT_OPTION_REFUSED(tier, (blksp_tier)17, "tier", "17");
    EXPECT_OPTION_REFUSED(tile, "colour=3", "tile", "colour");
    expect_nothing_written(trial, &call);
}

static void check_arguments(test_trial *trial, const void *problem) {
    attention_call call = attention_upload(trial, problem);
    attention_parts parts;
    blksp_attention_tensors tensors = attention_tensors(&call, &parts);
    blksp_attention_gradients gradients = attention_gradients(&call);
    const blksp_attention_options *options = &call.options;
    blksp_context *context = trial->context;
    expect_invalid(trial, blksp_attention(NULL, &tensors, options), "context");
    expect_invalid(trial, blksp_attention(context, NULL, options), "tensors");
    expect_invalid(trial, blksp_attention_backward(NULL, &tensors, &gradients, options), "context");
    expect_invalid(trial, blksp_attention_backward(context, NULL, &gradients, options), "tensors");
    expect_invalid(trial, blksp_attention_backward(context, &tensors, NULL, options), "gradients");
    expect_invalid(trial, blksp_attention_plan_create(context, &tensors, NULL, options, NULL),
                   "out");
    expect_invalid(trial, blksp_attention_plan_run(NULL, &tensors, NULL), "plan");
    EXPECT(trial, !blksp_attention_plan_get_info(NULL), "no plan has information");
    blksp_attention_plan_destroy(NULL);

    gradients.struct_size = 4;
    expect_invalid(trial, blksp_attention_backward(context, &tensors, &gradients, options),
                   "gradients.struct_size");
    tensors.struct_size = 4;
    expect_invalid(trial, blksp_attention(context, &tensors, options), "tensors.struct_size");
    expect_nothing_written(trial, &call);
}

static void spoil_planned_operand(test_trial *trial, const attention_call *call,
                                  blksp_attention_plan *plan, attention_operand operand) {
    const char *name = call->tensors[operand].host->name;
    attention_call wrong = *call;
    blksp_tensor *view = &wrong.tensors[operand].view;
    view->shape[view->rank - 1]--;
    expect_invalid(trial, attention_run_plan(&wrong, plan), name);
    wrong = *call;
    view->dtype = BLKSP_I8;
    expect_invalid(trial, attention_run_plan(&wrong, plan), name);
    wrong = *call;
    view->buffer = NULL;
    expect_invalid(trial, attention_run_plan(&wrong, plan), name);
    wrong = *call;
    wrong.tensors[operand].host = NULL;
    expect_invalid(trial, attention_run_plan(&wrong, plan), name);
    if (!attention_is_activation(operand))
        return;
    wrong = *call;
    view->offset += ref_size(view->dtype);
    expect_invalid(trial, attention_run_plan(&wrong, plan), "align");
    wrong = *call;
    view->strides[0] += ALIGNMENT;
    expect_invalid(trial, attention_run_plan(&wrong, plan), name);
}

static void check_plan_mismatches(test_trial *trial, const void *problem) {
    attention_call call = attention_upload(trial, problem), wrong = call;
    blksp_attention_plan *plan = attention_plan(trial, &call);
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++)
        if (call.tensors[operand].host)
            spoil_planned_operand(trial, &call, plan, operand);
    wrong.layout = blank_layout(trial, call.problem->layout);
    expect_invalid(trial, attention_run_plan(&wrong, plan), "layout");
    wrong.layout = NULL;
    expect_invalid(trial, attention_run_plan(&wrong, plan), "layout");

    attention_parts parts;
    blksp_attention_tensors tensors = attention_tensors(&call, &parts);
    blksp_attention_gradients gradients = attention_gradients(&call);
    bool backward = call.problem->recipe.backward;
    expect_invalid(trial, blksp_attention_plan_run(plan, &tensors, backward ? NULL : &gradients),
                   "gradients");
    expect_nothing_written(trial, &call);
    EXPECT_OK(trial, attention_run_plan(&call, plan));
    attention_expect_result(trial, &call);
}

// Has 3 rows and 5 columns, with 7 entries in a row.
static void give_indices(attention_recipe *recipe, generator *random) {
    (void)random;
    attention_set_extents(recipe, 3, 4, 3 * recipe->query_block, 5 * recipe->key_block);
    recipe->key_heads = 2;
    recipe->layout = PER_SLICE;
    recipe->flat_layout = false;
    recipe->layout_pattern = PATTERN_HALF;
    recipe->entries_per_column = 1.3;
    for (attention_operand operand = INDICES; operand <= KEY_COUNTS; operand++)
        recipe->operands[operand].sharing = operand == SELECTION_MASK ? ABSENT : ONE;
}

static void give_selection_mask(attention_recipe *recipe, generator *random) {
    give_indices(recipe, random);
    recipe->operands[INDICES].sharing = recipe->operands[COUNTS].sharing = ABSENT;
    recipe->operands[SELECTION_MASK].sharing = ONE;
}

static void spoil_overlap(test_trial *trial, const attention_call *call, attention_operand input) {
    attention_operand output = call->problem->recipe.backward ? GRAD_Q : O;
    attention_call wrong = *call;
    wrong.tensors[input].view.buffer = call->tensors[output].view.buffer;
    wrong.tensors[input].view.offset = call->tensors[output].view.offset;
    expect_refused(trial, &wrong, call->tensors[input].host->name, "overlap");
}

// The tensors of the selection and the page table, in a new call and in the run of a plan.
static void spoil_tables(test_trial *trial, const attention_call *call) {
    blksp_attention_plan *plan = attention_plan(trial, call);
    for (attention_operand operand = INDICES; operand <= PAGE_TABLE; operand++) {
        if (!call->tensors[operand].host)
            continue;
        spoil_form(trial, call, operand);
        spoil_overlap(trial, call, operand);
        spoil_planned_operand(trial, call, plan, operand);
    }
    if (!call->selection.struct_size)
        return;
    attention_call wrong = *call;
    wrong.selection.key_block++;
    expect_invalid(trial, attention_run_plan(&wrong, plan), "selection");
}

static void check_selection(test_trial *trial, const void *problem) {
    attention_call call = attention_upload(trial, problem);
    const attention_recipe *recipe = &call.problem->recipe;
    spoil_tables(trial, &call);
    EXPECT_CHANGE_REFUSED(selection.struct_size, 4, "selection.struct_size", "4");
    EXPECT_CHANGE_REFUSED(selection.query_block, 0, "query_block", "0");
    EXPECT_CHANGE_REFUSED(selection.query_block, 2, "query_block", "2");
    EXPECT_CHANGE_REFUSED(selection.query_block, 48, "query_block", "48");
    EXPECT_CHANGE_REFUSED(selection.key_block, 1, "key_block", "1");
    EXPECT_CHANGE_REFUSED(selection.key_block, -16, "key_block", "-16");
    EXPECT_CHANGE_REFUSED(selection.key_block, 2048, "key_block", "2048");
    ref_pattern grid = {1, recipe->queries, recipe->keys, recipe->block, NULL};
    EXPECT_CHANGE_REFUSED(layout, blank_layout(trial, grid), "layout", "selection");
    bool has_indices = call.tensors[INDICES].host;
    attention_operand given = has_indices ? INDICES : SELECTION_MASK;
    EXPECT_CHANGE_REFUSED(tensors[given].host, NULL, "indices", "mask");
    EXPECT_CHANGE_REFUSED(tensors[has_indices ? SELECTION_MASK : INDICES], call.tensors[given],
                          "indices", "mask");
    if (!has_indices)
        EXPECT_CHANGE_REFUSED(tensors[COUNTS], call.tensors[KEY_COUNTS], "counts", "indices");
    // As large as one side, but not the other.
    grid.block = recipe->key_block;
    EXPECT_CHANGE_REFUSED(tensors[MASK].view.layout, blank_layout(trial, grid), "mask", "16");
    expect_nothing_written(trial, &call);
}

static void give_cache(attention_recipe *recipe, generator *random) {
    (void)random;
    attention_set_extents(recipe, attention_is_varlen(recipe) ? 1 : 3, 4, 130, 128);
    recipe->key_heads = 2;
    recipe->documents = 3;
    recipe->operands[KEY_LENGTHS].sharing = PER_BATCH;
}

static void expect_backward_refused(test_trial *trial, const attention_call *call) {
    attention_parts parts;
    blksp_attention_tensors tensors = attention_tensors(call, &parts);
    device_tensor grad_q = device_tensor_upload(trial, call->tensors[Q].host);
    blksp_attention_gradients gradients = {
        .struct_size = sizeof gradients, .o = tensors.o, .q = &grad_q.view};
    blksp_status status =
        blksp_attention_backward(trial->context, &tensors, &gradients, &call->options);
    expect_invalid(trial, status, "page_table");
    expect_invalid(trial, status, "backward");
    expect_unchanged(trial, &grad_q);
}

static void check_cache(test_trial *trial, const void *problem) {
    attention_call call = attention_upload(trial, problem), odd = call;
    spoil_tables(trial, &call);
    expect_backward_refused(trial, &call);
    odd.tensors[K].view.shape[2] = odd.tensors[V].view.shape[2] = 12;
    expect_refused(trial, &odd, "power of two", "12");
    odd = call;
    odd.tensors[PAGE_TABLE].view.shape[1] = odd.tensors[PAGE_TABLE].view.strides[1] = 2;
    expect_refused(trial, &odd, "page_table", "strides[1] is 2");
    EXPECT_CHANGE_REFUSED(tensors[V].view.shape[0], 2, "v", "2");
    EXPECT_CHANGE_REFUSED(tensors[K].view.rank, 3, "k", "rank");
    EXPECT_CHANGE_REFUSED(tensors[KEY_LENGTHS].view.shape[0], 2, "key_lengths", "2");
    if (attention_is_varlen(&call.problem->recipe)) {
        ref_pattern grid = {1, 130, 128, 16, NULL};
        EXPECT_CHANGE_REFUSED(layout, blank_layout(trial, grid), "layout", "query_documents");
        EXPECT_CHANGE_REFUSED(tensors[KEY_DOCUMENTS], call.tensors[QUERY_DOCUMENTS],
                              "key_documents", "page");
        EXPECT_OPTION_REFUSED(dropout, 0.5, "dropout", "query_documents");
    }
    expect_nothing_written(trial, &call);
}

void add_attention_validation_cases(case_registry *registry) {
    static const attention_scenario scenarios[] = {
        {"invalid-tensors", {give_everything, give_lengths}, .check = check_tensors},
        {"invalid-documents", {give_everything, give_documents}, .check = check_tensors},
        {"invalid-together",
         {give_everything, give_documents},
         .check = check_relations_of_tensors},
        {"invalid-ambiguous", {give_everything, give_two_by_two}, .check = check_ambiguity},
        {"invalid-options", {give_everything}, .check = check_options},
        {"invalid-arguments", {give_everything}, BACKWARD_ONLY, .check = check_arguments},
        {"invalid-runs", {give_everything, give_lengths}, .check = check_plan_mismatches},
    };
    ADD_SCENARIOS(registry, scenarios, RICH_FORM, ON_DEVICES);
    static const attention_scenario selections[] = {
        {"invalid-indices", {give_indices}, .check = check_selection},
        {"invalid-mask", {give_selection_mask}, .check = check_selection},
    };
    ADD_SCENARIOS(registry, selections, RICH_SELECT_FORM, ON_DEVICES);
    static const attention_scenario caches[] = {
        {"invalid-cache", {give_cache}, .check = check_cache},
        {"invalid-varlen", {attention_add_documents, give_cache}, .check = check_cache},
    };
    ADD_SCENARIOS(registry, caches, PAGED_FORM, ON_DEVICES);
}
