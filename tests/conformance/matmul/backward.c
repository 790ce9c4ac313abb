// The gradients of a product, against the reference and against differences of the forward product.
#include "matmul/scenario.h"
#include "operations.h"

#include <inttypes.h>

typedef struct backward_problem {
    const matmul_problem *forward;
    host_tensor *grad_c;
    matmul_product gradients[2]; // Of A and B. One whose `c` is NULL is not asked for.
    const char *tile;            // If not NULL, the option of both directions.
} backward_problem;

typedef struct backward_choices {
    bool any_storage;   // A gradient need not be stored like its operand.
    bool wide_grad_c;   // f32, whatever the operands.
    bool broadcast_row; // grad_c has a row stride of 0.
} backward_choices;

static void fill_like_forward(host_tensor *tensor, generator *random,
                              const matmul_problem *forward) {
    if (forward->product.exact)
        fill_whole_numbers(tensor, random, 3);
    else
        fill_reals(tensor, random, 1);
}

static host_tensor *create_gradient(arena *owner, generator *random, const matmul_problem *forward,
                                    int operand, bool any_storage) {
    const host_tensor *of = forward->tensors[operand];
    ref_pattern pattern = of->pattern;
    tensor_placement placement = of->placement;
    blksp_dtype dtype = forward->tensors[C]->dtype;
    if (any_storage) {
        pattern.block = random_chance(random, 0.6) ? forward->recipe.form.block : 0;
        pattern = random_pattern(owner, random, pattern, random_pattern_kind(random, true));
        placement = random_placement(random);
        if (dtype != BLKSP_F64)
            dtype = random_chance(random, 0.5) ? BLKSP_F32 : of->dtype;
    }
    host_tensor *gradient = host_tensor_create(owner, operand == A ? "grad_a" : "grad_b", OUTPUT,
                                               dtype, pattern, placement);
    if (forward->product.beta != 0)
        fill_like_forward(gradient, random, forward);
    return gradient;
}

// The gradient of op(A) is G·op(B)ᵀ, and that of op(B) is op(A)ᵀ·G. For an operand that is stored
// transposed, the factors change places and are each transposed.
static matmul_product gradient_product(const backward_problem *problem, int operand,
                                       const host_tensor *gradient) {
    const matmul_recipe *recipe = &problem->forward->recipe;
    int other = operand == A ? B : A;
    bool flipped = recipe->operands[operand].transposed;
    bool transpose_other = recipe->operands[other].transposed == flipped;
    bool grad_c_first = (operand == A) != flipped;
    matmul_product product = problem->forward->product;
    product.a = grad_c_first ? problem->grad_c : problem->forward->tensors[other];
    product.b = grad_c_first ? problem->forward->tensors[other] : problem->grad_c;
    product.transpose_a = grad_c_first ? flipped : transpose_other;
    product.transpose_b = grad_c_first ? transpose_other : flipped;
    product.c = gradient;
    return product;
}

static backward_problem *create_backward(arena *owner, generator *random, const matmul_draw *draw,
                                         backward_choices choices) {
    matmul_recipe recipe = scenario_recipe(random, draw);
    // These sums run over M and N, for which the recipe's wide integers and TF32 are not sized.
    if (recipe.values == WIDE_INTEGERS || recipe.form.precision == TF32)
        recipe.values = SMALL_INTEGERS;
    backward_problem *problem = ARENA_NEW(owner, backward_problem, 1);
    const matmul_problem *forward = problem_create(owner, random, &recipe);
    problem->forward = forward;

    const host_tensor *c = forward->tensors[C];
    tensor_placement placement = c->placement;
    placement.broadcast[1] = choices.broadcast_row;
    problem->grad_c = host_tensor_create(
        owner, "grad_c", INPUT, choices.wide_grad_c ? c->dtype : forward->tensors[A]->dtype,
        c->pattern, placement);
    fill_like_forward(problem->grad_c, random, forward);

    int64_t left_out = draw->number % 4 == 3 ? random_between(random, A, B) : C;
    for (int operand = A; operand <= B; operand++) {
        if (operand == left_out)
            continue;
        problem->gradients[operand] =
            gradient_product(problem, operand,
                             create_gradient(owner, random, forward, operand, choices.any_storage));
        product_evaluate(owner, &problem->gradients[operand]);
    }
    return problem;
}

const void *prepare_backward(arena *owner, generator *random, const void *draw) {
    return create_backward(owner, random, draw, (backward_choices){0});
}

static const void *prepare_any_storage(arena *owner, generator *random, const void *draw) {
    return create_backward(owner, random, draw, (backward_choices){.any_storage = true});
}

