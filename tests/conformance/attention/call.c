#include "attention/call.h"

#include "attention/functions.h"
#include "harness/planning.h"

#include <inttypes.h>
#include <string.h>

static void describe(test_trial *trial, const attention_problem *problem) {
    const attention_recipe *recipe = &problem->recipe;
    const blksp_attention_options *options = &recipe->options;
    trial_note(trial,
               "batch %" PRId64 ", %" PRId64 " heads over %" PRId64 ", %" PRId64
               " layouts of block %d%s%s%s",
               recipe->batch, recipe->heads, recipe->key_heads, problem->layout.batch,
               problem->layout.block, options->per_batch ? ", per_batch" : "",
               options->causal ? ", causal" : "", options->deterministic ? ", deterministic" : "");
    trial_note(trial,
               "scale %g, window %" PRId64 ", sink_tokens %" PRId64 ", soft_cap %g, dropout %g",
               ref_attention_scale(&problem->reference), options->window, options->sink_tokens,
               options->soft_cap, options->dropout);
    if (recipe->key_block)
        trial_note(trial, "a selection with %" PRId64 " heads, in blocks of %d x %d",
                   problem->reference.selection.heads, recipe->query_block, recipe->key_block);
}

static bool is_vector(attention_operand operand) {
    return (operand >= SINKS && operand <= KEY_LENGTHS) || operand == GRAD_SINKS ||
           operand == KEY_COUNTS;
}

static const blksp_layout *with_heads(test_trial *trial, const blksp_layout *layout,
                                      int64_t heads) {
    blksp_layout *made;
    EXPECT_OK(trial, blksp_layout_with_heads(layout, heads, &made));
    trial_adopt_layout(trial, made);
    return made;
}

// Gives an extent of 1 to the axes from `first` up to `end` along which the tensor repeats itself.
static void shrink_repeats(blksp_tensor *view, int first, int end) {
    for (int axis = first; axis < end; axis++)
        if (view->strides[axis] == 0 && view->shape[axis] > 1) {
            view->shape[axis] = 1;
            view->strides[axis] = ALIGNMENT;
        }
}

attention_call attention_upload(test_trial *trial, const attention_problem *problem) {
    describe(trial, problem);
    attention_call call = {.problem = problem, .options = problem->recipe.options};
    call.options.tier = trial->target->tier;
    call.options.tile = trial->target->tile ? trial->target->tile : call.options.tile;
    const attention_recipe *recipe = &problem->recipe;
    if (problem->layout.block)
        call.layout =
            with_heads(trial, trial_layout(trial, &problem->layout),
                       attention_stated_heads(recipe, recipe->layout, recipe->flat_layout));
    if (recipe->key_block)
        call.selection = (blksp_selection){.struct_size = sizeof call.selection,
                                           .query_block = recipe->query_block,
                                           .key_block = recipe->key_block};
    call.functions = function_texts(recipe->functions);
    call.report = trial_report(trial);
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++) {
        if (!problem->tensors[operand])
            continue;
        call.tensors[operand] = device_tensor_upload_far(
            trial, problem->tensors[operand], problem->recipe.operands[operand].reach, 0);
        blksp_tensor *view = &call.tensors[operand].view;
        const attention_operand_recipe *own = &recipe->operands[operand];
        bool is_of_pairs = operand == MASK || operand == BIAS;
        if (is_of_pairs && view->layout) {
            view->layout = with_heads(trial, view->layout,
                                      attention_stated_heads(recipe, own->sharing, own->flat));
        } else if (is_of_pairs || operand == SELECTION_MASK) {
            shrink_repeats(view, view->rank - 2, view->rank);
        } else if (operand == COUNTS) {
            shrink_repeats(view, 0, view->rank);
        } else if (operand == K || operand == V) {
            shrink_repeats(view, 0, view->rank == 4);
        } else if (is_vector(operand) && view->rank == 3) {
            view->rank = 1;
            view->shape[0] = view->shape[2];
            view->strides[0] = view->strides[2];
        }
    }
    return call;
}

