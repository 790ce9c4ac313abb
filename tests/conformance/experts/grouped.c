// blksp_grouped_matmul() and its gradients.
#include "blksp/experts.h"
#include "harness/planning.h"
#include "harness/totals.h"
#include "operations.h"

#include <math.h>
#include <string.h>

enum {
    A,
    B,
    ENDS,
    GRAD_C,
    C, // The first output.
    GRAD_A,
    GRAD_B,
    TENSOR_COUNT
};

typedef enum ends_kind {
    RANDOM_ENDS, // Some groups are empty, and some rows may follow the last.
    ONE_LARGE_GROUP,
    POISONED_GROUP, // One group's inputs are NaN, and so are the rows after the last.
    DECREASING,     // The first that is bad.
    NEGATIVE,
    PAST_THE_END
} ends_kind;

typedef struct grouped_case {
    blksp_dtype dtype, output_dtype;
    int64_t groups, m, k, n;
    ends_kind kind;
    bool transposes, is_skewed, allows_tf32;
    const char *tile;
    tensor_reach reach; // Of b and its gradient.
} grouped_case;

typedef struct grouped_problem {
    const grouped_case *recipe;
    double beta;
    int64_t *ends, bad;
    host_tensor *tensors[TENSOR_COUNT];
    value_bounds bounds[TENSOR_COUNT];
} grouped_problem;

static void draw_ends(generator *random, grouped_problem *problem) {
    const grouped_case *recipe = problem->recipe;
    int64_t large = recipe->kind == ONE_LARGE_GROUP ? recipe->m * 3 / 4 : 0, end = 0;
    for (int64_t g = 0; g < recipe->groups; g++) {
        int64_t most = 2 * (recipe->m - large) / recipe->groups + 1;
        end += g == 1 ? large : 0;
        end += random_chance(random, 0.2) ? 0 : random_between(random, 1, most);
        problem->ends[g] = end < recipe->m ? end : recipe->m;
    }
    if (recipe->kind < DECREASING)
        return;
    problem->bad = recipe->kind == NEGATIVE ? 0 : recipe->groups - 2;
    problem->ends[problem->bad] = recipe->kind == NEGATIVE     ? INT32_MIN
                                  : recipe->kind == DECREASING ? problem->ends[problem->bad - 1] - 1
                                                               : recipe->m + 1;
}

static void poison(const grouped_problem *problem, host_tensor *tensor, bool by_rows) {
    const int64_t *ends = problem->ends;
    for (tensor_cursor at = {0}; host_tensor_next(tensor, &at);)
        if (!by_rows ? at.batch == 1
                     : (at.row >= ends[0] && at.row < ends[1]) ||
                           at.row >= ends[problem->recipe->groups - 1])
            ref_store(tensor->dtype, NAN, tensor->bytes + at.offset);
}

static void add_group(const grouped_problem *problem, int64_t g, const double *const *values,
                      ref_total *const *totals) {
    const grouped_case *recipe = problem->recipe;
    int64_t k = recipe->k, n = recipe->n;
    for (int64_t row = g ? problem->ends[g - 1] : 0; row < problem->ends[g]; row++)
        for (int64_t i = 0; i < k * n; i++) {
            int64_t in_a = row * k + i / n, in_c = row * n + i % n;
            int64_t in_b = g * k * n + (recipe->transposes ? i % n * k + i / n : i);
            ref_number a = ref_exact(values[A][in_a]), b = ref_exact(values[B][in_b]);
            ref_add_product(&totals[C][in_c], a, b);
            ref_add_product(&totals[GRAD_A][in_a], ref_exact(values[GRAD_C][in_c]), b);
            ref_add_product(&totals[GRAD_B][in_b], ref_exact(values[GRAD_C][in_c]), a);
        }
}

