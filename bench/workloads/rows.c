// Softmax, row reductions and norms, forward and backward.
#include "base/numbers.h"
#include "base/outcome.h"
#include "workloads/stage.h"

#include <math.h>
#include <stdlib.h>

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

typedef struct row_work {
    stage *on;
    bool is_second_kind; // Max rather than sum, sub rather than add, RMS rather than layer norm.
    operand *x, *gradient, *y;
    operand *values;
    int64_t *occupied_rows; // The block row of each slice.
    operand *weight, *bias, *grad_weight, *grad_bias;
} row_work;

// The stored elements of a row: for (row_walk at = walk(on, where); step(&at);)
typedef struct row_walk {
    const blksp_layout_info *info;
    int64_t row_in_block, place, end; // A place counts the columns of all blocks in order.
    int64_t index, column;
} row_walk;

static row_walk walk(const stage *on, position where) {
    const blksp_layout_info *info = blksp_layout_get_info(on->layout);
    int64_t block = info->shape.block;
    const int32_t *offsets = info->row_offsets + where.batch * info->block_rows + where.row / block;
    return (row_walk){info, where.row % block, offsets[0] * block, offsets[1] * block, 0, 0};
}

static bool step(row_walk *at) {
    if (at->place == at->end)
        return false;
    int64_t size = at->info->shape.block, block = at->place / size, within = at->place % size;
    at->index = (block * size + at->row_in_block) * size + within;
    at->column = at->info->column_indices[block] * size + within;
    at->place++;
    return at->column < at->info->shape.columns;
}

// `magnitude` bounds the terms that the value is summed from.
static expectation near(const row_work *w, double value, double magnitude) {
    float_limits stored = dtype_limits(w->on->dtype);
    double epsilon = fmin(stored.epsilon, dtype_limits(BLKSP_F32).epsilon);
    return (expectation){value, stored.epsilon * (fabs(value) + stored.smallest_normal) +
                                    ROUNDINGS * epsilon * magnitude};
}

static operand *new_matrix(stage *on) {
    return stage_compressed(on, on->dtype, on->layout);
}

// Times a call that reads or writes `passes` matrices.
static bool measure(const row_work *w, bool (*enqueue)(const void *), int passes,
                    const operand *output, expectation (*expect)(const void *, position)) {
    double bytes = passes * (double)operand_bytes(w->x ? w->x : w->y);
    int64_t samples =
        smaller(MOST_ROW_SAMPLES, 1 + SAMPLED_COLUMNS / larger(w->on->shape.columns, 1));
    return stage_measure(
        w->on,
        (transfer){
            w->on->workload->name, {enqueue, w}, bytes, output, {expect, w, samples, false}});
}

static bool make_matrices(row_work *w, bool with_gradient) {
    w->x = stage_random(w->on, new_matrix(w->on));
    w->y = w->x ? new_matrix(w->on) : NULL;
    if (w->y && with_gradient)
        w->gradient = stage_random(w->on, new_matrix(w->on));
    return with_gradient ? w->gradient : w->y;
}

static bool enqueue_softmax(const void *user) {
    const row_work *w = user;
    return succeeded(blksp_softmax(w->on->context, SCALE, &w->x->tensor, &w->y->tensor, NULL));
}

static expectation expect_softmax(const void *user, position where) {
    const row_work *w = user;
    double sum = 0;
    for (row_walk at = walk(w->on, where); step(&at);)
        sum += exp(SCALE * operand_value(w->x, at.index));
    double value = exp(SCALE * value_at(w->x, where)) / sum;
    return near(w, value, value);
}

static bool measure_softmax(stage *on) {
    row_work w = {.on = on};
    return make_matrices(&w, false) && measure(&w, enqueue_softmax, 2, w.y, expect_softmax);
}

static bool enqueue_softmax_backward(const void *user) {
    const row_work *w = user;
    return succeeded(blksp_softmax_backward(w->on->context, SCALE, &w->x->tensor,
                                            &w->gradient->tensor, &w->y->tensor));
}

