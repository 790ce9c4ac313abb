#include "workloads/linear.h"

#include "base/numbers.h"
#include "base/outcome.h"
#include "workloads/stage.h"

#include <math.h>
#include <stdio.h>

enum {
    SAMPLES = 256 // Each is a long sum.
};

typedef struct layer {
    blksp_context *context;
    operand *x, *weight, *bias, *y; // In a backward pass, y holds its gradient.
    operand *grad_x, *grad_weight, *grad_bias;
} layer;

static const blksp_tensor *tensor_of(const operand *x) {
    return x ? &x->tensor : NULL;
}

static bool enqueue_forward(const void *user) {
    const layer *l = user;
    return succeeded(blksp_linear(l->context, &l->x->tensor, &l->weight->tensor, tensor_of(l->bias),
                                  &l->y->tensor, NULL));
}

static bool enqueue_backward(const void *user) {
    const layer *l = user;
    return succeeded(blksp_linear_backward(
        l->context, &l->x->tensor, &l->weight->tensor, &l->y->tensor, 0, tensor_of(l->grad_x),
        tensor_of(l->grad_weight), tensor_of(l->grad_bias), NULL));
}

typedef struct random_sum {
    double value, squares, terms;
} random_sum;

static void add_term(random_sum *sum, double term) {
    sum->value += term;
    sum->squares += term * term;
    sum->terms += term != 0;
}

// One rounding to the dtype, and a last place of a typical partial sum for each addition.
static expectation expect_sum(random_sum sum, blksp_dtype dtype) {
    double last_place = dtype_limits(dtype == BLKSP_F64 ? dtype : BLKSP_F32).epsilon;
    float_limits limits = dtype_limits(dtype);
    return (expectation){sum.value, (fabs(sum.value) + limits.smallest_normal) * limits.epsilon +
                                        (sum.terms + 1) * last_place * sqrt(sum.squares)};
}

static expectation expect_output(const void *user, position at) {
    const layer *l = user;
    random_sum sum = {0};
    add_term(&sum, value_at(l->bias, (position){0, 0, at.column}));
    for (int64_t k = 0; k < l->x->shape.columns; k++)
        add_term(&sum, value_at(l->x, (position){at.batch, at.row, k}) *
                           value_at(l->weight, (position){0, at.column, k}));
    return expect_sum(sum, l->y->tensor.dtype);
}

// Of the weight if that is wanted, and otherwise of the bias, whose input is always 1.
static expectation expect_gradient(const void *user, position at) {
    const layer *l = user;
    random_sum sum = {0};
    for (int64_t batch = 0; batch < l->y->shape.batch; batch++)
        for (int64_t row = 0; row < l->y->shape.rows; row++)
            add_term(&sum, l->grad_weight ? value_at(l->y, (position){batch, row, at.row}) *
                                                value_at(l->x, (position){batch, row, at.column})
                                          : value_at(l->y, (position){batch, row, at.column}));
    return expect_sum(sum, l->y->tensor.dtype);
}

static bool add_layer(stage *on, int products, layer *l) {
    const workload *w = on->workload;
    blksp_layout **layout = stage_layout(on);
    if (!pattern_layout(w->pattern, (blksp_layout_shape){1, w->n, w->k, w->block},
                        workload_seed(on->session, "weight"), layout))
        return false;
    measurement *m = &on->measurement;
    snprintf(m->kernel, sizeof m->kernel, "linear");
    m->density = block_density(*layout);
    m->flops = 2 * products * m->density * (double)(w->batch * w->m) * (double)(w->n * w->k);
    *l = (layer){.context = on->context};
    l->x = stage_random(on, stage_dense(on, on->dtype, w->batch, w->m, w->k));
    l->weight = stage_random(on, stage_compressed(on, on->dtype, *layout));
    l->y = stage_random(on, stage_dense(on, on->dtype, w->batch, w->m, w->n));
    return l->x && l->weight && l->y && session_has_time_for(on->session, m->flops);
}

// Also times `plain`, which is the layer without its bias.
static bool measure_layer(stage *on, call timed, const layer *plain, const operand *output,
                          reference expected) {
    measurement *m = &on->measurement;
    device_time without_bias;
    if (!time_on_device(on->session, (call){timed.enqueue, plain}, output->tensor.buffer,
                        &without_bias))
        return false;
    add_figure(m, "without_bias_ms", without_bias.median_ms);
    return time_on_device(on->session, timed, output->tensor.buffer, &m->time) &&
           verify(on->session, output, expected, &m->accuracy);
}

static bool measure_forward(stage *on) {
    layer plain;
    if (!add_layer(on, 1, &plain))
        return false;
    layer l = plain;
    l.bias = stage_random(on, stage_dense(on, on->dtype, 1, 1, on->workload->n));
    return l.bias && measure_layer(on, (call){enqueue_forward, &l}, &plain, l.y,
                                   (reference){expect_output, &l, SAMPLES, false});
}

static bool measure_backward(stage *on) {
    const workload *w = on->workload;
    layer plain;
    if (!add_layer(on, 2, &plain))
        return false;
    plain.grad_x = stage_dense(on, on->dtype, w->batch, w->m, w->k);
    plain.grad_weight = stage_compressed(on, on->dtype, plain.weight->layout);
    layer l = plain;
    l.grad_bias = stage_dense(on, on->dtype, 1, 1, w->n);
    return l.grad_x && l.grad_weight && l.grad_bias &&
           measure_layer(on, (call){enqueue_backward, &l}, &plain, l.grad_weight,
                         (reference){expect_gradient, &l, SAMPLES, false});
}

static bool measure_bias_backward(stage *on) {
    const workload *w = on->workload;
    layer l = {.context = on->context};
    l.x = stage_dense(on, on->dtype, w->batch, w->m, 1);
    l.weight = stage_dense(on, on->dtype, 1, w->n, 1);
    l.y = stage_random(on, stage_compressed(on, on->dtype, on->layout));
    l.grad_bias = stage_dense(on, on->dtype, 1, 1, w->n);
    return l.x && l.weight && l.y && l.grad_bias &&
           stage_measure(on, (transfer){"column_sums",
                                        {enqueue_backward, &l},
                                        (double)operand_bytes(l.y),
                                        l.grad_bias,
                                        {expect_gradient, &l, SAMPLES, false}});
}

void run_linear(session *s, const workload *w, const measurement *blank) {
    stage_run(s, w, blank, measure_forward);
}

void run_linear_backward(session *s, const workload *w, const measurement *blank) {
    stage_run(s, w, blank, measure_backward);
}

void run_bias_backward(session *s, const workload *w, const measurement *blank) {
    stage_run(s, w, blank, measure_bias_backward);
}
