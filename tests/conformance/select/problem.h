// A call of blksp_select_blocks(), and the check of its lists against the reference.
#ifndef CONFORMANCE_SELECT_PROBLEM_H
#define CONFORMANCE_SELECT_PROBLEM_H

#include "blksp/selection.h"
#include "harness/compare.h"
#include "harness/registry.h"

// The first two leave rounding a say. The others must give exact scores, so their blocks are whole
// unless all tokens are equal.
typedef enum select_values {
    REALS,
    NEAR_TIES, // The keys differ in the last bits of f32.
    TIES,
    NOT_FINITE, // Ties, with some infinities and NaN.
    ALL_EQUAL
} select_values;

typedef struct select_recipe {
    blksp_dtype dtype;
    int64_t batch, heads, key_heads, queries, keys, features, room;
    blksp_select_options options;
    select_values values;
    bool shares_keys, is_unaligned, lacks_counts;
    int64_t length_count; // Of the key lengths, if there are any.
    tensor_reach reach;
} select_recipe;

typedef struct select_problem {
    select_recipe recipe;
    const host_tensor *q, *k, *indices, *counts, *lengths; // `lengths` may be NULL.
} select_problem;

typedef struct select_tensors {
    device_tensor q, k, indices, counts, lengths;
} select_tensors;

// Its parameters are a recipe.
const void *prepare_select(arena *owner, generator *random, const void *parameters);

select_tensors upload_select(test_trial *trial, const select_problem *problem);

// Makes the call and checks it. Returns the indices.
const host_tensor *run_select(test_trial *trial, const select_problem *problem);

#endif