// Whole numbers make every sum exact.
static void evaluate(arena *owner, grouped_problem *problem) {
    const double *values[C];
    ref_total *totals[TENSOR_COUNT];
    for (int i = A; i < C; i++)
        values[i] = host_tensor_matrix(owner, problem->tensors[i], false).values;
    for (int i = C; i < TENSOR_COUNT; i++)
        totals[i] = totals_for(owner, problem->tensors[i]);
    bool is_bad = problem->recipe->kind >= DECREASING;
    for (int64_t g = 0; g < problem->recipe->groups && !is_bad; g++)
        add_group(problem, g, values, totals);
    for (int i = C; i < TENSOR_COUNT; i++) {
        const host_tensor *output = problem->tensors[i];
        add_old_values(output, is_bad ? NAN : i == C ? 0 : problem->beta, totals[i]);
        problem->bounds[i] = bounds_of_totals(owner, output, totals[i], &(ref_arithmetic){0}, 0);
    }
}

static const void *prepare(arena *owner, generator *random, const void *data) {
    static const char *const names[] = {"a", "b", "ends", "grad_c", "c", "grad_a", "grad_b"};
    static const int operands[] = {A, B, ENDS, C, C, A, B};
    const grouped_case *recipe = data;
    grouped_problem *problem = ARENA_NEW(owner, grouped_problem, 1);
    *problem = (grouped_problem){recipe, random_chance(random, 0.5) ? 0 : -2,
                                 .ends = ARENA_NEW(owner, int64_t, recipe->groups)};
    draw_ends(random, problem);
    const ref_pattern shapes[] = {[A] = {1, recipe->m, recipe->k, 0, NULL},
                                  [B] = {recipe->groups, recipe->transposes ? recipe->n : recipe->k,
                                         recipe->transposes ? recipe->k : recipe->n, 0, NULL},
                                  [ENDS] = {1, 1, recipe->groups, 0, NULL},
                                  [C] = {1, recipe->m, recipe->n, 0, NULL}};
    for (int i = 0; i < TENSOR_COUNT; i++) {
        tensor_placement placement = recipe->is_skewed || i == ENDS
                                         ? random_placement(random)
                                         : random_aligned_placement(random, false);
        placement.interleave_batches &= recipe->reach == NEAR;
        blksp_dtype dtype = i == ENDS ? BLKSP_I32 : i < C ? recipe->dtype : recipe->output_dtype;
        host_tensor *tensor = problem->tensors[i] = host_tensor_create(
            owner, names[i], i < C ? INPUT : OUTPUT, dtype, shapes[operands[i]], placement);
        if (i < C || (i > C && problem->beta != 0))
            fill_whole_numbers(tensor, random, 3);
        if (recipe->kind == POISONED_GROUP && i < C && i != ENDS)
            poison(problem, tensor, i != B);
    }
    for (int64_t g = 0; g < recipe->groups; g++)
        ref_store(BLKSP_I32, (double)problem->ends[g],
                  host_tensor_at(problem->tensors[ENDS], 0, 0, g));
    evaluate(owner, problem);
    return problem;
}

typedef struct grouped_call {
    const grouped_problem *problem;
    device_tensor tensors[TENSOR_COUNT];
    blksp_grouped_options options;
} grouped_call;

static bool must_accept(const test_trial *trial, const grouped_case *recipe) {
    blksp_tier tier = trial->target->tier;
    bool is_half = ref_size(recipe->dtype) == 2;
    if (tier == BLKSP_TIER_HOPPER)
        return is_half && !recipe->is_skewed && (recipe->k | recipe->n) % 8 == 0;
    return tier != BLKSP_TIER_MATRIX || is_half;
}

static void run(test_trial *trial, const void *data) {
    const grouped_call *call = data;
    const device_tensor *x = call->tensors;
    const grouped_case *recipe = call->problem->recipe;
    blksp_status status = blksp_grouped_matmul(trial->context, &x[A].view, &x[B].view,
                                               &x[ENDS].view, &x[C].view, &call->options);
    expect_accepted(trial, status, recipe->dtype, must_accept(trial, recipe));
    status = blksp_grouped_matmul_backward(trial->context, &x[A].view, &x[B].view, &x[ENDS].view,
                                           &x[GRAD_C].view, call->problem->beta, &x[GRAD_A].view,
                                           &x[GRAD_B].view, &call->options);
    expect_accepted(trial, status, recipe->dtype, must_accept(trial, recipe));
}