void attention_share_layouts(attention_call *call, const attention_call *model) {
    call->layout = model->layout;
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++)
        call->tensors[operand].view.layout = model->tensors[operand].view.layout;
}

static const blksp_tensor *view_of(const attention_call *call, attention_operand operand) {
    return call->tensors[operand].host ? &call->tensors[operand].view : NULL;
}

blksp_attention_tensors attention_tensors(const attention_call *call, attention_parts *parts) {
    parts->functions = call->functions;
    parts->functions.tensors[0] = view_of(call, TABLE);
    parts->functions.tensors[1] = view_of(call, LABELS);
    blksp_selection *selection = &parts->selection;
    *selection = call->selection;
    selection->indices = view_of(call, INDICES);
    selection->mask = view_of(call, SELECTION_MASK);
    selection->counts = view_of(call, COUNTS);
    selection->key_counts = view_of(call, KEY_COUNTS);
    return (blksp_attention_tensors){.struct_size = sizeof(blksp_attention_tensors),
                                     .q = view_of(call, Q),
                                     .k = view_of(call, K),
                                     .v = view_of(call, V),
                                     .o = view_of(call, O),
                                     .lse = view_of(call, LSE),
                                     .layout = call->layout,
                                     .mask = view_of(call, MASK),
                                     .bias = view_of(call, BIAS),
                                     .sinks = view_of(call, SINKS),
                                     .query_lengths = view_of(call, QUERY_LENGTHS),
                                     .key_lengths = view_of(call, KEY_LENGTHS),
                                     .query_documents = view_of(call, QUERY_DOCUMENTS),
                                     .key_documents = view_of(call, KEY_DOCUMENTS),
                                     .embeddings = view_of(call, EMBEDDINGS),
                                     .query_relations = view_of(call, QUERY_RELATIONS),
                                     .key_relations = view_of(call, KEY_RELATIONS),
                                     .query_validity = view_of(call, QUERY_VALIDITY),
                                     .key_validity = view_of(call, KEY_VALIDITY),
                                     .seed = call->problem->recipe.seed,
                                     .offset = call->problem->recipe.offset,
                                     .report = call->report,
                                     .selection = selection->struct_size ? selection : NULL,
                                     .page_table = view_of(call, PAGE_TABLE),
                                     .functions = view_of(call, TABLE) ? &parts->functions : NULL,
                                     .full_blocks = view_of(call, FULL_BLOCKS)};
}

blksp_attention_gradients attention_gradients(const attention_call *call) {
    return (blksp_attention_gradients){.struct_size = sizeof(blksp_attention_gradients),
                                       .o = view_of(call, GRAD_O),
                                       .lse = view_of(call, GRAD_LSE),
                                       .q = view_of(call, GRAD_Q),
                                       .k = view_of(call, GRAD_K),
                                       .v = view_of(call, GRAD_V),
                                       .sinks = view_of(call, GRAD_SINKS),
                                       .embeddings = view_of(call, GRAD_EMBEDDINGS),
                                       .bias = view_of(call, GRAD_BIAS),
                                       .tensors = {view_of(call, GRAD_TABLE)}};
}

// For dtypes of two bytes.
static bool is_aligned(const blksp_tensor *view) {
    bool aligned = view->offset % ALIGNMENT == 0 && view->strides[view->rank - 1] == 1;
    for (int axis = 0; axis < view->rank - 1; axis++)
        aligned &= view->strides[axis] > 0 && view->strides[axis] * 2 % ALIGNMENT == 0;
    return view->layout || aligned;
}

static bool is_fast_head_size(int64_t features) {
    return features > 0 && features <= 256 && features % 8 == 0;
}

// The fast tiers load 16 tokens at a time, which a smaller block or page would cut.
static bool cuts_fragments(const attention_recipe *recipe) {
    return (recipe->page_size && recipe->page_size < 16) ||
           (recipe->backward && recipe->query_block && recipe->query_block < 16);
}

static bool has_compressed_pairs(const attention_call *call) {
    return call->tensors[MASK].view.layout || call->tensors[BIAS].view.layout ||
           call->tensors[GRAD_BIAS].view.layout || view_of(call, FULL_BLOCKS);
}

