// Softmax, row reductions and norms, forward and backward.
#include "reference/rows.h"

#include "base/numbers.h"
#include "base/outcome.h"
#include "workloads/stage.h"

#include <math.h>

#define SCALE 0.5
#define EPSILON 1e-5

enum {
    // Each sample reads a whole row, or for a weight's gradient every row of a column.
    MOST_ROW_SAMPLES = 8192,
    SAMPLED_COLUMNS = 1 << 26,
    COLUMN_SAMPLES = 3,
    // No sum of the library's passes a term through more roundings.
    ROUNDINGS = 256
};

// The line's arrays. The last two take results that are not looked at.
enum {
    X,
    GRADIENT,
    WEIGHT,
    RESULT,
    GRAD_WEIGHT,
    GRAD_BIAS
};

typedef enum operation {
    SOFTMAX,
    SOFTMAX_BACKWARD,
    SUM,
    SUM_BACKWARD,
    MAX,
    MAX_BACKWARD,
    ADD,
    SUB,
    LAYER_NORM,
    RMS_NORM,
    LAYER_NORM_BACKWARD,
    RMS_NORM_BACKWARD
} operation;

typedef struct row_work {
    stage *on;
    line *row;
    operation kind;
    operand *x, *gradient, *y;
    operand *values;        // One for each row, as an input.
    int64_t *occupied_rows; // The block row of each slice of a reduction.
    operand *weight, *bias; // In a backward, `bias` takes its gradient.
    operand *grad_weight;
} row_work;

static bool is_layer_norm(const row_work *w) {
    return w->kind == LAYER_NORM || w->kind == LAYER_NORM_BACKWARD;
}

static blksp_status call_norm(const row_work *w) {
    blksp_tensor weight = operand_as_vector(w->weight, 1), bias = operand_as_vector(w->bias, 1);
    if (!w->gradient)
        return (is_layer_norm(w) ? blksp_layer_norm : blksp_rms_norm)(
            w->on->context, EPSILON, &w->x->tensor, &weight, &bias, &w->y->tensor);
    blksp_tensor grad_weight = operand_as_vector(w->grad_weight, 1);
    return (is_layer_norm(w) ? blksp_layer_norm_backward : blksp_rms_norm_backward)(
        w->on->context, EPSILON, &w->x->tensor, &weight, &w->gradient->tensor, &w->y->tensor,
        &grad_weight, &bias);
}

static bool enqueue(const void *user) {
    const row_work *w = user;
    blksp_context *context = w->on->context;
    const blksp_tensor *x = &w->x->tensor, *y = &w->y->tensor;
    switch (w->kind) {
    case SOFTMAX:
        return succeeded(blksp_softmax(context, SCALE, x, y, NULL));
    case SOFTMAX_BACKWARD:
        return succeeded(blksp_softmax_backward(context, SCALE, x, &w->gradient->tensor, y));
    case SUM:
    case MAX:
        return succeeded((w->kind == SUM ? blksp_row_sum : blksp_row_max)(context, x, y));
    case SUM_BACKWARD:
        return succeeded(blksp_row_sum_backward(context, &w->values->tensor, y));
    case MAX_BACKWARD:
        return succeeded(blksp_row_max_backward(context, x, &w->values->tensor, y));
    case ADD:
    case SUB:
        return succeeded(
            (w->kind == ADD ? blksp_row_add : blksp_row_sub)(context, x, &w->values->tensor, y));
    default:
        return succeeded(call_norm(w));
    }
}

// `magnitude` bounds the terms that the value is summed from.
static expectation near(const row_work *w, double value, double magnitude) {
    return rounded_once(w->on->dtype, value, ROUNDINGS * sum_epsilon(w->on->dtype) * magnitude);
}

static line *read_row(const row_work *w, position at) {
    line_select(w->row, w->x, at, 2);
    if (w->kind != SUM_BACKWARD)
        line_read(w->row, w->x, X);
    if (w->gradient)
        line_read(w->row, w->gradient, GRADIENT);
    return w->row;
}

