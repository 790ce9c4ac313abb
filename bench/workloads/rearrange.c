// Transposing, repeating, splitting, merging and reblocking. Each is timed from x to y, or back.
#include "base/numbers.h"
#include "base/outcome.h"
#include "workloads/stage.h"

#include <math.h>

enum {
    PARTS = 4,
    COPIES = 2,
    MANY_COPIES = 64
};

typedef struct rearrangement rearrangement;

typedef struct method {
    const char *kernel;
    blksp_status (*enqueue)(const rearrangement *r, const blksp_tensor *input,
                            const blksp_tensor *output);
    expectation (*expect)(const void *rearrangement, position at);
} method;

struct rearrangement {
    const method *method;
    blksp_context *context;
    const operand *input, *output;
};

static bool enqueue(const void *user) {
    const rearrangement *r = user;
    return succeeded(r->method->enqueue(r, &r->input->tensor, &r->output->tensor));
}

static bool measure(stage *on, method how, blksp_layout *from, blksp_layout *to) {
    rearrangement r = {.method = &how, .context = on->context};
    r.input = stage_random(on, stage_compressed(on, on->dtype, from));
    r.output = r.input ? stage_compressed(on, on->dtype, to) : NULL;
    if (!r.output)
        return false;
    size_t bytes = operand_bytes(r.input) + operand_bytes(r.output);
    return stage_measure(on, (transfer){.kernel = how.kernel,
                                        .call = {enqueue, &r},
                                        .bytes = (double)bytes,
                                        .output = r.output,
                                        .expected = {.at = how.expect, .user = &r}});
}

static expectation copy_of(const rearrangement *r, int64_t batch, int64_t row, int64_t column) {
    return (expectation){value_at(r->input, (position){batch, row, column}), 0};
}

static blksp_status transpose(const rearrangement *r, const blksp_tensor *x,
                              const blksp_tensor *y) {
    return blksp_transpose(r->context, x, y);
}

static expectation expect_transposed(const void *r, position at) {
    return copy_of(r, at.batch, at.column, at.row);
}

static bool measure_transpose(stage *on) {
    blksp_layout **y = stage_layout(on);
    return succeeded(blksp_layout_transpose(on->layout, y)) &&
           measure(on, (method){"transpose", transpose, expect_transposed}, on->layout, *y);
}

static blksp_status adapt(const rearrangement *r, const blksp_tensor *x, const blksp_tensor *y) {
    return blksp_adapt_layout(r->context, x, y);
}

static expectation expect_same(const void *r, position at) {
    return copy_of(r, at.batch, at.row, at.column);
}

static bool measure_adapting(stage *on, bool backward) {
    blksp_layout **y = stage_layout(on);
    return succeeded(blksp_layout_adapt(on->layout, (int)larger(4, on->shape.block / 2), y)) &&
           measure(on, (method){"adapt_layout", adapt, expect_same}, backward ? *y : on->layout,
                   backward ? on->layout : *y);
}

static bool measure_adapt_layout(stage *on) {
    return measure_adapting(on, false);
}

static bool measure_adapt_layout_backward(stage *on) {
    return measure_adapting(on, true);
}

// PARTS, or fewer for columns that do not divide by it.
static int64_t part_count(int64_t columns) {
    return smaller(PARTS, columns & -columns);
}

static blksp_status split(const rearrangement *r, const blksp_tensor *x, const blksp_tensor *y) {
    return blksp_split(r->context, x, 2, part_count(r->input->shape.columns), y);
}

static expectation expect_part(const void *user, position at) {
    const rearrangement *r = user;
    int64_t parts = part_count(r->input->shape.columns);
    return copy_of(r, at.batch / parts, at.row,
                   at.batch % parts * r->output->shape.columns + at.column);
}

static bool measure_split(stage *on) {
    blksp_layout **y = stage_layout(on);
    return succeeded(blksp_layout_split(on->layout, 2, part_count(on->shape.columns), y)) &&
           measure(on, (method){"split", split, expect_part}, on->layout, *y);
}

static blksp_status merge(const rearrangement *r, const blksp_tensor *x, const blksp_tensor *y) {
    return blksp_merge(r->context, x, 2, part_count(r->output->shape.columns), y);
}

static expectation expect_merged(const void *user, position at) {
    const rearrangement *r = user;
    int64_t parts = part_count(r->output->shape.columns), width = r->input->shape.columns;
    return copy_of(r, at.batch * parts + at.column / width, at.row, at.column % width);
}

static bool measure_merge(stage *on) {
    blksp_layout **x = stage_layout(on);
    return succeeded(blksp_layout_split(on->layout, 2, part_count(on->shape.columns), x)) &&
           measure(on, (method){"merge", merge, expect_merged}, *x, on->layout);
}

static blksp_status repeat(const rearrangement *r, const blksp_tensor *x, const blksp_tensor *y) {
    return blksp_repeat(r->context, x, (const int64_t[]){COPIES, 1, 1}, y);
}