static void expect_report(test_trial *trial, const grouped_call *call) {
    const grouped_problem *problem = call->problem;
    blksp_bad_index bad;
    EXPECT_OK(trial, blksp_index_report_take(trial->context, call->options.report, &bad));
    EXPECT(trial, bad.found == (problem->recipe->kind >= DECREASING), "the report is %s",
           bad.found ? "not empty" : "empty");
    EXPECT(trial,
           !bad.found ||
               (strcmp(bad.operand, "ends") == 0 && bad.column == problem->bad &&
                bad.value == problem->ends[problem->bad] && bad.extent == problem->recipe->m),
           "the report has %s[%lld] = %lld", bad.operand, (long long)bad.column,
           (long long)bad.value);
}

// The first run has only empty groups, and its plans must serve the next.
static void check(test_trial *trial, const void *data) {
    grouped_call call = {.problem = data};
    const grouped_case *recipe = call.problem->recipe;
    for (int i = 0; i < TENSOR_COUNT; i++)
        call.tensors[i] = device_tensor_upload_far(trial, call.problem->tensors[i],
                                                   i == B || i == GRAD_B ? recipe->reach : NEAR, 0);
    bool has_tile = recipe->tile && trial->target->tier > BLKSP_TIER_PORTABLE;
    call.options = (blksp_grouped_options){sizeof call.options,
                                           recipe->transposes,
                                           recipe->allows_tf32,
                                           trial->target->tier,
                                           has_tile ? recipe->tile : trial->target->tile,
                                           trial_report(trial)};
    use_poisoned_scratch(trial);
    blksp_buffer *ends = call.tensors[ENDS].view.buffer;
    if (ends)
        EXPECT_OK(trial, blksp_buffer_fill(trial->context, ends, 0, 0, blksp_buffer_size(ends)));
    run(trial, &call);
    for (int i = 0; i < TENSOR_COUNT; i++)
        device_tensor_restore(trial, &call.tensors[i]);
    expect_repeatable(trial, run, &call, call.tensors, call.problem->bounds, TENSOR_COUNT);
    expect_report(trial, &call);
}

static void check_invalid(test_trial *trial, const void *data) {
    const grouped_problem *problem = data;
    device_tensor on[TENSOR_COUNT];
    blksp_tensor valid[TENSOR_COUNT], x[TENSOR_COUNT];
    for (int i = 0; i < TENSOR_COUNT; i++) {
        on[i] = device_tensor_upload(trial, problem->tensors[i]);
        valid[i] = on[i].view;
    }
#define REFUSED(change, call, cause) \
    (memcpy(x, valid, sizeof x), (change), expect_invalid(trial, call, cause))
#define FORWARD blksp_grouped_matmul(trial->context, &x[A], &x[B], &x[ENDS], &x[C], NULL)
#define BACKWARD                                                                         \
    blksp_grouped_matmul_backward(trial->context, &x[A], &x[B], &x[ENDS], &x[GRAD_C], 0, \
                                  &x[GRAD_A], &x[GRAD_B], NULL)
    REFUSED(x[ENDS].dtype = BLKSP_F32, FORWARD, "ends has dtype f32");
    REFUSED(x[B].shape[0]--, FORWARD, "an end for each matrix of b");
    REFUSED(x[B].shape[1]--, FORWARD, "inner extents");
    REFUSED(x[B].shape[2]--, FORWARD, "c has shape");
    REFUSED(x[B].dtype = BLKSP_F16, FORWARD, "must share one");
    REFUSED(x[A] = x[B], FORWARD, "a has batch 4");
    REFUSED(x[C] = x[A], FORWARD, "overlaps a");
    REFUSED(x[GRAD_B].shape[0]--, BACKWARD, "grad_b has shape");
    REFUSED(x[GRAD_A] = x[GRAD_C], BACKWARD, "overlaps grad_c");
    x[B].shape[0] = BLKSP_MAX_GROUPS + 1;
    x[B].strides[0] = 0;
    EXPECT(trial, FORWARD == BLKSP_ERROR_UNSUPPORTED && strstr(blksp_last_error(), "at most 4096"),
           "too many groups gave: %s", blksp_last_error());
    for (int i = C; i < TENSOR_COUNT; i++)
        expect_unchanged(trial, &on[i]);
}