static const void *prepare_wide_grad_c(arena *owner, generator *random, const void *draw) {
    return create_backward(owner, random, draw, (backward_choices){.wide_grad_c = true});
}

static const void *prepare_broadcast_grad_c(arena *owner, generator *random, const void *draw) {
    return create_backward(owner, random, draw, (backward_choices){.broadcast_row = true});
}

// For a sparse C in blocks of 16, whose gradient as an input allows no step that deep.
static const void *prepare_forward_tile(arena *owner, generator *random, const void *draw) {
    backward_problem *problem = create_backward(owner, random, draw, (backward_choices){0});
    problem->tile = "depth=32";
    return problem;
}

typedef struct backward_call {
    matmul_call forward;
    device_tensor grad_c, gradients[2];
} backward_call;

// Returns only if the call was accepted.
static backward_call run_backward(test_trial *trial, const backward_problem *problem) {
    backward_call call = {.forward = call_upload(trial, problem->forward)};
    call.grad_c = device_tensor_upload(trial, problem->grad_c);
    if (problem->tile) {
        call.forward.options.tile = problem->tile;
        call_expect_accepted(trial, &call.forward, call_run_directly(trial, &call.forward));
    }
    const blksp_tensor *outputs[2] = {NULL, NULL};
    bool must_accept = true;
    for (int operand = A; operand <= B; operand++) {
        const matmul_product *product = &problem->gradients[operand];
        if (!product->c)
            continue;
        call.gradients[operand] = device_tensor_upload(trial, product->c);
        outputs[operand] = &call.gradients[operand].view;
        must_accept &= product_must_be_accepted(trial, product);
    }
    const matmul_product *forward = &problem->forward->product;
    blksp_status status = blksp_matmul_backward(
        trial->context, forward->alpha, &call.forward.a.view, &call.forward.b.view,
        &call.grad_c.view, forward->beta, outputs[A], outputs[B], &call.forward.options);
    for (int operand = A; status == BLKSP_ERROR_UNSUPPORTED && operand <= B; operand++)
        if (outputs[operand])
            expect_unchanged(trial, &call.gradients[operand]);
    expect_accepted(trial, status, forward->a->dtype, must_accept);
    return call;
}

void check_backward(test_trial *trial, const void *data) {
    const backward_problem *problem = data;
    backward_call call = run_backward(trial, problem);
    for (int operand = A; operand <= B; operand++)
        if (problem->gradients[operand].c)
            expect_within(trial, &call.gradients[operand], &problem->gradients[operand].bounds);
    expect_unchanged(trial, &call.forward.a);
    expect_unchanged(trial, &call.forward.b);
    expect_unchanged(trial, &call.grad_c);
}

// The sum of grad_c times C, with C from the device.
static double loss(test_trial *trial, const backward_call *call) {
    EXPECT_OK(trial, call_run_directly(trial, &call->forward));
    const host_tensor *c = device_tensor_download(trial, &call->forward.c);
    const host_tensor *weights = call->grad_c.host;
    double sum = 0;
    for (tensor_cursor at = {0}; host_tensor_next(c, &at);)
        if (!at.overhang)
            sum += ref_load(c->dtype, c->bytes + at.offset) *
                   ref_load(c->dtype, host_tensor_at(weights, at.batch, at.row, at.column));
    return sum;
}

static void write_f64(test_trial *trial, const device_tensor *tensor, size_t offset, double value) {
    EXPECT_OK(trial, blksp_buffer_write(trial->context, tensor->view.buffer, offset, &value,
                                        sizeof value));
}

// The loss is linear in each element and the values are whole, so a step of 1 gives the derivative
// exactly.
static void check_differences(test_trial *trial, const void *problem) {
    enum {
        SAMPLES = 6
    };
    backward_call call = run_backward(trial, problem);
    double base = loss(trial, &call);
    for (int operand = A; operand <= B; operand++) {
        const device_tensor *input = operand == A ? &call.forward.a : &call.forward.b;
        const host_tensor *gradient = device_tensor_download(trial, &call.gradients[operand]);
        int64_t spacing = ref_element_count(&gradient->pattern) / SAMPLES / 2 + 1, seen = 0;
        for (tensor_cursor at = {0}; host_tensor_next(input->host, &at);) {
            if (at.overhang || seen++ % spacing != 0)
                continue;
            double value = ref_load(BLKSP_F64, input->host->bytes + at.offset);
            write_f64(trial, input, at.offset, value + 1);
            double difference = loss(trial, &call) - base;
            write_f64(trial, input, at.offset, value);
            double claimed =
                ref_load(BLKSP_F64, host_tensor_at(gradient, at.batch, at.row, at.column));
            EXPECT(trial, claimed == difference,
                   "%s[%" PRId64 ", %" PRId64 ", %" PRId64 "] is %g, but the loss changes by %g",
                   gradient->name, at.batch, at.row, at.column, claimed, difference);
        }
    }
}

