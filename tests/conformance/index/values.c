// Indices and terms that are chosen to catch particular faults.
#include "index/problem.h"

#include <float.h>
#include <math.h>

typedef struct value_case {
    index_form form;
    int axis;
    bool is_aligned; // If not, the elements are combined in global memory.
} value_case;

// Full layouts, with `length` indices along the axis and 16 on the other of the last two.
static index_problem *create_lines(arena *owner, generator *random, const value_case *parameters,
                                   int64_t length, int64_t extent) {
    bool across = parameters->axis == 2;
    ref_pattern index = {2, across ? 16 : length, across ? length : 16, 16, NULL};
    ref_pattern indexed = {2, across ? 16 : extent, across ? extent : 16, 16, NULL};
    index = random_pattern(owner, random, index, PATTERN_FULL);
    indexed = random_pattern(owner, random, indexed, PATTERN_FULL);
    return index_problem_create(owner, random, parameters->form, parameters->axis, index, indexed,
                                parameters->is_aligned);
}

// A sum in bf16 would stop at 256. These partial sums are exact, so nothing else will do.
static const void *prepare_collisions(arena *owner, generator *random, const void *data) {
    index_problem *problem = create_lines(owner, random, data, 4096, 16);
    fill_constant(problem->source, 1);
    for (tensor_cursor at = {0}; host_tensor_next(problem->index, &at);)
        index_problem_set(problem, &at, 5);
    problem->expected = host_tensor_copy(owner, problem->output);
    for (tensor_cursor at = {0}; host_tensor_next(problem->expected, &at);)
        ref_store(problem->form.dtype,
                  (problem->reference.axis == 2 ? at.column : at.row) == 5 ? 4096 : 0,
                  problem->expected->bytes + at.offset);
    return problem;
}

// Each target receives a pair of these, and every pair occurs.
static const void *prepare_extremes(arena *owner, generator *random, const void *data) {
    const value_case *parameters = data;
    blksp_dtype dtype = parameters->form.dtype;
    bool wide = dtype == BLKSP_F64;
    double huge = wide ? DBL_MAX / 4 : FLT_MAX / 4, tiny = wide ? DBL_TRUE_MIN : FLT_TRUE_MIN;
    // Atomics may flush subnormal numbers.
    if (!wide && parameters->form.operation == SCATTER_SUM)
        tiny = FLT_MIN;
    const double terms[] = {0, -0.0, 1, -1, huge, -huge, tiny, -3 * tiny, INFINITY, -INFINITY, NAN};
    int count = COUNT_OF(terms);
    index_problem *problem = create_lines(owner, random, data, 2 * count * count, count * count);
    for (tensor_cursor at = {0}; host_tensor_next(problem->source, &at);) {
        int64_t along = parameters->axis == 2 ? at.column : at.row, pair = along / 2;
        if (!at.overhang)
            ref_store(dtype, terms[along % 2 ? pair % count : pair / count],
                      problem->source->bytes + at.offset);
    }
    for (tensor_cursor at = {0}; host_tensor_next(problem->index, &at);)
        if (!at.overhang)
            index_problem_set(problem, &at, (parameters->axis == 2 ? at.column : at.row) / 2);
    return index_problem_evaluate(owner, problem);
}

// With a flat bounds check, these would reach the next or the previous row or batch.
static const void *prepare_just_outside(arena *owner, generator *random, const void *data) {
    index_problem *problem = create_lines(owner, random, data, 16, 16);
    for (tensor_cursor at = {0}; host_tensor_next(problem->index, &at);)
        index_problem_set(problem, &at, at.batch == 0 ? 16 : -1);
    return index_problem_evaluate(owner, problem);
}

// The output has no block for it, and yet it must be reported.
static const void *prepare_one_bad(arena *owner, generator *random, const void *data) {
    const value_case *parameters = data;
    ref_pattern shape = {2, 32, 320, 16, NULL};
    ref_pattern index = random_pattern(owner, random, shape, PATTERN_FULL);
    ref_pattern indexed = random_pattern(owner, random, shape, PATTERN_FULL);
    for (int64_t column = 0; column < shape.columns; column++)
        indexed.mask[ref_mask_index(&indexed, 1, 31, column)] = 0;
    index_problem *problem = index_problem_create(owner, random, parameters->form, parameters->axis,
                                                  index, indexed, parameters->is_aligned);
    for (tensor_cursor at = {0}; host_tensor_next(problem->index, &at);)
        index_problem_set(problem, &at, at.batch == 1 && at.row == 29 && at.column == 302 ? -7 : 3);
    return index_problem_evaluate(owner, problem);
}

