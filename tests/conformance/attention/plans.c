// Attention's plans, the context's memory of them, their scratch, and results that repeat.
#include "attention/scenario.h"
#include "harness/planning.h"

enum {
    SUCCESSIVE_CALLS = 5,
    OPTION_STEPS = 8,
    REPEATS = 4
};

// Two problems that one plan must serve: they differ in values, lengths, offsets and seeds alone.
static const void *prepare_same_shape(arena *owner, generator *random, const void *draw) {
    attention_recipe recipe = attention_draw_recipe(random, draw);
    attention_problem *pair = ARENA_NEW(owner, attention_problem, 2);
    pair[0] = *attention_problem_create(owner, random, &recipe);
    recipe.seed = random_bits(random);
    recipe.offset = random_bits(random);
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++)
        recipe.operands[operand].placement.offset += ALIGNMENT * ((int)operand + 1);
    pair[1] = *attention_problem_create(owner, random, &recipe);
    return pair;
}

// Both runs are queued before either result is read.
static void check_plan_reuse(test_trial *trial, const void *problems) {
    const attention_problem *pair = problems;
    attention_call first = attention_upload(trial, &pair[0]);
    attention_call second = attention_upload(trial, &pair[1]), without_buffers = first;
    attention_share_layouts(&second, &first);
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++) {
        if (attention_is_activation(operand))
            without_buffers.tensors[operand].view.buffer = NULL;
    }
    blksp_attention_plan *plan = attention_plan(trial, &without_buffers);
    EXPECT_OK(trial, attention_run_plan(&first, plan));
    EXPECT_OK(trial, attention_run_plan(&second, plan));
    attention_expect_result(trial, &first);
    attention_expect_result(trial, &second);

    trial_note(trial, "the plan's results were right; these are the one-call form's");
    attention_restore_outputs(trial, &first);
    attention_restore_outputs(trial, &second);
    EXPECT_OK(trial, attention_run_directly(trial, &first));
    EXPECT_OK(trial, attention_run_directly(trial, &second));
    attention_expect_result(trial, &first);
    attention_expect_result(trial, &second);
}

// From one recipe, with a key more each time if it counts them.
static const void *prepare_other_contents(arena *owner, generator *random, const void *draw) {
    attention_recipe recipe = attention_draw_recipe(random, draw);
    attention_problem *problems = ARENA_NEW(owner, attention_problem, SUCCESSIVE_CALLS);
    for (int i = 0; i < SUCCESSIVE_CALLS; i++) {
        generator same = *random;
        problems[i] =
            *attention_problem_create(owner, recipe.cached_keys ? &same : random, &recipe);
        recipe.cached_keys += recipe.cached_keys != 0;
        // Long lists, and then short ones, which find the remains of those in the scratch.
        recipe.layout_pattern = i % 2 ? PATTERN_THICK : PATTERN_THIN;
    }
    return problems;
}

static void thicken(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->layout_pattern = PATTERN_THICK;
}

// The sequences start a new page, and a new block, on the way.
static void grow_cache(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->cached_keys = 126;
    recipe->operands[KEY_LENGTHS].sharing = PER_BATCH;
    recipe->options.causal = true;
}

// One plan and the same buffers, as in a CUDA graph.
static void check_changing_contents(test_trial *trial, const void *problems) {
    use_poisoned_scratch(trial);
    attention_call call = attention_upload(trial, problems);
    blksp_attention_plan *plan = attention_plan(trial, &call);
    for (int i = 0; i < SUCCESSIVE_CALLS; i++) {
        trial_note(trial, "run %d", i + 1);
        call.problem = (const attention_problem *)problems + i;
        for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++) {
            if (!call.tensors[operand].host)
                continue;
            call.tensors[operand].host = call.problem->tensors[operand];
            device_tensor_restore(trial, &call.tensors[operand]);
        }
        EXPECT_OK(trial, attention_run_plan(&call, plan));
        attention_expect_result(trial, &call);
    }
}

static const void *prepare_other_layouts(arena *owner, generator *random, const void *draw) {
    attention_recipe recipe = attention_draw_recipe(random, draw);
    attention_problem *problems = ARENA_NEW(owner, attention_problem, SUCCESSIVE_CALLS);
    recipe.layout_pattern = PATTERN_HALF;
    for (int i = 0; i < SUCCESSIVE_CALLS; i++) {
        recipe.patterns.state = random_bits(random);
        problems[i] = *attention_problem_create(owner, random, &recipe);
    }
    return problems;
}

