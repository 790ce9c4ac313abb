// blksp_broadcast_add(), blksp_broadcast_sub() and their gradients.
#include "blksp/broadcast.h"
#include "index/problem.h"
#include "reference/broadcast.h"
#include "reference/gradient.h"

#include <math.h>
#include <string.h>

typedef struct broadcast_case {
    bool backward, subtracts;
    blksp_dtype dtype;
    int block;
    tensor_reach reach; // Of the matrix.
} broadcast_case;

// On the host a vector is a matrix with a row for each batch.
typedef struct broadcast {
    broadcast_case parameters;
    host_tensor *matrix, *vectors[2];
    host_tensor *expected;  // Of the forward.
    value_bounds bounds[2]; // Of the backward.
} broadcast;

static double sign_of(const broadcast *problem) {
    return problem->parameters.subtracts ? -1 : 1;
}

static const double *values_of(arena *owner, const host_tensor *tensor) {
    return host_tensor_matrix(owner, tensor, false).values;
}

static double *zeros_for(arena *owner, const host_tensor *tensor) {
    return ARENA_NEW(owner, double, ref_element_count(&tensor->pattern));
}

// A double has more than twice the bits of the narrower floats, so rounding twice does no harm.
static void evaluate_forward(arena *owner, broadcast *problem) {
    blksp_dtype dtype = problem->parameters.dtype;
    double *sums = zeros_for(owner, problem->matrix);
    ref_broadcast(&problem->matrix->pattern, values_of(owner, problem->vectors[0]),
                  values_of(owner, problem->vectors[1]), sign_of(problem), sums);
    problem->expected = host_tensor_copy(owner, problem->matrix);
    for (tensor_cursor at = {0}; host_tensor_next(problem->expected, &at);) {
        uint8_t *element = problem->expected->bytes + at.offset;
        if (at.overhang || ref_is_floating(dtype) || dtype == BLKSP_BOOL) {
            ref_store(dtype, at.overhang ? 0 : sums[at.index], element);
            continue;
        }
        uint64_t x = 0, y = 0;
        memcpy(&x, host_tensor_at(problem->vectors[0], 0, at.batch, at.row), ref_size(dtype));
        memcpy(&y, host_tensor_at(problem->vectors[1], 0, at.batch, at.column), ref_size(dtype));
        uint64_t wrapped = problem->parameters.subtracts ? x - y : x + y;
        memcpy(element, &wrapped, ref_size(dtype));
    }
}

static void evaluate_backward(arena *owner, broadcast *problem, bool exact) {
    const ref_pattern *pattern = &problem->matrix->pattern;
    const double *terms = values_of(owner, problem->matrix);
    double *sizes = zeros_for(owner, problem->matrix), *sums[2], *magnitudes[2];
    for (int64_t i = 0; i < ref_element_count(pattern); i++)
        sizes[i] = fabs(terms[i]);
    for (int side = 0; side < 2; side++) {
        sums[side] = zeros_for(owner, problem->vectors[side]);
        magnitudes[side] = zeros_for(owner, problem->vectors[side]);
    }
    ref_broadcast_backward(pattern, terms, sign_of(problem), sums[0], sums[1]);
    ref_broadcast_backward(pattern, sizes, 1, magnitudes[0], magnitudes[1]);
    // A rounding for each addition, on the device and in the reference.
    double rounding = (problem->parameters.dtype == BLKSP_F64 ? 0x1p-53 : 0x1p-24) + 0x1p-53;
    for (int side = 0; side < 2; side++) {
        const host_tensor *vector = problem->vectors[side];
        double additions = exact ? 0 : (double)(side == 0 ? pattern->columns : pattern->rows);
        problem->bounds[side] = bounds_create(owner, &vector->pattern);
        for (int64_t i = 0; i < ref_element_count(&vector->pattern); i++)
            bounds_set(&problem->bounds[side], i, vector->dtype, sums[side][i],
                       expm1(additions * rounding) * magnitudes[side][i]);
    }
}

static broadcast *create(arena *owner, generator *random, const broadcast_case *parameters,
                         ref_pattern pattern) {
    bool backward = parameters->backward;
    broadcast *problem = ARENA_NEW(owner, broadcast, 1);
    problem->parameters = *parameters;
    problem->matrix = host_tensor_create(owner, "matrix", backward ? INPUT : OUTPUT,
                                         parameters->dtype, pattern, random_placement(random));
    for (int side = 0; side < 2; side++) {
        ref_pattern shape = {1, pattern.batch, side == 0 ? pattern.rows : pattern.columns, 0, NULL};
        tensor_placement placement = random_placement(random);
        placement.drop_unit_batch = true;
        if (!backward && random_chance(random, 0.15))
            placement.broadcast[random_between(random, 1, 2)] = true;
        problem->vectors[side] =
            host_tensor_create(owner, side == 0 ? "x" : "y", backward ? OUTPUT : INPUT,
                               parameters->dtype, shape, placement);
        if (!backward && ref_is_floating(parameters->dtype) && random_chance(random, 0.7))
            fill_reals(problem->vectors[side], random, 3);
        else if (!backward)
            fill_bits(problem->vectors[side], random);
    }
    if (backward) {
        fill_reals(problem->matrix, random, 1);
        evaluate_backward(owner, problem, false);
    } else {
        evaluate_forward(owner, problem);
    }
    return problem;
}