static void for_differences(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    (void)draw;
    recipe->m = random_between(random, 33, 50);
    recipe->n = random_between(random, 33, 50);
    recipe->k = random_between(random, 33, 50);
    recipe->values = SMALL_INTEGERS;
    recipe->beta = 0;
}

// The Hopper tier may decline gradients whose lines are no multiple of 16 bytes.
static void even_extents(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    // K is a side of each gradient, and so decides their tiles.
    if (draw->small)
        recipe->k = random_matmul_extent(random, recipe->form.block, 64);
    if (random_chance(random, 0.2))
        return;
    recipe->m = round_up(recipe->m, 8);
    recipe->n = round_up(recipe->n, 8);
    recipe->k = round_up(recipe->k, 8);
}

static void half_present(matmul_recipe *recipe, generator *random, const matmul_draw *draw) {
    (void)random;
    (void)draw;
    recipe_set_patterns(recipe, PATTERN_HALF);
}

// Each form costs a GPU two more programs on each tier, so by default it takes only some.
// The emulator takes those of one block size.
static void add_forms(case_registry *registry, form_list forms, int on_gpu) {
    static const matmul_scenario plain = {"backward", even_extents, .check = check_backward,
                                          .prepare = prepare_backward};
    for (int i = 0; i < forms.count; i++)
        for (int number = 0; number < (i < on_gpu ? 8 : 2); number++)
            scenario_add_draw(
                registry, &plain, &forms.items[i], number,
                ON_CPU | (i < on_gpu ? ON_GPU : 0) |
                    (i < on_gpu && forms.items[i].block == 32 && number < 3 ? ON_EMULATOR : 0));
}

static void add_differences(case_registry *registry) {
    static const matmul_scenario differences = {"backward-differences", for_differences,
                                                .check = check_differences,
                                                .prepare = prepare_backward};
    static const option_space storages = {3, {4, 4, 3}};
    combination_list all = every_combination(&registry->arena, &storages);
    for (int i = 0; i < all.count; i++) {
        const int *level = all.items[i].level;
        matmul_form form = {F64, 16, {level[A], level[B], level[C]}, true};
        bool on_gpu = level[A] == SPARSE_N && level[B] == DENSE_N && level[C] == DENSE_N;
        scenario_add_draw(registry, &differences, arena_copy(&registry->arena, &form, sizeof form),
                          0, on_gpu ? ON_DEVICES : ON_CPU);
    }
}

void add_matmul_backward_cases(case_registry *registry) {
    static const matmul_scenario any_storage = {"backward-any-storage", .check = check_backward,
                                                .prepare = prepare_any_storage};
    static const matmul_scenario wide = {"backward-f32-gradient", .check = check_backward,
                                         .prepare = prepare_wide_grad_c};
    static const matmul_scenario broadcast = {"backward-broadcast-gradient",
                                              .check = check_backward,
                                              .prepare = prepare_broadcast_grad_c};
    static const matmul_form wide_forms[] = {
        {BF16_TO_F32, 64, {SPARSE_N, DENSE_N, DENSE_N}, true},
        {F16_TO_F32, 16, {DENSE_T, SPARSE_T, SPARSE_N}, false}};
    static const matmul_scenario forward_tile = {"backward-forward-tile", half_present,
                                                 .check = check_backward,
                                                 .prepare = prepare_forward_tile};
    static const matmul_form sparse_result = {F32, 16, {DENSE_N, DENSE_N, SPARSE_N}, true};
    const matmul_form *dense_result = &core_forms().items[0];
    add_forms(registry, core_forms(), 4);
    add_forms(registry, pairwise_forms(&registry->arena), 0);
    add_differences(registry);
    scenario_add_draw(registry, &forward_tile, &sparse_result, 0, ON_DEVICES);
    for (int number = 0; number < 60; number++)
        scenario_add_draw(registry, &any_storage, NULL, number, ON_CPU);
    for (int number = 0; number < 4; number++) {
        scenario_add_draw(registry, &wide, &wide_forms[0], number, ON_DEVICES);
        scenario_add_draw(registry, &wide, &wide_forms[1], number, ON_CPU);
        scenario_add_draw(registry, &broadcast, dense_result, number, ON_DEVICES);
    }
}
