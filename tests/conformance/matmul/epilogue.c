// A product's bias, activation and preactivation, through a plan, the one call and blksp_linear().
#include "blksp/linear.h"
#include "blksp/matmul.h"
#include "harness/planning.h"
#include "harness/totals.h"
#include "operations.h"
#include "reference/linear.h"

#include <math.h>

enum {
    A,
    B, // Stored transposed, as a layer's weight.
    BIAS,
    C, // The first output.
    COPY,
    TENSOR_COUNT
};

typedef struct fused_case {
    blksp_dtype dtype;
    blksp_activation activation;
    unsigned compressed; // A bit for each of A, B and C.
    int block;
    int64_t m, k, n;
    double beta; // If 0, blksp_linear() is tried too.
    bool is_skewed, lacks_bias, lacks_copy;
    const char *tile;
} fused_case;

typedef struct fused_problem {
    const fused_case *recipe;
    host_tensor *tensors[TENSOR_COUNT]; // NULL if left out.
    value_bounds bounds[TENSOR_COUNT];
} fused_problem;

static void evaluate(arena *owner, fused_problem *problem) {
    host_tensor *const *tensors = problem->tensors;
    ref_matrix inputs[C] = {0};
    for (int i = A; i < C; i++)
        if (tensors[i])
            inputs[i] = host_tensor_matrix(owner, tensors[i], false);
    int64_t count = ref_element_count(&tensors[C]->pattern);
    ref_sums sums = {ARENA_NEW(owner, double, count), ARENA_NEW(owner, double, count),
                     ARENA_NEW(owner, double, count)};
    ref_linear(&inputs[A], &inputs[B], inputs[BIAS].values, &tensors[C]->pattern, &sums);
    ref_total *totals = totals_for(owner, tensors[C]);
    for (int64_t i = 0; i < count; i++)
        totals[i] = (ref_total){sums.value[i], 0, sums.magnitude[i], sums.terms[i]};
    add_old_values(tensors[C], problem->recipe->beta, totals);
    const ref_arithmetic arithmetic = ref_arithmetic_of(problem->recipe->dtype, false);
    for (int i = C; i < TENSOR_COUNT; i++)
        problem->bounds[i] = bounds_of_totals(owner, tensors[C], totals, &arithmetic,
                                              i == C ? problem->recipe->activation : 0);
}

static const void *prepare(arena *owner, generator *random, const void *data) {
    static const char *const names[] = {"a", "b", "bias", "c", "preactivation"};
    const fused_case *recipe = data;
    fused_problem *problem = ARENA_NEW(owner, fused_problem, 1);
    problem->recipe = recipe;
    const ref_pattern shapes[] = {{1, recipe->m, recipe->k, 0, NULL},
                                  {1, recipe->n, recipe->k, 0, NULL},
                                  {1, 1, recipe->n, 0, NULL},
                                  {1, recipe->m, recipe->n, 0, NULL}};
    ref_pattern pattern = {0};
    tensor_placement placement = {0};
    for (int i = 0; i < TENSOR_COUNT; i++) {
        if (i < COPY) {
            pattern = shapes[i];
            pattern.block = recipe->compressed >> i & 1 ? recipe->block : 0;
            pattern = random_pattern(owner, random, pattern, PATTERN_THICK);
            placement = random_aligned_placement(random, false);
        }
        placement.offset += recipe->is_skewed && i == COPY;
        if ((i == BIAS && recipe->lacks_bias) || (i == COPY && recipe->lacks_copy))
            continue;
        problem->tensors[i] = host_tensor_create(owner, names[i], i < C ? INPUT : OUTPUT,
                                                 recipe->dtype, pattern, placement);
        if (i < C || (i == C && recipe->beta != 0))
            fill_reals(problem->tensors[i], random, i == B ? 2 / sqrt((double)recipe->k) : 1);
    }
    evaluate(owner, problem);
    return problem;
}

typedef struct fused_call {
    const fused_case *recipe;
    device_tensor on[TENSOR_COUNT];
    blksp_matmul_options options;
    blksp_matmul_plan *plan;
} fused_call;

static void upload(test_trial *trial, const fused_problem *problem, fused_call *call) {
    *call = (fused_call){.recipe = problem->recipe};
    for (int i = 0; i < TENSOR_COUNT; i++)
        if (problem->tensors[i])
            call->on[i] = device_tensor_upload(trial, problem->tensors[i]);
    call->options = (blksp_matmul_options){
        sizeof call->options,
        .transpose_b = true,
        .tier = trial->target->tier,
        .tile = problem->recipe->tile ? problem->recipe->tile : trial->target->tile,
        .bias = problem->tensors[BIAS] ? &call->on[BIAS].view : NULL,
        .activation = problem->recipe->activation,
        .preactivation = problem->tensors[COPY] ? &call->on[COPY].view : NULL};
}

static void run_plan(test_trial *trial, const void *data) {
    const fused_call *call = data;
    EXPECT_OK(trial, blksp_matmul_plan_run_fused(
                         call->plan, 1, &call->on[A].view, &call->on[B].view, call->recipe->beta,
                         &call->on[C].view, call->options.bias, call->options.preactivation));
}

static blksp_status multiply(test_trial *trial, const fused_call *call) {
    return blksp_matmul(trial->context, 1, &call->on[A].view, &call->on[B].view, call->recipe->beta,
                        &call->on[C].view, &call->options);
}