static expectation expect_softmax(const void *user, position at) {
    const row_work *w = user;
    const line *row = read_row(w, at);
    double *x = row->arrays[X], *gradient = row->arrays[GRADIENT], *y = row->arrays[RESULT];
    if (w->kind == SOFTMAX) {
        ref_softmax(&row->pattern, SCALE, false, x, y);
        return near(w, y[row->own], y[row->own]);
    }
    ref_softmax_backward(&row->pattern, SCALE, x, gradient, y);
    double magnitude = fabs(gradient[row->own]);
    for (int64_t i = 0; i < row->count; i++)
        magnitude += fabs(x[i] * gradient[i]);
    return near(w, y[row->own], fabs(SCALE * x[row->own]) * magnitude);
}

static expectation expect_reduction(const void *user, position slice) {
    const row_work *w = user;
    const blksp_layout_info *info = blksp_layout_get_info(w->on->layout);
    int64_t block_row = w->occupied_rows[slice.batch];
    position at = {block_row / info->block_rows,
                   block_row % info->block_rows * info->shape.block + slice.row, 0};
    if (at.row >= info->shape.rows)
        return (expectation){0, 0};
    double value, magnitude;
    line_select(w->row, w->x, at, 2);
    if (w->kind == MAX) {
        ref_row_max(&w->row->pattern, line_read(w->row, w->x, X), &value);
        return (expectation){value, 0};
    }
    value = line_sum(w->row, w->x, &magnitude);
    return near(w, value, magnitude);
}

// Of the operations that take a value for each row.
static expectation expect_spread(const void *user, position at) {
    const row_work *w = user;
    const line *row = read_row(w, at);
    double value = value_at(w->values, (position){at.batch, at.row, 0}), *y = row->arrays[RESULT];
    const double *x = w->kind == SUM_BACKWARD ? NULL : row->arrays[X];
    if (w->kind == MAX_BACKWARD)
        ref_row_max_backward(&row->pattern, x, &value, y);
    else
        ref_row_add(&row->pattern, x, w->kind == SUB ? -1 : 1, &value, y);
    return near(w, y[row->own], w->kind == MAX_BACKWARD ? fabs(y[row->own]) : 0);
}

static ref_moments moments_of(const row_work *w, const line *row) {
    ref_norm norm = {is_layer_norm(w), .epsilon = EPSILON};
    return ref_row_moments(&row->pattern, &norm, row->arrays[X], 0);
}

static double standardised(ref_moments moments, double x) {
    return (double)((x - moments.mean) / moments.deviation);
}

static expectation expect_norm(const void *user, position at) {
    const row_work *w = user;
    const line *row = read_row(w, at);
    double *x = row->arrays[X], *gradient = row->arrays[GRADIENT], *weight = row->arrays[WEIGHT];
    double *y = row->arrays[RESULT];
    for (int64_t i = 0; i < row->count; i++)
        weight[i] = operand_value(w->weight, row->places[i]);
    ref_moments moments = moments_of(w, row);
    ref_norm norm = {is_layer_norm(w), EPSILON, weight, NULL};
    double own_size = 1 + fabs(standardised(moments, x[row->own]));
    if (!w->gradient) {
        ref_normalise(&row->pattern, &norm, x, y);
        return near(w, y[row->own] + operand_value(w->bias, at.column),
                    own_size * fabs(weight[row->own]));
    }
    ref_normalise_backward(&row->pattern, &norm, x, gradient, y, row->arrays[GRAD_WEIGHT],
                           row->arrays[GRAD_BIAS]);
    double shared = 0;
    for (int64_t i = 0; i < row->count; i++)
        shared += fabs(gradient[i] * weight[i]) * (1 + fabs(standardised(moments, x[i])));
    double magnitude = fabs(gradient[row->own] * weight[row->own]) +
                       own_size * shared / (double)row->pattern.columns;
    return near(w, y[row->own], magnitude / (double)moments.deviation);
}

static expectation expect_grad_weight(const void *user, position at) {
    const row_work *w = user;
    double sum = 0, magnitude = 0;
    for (at.batch = 0; at.batch < w->on->shape.batch; at.batch++) {
        for (at.row = 0; at.row < w->on->shape.rows; at.row++) {
            double gradient = value_at(w->gradient, at);
            if (gradient == 0)
                continue;
            double z = standardised(moments_of(w, read_row(w, at)), value_at(w->x, at));
            sum += gradient * z;
            magnitude += fabs(gradient) * (1 + fabs(z));
        }
    }
    return near(w, sum, magnitude);
}

