// blksp_experts() and its gradients.
#include "experts/problem.h"
#include "harness/planning.h"
#include "operations.h"
#include "reference/gradient.h"

#include <string.h>

static bool must_accept(const test_trial *trial, const layer_recipe *recipe) {
    blksp_tier tier = trial->target->tier;
    bool is_half = ref_size(recipe->dtype) == 2;
    bool has_rows = recipe->gating != BLKSP_INTERLEAVED || !recipe->has_transposed_weights;
    if (tier == BLKSP_TIER_HOPPER)
        return is_half && has_rows && !recipe->is_skewed &&
               (recipe->width | recipe->hidden) % 8 == 0;
    return tier != BLKSP_TIER_MATRIX || is_half;
}

static void run(test_trial *trial, const void *data) {
    const layer_call *call = data;
    const layer_recipe *recipe = call->problem->recipe;
    for (int is_backward = 0; is_backward <= !recipe->forward_only; is_backward++)
        expect_accepted(trial, run_layer(trial, call, is_backward), recipe->dtype,
                        must_accept(trial, recipe));
}

// For a packed tensor whose values are the library's own.
static void expect_fences(test_trial *trial, const device_tensor *packed) {
    const host_tensor *after = device_tensor_download(trial, packed);
    size_t end = after->offset + (size_t)after->stored_count * ref_size(after->dtype);
    EXPECT(trial,
           memcmp(after->bytes, packed->host->bytes, after->offset) == 0 &&
               memcmp(after->bytes + end, packed->host->bytes + end, after->size - end) == 0,
           "%s has a broken fence", after->name);
}

// In the first run every token chooses expert 0, and its plans must serve the next.
static void check_layer(test_trial *trial, const void *data) {
    layer_call call = upload_layer(trial, data);
    const size_t *scratch = use_poisoned_scratch(trial);
    blksp_buffer *index = call.views[REF_EXPERTS_INDEX].buffer;
    if (index)
        EXPECT_OK(trial, blksp_buffer_fill(trial->context, index, 0, 0, blksp_buffer_size(index)));
    run(trial, &call);
    for (int i = 0; i < LAYER_TENSORS; i++)
        if (call.on[i].host)
            device_tensor_restore(trial, &call.on[i]);
    expect_repeatable(trial, run, &call, call.on, call.problem->bounds, LAYER_CHECKED);
    EXPECT(trial, *scratch == 0, "%zu bytes of scratch were not released", *scratch);
    for (int i = LAYER_PREACTIVATION; i < LAYER_TENSORS && call.on[i].host; i++)
        expect_fences(trial, &call.on[i]);
}

static void check_invalid(test_trial *trial, const void *data) {
    const layer_call valid = upload_layer(trial, data);
    layer_call wrong;
    blksp_tensor *x = wrong.views, *grad = x + LAYER_GRADIENTS;
#define REFUSED(is_backward, change, cause) \
    (wrong = valid, (change), expect_invalid(trial, run_layer(trial, &wrong, is_backward), cause))
    REFUSED(false, wrong.options.activation = (blksp_activation)9, "activation is 9");
    REFUSED(false, wrong.options.gating = (blksp_gating)3, "gating is 3");
    REFUSED(false, wrong.options.gating = BLKSP_UNGATED, "4 ungated experts with 8 hidden values");
    REFUSED(false, x[REF_EXPERTS_W_OUT].dtype = 0, "w_out is NULL");
    REFUSED(false, x[REF_EXPERTS_W_IN].shape[0]--, "w_in has shape 3 x 16 x 16");
    REFUSED(false, x[REF_EXPERTS_W_OUT].shape[1]--, "w_out has shape");
    REFUSED(false, x[REF_EXPERTS_BIAS_IN] = x[REF_EXPERTS_X], "bias_in has shape");
    REFUSED(false, x[REF_EXPERTS_BIAS_OUT].dtype = BLKSP_F16, "bias_out is f16");
    REFUSED(false, x[REF_EXPERTS_INDEX].dtype = BLKSP_F32, "top_k_index has dtype f32");
    REFUSED(false, x[REF_EXPERTS_WEIGHTS].dtype = BLKSP_F16, "top_k_weights has dtype f16");
    REFUSED(false, x[REF_EXPERTS_WEIGHTS] = x[REF_EXPERTS_X], "top_k_weights has shape");
    REFUSED(false, x[LAYER_Y] = x[REF_EXPERTS_X], "overlaps x");
    REFUSED(false, (x[LAYER_PREACTIVATION].strides[1] = 1, x[LAYER_PREACTIVATION].strides[2] = 20),
            "preactivation must be packed");
    REFUSED(true, x[LAYER_PREACTIVATION].dtype = 0, "preactivation is NULL");
    REFUSED(true, x[REF_EXPERTS_BIAS_IN].dtype = 0, "gradients.bias_in is given");
    REFUSED(true, grad[REF_EXPERTS_W_IN].shape[1]--, "same shape");
    REFUSED(true, grad[REF_EXPERTS_X].dtype = BLKSP_F16, "gradients.x is f16");
    REFUSED(true, grad[REF_EXPERTS_X] = x[REF_EXPERTS_GRAD_Y], "overlaps grad_y");
    REFUSED(true, grad[REF_EXPERTS_BIAS_OUT] = grad[REF_EXPERTS_BIAS_IN], "overlaps gradients");
    REFUSED(true, x[LAYER_GRAD_PREACTIVATION] = x[LAYER_PREACTIVATION], "overlaps preactivation");
    wrong = valid;
    const blksp_experts_tensors tensors = {sizeof tensors, x,     x + 1, x + 2, x + 3,
                                           x + 4,          x + 5, x + 6, NULL};
#define REFUSED_INPUT(grad_preactivation, grad_x, grad_w_in, cause)                              \
    expect_invalid(trial,                                                                        \
                   blksp_experts_input_backward(trial->context, &tensors, grad_preactivation, 0, \
                                                grad_x, grad_w_in, &valid.options),              \
                   cause)
    REFUSED_INPUT(x, NULL, NULL, "grad_preactivation has shape");
    REFUSED_INPUT(x + LAYER_PREACTIVATION, x, NULL, "grad_x");
    REFUSED_INPUT(x + LAYER_PREACTIVATION, NULL, grad, "grad_w_in");
    for (int i = LAYER_GRADIENTS; i <= LAYER_PREACTIVATION; i++)
        expect_unchanged(trial, &valid.on[i]);
}