static expectation expect_softmax_backward(const void *user, position where) {
    const row_work *w = user;
    double own = value_at(w->gradient, where), sum = 0, magnitude = fabs(own);
    for (row_walk at = walk(w->on, where); step(&at);) {
        double term = operand_value(w->x, at.index) * operand_value(w->gradient, at.index);
        sum += term;
        magnitude += fabs(term);
    }
    double factor = SCALE * value_at(w->x, where);
    return near(w, factor * (own - sum), fabs(factor) * magnitude);
}

static bool measure_softmax_backward(stage *on) {
    row_work w = {.on = on};
    return make_matrices(&w, true) &&
           measure(&w, enqueue_softmax_backward, 3, w.y, expect_softmax_backward);
}

static double row_maximum(const row_work *w, position where, int *ties) {
    double maximum = -INFINITY;
    for (row_walk at = walk(w->on, where); step(&at);) {
        double value = operand_value(w->x, at.index);
        *ties = value > maximum ? 1 : *ties + (value == maximum);
        maximum = fmax(maximum, value);
    }
    return maximum;
}

static bool enqueue_reduction(const void *user) {
    const row_work *w = user;
    return succeeded((w->is_second_kind ? blksp_row_max : blksp_row_sum)(
        w->on->context, &w->x->tensor, &w->values->tensor));
}

static expectation expect_reduction(const void *user, position slice) {
    const row_work *w = user;
    const blksp_layout_info *info = blksp_layout_get_info(w->on->layout);
    int64_t block_row = w->occupied_rows[slice.batch];
    position where = {block_row / info->block_rows,
                      block_row % info->block_rows * info->shape.block + slice.row, 0};
    int ties = 0;
    if (w->is_second_kind)
        return (expectation){where.row < info->shape.rows ? row_maximum(w, where, &ties) : 0, 0};
    double sum = 0, magnitude = 0;
    for (row_walk at = walk(w->on, where); step(&at);) {
        sum += operand_value(w->x, at.index);
        magnitude += fabs(operand_value(w->x, at.index));
    }
    return near(w, sum, magnitude);
}

static bool measure_reduction(stage *on, bool is_max) {
    row_work w = {.on = on, .is_second_kind = is_max};
    int64_t slices = blksp_layout_occupied_row_count(on->layout);
    w.x = stage_random(on, new_matrix(on));
    w.values = w.x ? stage_dense(on, on->dtype, slices, on->shape.block, 1) : NULL;
    w.occupied_rows = w.values ? allocate((size_t)slices, sizeof(int64_t)) : NULL;
    bool ok =
        w.occupied_rows &&
        succeeded(blksp_layout_to_occupied_rows(on->layout, w.occupied_rows, (size_t)slices)) &&
        measure(&w, enqueue_reduction, 1, w.values, expect_reduction);
    free(w.occupied_rows);
    return ok;
}

static bool measure_row_sum(stage *on) {
    return measure_reduction(on, false);
}

static bool measure_row_max(stage *on) {
    return measure_reduction(on, true);
}

static bool make_vector(row_work *w) {
    stage *on = w->on;
    w->values = stage_random(on, stage_dense(on, on->dtype, on->shape.batch, on->shape.rows, 1));
    return w->values;
}

static double value_of_row(const row_work *w, position where) {
    return value_at(w->values, (position){where.batch, where.row, 0});
}

static bool enqueue_addition(const void *user) {
    const row_work *w = user;
    if (!w->x)
        return succeeded(blksp_row_sum_backward(w->on->context, &w->values->tensor, &w->y->tensor));
    return succeeded((w->is_second_kind ? blksp_row_sub : blksp_row_add)(
        w->on->context, &w->x->tensor, &w->values->tensor, &w->y->tensor));
}

static expectation expect_addition(const void *user, position where) {
    const row_work *w = user;
    double addend = (w->is_second_kind ? -1 : 1) * value_of_row(w, where);
    return near(w, (w->x ? value_at(w->x, where) : 0) + addend, 0);
}