// So few of the grid's blocks are present that they are searched for. Most indices point into or
// beside one.
static const void *prepare_thin_grid(arena *owner, generator *random, const void *data) {
    const value_case *parameters = data;
    ref_pattern indexed = blank_pattern(owner, (ref_pattern){2, 16, 12000, 4, NULL});
    ref_pattern index = blank_pattern(owner, indexed);
    int64_t columns = ref_block_columns(&indexed), chosen[40];
    for (int i = 0; i < COUNT_OF(chosen); i++) {
        chosen[i] = i == 0 ? 0 : i == 1 ? columns - 1 : random_between(random, 0, columns - 1);
        // The first block row stays empty, and the last has all of these.
        for (int64_t row = 0; row < 8; row++) {
            index.mask[row * columns + chosen[i]] = 1;
            indexed.mask[row * columns + chosen[i]] = random_between(random, 0, 6) < row;
        }
    }
    index_problem *problem = index_problem_create(owner, random, parameters->form, parameters->axis,
                                                  index, indexed, parameters->is_aligned);
    for (tensor_cursor at = {0}; parameters->axis == 2 && host_tensor_next(problem->index, &at);) {
        int64_t corner = 4 * RANDOM_CHOICE(random, chosen);
        index_problem_set(problem, &at, corner + random_between(random, -1, 4));
    }
    return index_problem_evaluate(owner, problem);
}

void add_index_value_cases(case_registry *registry) {
    static const struct {
        const char *name;
        case_prepare *prepare;
        index_form form;
        unsigned scope;
    } cases[] = {
        {"collisions", prepare_collisions, {SCATTER_SUM, BLKSP_BF16, BLKSP_I32}, ON_DEVICES},
        {"collisions", prepare_collisions, {SCATTER_SUM, BLKSP_F16, BLKSP_I32}, ON_GPU},
        {"collisions", prepare_collisions, {DETERMINISTIC_SUM, BLKSP_BF16, BLKSP_I32}, ON_GPU},
        {"collisions", prepare_collisions, {DETERMINISTIC_SUM, BLKSP_F32, BLKSP_I32}, ON_DEVICES},
        {"extremes", prepare_extremes, {SCATTER_SUM, BLKSP_BF16, BLKSP_I32}, ON_DEVICES},
        {"extremes", prepare_extremes, {SCATTER_SUM, BLKSP_F32, BLKSP_I32}, ON_GPU},
        {"extremes", prepare_extremes, {SCATTER_SUM, BLKSP_F64, BLKSP_I32}, ON_DEVICES},
        {"extremes", prepare_extremes, {DETERMINISTIC_SUM, BLKSP_F32, BLKSP_I32}, ON_DEVICES},
        {"just-outside", prepare_just_outside, {GATHER, BLKSP_F32, BLKSP_I32}, ON_DEVICES},
        {"just-outside", prepare_just_outside, {SCATTER, BLKSP_F64, BLKSP_I32}, ON_DEVICES},
        {"thin-grid", prepare_thin_grid, {GATHER, BLKSP_F32, BLKSP_I32}, ON_DEVICES},
        {"thin-grid", prepare_thin_grid, {SCATTER, BLKSP_F64, BLKSP_I32}, ON_DEVICES},
        {"one-bad", prepare_one_bad, {GATHER, BLKSP_U8, BLKSP_I64}, ON_DEVICES},
        {"one-bad", prepare_one_bad, {SCATTER_SUM, BLKSP_BF16, BLKSP_I32}, ON_DEVICES},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        for (int variant = 0; variant < 3; variant++) {
            value_case parameters = {cases[i].form, variant < 2 ? 1 : 2, variant > 0};
            const char *operation = index_operation_names[parameters.form.operation];
            registry_add(registry,
                         (test_case){registry->full ? ON_DEVICES : cases[i].scope, cases[i].prepare,
                                     check_index_problem,
                                     arena_copy(&registry->arena, &parameters, sizeof parameters),
                                     operation},
                         "index/%s/%s/%s/axis-%d%s", operation, cases[i].name,
                         blksp_dtype_name(parameters.form.dtype), parameters.axis,
                         parameters.is_aligned ? "" : "-unaligned");
        }
}
