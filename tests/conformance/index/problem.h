// A call of gather or scatter on the host, and its check on a device.
#ifndef CONFORMANCE_INDEX_PROBLEM_H
#define CONFORMANCE_INDEX_PROBLEM_H

#include "blksp/index.h"
#include "harness/compare.h"
#include "harness/registry.h"
#include "reference/index.h"

typedef enum index_operation {
    GATHER,
    SCATTER,
    SCATTER_BACKWARD,
    SCATTER_SUM,
    DETERMINISTIC_SUM,
    INDEX_OPERATIONS
} index_operation;

extern const char *const index_operation_names[INDEX_OPERATIONS];

// Whether the source is the indexed tensor. Otherwise the output is.
static inline bool reads_through_index(index_operation operation) {
    return operation == GATHER || operation == SCATTER_BACKWARD;
}

// What selects the programs.
typedef struct index_form {
    index_operation operation;
    blksp_dtype dtype, index_dtype;
} index_form;

typedef struct index_problem {
    index_form form;
    int axis; // As it is passed: it may be negative.
    host_tensor *index, *source, *output;
    ref_index reference;
    // One of these, from index_problem_evaluate().
    host_tensor *expected;
    value_bounds bounds;
} index_problem;

// A random index pattern that suits `indexed`: any size along the axis, no larger elsewhere.
ref_pattern random_index_pattern(arena *owner, generator *random, const ref_pattern *indexed,
                                 int axis);

// Fills `index` with values that often collide, of which that share is bad, and its overhang with
// any bits. Returns it for the reference.
ref_index fill_index(arena *owner, generator *random, host_tensor *index, int axis,
                     ref_pattern indexed, double bad_share);

// With random values. One tensor is off ALIGNMENT unless `aligned`.
index_problem *index_problem_create(arena *owner, generator *random, index_form form, int axis,
                                    ref_pattern index, ref_pattern indexed, bool aligned);

// Changes one stored index.
void index_problem_set(index_problem *problem, const tensor_cursor *at, int64_t value);

index_problem *index_problem_evaluate(arena *owner, index_problem *problem);

// The operation's function. `options` may be NULL.
blksp_status index_call(test_trial *trial, index_operation operation, const blksp_tensor *source,
                        int axis, const blksp_tensor *index, const blksp_tensor *output,
                        const blksp_index_options *options);

// The report names a bad index if and only if there is one, and is empty afterwards.
void expect_report(test_trial *trial, blksp_index_report *report, const ref_index *index);

void expect_index_result(test_trial *trial, const index_problem *problem,
                         const device_tensor *output);

void check_index_problem(test_trial *trial, const void *data);

// The other parts of this area.
void add_index_value_cases(case_registry *registry);
void add_index_far_cases(case_registry *registry);
void add_index_validation_cases(case_registry *registry);
void add_index_gradient_cases(case_registry *registry);
void add_distribution_cases(case_registry *registry);

#endif