static bool measure_addition(stage *on, bool subtracts) {
    row_work w = {.on = on, .is_second_kind = subtracts};
    return make_matrices(&w, false) && make_vector(&w) &&
           measure(&w, enqueue_addition, 2, w.y, expect_addition);
}

static bool measure_row_add(stage *on) {
    return measure_addition(on, false);
}

static bool measure_row_sub(stage *on) {
    return measure_addition(on, true);
}

static bool measure_row_sum_backward(stage *on) {
    row_work w = {.on = on, .y = new_matrix(on)};
    return w.y && make_vector(&w) && measure(&w, enqueue_addition, 1, w.y, expect_addition);
}

static bool enqueue_max_backward(const void *user) {
    const row_work *w = user;
    return succeeded(
        blksp_row_max_backward(w->on->context, &w->x->tensor, &w->values->tensor, &w->y->tensor));
}

static expectation expect_max_backward(const void *user, position where) {
    const row_work *w = user;
    int ties = 0;
    bool is_maximum = row_maximum(w, where, &ties) == value_at(w->x, where);
    double value = is_maximum ? value_of_row(w, where) / ties : 0;
    return near(w, value, fabs(value));
}

static bool measure_row_max_backward(stage *on) {
    row_work w = {.on = on};
    return make_matrices(&w, false) && make_vector(&w) &&
           measure(&w, enqueue_max_backward, 2, w.y, expect_max_backward);
}

static blksp_tensor as_rank_1(const operand *row) {
    return (blksp_tensor){.buffer = row->tensor.buffer,
                          .dtype = row->tensor.dtype,
                          .rank = 1,
                          .shape = {row->shape.columns},
                          .strides = {1}};
}

static operand *new_row(stage *on) {
    return stage_dense(on, on->dtype, 1, 1, on->shape.columns);
}

typedef struct moments {
    double mean, deviation;
} moments;

static moments row_moments(const row_work *w, position where) {
    double sum = 0, squares = 0, columns = (double)w->on->shape.columns;
    for (row_walk at = walk(w->on, where); step(&at);) {
        double value = operand_value(w->x, at.index);
        sum += value;
        squares += value * value;
    }
    double mean = w->is_second_kind ? 0 : sum / columns;
    return (moments){mean, sqrt(squares / columns - mean * mean + EPSILON)};
}

static double standardised(moments of_row, double x) {
    return (x - of_row.mean) / of_row.deviation;
}

static bool enqueue_norm(const void *user) {
    const row_work *w = user;
    blksp_tensor weight = as_rank_1(w->weight), bias = as_rank_1(w->bias);
    return succeeded((w->is_second_kind ? blksp_rms_norm : blksp_layer_norm)(
        w->on->context, EPSILON, &w->x->tensor, &weight, &bias, &w->y->tensor));
}

static expectation expect_norm(const void *user, position where) {
    const row_work *w = user;
    double z = standardised(row_moments(w, where), value_at(w->x, where));
    double weight = operand_value(w->weight, where.column);
    return near(w, z * weight + operand_value(w->bias, where.column), (1 + fabs(z)) * fabs(weight));
}

static bool measure_norm(stage *on, bool is_rms) {
    row_work w = {.on = on, .is_second_kind = is_rms, .weight = stage_random(on, new_row(on))};
    w.bias = w.weight ? stage_random(on, new_row(on)) : NULL;
    return w.bias && make_matrices(&w, false) && measure(&w, enqueue_norm, 2, w.y, expect_norm);
}

static bool measure_layer_norm(stage *on) {
    return measure_norm(on, false);
}

static bool measure_rms_norm(stage *on) {
    return measure_norm(on, true);
}

static bool enqueue_norm_backward(const void *user) {
    const row_work *w = user;
    blksp_tensor weight = as_rank_1(w->weight), of_weight = as_rank_1(w->grad_weight);
    blksp_tensor of_bias = as_rank_1(w->grad_bias);
    return succeeded((w->is_second_kind ? blksp_rms_norm_backward : blksp_layer_norm_backward)(
        w->on->context, EPSILON, &w->x->tensor, &weight, &w->gradient->tensor, &w->y->tensor,
        &of_weight, &of_bias));
}