typedef struct perturbed {
    ref_experts layer;
    int64_t tokens;
    int operand;
    ref_total *totals;
} perturbed;

static void forward(const void *state, const double *input, double *output) {
    perturbed own = *(const perturbed *)state;
    int64_t width = own.layer.width;
    own.layer.tensors[own.operand] = input;
    memset(own.totals, 0, (size_t)(own.tokens * width) * sizeof *own.totals);
    for (int64_t token = 0; token < own.tokens; token++)
        ref_experts_forward(&own.layer, token, own.totals + token * width);
    for (int64_t i = 0; i < own.tokens * width; i++)
        output[i] = own.totals[i].value;
}

// The reference's backward, against finite differences of its forward.
static void check_reference(test_trial *trial, const void *data) {
    const layer_problem *problem = data;
    const host_tensor *y = problem->tensors[LAYER_Y];
    perturbed own = {layer_reference(&trial->arena, problem), problem->recipe->tokens,
                     .totals = totals_for(&trial->arena, y)};
    for (own.operand = 0; own.operand < REF_EXPERTS_GRADIENTS; own.operand++) {
        const host_tensor *operand = problem->tensors[own.operand];
        int64_t count = ref_element_count(&operand->pattern);
        ref_total *totals = totals_for(&trial->arena, operand),
                  *wanted[REF_EXPERTS_GRADIENTS] = {0};
        bool has_rows = own.operand == REF_EXPERTS_X || own.operand == REF_EXPERTS_WEIGHTS;
        for (int64_t token = 0; token < own.tokens; token++) {
            wanted[own.operand] = totals + has_rows * token * operand->pattern.columns;
            ref_experts_backward(&own.layer, token, wanted);
        }
        double *gradient = ARENA_NEW(&trial->arena, double, count);
        for (int64_t i = 0; i < count; i++)
            gradient[i] = totals[i].value;
        double error = ref_gradient_error(&(ref_gradient_problem){
            forward, &own, count, ref_element_count(&y->pattern), own.layer.tensors[own.operand],
            own.layer.tensors[REF_EXPERTS_GRAD_Y], gradient});
        EXPECT(trial, error <= REF_GRADIENT_TOLERANCE, "the gradient of %s is off by %g",
               operand->name, error);
    }
}

#define SWIGLU(dtype) dtype, BLKSP_SILU, BLKSP_STACKED
#define EXACT(gating) BLKSP_BF16, BLKSP_RELU, gating
// These share the emulator's programs.
#define USUAL(routing) {SWIGLU(BLKSP_BF16), 50, 2, 5, 72, 40, routing, .has_biases = true}, true