static void run_one_call(test_trial *trial, const void *data) {
    const fused_call *call = data;
    const blksp_linear_options options = {sizeof options, false, call->options.tier,
                                          call->options.activation, call->options.preactivation};
    EXPECT_OK(trial, call->recipe->beta != 0
                         ? multiply(trial, call)
                         : blksp_linear(trial->context, &call->on[A].view, &call->on[B].view,
                                        call->options.bias, &call->on[C].view, &options));
}

static void destroy_plan(void *plan) {
    blksp_matmul_plan_destroy(plan);
}

static void check(test_trial *trial, const void *data) {
    const fused_problem *problem = data;
    const fused_case *recipe = problem->recipe;
    fused_call call;
    upload(trial, problem, &call);
    blksp_status status =
        blksp_matmul_plan_create(trial->context, &call.on[A].view, &call.on[B].view,
                                 &call.on[C].view, &call.options, &call.plan);
    bool suits_all = ref_size(recipe->dtype) == 2 && !recipe->is_skewed;
    expect_accepted(trial, status, recipe->dtype,
                    !recipe->tile && (suits_all || trial->target->tier <= BLKSP_TIER_PORTABLE));
    arena_adopt(&trial->arena, call.plan, destroy_plan);
    expect_repeatable(trial, run_plan, &call, call.on, problem->bounds, TENSOR_COUNT);
    for (int i = C; i < TENSOR_COUNT; i++)
        if (call.on[i].host)
            device_tensor_restore(trial, &call.on[i]);
    expect_repeatable(trial, run_one_call, &call, call.on, problem->bounds, TENSOR_COUNT);
}

static void check_invalid(test_trial *trial, const void *data) {
    fused_call call;
    upload(trial, data, &call);
    const fused_call valid = call;
    const blksp_tensor *a = &call.on[A].view, *b = &call.on[B].view, *c = &call.on[C].view;
#define REFUSED(change, cause) \
    ((change), expect_invalid(trial, multiply(trial, &call), cause), call = valid)
    REFUSED(call.options.activation = (blksp_activation)5, "activation is 5");
    REFUSED(call.options.bias = a, "bias has shape");
    REFUSED(call.on[BIAS].view.dtype = BLKSP_F16, "bias is f16");
    REFUSED(call.on[COPY].view.dtype = BLKSP_F16, "preactivation is f16");
    REFUSED(call.options.preactivation = b, "same shape");
    REFUSED(call.options.preactivation = c, "overlaps preactivation");
    blksp_tensor column_major =
        blksp_tensor_dense(call.on[COPY].view.buffer, c->dtype, 1, 136, 200);
    column_major.strides[1] = 1;
    column_major.strides[2] = 136;
    REFUSED(call.options.preactivation = &column_major, "the layout or the strides of c");
    expect_invalid(trial,
                   blksp_matmul_backward(trial->context, 1, a, b, c, 0, NULL, NULL, &call.options),
                   "blksp_activate_backward");
    EXPECT_OK(trial, blksp_matmul_plan_create(trial->context, a, b, c, &call.options, &call.plan));
    arena_adopt(&trial->arena, call.plan, destroy_plan);
    expect_invalid(trial, blksp_matmul_plan_run(call.plan, 1, a, b, 0, c), "was made with it");
    expect_unchanged(trial, &call.on[C]);
    expect_unchanged(trial, &call.on[COPY]);
}

void add_matmul_epilogue_cases(case_registry *registry) {
    static const struct {
        const char *name;
        fused_case recipe;
    } cases[] = {
        {"dense", {BLKSP_BF16, BLKSP_GELU, 0, 0, 136, 72, 200, .beta = 0}},
        {"old-c", {BLKSP_BF16, BLKSP_SILU, 0, 0, 136, 72, 200, .beta = -2}},
        {"sparse-weight", {BLKSP_BF16, BLKSP_SILU, 1 << B, 64, 136, 136, 200, .beta = 0}},
        {"short-blocks", {BLKSP_F16, BLKSP_RELU, 1 << A, 16, 88, 48, 200, .lacks_copy = true}},
        {"sampled", {BLKSP_BF16, BLKSP_GELU_TANH, 1 << C, 32, 90, 72, 150, .beta = 0.5}},
        {"copy-alone", {BLKSP_BF16, 0, 0, 0, 136, 72, 200, .lacks_bias = true}},
        {"skewed-copy", {BLKSP_BF16, BLKSP_GELU, 0, 0, 136, 72, 200, .is_skewed = true}},
        {"split-k", {BLKSP_BF16, BLKSP_GELU, 0, 0, 72, 6000, 72, .beta = 0}},
        {"narrow", {BLKSP_BF16, BLKSP_SILU, 1 << B, 16, 8, 600, 136, .beta = 0}},
        {"f64", {BLKSP_F64, BLKSP_GELU, 1 << A, 8, 37, 29, 50, .beta = 1}},
        {"clblast",
         {BLKSP_F32, BLKSP_SILU, 0, 0, 40, 24, 56, 1, .lacks_bias = true, .tile = "clblast=1"}},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        // CLBlast takes long to compile.
        unsigned scope = cases[i].recipe.tile && !registry->full ? 0 : ON_DEVICES;
        scope |= registry->full ? ON_EMULATOR : i == 0 ? ON_EMULATED_MATRIX : 0;
        if (scope)
            registry_add(registry,
                         (test_case){scope | ON_EVERY_TIER, prepare, check, &cases[i].recipe, NULL},
                         "matmul/epilogue/%s", cases[i].name);
    }
    registry_add(registry, (test_case){ON_DEVICES, prepare, check_invalid, &cases[0].recipe, NULL},
                 "matmul/epilogue/invalid");
}