#define BF16 BLKSP_BF16, BLKSP_BF16
#define F32 BLKSP_F32, BLKSP_F32
// These share the emulator's programs.
#define USUAL(kind_of_ends) {BF16, 5, 150, 72, 88, .kind = (kind_of_ends)}, true

void add_grouped_cases(case_registry *registry) {
    static const struct {
        const char *name;
        grouped_case recipe;
        bool is_emulated; // By default.
    } cases[] = {
        {"usual", USUAL(RANDOM_ENDS)},
        {"poisoned-group", USUAL(POISONED_GROUP)},
        {"decreasing", USUAL(DECREASING)},
        {"negative", USUAL(NEGATIVE)},
        {"past-the-end", USUAL(PAST_THE_END)},
        {"split-k", {BF16, 3, 5000, 72, 88, .kind = ONE_LARGE_GROUP}, false},
        {"poisoned-split-k", {BF16, 3, 9000, 24, 16, .kind = POISONED_GROUP}, false},
        {"transposed", {BLKSP_F16, BLKSP_F16, 4, 300, 136, 200, .transposes = true}, false},
        {"into-f32", {BLKSP_BF16, BLKSP_F32, 4, 300, 72, 136, .kind = POISONED_GROUP}, false},
        {"largest-tile",
         {BF16, 3, 700, 264, 328, POISONED_GROUP, .tile = "height=128,width=256"},
         false},
        {"panels", {BF16, 3, 200, 200, 328, .tile = "height=64,width=64,panel=256"}, false},
        {"short-groups", {BF16, 300, 500, 40, 72, .transposes = true}, false},
        {"most-groups", {BF16, BLKSP_MAX_GROUPS, 3000, 8, 8, .kind = RANDOM_ENDS}, false},
        {"skewed", {BF16, 5, 150, 37, 51, POISONED_GROUP, .is_skewed = true}, false},
        {"skewed-transposed", {BF16, 5, 150, 70, 19, .transposes = true, .is_skewed = true}, false},
        {"skewed-f32", {F32, 5, 150, 37, 51, POISONED_GROUP, .is_skewed = true}, false},
        {"tf32", {F32, 5, 150, 72, 88, .allows_tf32 = true}, false},
        {"f64", {BLKSP_F64, BLKSP_F64, 5, 150, 36, 50, .kind = POISONED_GROUP}, false},
        {"one-row", {BF16, 1, 1, 8, 8, .kind = RANDOM_ENDS}, false},
        {"no-rows", {BF16, 3, 0, 8, 8, .kind = RANDOM_ENDS}, false},
        {"no-groups", {BF16, 0, 20, 8, 8, .kind = RANDOM_ENDS}, false},
        {"no-depth", {BF16, 3, 20, 0, 8, .kind = RANDOM_ENDS}, false},
        {"far", {BF16, 2, 40, 16, 24, .reach = FAR_STRIDE}, false},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const grouped_case *recipe = &cases[i].recipe;
        bool is_far = recipe->reach != NEAR;
        unsigned scope = ON_EVERY_TIER | ON_GPU | (is_far ? 0 : ON_CPU) |
                         (registry->full && !is_far ? ON_EMULATOR : 0) |
                         (cases[i].is_emulated ? ON_EMULATED_MATRIX : 0);
        registry_add(registry,
                     (test_case){scope, prepare, check, recipe, is_far ? FAR_GROUP : "grouped"},
                     "experts/grouped/%s", cases[i].name);
    }
    static const grouped_case square = {BF16, 4, 16, 16, 16, .kind = RANDOM_ENDS};
    registry_add(registry, (test_case){ON_DEVICES, prepare, check_invalid, &square, NULL},
                 "experts/grouped/invalid");
}