// A new layout often gets the address of one just released, which must not revive its plan.
static void check_successive_layouts(test_trial *trial, const void *problems) {
    for (int i = 0; i < SUCCESSIVE_CALLS; i++) {
        trial->notes[0] = '\0';
        trial_note(trial, "call %d of one shape, each on new layouts", i + 1);
        attention_call call = attention_upload(trial, (const attention_problem *)problems + i);
        attention_expect_accepted(trial, &call, attention_run_directly(trial, &call));
        attention_expect_result(trial, &call);
        arena_clear(&trial->arena);
    }
}

// Each problem differs from the one before in a single option.
static const void *prepare_other_options(arena *owner, generator *random, const void *draw) {
    attention_recipe recipe = attention_draw_recipe(random, draw);
    attention_problem *problems = ARENA_NEW(owner, attention_problem, OPTION_STEPS);
    blksp_attention_options *options = &recipe.options;
    options->has_scale = true;
    for (int step = 0; step < OPTION_STEPS; step++) {
        options->scale = step >= 1 ? 0.1 : 0.2;
        options->window = step >= 3 ? 9 : step >= 2 ? 20 : 0;
        options->sink_tokens = step >= 4 ? 3 : 0;
        options->causal = step >= 5;
        options->soft_cap /= step == 6 ? 8 : 1;
        options->dropout /= step == 7 ? 2 : 1;
        problems[step] = *attention_problem_create(owner, random, &recipe);
    }
    return problems;
}

// On the same layouts, so that only the options tell the remembered plans apart.
static void check_successive_options(test_trial *trial, const void *data) {
    const attention_problem *problems = data;
    attention_call first = attention_upload(trial, &problems[0]);
    for (int step = 0; step < OPTION_STEPS; step++) {
        trial->notes[0] = '\0';
        trial_note(trial, "call %d of one shape, each with one option changed", step + 1);
        attention_call call = attention_upload(trial, &problems[step]);
        attention_share_layouts(&call, &first);
        attention_expect_accepted(trial, &call, attention_run_directly(trial, &call));
        attention_expect_result(trial, &call);
    }
}

static void check_own_allocator(test_trial *trial, const void *problem) {
    const size_t *bytes_held = use_poisoned_scratch(trial);
    attention_call call = attention_upload(trial, problem);
    blksp_attention_plan *plan = attention_plan(trial, &call);
    size_t scratch_bytes = blksp_attention_plan_get_info(plan)->scratch_bytes;
    EXPECT(trial, *bytes_held == scratch_bytes,
           "the plan holds %zu bytes from the allocator, but reports %zu", *bytes_held,
           scratch_bytes);
    // The second run finds the scratch as the first left it.
    for (int run = 0; run < 2; run++) {
        attention_restore_outputs(trial, &call);
        EXPECT_OK(trial, attention_run_plan(&call, plan));
        attention_expect_result(trial, &call);
    }
    arena_clear(&trial->arena);
    EXPECT(trial, *bytes_held == 0, "%zu bytes of scratch were not returned", *bytes_held);
}

// Many tiles add to each gradient of k and v.
static void contend(attention_recipe *recipe, generator *random) {
    (void)random;
    attention_set_extents(recipe, 1, 4, 300, 200);
    recipe->key_heads = 1;
    recipe->layout_pattern = PATTERN_THICK;
    recipe->options.deterministic = true;
}

static void check_repeats(test_trial *trial, const void *problem) {
    attention_call call = attention_upload(trial, problem);
    blksp_attention_plan *plan = attention_plan(trial, &call);
    EXPECT_OK(trial, attention_run_plan(&call, plan));
    attention_expect_result(trial, &call);
    attention_outputs first = attention_download(trial, &call);
    for (int run = 0; run < REPEATS; run++) {
        attention_restore_outputs(trial, &call);
        EXPECT_OK(trial, attention_run_plan(&call, plan));
        attention_expect_bits(trial, &call, &first);
    }
}

// Plans alone, which needs no buffers.
static size_t scratch_for_tokens(test_trial *trial, attention_call call, int64_t tokens) {
    call.layout = NULL;
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++) {
        blksp_tensor *view = &call.tensors[operand].view;
        if (!call.tensors[operand].host)
            continue;
        view->buffer = NULL;
        view->offset = 0;
        view->shape[2] = operand == INDICES ? tokens / call.selection.query_block : tokens;
        for (int64_t axis = view->rank - 1, stride = 1; axis >= 0; stride *= view->shape[axis--])
            view->strides[axis] = stride;
    }
    return blksp_attention_plan_get_info(attention_plan(trial, &call))->scratch_bytes;
}

