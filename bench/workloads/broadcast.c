// The outer sum and difference of two vectors.
#include "reference/broadcast.h"

#include "base/numbers.h"
#include "base/outcome.h"
#include "workloads/stage.h"

enum {
    SUM_SAMPLES = 512 // Each reads a whole row or column.
};

// A vector's operand has a row for each batch.
typedef struct outer_sum {
    blksp_context *context;
    double sign; // Of y, or 0 for the backward.
    operand *matrix, *x, *y;
    line *line;
} outer_sum;

static bool enqueue(const void *user) {
    const outer_sum *o = user;
    blksp_tensor x = operand_as_vector(o->x, 2), y = operand_as_vector(o->y, 2);
    if (o->sign == 0)
        return succeeded(blksp_broadcast_add_backward(o->context, &o->matrix->tensor, &x, &y));
    return succeeded((o->sign > 0 ? blksp_broadcast_add : blksp_broadcast_sub)(o->context, &x, &y,
                                                                               &o->matrix->tensor));
}

static expectation expect_outer_sum(const void *user, position at) {
    const outer_sum *o = user;
    double x = value_at(o->x, (position){0, at.batch, at.row});
    double y = value_at(o->y, (position){0, at.batch, at.column}), value;
    ref_broadcast(&(ref_pattern){1, 1, .columns = 1}, &x, &y, o->sign, &value);
    return rounded_once(o->x->tensor.dtype, value, 0);
}

static expectation expect_line_sum(const outer_sum *o, position at, int axis) {
    line_select(o->line, o->matrix, (position){at.row, at.column, at.column}, axis);
    blksp_dtype dtype = o->x->tensor.dtype;
    double magnitude, sum = line_sum(o->line, o->matrix, &magnitude);
    return rounded_once(dtype, sum, (double)o->line->count * sum_epsilon(dtype) * magnitude);
}

static expectation expect_grad_x(const void *user, position at) {
    return expect_line_sum(user, at, 2);
}

static expectation expect_grad_y(const void *user, position at) {
    return expect_line_sum(user, at, 1);
}

static bool measure(stage *on) {
    outer_sum o = {on->context, *(const double *)on->workload->details, .line = &on->line};
    o.matrix = stage_sparse(on);
    o.x = stage_dense(on, on->dtype, 1, on->shape.batch, on->shape.rows);
    o.y = stage_dense(on, on->dtype, 1, on->shape.batch, on->shape.columns);
    call timed = {enqueue, &o};
    double bytes = (double)operand_bytes(o.matrix);
    if (o.sign != 0) {
        stage_random(on, o.x);
        stage_random(on, o.y);
        reference expected = {.at = expect_outer_sum, .user = &o};
        return stage_measure(on, (transfer){"broadcast_outer", timed, bytes, o.matrix, expected});
    }
    stage_random(on, o.matrix);
    reference of_x = {expect_grad_x, &o, .samples = SUM_SAMPLES};
    reference of_y = {expect_grad_y, &o, .samples = SUM_SAMPLES};
    accuracy found;
    return stage_measure(on, (transfer){"broadcast_tile_sums", timed, bytes, o.y, of_y}) &&
           verify(on->session, o.x, of_x, &found);
}

static const workload workloads[] = {
    STAGED("broadcast_add", measure, &(const double){1}),
    STAGED("broadcast_sub", measure, &(const double){-1}),
    STAGED("broadcast_add-bwd", measure, &(const double){0}),
};

const family broadcast_family = {"broadcast", workloads, COUNT_OF(workloads)};
