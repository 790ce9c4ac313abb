// Transposing, repeating, splitting, merging and reblocking. Each is timed from x to y, or back.
#include "base/numbers.h"
#include "base/outcome.h"
#include "workloads/stage.h"

#include <math.h>

enum {
    PARTS = 4, // Or fewer, for columns that do not divide by it.
    COPIES = 2,
    MANY_COPIES = 64
};

typedef struct rearrangement {
    const char *kernel;
    ref_rearrange_kind kind;
    int copies;
    bool from_y; // The workload's layout is then the output's. For copies, that is their backward.
    ref_rearrangement how;
    blksp_context *context;
    const operand *input, *output;
} rearrangement;

static blksp_status derive_layout(const ref_rearrangement *how, const blksp_layout *x,
                                  blksp_layout **y) {
    switch (how->kind) {
    case REF_ADAPT:
        return blksp_layout_adapt(x, how->block, y);
    case REF_TRANSPOSE:
        return blksp_layout_transpose(x, y);
    case REF_REPEAT:
        return blksp_layout_repeat(x, how->repeats, NULL, y);
    case REF_INTERLEAVE:
        return blksp_layout_repeat_interleave(x, how->repeats[0], NULL, y);
    default:
        return blksp_layout_split(x, how->axis, how->partitions, y);
    }
}

static bool enqueue(const void *user) {
    const rearrangement *r = user;
    const blksp_tensor *input = &r->input->tensor, *output = &r->output->tensor;
    switch (r->kind) {
    case REF_ADAPT:
        return succeeded(blksp_adapt_layout(r->context, input, output));
    case REF_TRANSPOSE:
        return succeeded(blksp_transpose(r->context, input, output));
    case REF_REPEAT:
        return succeeded((r->from_y ? blksp_repeat_backward
                                    : blksp_repeat)(r->context, input, r->how.repeats, output));
    case REF_INTERLEAVE:
        return succeeded((r->from_y ? blksp_repeat_interleave_backward : blksp_repeat_interleave)(
            r->context, input, r->copies, output));
    default:
        return succeeded((r->from_y ? blksp_merge : blksp_split)(r->context, input, r->how.axis,
                                                                 r->how.partitions, output));
    }
}

static position source_of(const rearrangement *r, const operand *x, position at) {
    ref_find_source(
        &r->how, &(ref_pattern){x->shape.batch, x->shape.rows, .columns = x->shape.columns}, &at);
    return at;
}

static expectation expect_moved(const void *user, position at) {
    const rearrangement *r = user;
    return expect_copy(r->input, source_of(r, r->input, at));
}

// The copies differ in their batch alone.
static expectation expect_sum_of_copies(const void *user, position at) {
    const rearrangement *r = user;
    double sum = 0, magnitude = 0;
    for (position copy = {0, at.row, at.column}; copy.batch < r->input->shape.batch; copy.batch++) {
        double value =
            source_of(r, r->output, copy).batch == at.batch ? value_at(r->input, copy) : 0;
        sum += value;
        magnitude += fabs(value);
    }
    blksp_dtype dtype = r->output->tensor.dtype;
    return rounded_once(dtype, sum, r->copies * sum_epsilon(dtype) * magnitude);
}

static bool measure(stage *on) {
    rearrangement r = *(const rearrangement *)on->workload->details;
    r.context = on->context;
    r.how =
        (ref_rearrangement){.kind = r.kind,
                            .block = (int)larger(4, on->shape.block / 2),
                            .repeats = {r.copies, 1, 1},
                            .axis = 2,
                            .partitions = smaller(PARTS, on->shape.columns & -on->shape.columns)};
    blksp_layout *y;
    if (!hold_layout(derive_layout(&r.how, on->layout, &y), &y))
        return false;
    r.input = stage_random(on, stage_compressed(on, on->dtype, r.from_y ? y : on->layout));
    r.output = stage_compressed(on, on->dtype, r.from_y ? on->layout : y);
    double bytes = (double)(operand_bytes(r.input) + operand_bytes(r.output));
    reference expected = {r.from_y && r.copies ? expect_sum_of_copies : expect_moved, .user = &r};
    return stage_measure(on, (transfer){r.kernel, {enqueue, &r}, bytes, r.output, expected});
}

#define HOW(its_kernel, ...) (&(const rearrangement){its_kernel, .kind = __VA_ARGS__})

static const workload workloads[] = {
    STAGED("transpose", measure, HOW("transpose", REF_TRANSPOSE)),
    STAGED("repeat", measure, HOW("repeat", REF_REPEAT, COPIES)),
    STAGED("repeat-bwd", measure, HOW("repeat_backward", REF_REPEAT, COPIES, .from_y = true)),
    {"repeat-many-bwd", stage_run, .batch = 1, .m = 1024, .n = 1024, .block = 64,
     .dtype = BLKSP_F32, .pattern = {.kind = PATTERN_RANDOM, .density = 0.5}, .measure = measure,
     .details = HOW("repeat_backward", REF_REPEAT, MANY_COPIES, .from_y = true)},
    STAGED("repeat_interleave", measure, HOW("repeat_interleave", REF_INTERLEAVE, COPIES)),
    STAGED("repeat_interleave-bwd", measure,
           HOW("interleave_backward", REF_INTERLEAVE, COPIES, .from_y = true)),
    STAGED("split", measure, HOW("split", REF_SPLIT)),
    STAGED("merge", measure, HOW("merge", REF_MERGE, .from_y = true)),
    STAGED("adapt_layout", measure, HOW("adapt_layout", REF_ADAPT)),
    STAGED("adapt_layout-bwd", measure, HOW("adapt_layout", REF_ADAPT, .from_y = true)),
};

const family rearrange_family = {"rearrange", workloads, COUNT_OF(workloads)};
