// Products that address beyond 2^31 elements and 2^32 bytes. A small problem is spread over huge
// buffers, so its every element is checked, and an offset that wraps reads or writes elsewhere.
#include "matmul/call.h"
#include "operations.h"

typedef struct far_case {
    const char *name;
    matmul_form form;
    int64_t batch;
    tensor_reach reach[OPERAND_COUNT];
    unsigned scope; // Writing gigabytes takes a CPU too long.
} far_case;

typedef struct far_problem {
    const far_case *parameters;
    const matmul_problem *problem;
} far_problem;

static const void *prepare_far(arena *owner, generator *random, const void *data) {
    const far_case *parameters = data;
    matmul_recipe recipe = random_recipe(random, &parameters->form, false);
    recipe.m = recipe.n = recipe.k = 264;
    recipe.beta = 0;
    recipe_set_batches(&recipe, parameters->batch, parameters->batch, parameters->batch);
    recipe_set_patterns(&recipe, PATTERN_THICK);
    for (int operand = A; operand <= C; operand++)
        recipe.operands[operand].placement.interleave_batches = false;
    far_problem far = {parameters, problem_prepare(owner, random, &recipe)};
    return arena_copy(owner, &far, sizeof far);
}

static void check_far(test_trial *trial, const void *data) {
    const far_problem *far = data;
    const tensor_reach *reach = far->parameters->reach;
    host_tensor *const *tensors = far->problem->tensors;
    int64_t rows = 0;
    for (int operand = A; operand <= C; operand++)
        if (reach[operand] == FAR_ROWS)
            rows = far_row_count(tensors[operand], far->parameters->form.block);
    matmul_call call = {.problem = far->problem, .options = problem_options(trial, far->problem)};
    call.a = device_tensor_upload_far(trial, tensors[A], reach[A], rows);
    call.b = device_tensor_upload_far(trial, tensors[B], reach[B], rows);
    call.c = device_tensor_upload_far(trial, tensors[C], reach[C], rows);
    blksp_matmul_plan *plan = call_plan(trial, &call);
    EXPECT_OK(trial, call_run_plan(&call, plan));
    call_expect_result(trial, &call);
}

void add_matmul_far_cases(case_registry *registry) {
#define SPARSE_BY_DENSE \
    { BF16, 128, {SPARSE_N, DENSE_N, DENSE_N}, true }
#define ALL_DENSE \
    { F16, 128, {DENSE_N, DENSE_N, DENSE_N}, true }
#define ALL_SPARSE(a) \
    { F16, 128, {a, SPARSE_N, SPARSE_N}, true }
    static const far_case cases[] = {
        {"offsets", SPARSE_BY_DENSE, 2, {FAR_OFFSET, FAR_OFFSET, FAR_OFFSET}, ON_DEVICES},
        {"batch-strides", ALL_DENSE, 3, {FAR_STRIDE, FAR_STRIDE, FAR_STRIDE}, ON_DEVICES},
        {"one-batch-stride", ALL_DENSE, 2, {FAR_STRIDE, FAR_STRIDE, FAR_STRIDE}, ON_DEVICES},
        {"row-strides", ALL_DENSE, 1, {FAR_STRIDE, FAR_STRIDE, FAR_STRIDE}, ON_DEVICES},
        {"blocks-of-a", ALL_SPARSE(SPARSE_N), 1, {FAR_ROWS, NEAR, AFTER_EMPTY_ROWS}, ON_DEVICES},
        {"blocks-of-b", ALL_SPARSE(SPARSE_T), 1, {AFTER_EMPTY_ROWS, FAR_ROWS, NEAR}, ON_DEVICES},
        {"blocks-of-c", ALL_SPARSE(SPARSE_N), 1, {AFTER_EMPTY_ROWS, NEAR, FAR_ROWS}, ON_GPU},
        {"blocks-of-three",
         {BF16, 3, {SPARSE_N, DENSE_N, DENSE_N}, true},
         1,
         {FAR_OFFSET, FAR_STRIDE, FAR_STRIDE},
         ON_DEVICES},
        {"rows-of-c", SPARSE_BY_DENSE, 1, {AFTER_EMPTY_ROWS, NEAR, FAR_ROWS}, ON_GPU},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        registry_add(registry,
                     (test_case){cases[i].scope | ON_EVERY_TIER, prepare_far, check_far, &cases[i],
                                 FAR_GROUP},
                     "matmul/far/%s", cases[i].name);
}