static void keep_heads_apart(attention_recipe *recipe, generator *random) {
    (void)random;
    attention_set_extents(recipe, 1, 2, recipe->queries, recipe->keys);
    recipe->operands[LSE].flat = recipe->operands[GRAD_LSE].flat = false;
}

static void keep_lists_short(attention_recipe *recipe, generator *random) {
    keep_heads_apart(recipe, random);
    recipe->layout = PER_SLICE;
    recipe->flat_layout = false;
    recipe->operands[INDICES].sharing = ONE;
    recipe->operands[SELECTION_MASK].sharing = recipe->operands[COUNTS].sharing = ABSENT;
}

// With a byte, or even a bit, for each block of the grid, it would grow much faster than the
// tokens.
static void check_scratch_of_lists(test_trial *trial, const void *problem) {
    attention_call call = attention_upload(trial, problem);
    size_t few = scratch_for_tokens(trial, call, 1 << 16);
    size_t many = scratch_for_tokens(trial, call, 1 << 19);
    EXPECT(trial, many <= 9 * few, "8 times the tokens take %zu bytes of scratch, from %zu", many,
           few);
}

static void check_scratch_growth(test_trial *trial, const void *problem) {
    attention_call call = attention_upload(trial, problem);
    const attention_recipe *recipe = &call.problem->recipe;
    const int64_t tokens = 1 << 16;
    size_t bytes = scratch_for_tokens(trial, call, tokens);
    // A few copies of q in f32 would be 64 times less than the scores.
    size_t most = (size_t)(4 * recipe->heads * tokens * recipe->features) * sizeof(float);
    EXPECT(trial, bytes <= most, "%zu bytes of scratch exceed %zu", bytes, most);
}

void add_attention_plan_cases(case_registry *registry) {
    static const attention_scenario scenarios[] = {
        {"plan-reuse",
         {attention_add_lengths, attention_add_sinks, attention_compress},
         .check = check_plan_reuse,
         .prepare = prepare_same_shape},
        {"plan-reuse-documents",
         {attention_add_documents, attention_add_causality},
         .check = check_plan_reuse,
         .prepare = prepare_same_shape},
        {"plan-reuse-decode",
         {attention_decode, attention_add_lengths, attention_add_groups},
         FORWARD_ONLY,
         check_plan_reuse,
         .prepare = prepare_same_shape},
        {"successive-layouts", .check = check_successive_layouts, .prepare = prepare_other_layouts},
        {"successive-options", .check = check_successive_options, .prepare = prepare_other_options},
        {"own-allocator",
         {attention_add_lengths, attention_add_sinks, attention_compress},
         .check = check_own_allocator},
        {"own-allocator-decode",
         {attention_decode, attention_add_lengths},
         .check = check_own_allocator},
        {"repeats", {contend, attention_add_sinks}, .check = check_repeats},
    };
    ADD_SCENARIOS(registry, scenarios, PLAIN_FORM, ON_DEVICES);
    ADD_SCENARIOS(registry, scenarios, RICH_FORM, ON_DEVICES);
    ADD_SCENARIOS(registry, scenarios, WIDE_FORM, ON_GPU);
    attention_add_on_selections(registry, scenarios, COUNT_OF(scenarios));
    ADD_SCENARIOS(registry, scenarios, PAGED_FORM, ON_DEVICES);

    static const attention_scenario lists[] = {
        {"changing-contents",
         {thicken, attention_add_groups},
         .check = check_changing_contents,
         .prepare = prepare_other_contents},
        {"changing-key-counts",
         {thicken, attention_add_key_counts, attention_add_causality},
         .check = check_changing_contents,
         .prepare = prepare_other_contents},
        {"scratch-growth", {keep_lists_short}, .check = check_scratch_of_lists},
    };
    attention_add_on_selections(registry, lists, COUNT_OF(lists));
    static const attention_scenario caches[] = {
        {"growing-cache",
         {thicken, attention_decode, attention_add_groups, grow_cache},
         .check = check_changing_contents,
         .prepare = prepare_other_contents},
        {"changing-sequences",
         {thicken, attention_add_documents, attention_add_causality},
         .check = check_changing_contents,
         .prepare = prepare_other_contents},
    };
    ADD_SCENARIOS(registry, caches, PAGED_FORM, ON_DEVICES);
    ADD_SCENARIOS(registry, caches, SMALL_FORM(SIDES(1, 64), .page_size = 16), ON_DEVICES);

    static const attention_scenario growth[] = {
        {"scratch-growth", {keep_heads_apart}, .check = check_scratch_growth}};
    ADD_SCENARIOS(registry, growth, ((attention_form){BLKSP_F16, 64, .block = 0}), ON_DEVICES);
}