// With x alone. The backward of a sum has none, and takes that for its result.
static row_work start(stage *on) {
    row_work w = {on, &on->line, *(const operation *)on->workload->details, .x = stage_sparse(on)};
    if (w.kind != SUM_BACKWARD)
        stage_random(on, w.x);
    return w;
}

// Times a call that reads or writes `passes` matrices.
static bool measure(const row_work *w, int passes, expectation (*expect)(const void *, position)) {
    int64_t samples =
        smaller(MOST_ROW_SAMPLES, 1 + SAMPLED_COLUMNS / larger(w->on->shape.columns, 1));
    return stage_measure(w->on, (transfer){.kernel = w->on->workload->name,
                                           .call = {enqueue, w},
                                           .bytes = passes * (double)operand_bytes(w->x),
                                           .output = w->y,
                                           .expected = {expect, w, .samples = samples}});
}

static bool measure_softmax(stage *on) {
    row_work w = start(on);
    w.y = stage_sparse(on);
    if (w.kind == SOFTMAX_BACKWARD)
        w.gradient = stage_random(on, stage_sparse(on));
    return measure(&w, w.gradient ? 3 : 2, expect_softmax);
}

static bool measure_reduction(stage *on) {
    row_work w = start(on);
    int64_t slices = blksp_layout_occupied_row_count(on->layout);
    w.y = stage_dense(on, on->dtype, slices, on->shape.block, 1);
    w.occupied_rows = allocate((size_t)slices, sizeof(int64_t));
    return w.occupied_rows &&
           succeeded(blksp_layout_to_occupied_rows(on->layout, w.occupied_rows, (size_t)slices)) &&
           measure(&w, 1, expect_reduction);
}

static bool measure_spread(stage *on) {
    row_work w = start(on);
    w.y = w.kind == SUM_BACKWARD ? w.x : stage_sparse(on);
    w.values = stage_random(on, stage_dense(on, on->dtype, on->shape.batch, on->shape.rows, 1));
    return measure(&w, w.y == w.x ? 1 : 2, expect_spread);
}

static bool measure_norm(stage *on) {
    row_work w = start(on);
    w.y = stage_sparse(on);
    w.weight = stage_random(on, stage_dense(on, on->dtype, 1, 1, on->shape.columns));
    w.bias = stage_random(on, stage_dense(on, on->dtype, 1, 1, on->shape.columns));
    if (w.kind < LAYER_NORM_BACKWARD)
        return measure(&w, 2, expect_norm);
    w.gradient = stage_random(on, stage_sparse(on));
    w.grad_weight = stage_dense(on, on->dtype, 1, 1, on->shape.columns);
    accuracy of_weight;
    // The sums down the columns read both inputs a second time.
    return measure(&w, 5, expect_norm) &&
           verify(on->session, w.grad_weight,
                  (reference){expect_grad_weight, &w, .samples = COLUMN_SAMPLES}, &of_weight);
}

#define ROWS(name, function, kind) STAGED(name, function, &(const operation){kind})

static const workload workloads[] = {
    ROWS("softmax", measure_softmax, SOFTMAX),
    ROWS("softmax-bwd", measure_softmax, SOFTMAX_BACKWARD),
    {"softmax-long", stage_run, .batch = 1, .m = 64, .n = 1 << 20, .block = 64, .dtype = BLKSP_F32,
     .pattern = {.kind = PATTERN_RANDOM, .density = 0.9}, .measure = measure_softmax,
     .details = &(const operation){SOFTMAX}},
    ROWS("row_sum", measure_reduction, SUM),
    ROWS("row_sum-bwd", measure_spread, SUM_BACKWARD),
    ROWS("row_max", measure_reduction, MAX),
    ROWS("row_max-bwd", measure_spread, MAX_BACKWARD),
    ROWS("row_add", measure_spread, ADD),
    ROWS("row_sub", measure_spread, SUB),
    ROWS("layer_norm", measure_norm, LAYER_NORM),
    ROWS("layer_norm-bwd", measure_norm, LAYER_NORM_BACKWARD),
    ROWS("rms_norm", measure_norm, RMS_NORM),
    ROWS("rms_norm-bwd", measure_norm, RMS_NORM_BACKWARD),
};

const family rows_family = {"rows", workloads, COUNT_OF(workloads)};
