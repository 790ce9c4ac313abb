// Each rearrangement and its gradient on random problems, and the reference's own gradients.
#include "operations.h"
#include "rearrange/problem.h"
#include "reference/gradient.h"

typedef struct random_case {
    ref_rearrange_kind kind;
    blksp_dtype dtype;
    int block;
    bool backward;
} random_case;

static int random_offset(generator *random) {
    return random_chance(random, 0.15) ? (int)random_between(random, 1, 8)
                                       : ALIGNMENT * (int)random_between(random, 0, 2);
}

static const void *prepare_random(arena *owner, generator *random, const void *data) {
    const random_case *parameters = data;
    int block = parameters->block;
    int64_t limit = block <= 64 ? 20 + 2 * block : block == 128 ? 200 : block / 2;
    rearrange_shapes shapes = rearrange_random(owner, random, parameters->kind, block, limit);
    int input_offset = random_offset(random), output_offset = random_offset(random);
    rearrange_problem *problem = rearrange_create(
        owner, shapes, parameters->dtype, parameters->backward, input_offset, output_offset);
    rearrange_fill(problem, random);
    rearrange_evaluate(owner, problem);
    return problem;
}

// Aligned, so that each tile shape of the fast transpose is sure to run.
static const void *prepare_tiles(arena *owner, generator *random, const void *data) {
    const random_case *parameters = data;
    int block = parameters->block;
    ref_pattern shape = {1, block + 37, block <= 128 ? 2 * block + 90 : block, block, NULL};
    ref_pattern x = random_pattern(owner, random, shape, PATTERN_THICK);
    rearrange_problem *problem = rearrange_create(
        owner, rearrange_whole(owner, (ref_rearrangement){.kind = REF_TRANSPOSE}, x),
        parameters->dtype, false, 0, 0);
    rearrange_fill(problem, random);
    rearrange_evaluate(owner, problem);
    return problem;
}

static void add_case(case_registry *registry, case_prepare *prepare, random_case parameters,
                     const char *label, int number) {
    const char *name = rearrange_names[parameters.kind];
    bool sums = parameters.kind == REF_REPEAT || parameters.kind == REF_INTERLEAVE;
    const char *group = parameters.backward && sums ? "repeat_backward" : "rearrange";
    // The transpose and the sums have barriers on a GPU.
    bool is_emulated = parameters.block <= 256 &&
                       (prepare == prepare_tiles ||
                        (parameters.backward && sums && parameters.dtype == BLKSP_BF16));
    test_case test = {ON_DEVICES | (is_emulated ? ON_EMULATOR : 0), prepare, rearrange_check,
                      arena_copy(&registry->arena, &parameters, sizeof parameters), group};
    registry_add(registry, test, "rearrange/%s/%s/%s-%d/%d", name, label,
                 blksp_dtype_name(parameters.dtype), parameters.block, number);
}

// Large blocks take long, so by default each meets one dtype of an operation.
static int draws(const case_registry *registry, random_case parameters) {
    if (registry->full)
        return parameters.block <= 128 ? 6 : 1;
    if (parameters.block <= 128)
        return parameters.block <= 32 ? 2 : 1;
    unsigned turn = (unsigned)parameters.kind + (unsigned)parameters.block / 256;
    return parameters.dtype == BLKSP_F16 + turn % 4 &&
           (!parameters.backward || parameters.block == 256);
}

static void add_random_cases(case_registry *registry, ref_rearrange_kind kind, bool backward) {
    for (blksp_dtype dtype = BLKSP_F16; dtype <= (backward ? BLKSP_F64 : BLKSP_I64); dtype++)
        for (int block = 4; block <= 1024; block *= 2) {
            random_case parameters = {kind, dtype, block, backward};
            for (int number = 0; number < draws(registry, parameters); number++)
                add_case(registry, prepare_random, parameters, backward ? "backward" : "forward",
                         number);
            if (kind == REF_TRANSPOSE && !backward && dtype >= BLKSP_I8)
                add_case(registry, prepare_tiles, parameters, "tiles", 0);
        }
}

static const void *prepare_differences(arena *owner, generator *random, const void *kind) {
    rearrange_shapes shapes =
        rearrange_random(owner, random, *(const ref_rearrange_kind *)kind, 4, 9);
    rearrange_problem *problem = rearrange_create(owner, shapes, BLKSP_F64, true, 0, 0);
    fill_reals(problem->input, random, 2);
    fill_reals(problem->output, random, 2);
    return problem;
}

static void reference_forward(const void *state, const double *input, double *output) {
    const rearrange_shapes *shapes = state;
    ref_rearrange(&shapes->how, &(ref_matrix){shapes->x, input}, &shapes->y, output);
}

static void check_differences(test_trial *trial, const void *data) {
    const rearrange_problem *problem = data;
    const rearrange_shapes *shapes = &problem->shapes;
    ref_matrix grad_y = host_tensor_matrix(&trial->arena, problem->input, false);
    double error = ref_gradient_error(&(ref_gradient_problem){
        .forward = reference_forward,
        .state = shapes,
        .input_count = ref_element_count(&shapes->x),
        .output_count = ref_element_count(&shapes->y),
        .input = host_tensor_matrix(&trial->arena, problem->output, false).values,
        .output_gradient = grad_y.values,
        .input_gradient = rearrange_gradient(&trial->arena, shapes, &grad_y).value});
    EXPECT(trial, error <= REF_GRADIENT_TOLERANCE, "finite differences are %g away", error);
}

void add_rearrange_cases(case_registry *registry) {
    for (ref_rearrange_kind kind = REF_ADAPT; kind <= REF_MERGE; kind++) {
        add_random_cases(registry, kind, false);
        add_random_cases(registry, kind, true);
        test_case test = {ON_HOST, prepare_differences, check_differences,
                          arena_copy(&registry->arena, &kind, sizeof kind), NULL};
        for (int number = 0; number < 4; number++)
            registry_add(registry, test, "rearrange/%s/differences/%d", rearrange_names[kind],
                         number);
    }
    add_rearrange_layout_cases(registry);
    add_rearrange_trap_cases(registry);
    add_rearrange_far_cases(registry);
    add_rearrange_validation_cases(registry);
    add_layout_algebra_cases(registry);
}