void add_experts_cases(case_registry *registry) {
    static const struct {
        const char *name;
        layer_recipe recipe;
        bool is_emulated; // By default.
    } cases[] = {
        {"usual", USUAL(EVEN_ROUTING)},
        {"poisoned-expert", USUAL(POISONED_EXPERT)},
        {"popular-expert",
         {EXACT(BLKSP_STACKED), 1500, 3, 4, 24, 16, ONE_POPULAR_EXPERT, .has_biases = true,
          .has_wide_index = true, .has_f32_gradients = true, .is_whole = true},
         false},
        {"largest-tile",
         {EXACT(BLKSP_STACKED), 200, 2, 3, 136, 200, .has_biases = true, .is_whole = true,
          .tile = "height=128,width=256"},
         false},
        {"largest-tile-f16",
         {SWIGLU(BLKSP_F16), 200, 2, 3, 264, 136, POISONED_EXPERT, .has_transposed_weights = true,
          .has_two_calls = true, .tile = "height=128,width=256"},
         false},
        {"pairs",
         {EXACT(BLKSP_STACKED), 200, 2, 3, 136, 200, .has_biases = true, .is_whole = true,
          .tile = "height=64,multicast=1"},
         false},
        {"decoding",
         {SWIGLU(BLKSP_BF16), 6, 9, 40, 136, 200, .has_biases = true, .has_f32_weights = true,
          .forward_only = true},
         false},
        {"many-experts", {EXACT(BLKSP_STACKED), 700, 4, 600, 8, 8, .is_whole = true}, false},
        {"interleaved",
         {BLKSP_F16, BLKSP_GELU_TANH, BLKSP_INTERLEAVED, 70, 2, 4, 72, 88, .has_biases = true,
          .has_f32_weights = true, .has_two_calls = true},
         false},
        {"interleaved-transposed",
         {EXACT(BLKSP_INTERLEAVED), 70, 2, 4, 40, 24, .has_biases = true,
          .has_transposed_weights = true, .is_whole = true},
         false},
        {"ungated",
         {BLKSP_BF16, BLKSP_GELU, BLKSP_UNGATED, 70, 2, 4, 72, 88, POISONED_EXPERT,
          .has_biases = true, .has_transposed_weights = true},
         false},
        {"skewed",
         {SWIGLU(BLKSP_BF16), 50, 2, 5, 37, 19, POISONED_EXPERT, .has_biases = true,
          .is_skewed = true, .has_two_calls = true},
         false},
        {"f32", {SWIGLU(BLKSP_F32), 70, 2, 4, 72, 88, .has_biases = true}, false},
        {"f32-skewed",
         {BLKSP_F32, 0, BLKSP_INTERLEAVED, 50, 3, 5, 21, 35, .has_biases = true, .is_skewed = true},
         false},
        {"tf32", {SWIGLU(BLKSP_F32), 70, 2, 4, 72, 88, .allows_tf32 = true}, false},
        {"f64",
         {BLKSP_F64, BLKSP_GELU, BLKSP_STACKED, 30, 2, 4, 20, 34, .has_biases = true},
         false},
        {"width-2880", {EXACT(BLKSP_STACKED), 20, 2, 3, 2880, 8, .is_whole = true}, false},
        {"copied-rows", {SWIGLU(BLKSP_BF16), 70, 2, 2, 8, 4096, .has_biases = true}, false},
        {"copied-skewed-rows",
         {SWIGLU(BLKSP_BF16), 70, 3, 3, 5, 4099, POISONED_EXPERT, .is_skewed = true,
          .has_two_calls = true},
         false},
        {"far", {SWIGLU(BLKSP_BF16), 9, 2, 3, 24, 16, .reach = FAR_STRIDE}, false},
        {"tiny", {SWIGLU(BLKSP_F32), 5, 2, 3, 8, 4, .has_biases = true}, false},
        {"one-of-each",
         {SWIGLU(BLKSP_BF16), 1, 1, 1, 1, 1, .has_biases = true, .has_two_calls = true},
         false},
        {"no-tokens",
         {SWIGLU(BLKSP_BF16), 0, 2, 3, 8, 8, .has_biases = true, .has_two_calls = true},
         false},
        {"no-choices", {SWIGLU(BLKSP_BF16), 5, 0, 3, 8, 8, .has_biases = true}, false},
        {"no-experts", {SWIGLU(BLKSP_BF16), 600, 2, 0, 16, 16, .has_biases = true}, false},
        {"no-features", {SWIGLU(BLKSP_BF16), 5, 2, 3, 0, 8, .has_biases = true}, false},
        {"no-hidden-values",
         {SWIGLU(BLKSP_BF16), 5, 2, 3, 8, 0, .has_biases = true, .has_two_calls = true},
         false},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        unsigned scope =
            ON_EVERY_TIER | ON_DEVICES | (cases[i].is_emulated || registry->full ? ON_EMULATOR : 0);
        registry_add(registry,
                     (test_case){scope, prepare_layer, check_layer, &cases[i].recipe,
                                 cases[i].recipe.reach == NEAR ? "experts" : FAR_GROUP},
                     "experts/layer/%s", cases[i].name);
    }
    static const layer_recipe small = {SWIGLU(BLKSP_BF16), 10, 2, 4, 16, 8, .has_biases = true};
    registry_add(registry, (test_case){ON_DEVICES, prepare_layer, check_invalid, &small, NULL},
                 "experts/layer/invalid");
    for (int i = 0; i <= BLKSP_SILU; i++) {
        const layer_recipe recipe = {
            BLKSP_F64, (blksp_activation)i, (blksp_gating)(i % 3), 6, 2, 3, 4,
            5,         .has_biases = true};
        registry_add(registry,
                     (test_case){ON_HOST, prepare_layer, check_reference,
                                 arena_copy(&registry->arena, &recipe, sizeof recipe), NULL},
                     "experts/reference/%d", i);
    }
}