static const void *prepare_random(arena *owner, generator *random, const void *data) {
    const broadcast_case *parameters = data;
    return create(owner, random, parameters,
                  random_sparse_pattern(owner, random, parameters->block));
}

static const void *prepare_plain(arena *owner, generator *random, const void *data) {
    const broadcast_case *parameters = data;
    int block = parameters->block;
    ref_pattern shape = {1, 2 * block + 3, 16 * block - 1, block, NULL};
    return create(owner, random, parameters, random_pattern(owner, random, shape, PATTERN_THICK));
}

// Sums in bf16 would stop at 256.
static const void *prepare_ones(arena *owner, generator *random, const void *data) {
    ref_pattern shape = {1, 600, 4096, 8, NULL};
    broadcast *problem =
        create(owner, random, data, random_pattern(owner, random, shape, PATTERN_FULL));
    fill_constant(problem->matrix, 1);
    evaluate_backward(owner, problem, true);
    return problem;
}

static blksp_status call(test_trial *trial, const broadcast *problem, const blksp_tensor *matrix,
                         const blksp_tensor *x, const blksp_tensor *y) {
    blksp_context *context = trial->context;
    bool subtracts = problem->parameters.subtracts;
    blksp_status status;
    if (problem->parameters.backward)
        status = subtracts ? blksp_broadcast_sub_backward(context, matrix, x, y)
                           : blksp_broadcast_add_backward(context, matrix, x, y);
    else
        status = subtracts ? blksp_broadcast_sub(context, x, y, matrix)
                           : blksp_broadcast_add(context, x, y, matrix);
    skip_if_device_lacks(trial, matrix->dtype, status);
    return status;
}

// After as many rows as the matrix has before its own. A batch of 1 becomes rank 1, and one of 2
// rank 3.
static device_tensor upload_vector(test_trial *trial, const host_tensor *host, int64_t rows) {
    device_tensor vector = device_tensor_upload_far(trial, host, rows ? FAR_OFFSET : NEAR, 0);
    blksp_tensor *view = &vector.view;
    view->shape[1] += rows;
    view->offset -= (size_t)(rows * view->strides[1]) * ref_size(view->dtype);
    if (view->shape[0] == 1)
        *view = (blksp_tensor){view->buffer, view->offset,     view->dtype,       1,
                               NULL,         {view->shape[1]}, {view->strides[1]}};
    else if (view->shape[0] == 2)
        *view = (blksp_tensor){view->buffer,
                               view->offset,
                               view->dtype,
                               3,
                               NULL,
                               {1, 2, view->shape[1]},
                               {0, view->strides[0], view->strides[1]}};
    return vector;
}

static void check_broadcast(test_trial *trial, const void *data) {
    const broadcast *problem = data;
    const broadcast_case *parameters = &problem->parameters;
    int64_t rows =
        parameters->reach == FAR_ROWS ? far_row_count(problem->matrix, parameters->block) : 0;
    device_tensor matrix =
        device_tensor_upload_far(trial, problem->matrix, parameters->reach, rows);
    if (rows && parameters->backward)
        device_tensor_fill_far_rows(trial, &matrix, 0);
    device_tensor x = upload_vector(trial, problem->vectors[0], rows);
    device_tensor y = upload_vector(trial, problem->vectors[1], 0);
    EXPECT_OK(trial, call(trial, problem, &matrix.view, &x.view, &y.view));
    if (!parameters->backward) {
        expect_bits_or_nan(trial, &matrix, problem->expected);
        expect_unchanged(trial, &x);
        expect_unchanged(trial, &y);
        return;
    }
    const host_tensor *first_x = expect_within(trial, &x, &problem->bounds[0]);
    expect_unchanged(trial, &matrix);
    const host_tensor *first_y = expect_within(trial, &y, &problem->bounds[1]);
    trial_note(trial, "each alone");
    device_tensor_restore(trial, &x);
    device_tensor_restore(trial, &y);
    EXPECT_OK(trial, call(trial, problem, &matrix.view, &x.view, NULL));
    EXPECT_OK(trial, call(trial, problem, &matrix.view, NULL, &y.view));
    expect_bits(trial, &x, first_x);
    expect_bits(trial, &y, first_y);
}