static expectation expect_grad_x(const void *user, position where) {
    const row_work *w = user;
    moments of_row = row_moments(w, where);
    double own_z = standardised(of_row, value_at(w->x, where));
    double value = value_at(w->gradient, where) * operand_value(w->weight, where.column);
    double magnitude = fabs(value), share = 1 / (double)w->on->shape.columns;
    for (row_walk at = walk(w->on, where); step(&at);) {
        double h = operand_value(w->gradient, at.index) * operand_value(w->weight, at.column);
        double z = standardised(of_row, operand_value(w->x, at.index));
        value -= share * h * (!w->is_second_kind + own_z * z);
        magnitude += share * fabs(h) * (1 + fabs(own_z)) * (1 + fabs(z));
    }
    return near(w, value / of_row.deviation, magnitude / of_row.deviation);
}

static expectation expect_grad_weight(const void *user, position where) {
    const row_work *w = user;
    double sum = 0, magnitude = 0;
    for (where.batch = 0; where.batch < w->on->shape.batch; where.batch++) {
        for (where.row = 0; where.row < w->on->shape.rows; where.row++) {
            double gradient = value_at(w->gradient, where);
            if (gradient == 0)
                continue;
            double z = standardised(row_moments(w, where), value_at(w->x, where));
            sum += gradient * z;
            magnitude += fabs(gradient) * (1 + fabs(z));
        }
    }
    return near(w, sum, magnitude);
}

// The sums down the columns read both inputs a second time.
static bool measure_norm_backward(stage *on, bool is_rms) {
    row_work w = {.on = on, .is_second_kind = is_rms, .weight = stage_random(on, new_row(on))};
    w.grad_weight = w.weight ? new_row(on) : NULL;
    w.grad_bias = w.grad_weight ? new_row(on) : NULL;
    accuracy of_weight;
    return w.grad_bias && make_matrices(&w, true) &&
           measure(&w, enqueue_norm_backward, 5, w.y, expect_grad_x) &&
           verify(on->session, w.grad_weight,
                  (reference){expect_grad_weight, &w, COLUMN_SAMPLES, false}, &of_weight);
}

static bool measure_layer_norm_backward(stage *on) {
    return measure_norm_backward(on, false);
}

static bool measure_rms_norm_backward(stage *on) {
    return measure_norm_backward(on, true);
}

STAGED(softmax)
STAGED(softmax_backward)
STAGED(row_sum)
STAGED(row_sum_backward)
STAGED(row_max)
STAGED(row_max_backward)
STAGED(row_add)
STAGED(row_sub)
STAGED(layer_norm)
STAGED(layer_norm_backward)
STAGED(rms_norm)
STAGED(rms_norm_backward)

static const workload workloads[] = {
    {"softmax", run_softmax, STANDARD_TENSOR},
    {"softmax-bwd", run_softmax_backward, STANDARD_TENSOR},
    {"softmax-long", run_softmax, .batch = 1, .m = 64, .n = 1 << 20, .block = 64,
     .dtype = BLKSP_F32, .pattern = {.kind = PATTERN_RANDOM, .density = 0.9}},
    {"row_sum", run_row_sum, STANDARD_TENSOR},
    {"row_sum-bwd", run_row_sum_backward, STANDARD_TENSOR},
    {"row_max", run_row_max, STANDARD_TENSOR},
    {"row_max-bwd", run_row_max_backward, STANDARD_TENSOR},
    {"row_add", run_row_add, STANDARD_TENSOR},
    {"row_sub", run_row_sub, STANDARD_TENSOR},
    {"layer_norm", run_layer_norm, STANDARD_TENSOR},
    {"layer_norm-bwd", run_layer_norm_backward, STANDARD_TENSOR},
    {"rms_norm", run_rms_norm, STANDARD_TENSOR},
    {"rms_norm-bwd", run_rms_norm_backward, STANDARD_TENSOR},
};

const family rows_family = {"rows", workloads, COUNT_OF(workloads)};
