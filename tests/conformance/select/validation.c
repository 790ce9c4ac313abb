// Calls of blksp_select_blocks() that must be refused.
#include "operations.h"
#include "select/problem.h"

#include <math.h>

typedef struct arguments {
    blksp_tensor q, k, indices, counts, lengths;
    blksp_select_options options;
} arguments;

static blksp_status call(test_trial *trial, arguments *with) {
    with->options.key_lengths = &with->lengths;
    return blksp_select_blocks(trial->context, &with->q, &with->k, &with->indices, &with->counts,
                               &with->options);
}

static void check_invalid(test_trial *trial, const void *data) {
    const select_problem *problem = data;
    select_tensors on = upload_select(trial, problem);
    const arguments valid = {on.q.view,      on.k.view,       on.indices.view,
                             on.counts.view, on.lengths.view, problem->recipe.options};
    arguments wrong;
#define REFUSED(change, cause) \
    (wrong = valid, (change), expect_invalid(trial, call(trial, &wrong), cause))
    REFUSED(wrong.options.struct_size = 3, "struct_size");
    REFUSED(wrong.options.query_block = 0, "query_block is 0");
    REFUSED(wrong.options.key_block = 48, "key_block is 48");
    REFUSED(wrong.options.key_block = 2048, "key_block is 2048");
    REFUSED(wrong.options.top = -1, "top is -1");
    REFUSED(wrong.options.local = -1, "local is -1");
    REFUSED(wrong.options.sinks = -1, "sinks is -1");
    REFUSED(wrong.options.top = 2, "must include the 2 local and 1 sinks");
    REFUSED(wrong.options.mass = 1.5, "mass is 1.5");
    REFUSED(wrong.options.mass = NAN, "mass is");
    REFUSED((wrong.options.has_scale = true, wrong.options.scale = 1e39), "scale is");
    REFUSED(wrong.options.per_group = true, "each key head");
    REFUSED(wrong.options.query_block = 4, "rows of indices");
    REFUSED(wrong.q.rank = 2, "q has rank 2");
    REFUSED(wrong.q.dtype = BLKSP_I16, "f16, bf16 or f32");
    REFUSED(wrong.k.dtype = BLKSP_F16, "same dtype");
    REFUSED(wrong.k.layout = trial_layout(trial, &(ref_pattern){1, 4, 4, 4, (uint8_t[]){1}}),
            "k has a layout");
    REFUSED(wrong.k.shape[0] = 2, "k has a batch of 2");
    REFUSED(wrong.q.shape[1] = 3, "q has 3 heads");
    REFUSED(wrong.k.shape[1] = 0, "multiple of k's 0");
    REFUSED(wrong.k.shape[3] = 4, "k has 4");
    REFUSED(wrong.lengths.shape[0] = 2, "key_lengths has a batch of 2");
    REFUSED(wrong.lengths.dtype = BLKSP_F32, "key_lengths has dtype f32");
    REFUSED(wrong.indices.dtype = BLKSP_F32, "indices has dtype f32");
    REFUSED(wrong.indices.shape[3] = 2, "must have room");
    REFUSED(wrong.indices.strides[2] = 0, "overlap itself");
    REFUSED((wrong.k.buffer = wrong.indices.buffer, wrong.k.offset = wrong.indices.offset,
             wrong.k.strides[0] = wrong.k.strides[1] = wrong.k.strides[2] = 0),
            "overlaps k");
    REFUSED(wrong.counts.shape[2] = 1, "rows of counts");
    REFUSED(
        (wrong.lengths.buffer = wrong.counts.buffer, wrong.lengths.offset = wrong.counts.offset),
        "overlaps options.key_lengths");
    expect_invalid(
        trial, blksp_select_blocks(trial->context, &valid.q, &valid.k, &valid.indices, NULL, NULL),
        "options is NULL");
    wrong = valid;
    wrong.k.shape[2] = BLKSP_MAX_EXTENT;
    wrong.k.strides[2] = 0;
    wrong.options.key_block = 1;
    EXPECT(trial, call(trial, &wrong) == BLKSP_ERROR_UNSUPPORTED, "2^34 means were not refused");
    expect_unchanged(trial, &on.indices);
    expect_unchanged(trial, &on.counts);
}

void add_select_validation_cases(case_registry *registry) {
    static const select_recipe recipe = {BLKSP_BF16,
                                         3,
                                         4,
                                         2,
                                         24,
                                         64,
                                         8,
                                         5,
                                         {.query_block = 8, .key_block = 8, .local = 2, .sinks = 1},
                                         .length_count = 3};
    registry_add(registry, (test_case){ON_DEVICES, prepare_select, check_invalid, &recipe, NULL},
                 "select/invalid");
}