static void check_invalid(test_trial *trial, const void *data) {
    const broadcast *problem = data;
    device_tensor matrix = device_tensor_upload(trial, problem->matrix);
    device_tensor x = upload_vector(trial, problem->vectors[0], 0);
    device_tensor y = upload_vector(trial, problem->vectors[1], 0);
    expect_invalid(trial, call(trial, problem, &matrix.view, &y.view, &y.view), "batch and rows");
    expect_invalid(trial, call(trial, problem, &matrix.view, &x.view, &x.view),
                   "batch and columns");
    expect_invalid(trial, call(trial, problem, &x.view, &x.view, &y.view), "compressed");
    expect_invalid(trial, call(trial, problem, &matrix.view, &matrix.view, &y.view), "dense");
    blksp_tensor wrong = blksp_tensor_dense(x.view.buffer, x.view.dtype, 1, 2, x.view.shape[0]);
    expect_invalid(trial, call(trial, problem, &matrix.view, &wrong, &y.view), "has shape 1 x 2 x");
    wrong = x.view;
    wrong.dtype = BLKSP_F16;
    expect_invalid(trial, call(trial, problem, &matrix.view, &wrong, &y.view), "same dtype");
    wrong = x.view;
    wrong.buffer = matrix.view.buffer;
    wrong.offset = matrix.view.offset;
    expect_invalid(trial, call(trial, problem, &matrix.view, &wrong, &y.view), "overlap");
    wrong.buffer = y.view.buffer;
    wrong.offset = y.view.offset;
    if (problem->parameters.backward)
        expect_invalid(trial, call(trial, problem, &matrix.view, &wrong, &y.view),
                       "overlaps grad_b");
    matrix.view.dtype = x.view.dtype = y.view.dtype = BLKSP_BOOL;
    expect_invalid(trial, call(trial, problem, &matrix.view, &x.view, &y.view),
                   problem->parameters.backward ? "f32 or f64" : "does not support bool");
    expect_unchanged(trial, &matrix);
    expect_unchanged(trial, &x);
    expect_unchanged(trial, &y);
}

// The input is x, then y.
static void forward(const void *state, const double *input, double *output) {
    const broadcast *problem = state;
    ref_broadcast(&problem->matrix->pattern, input, input + problem->vectors[0]->stored_count,
                  sign_of(problem), output);
}

static void check_finite_differences(test_trial *trial, const void *data) {
    const broadcast *problem = data;
    const ref_pattern *pattern = &problem->matrix->pattern;
    int64_t x_count = problem->vectors[0]->stored_count;
    int64_t count = x_count + problem->vectors[1]->stored_count;
    // Any numbers serve as the input, and the matrix has enough.
    const double *values = values_of(&trial->arena, problem->matrix);
    double *gradient = ARENA_NEW(&trial->arena, double, count);
    ref_broadcast_backward(pattern, values, sign_of(problem), gradient, gradient + x_count);
    double error = ref_gradient_error(&(ref_gradient_problem){
        forward, problem, count, ref_element_count(pattern), values, values, gradient});
    EXPECT(trial, error <= REF_GRADIENT_TOLERANCE, "the gradient is off by %g", error);
}

static void add_case(case_registry *registry, test_case test, broadcast_case parameters,
                     const char *kind) {
    test.parameters = arena_copy(&registry->arena, &parameters, sizeof parameters);
    registry_add(registry, test, "broadcast/%s%s/%s/%s-%d", parameters.subtracts ? "sub" : "add",
                 parameters.backward ? "_backward" : "", kind, blksp_dtype_name(parameters.dtype),
                 parameters.block);
}

static void add_random_cases(case_registry *registry, bool backward, bool subtracts) {
    for (blksp_dtype dtype = BLKSP_F16; dtype <= (backward ? BLKSP_F64 : BLKSP_I64); dtype++) {
        bool on_cpu =
            registry->full || dtype == BLKSP_BF16 || dtype == BLKSP_BOOL || dtype == BLKSP_I64;
        test_case test = {on_cpu ? ON_DEVICES : ON_GPU, prepare_random, check_broadcast, NULL,
                          "broadcast"};
        if (backward && dtype == BLKSP_BF16)
            test.scope |= ON_EMULATOR;
        for (int block = 4; block <= 1024 && !(subtracts && dtype == BLKSP_BOOL); block *= 2)
            add_case(registry, test, (broadcast_case){backward, subtracts, dtype, block, NEAR},
                     "random");
    }
}

void add_broadcast_cases(case_registry *registry) {
    for (int backward = 0; backward < 2; backward++) {
        add_random_cases(registry, backward, false);
        add_random_cases(registry, backward, true);
        test_case far = {ON_DEVICES, prepare_plain, check_broadcast, NULL, FAR_GROUP};
        add_case(registry, far, (broadcast_case){backward, false, BLKSP_BF16, 128, FAR_OFFSET},
                 "far/offset");
        far.scope = ON_GPU; // Moving gigabytes takes a CPU too long.
        add_case(registry, far, (broadcast_case){backward, false, BLKSP_BF16, 128, FAR_ROWS},
                 "far/rows");
        add_case(registry, (test_case){ON_DEVICES, prepare_plain, check_invalid, NULL, NULL},
                 (broadcast_case){backward, true, BLKSP_F32, 16, NEAR}, "invalid");
    }
    add_case(registry, (test_case){ON_DEVICES, prepare_ones, check_broadcast, NULL, "broadcast"},
             (broadcast_case){true, false, BLKSP_BF16, 8, NEAR}, "ones");
    for (int subtracts = 0; subtracts < 2; subtracts++)
        add_case(registry,
                 (test_case){ON_HOST, prepare_plain, check_finite_differences, NULL, NULL},
                 (broadcast_case){true, subtracts, BLKSP_F64, 4, NEAR}, "finite-differences");
}