static bool matrix_must_accept(const attention_call *call) {
    const attention_recipe *recipe = &call->problem->recipe;
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++)
        if (attention_is_activation(operand) && view_of(call, operand) &&
            !is_aligned(view_of(call, operand)))
            return false;
    if (has_compressed_pairs(call) && cuts_fragments(recipe))
        return false;
    return ref_size(recipe->dtype) == 2 &&
           (recipe->key_block ? recipe->key_block : recipe->block) >= 16 &&
           is_fast_head_size(recipe->features) && is_fast_head_size(recipe->value_features);
}

static bool hopper_must_accept(const attention_call *call) {
    const attention_recipe *recipe = &call->problem->recipe;
    bool has_terms = view_of(call, MASK) || view_of(call, BIAS) || view_of(call, TABLE) ||
                     recipe->options.dropout != 0;
    return matrix_must_accept(call) && (recipe->backward || !cuts_fragments(recipe)) &&
           !(has_terms && recipe->query_block && recipe->query_block < 16) &&
           recipe->options.relative_terms == 0 && recipe->queries > 0 && recipe->keys > 0;
}

void attention_expect_accepted(test_trial *trial, const attention_call *call, blksp_status status) {
    blksp_tier tier = call->options.tier;
    bool must_accept = tier == BLKSP_TIER_HOPPER   ? hopper_must_accept(call)
                       : tier == BLKSP_TIER_MATRIX ? matrix_must_accept(call)
                                                   : true;
    expect_accepted(trial, status, call->problem->recipe.dtype, must_accept);
}

static void destroy_plan(void *plan) {
    blksp_attention_plan_destroy(plan);
}

blksp_attention_plan *attention_plan(test_trial *trial, const attention_call *call) {
    attention_parts parts;
    blksp_attention_tensors tensors = attention_tensors(call, &parts);
    blksp_attention_gradients gradients = attention_gradients(call);
    blksp_attention_plan *plan = NULL;
    attention_expect_accepted(
        trial, call,
        blksp_attention_plan_create(trial->context, &tensors,
                                    call->problem->recipe.backward ? &gradients : NULL,
                                    &call->options, &plan));
    arena_adopt(&trial->arena, plan, destroy_plan);

    const blksp_attention_plan_info *info = blksp_attention_plan_get_info(plan);
    expect_planned_tier(trial, info->tier, info->kernel, info->tile, info->scratch_bytes);
    if (!info->rule[0] && !call->options.tile && matrix_must_accept(call))
        expect_no_slower(trial, info->tier, BLKSP_TIER_MATRIX, call->problem->recipe.dtype);
    return plan;
}

blksp_status attention_run_plan(const attention_call *call, blksp_attention_plan *plan) {
    attention_parts parts;
    blksp_attention_tensors tensors = attention_tensors(call, &parts);
    blksp_attention_gradients gradients = attention_gradients(call);
    return blksp_attention_plan_run(plan, &tensors,
                                    call->problem->recipe.backward ? &gradients : NULL);
}

blksp_status attention_run_directly(test_trial *trial, const attention_call *call) {
    attention_parts parts;
    blksp_attention_tensors tensors = attention_tensors(call, &parts);
    blksp_attention_gradients gradients = attention_gradients(call);
    return call->problem->recipe.backward
               ? blksp_attention_backward(trial->context, &tensors, &gradients, &call->options)
               : blksp_attention(trial->context, &tensors, &call->options);
}

static bool writes(const attention_call *call, attention_operand operand) {
    return view_of(call, operand) && attention_is_output(&call->problem->recipe, operand);
}

void attention_expect_result(test_trial *trial, const attention_call *call) {
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++) {
        if (writes(call, operand))
            expect_within(trial, &call->tensors[operand], &call->problem->bounds[operand]);
        else if (view_of(call, operand))
            expect_unchanged(trial, &call->tensors[operand]);
    }
}

void attention_restore_outputs(test_trial *trial, const attention_call *call) {
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++)
        if (writes(call, operand))
            device_tensor_restore(trial, &call->tensors[operand]);
}