static expectation expect_tiled(const void *user, position at) {
    const rearrangement *r = user;
    return copy_of(r, at.batch % r->input->shape.batch, at.row, at.column);
}

static bool measure_repeat(stage *on) {
    blksp_layout **y = stage_layout(on);
    return succeeded(blksp_layout_repeat(on->layout, (const int64_t[]){COPIES, 1, 1}, NULL, y)) &&
           measure(on, (method){"repeat", repeat, expect_tiled}, on->layout, *y);
}

static blksp_status interleave(const rearrangement *r, const blksp_tensor *x,
                               const blksp_tensor *y) {
    return blksp_repeat_interleave(r->context, x, COPIES, y);
}

static expectation expect_interleaved(const void *r, position at) {
    return copy_of(r, at.batch / COPIES, at.row, at.column);
}

static bool measure_repeat_interleave(stage *on) {
    blksp_layout **y = stage_layout(on);
    return succeeded(blksp_layout_repeat_interleave(on->layout, COPIES, NULL, y)) &&
           measure(on, (method){"repeat_interleave", interleave, expect_interleaved}, on->layout,
                   *y);
}

static int64_t copies_summed(const rearrangement *r) {
    return r->input->shape.batch / r->output->shape.batch;
}

// Each addition rounds in f32 or f64, and the result once more in its own dtype.
static expectation sum_of_batches(const rearrangement *r, position first, int64_t step) {
    double sum = 0, magnitude = 0;
    for (int64_t i = 0; i < copies_summed(r); i++) {
        double value = copy_of(r, first.batch + i * step, first.row, first.column).value;
        sum += value;
        magnitude += fabs(value);
    }
    blksp_dtype dtype = r->output->tensor.dtype;
    float_limits own = dtype_limits(dtype),
                 sums = dtype_limits(dtype == BLKSP_F64 ? dtype : BLKSP_F32);
    return (expectation){sum, (double)copies_summed(r) * sums.epsilon * magnitude +
                                  own.epsilon * fmax(fabs(sum), own.smallest_normal)};
}

static blksp_status repeat_backward(const rearrangement *r, const blksp_tensor *grad_y,
                                    const blksp_tensor *grad_x) {
    return blksp_repeat_backward(r->context, grad_y, (const int64_t[]){copies_summed(r), 1, 1},
                                 grad_x);
}

static expectation expect_tiled_sum(const void *user, position at) {
    const rearrangement *r = user;
    return sum_of_batches(r, at, r->output->shape.batch);
}

static bool measure_sum(stage *on, int64_t copies) {
    blksp_layout **y = stage_layout(on);
    return succeeded(blksp_layout_repeat(on->layout, (const int64_t[]){copies, 1, 1}, NULL, y)) &&
           measure(on, (method){"repeat_backward", repeat_backward, expect_tiled_sum}, *y,
                   on->layout);
}

static bool measure_repeat_backward(stage *on) {
    return measure_sum(on, COPIES);
}

static bool measure_many_copies_backward(stage *on) {
    return measure_sum(on, MANY_COPIES);
}

static blksp_status interleave_backward(const rearrangement *r, const blksp_tensor *grad_y,
                                        const blksp_tensor *grad_x) {
    return blksp_repeat_interleave_backward(r->context, grad_y, COPIES, grad_x);
}

static expectation expect_interleaved_sum(const void *r, position at) {
    at.batch *= COPIES;
    return sum_of_batches(r, at, 1);
}

static bool measure_interleave_backward(stage *on) {
    blksp_layout **y = stage_layout(on);
    method how = {"interleave_backward", interleave_backward, expect_interleaved_sum};
    return succeeded(blksp_layout_repeat_interleave(on->layout, COPIES, NULL, y)) &&
           measure(on, how, *y, on->layout);
}

STAGED(transpose)
STAGED(repeat)
STAGED(repeat_backward)
STAGED(many_copies_backward)
STAGED(repeat_interleave)
STAGED(interleave_backward)
STAGED(split)
STAGED(merge)
STAGED(adapt_layout)
STAGED(adapt_layout_backward)

static const workload workloads[] = {
    {"transpose", run_transpose, STANDARD_TENSOR},
    {"repeat", run_repeat, STANDARD_TENSOR},
    {"repeat-bwd", run_repeat_backward, STANDARD_TENSOR},
    {"repeat-many-bwd", run_many_copies_backward, .batch = 1, .m = 1024, .n = 1024, .block = 64,
     .dtype = BLKSP_F32, .pattern = {.kind = PATTERN_RANDOM, .density = 0.5}},
    {"repeat_interleave", run_repeat_interleave, STANDARD_TENSOR},
    {"repeat_interleave-bwd", run_interleave_backward, STANDARD_TENSOR},
    {"split", run_split, STANDARD_TENSOR},
    {"merge", run_merge, STANDARD_TENSOR},
    {"adapt_layout", run_adapt_layout, STANDARD_TENSOR},
    {"adapt_layout-bwd", run_adapt_layout_backward, STANDARD_TENSOR},
};

const family rearrange_family = {"rearrange", workloads, COUNT_OF(workloads)};