attention_outputs attention_download(test_trial *trial, const attention_call *call) {
    attention_outputs outputs = {0};
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++)
        if (writes(call, operand))
            outputs.tensors[operand] = device_tensor_download(trial, &call->tensors[operand]);
    return outputs;
}

void attention_expect_bits(test_trial *trial, const attention_call *call,
                           const attention_outputs *expected) {
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++)
        if (expected->tensors[operand])
            expect_bits(trial, &call->tensors[operand], expected->tensors[operand]);
}

// Returns the plan's tile. Under --once, a plan whose tile is `checked_tile` does not run.
static const char *check_plan(test_trial *trial, const attention_call *call,
                              const char *checked_tile) {
    if (call->problem->recipe.backward)
        trial_note(trial, "the %s backward",
                   call->options.deterministic ? "deterministic" : "fast");
    blksp_attention_plan *plan = attention_plan(trial, call);
    const char *tile = blksp_attention_plan_get_info(plan)->tile;
    if (trial->target->once && checked_tile && strcmp(tile, checked_tile) == 0)
        return tile;
    EXPECT_OK(trial, attention_run_plan(call, plan));
    attention_expect_result(trial, call);
    return tile;
}

// Only a problem larger than the cache gives each head its own tiles by default.
static const char *check_plans(test_trial *trial, const attention_call *call,
                               const char *checked_tile) {
    const char *tile = check_plan(trial, call, checked_tile);
    if (strstr(tile, "per_head=0") && !trial->target->tile) {
        attention_call other = *call;
        other.options.tile = "per_head=1";
        attention_restore_outputs(trial, call);
        EXPECT(trial, strstr(check_plan(trial, &other, NULL), "per_head=1"),
               "the plan dropped per_head=1");
    }
    return tile;
}

static bool may_gather(const attention_call *call) {
    const attention_recipe *recipe = &call->problem->recipe;
    const host_tensor *indices = call->tensors[INDICES].host;
    return recipe->query_block == 1 && indices && indices->stored_count > 0 && recipe->batch > 0 &&
           !has_compressed_pairs(call) && recipe->options.relative_terms == 0 &&
           (!recipe->backward || view_of(call, GRAD_Q));
}

// The fast tiers have two forms for a list for each token.
static void check_both_forms(test_trial *trial, attention_call call) {
    static const char *const forms[] = {"gather=0", "gather=1"};
    for (int i = 0; i < COUNT_OF(forms); i++) {
        call.options.tile = forms[i];
        const char *tile = check_plan(trial, &call, NULL);
        EXPECT(trial, strstr(tile, forms[i]), "the plan dropped %s", forms[i]);
        attention_restore_outputs(trial, &call);
    }
}

void check_attention(test_trial *trial, const void *problem) {
    attention_call call = attention_upload(trial, problem);
    const char *checked_tile = NULL;
    if (call.options.tier >= BLKSP_TIER_MATRIX && !call.options.tile && may_gather(&call))
        check_both_forms(trial, call);
    // A GPU has other kernels for the fast backward, and would split most of these small forwards.
    if (trial->target->place == ON_GPU) {
        attention_call other = call;
        other.options.deterministic = !call.options.deterministic && !view_of(&call, GRAD_TABLE);
        other.options.tile = call.options.tile ? call.options.tile : "split=1";
        checked_tile = check_plans(trial, &other, NULL);
        attention_restore_outputs(trial, &call);
    }
    check_plans(trial, &call, checked_tile);
    blksp_bad_index bad;
    EXPECT_OK(trial, blksp_index_report_take(trial->context, call.report, &bad));
    EXPECT(trial, !bad.found, "%s is reported, but is sound", bad.operand);
    if (trial->target->once)
        return;
    attention_outputs first = attention_download(trial, &call);

    trial_note(trial, "the plan's result was right; this is the one-call form, repeating it");
    attention_restore_outputs(trial, &call);
    EXPECT_OK(trial, attention_run_directly(trial, &call));
    if (call.problem->recipe.backward && !call.options.deterministic)
        attention_expect_result(trial, &call);
    else
        attention_expect_bits(trial, &call, &first);
}
