// The linear layer: a dense m x k input, a block-sparse n x k weight, and a bias.
#include "base/numbers.h"
#include "base/outcome.h"
#include "check/dot.h"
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
    line *line;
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

// A last place of a typical partial sum for each addition, since the terms are random.
static expectation expect_sum(const layer *l, dot_product sum) {
    blksp_dtype dtype = l->y->tensor.dtype;
    return rounded_once(dtype, sum.sum, sqrt(sum.terms + 1) * sum_epsilon(dtype) * sum.magnitude);
}

static void add(dot_product *total, dot_product part) {
    *total = (dot_product){total->sum + part.sum, total->magnitude + part.magnitude,
                           total->terms + part.terms};
}

static expectation expect_output(const void *user, position at) {
    const layer *l = user;
    double bias = l->bias ? operand_value(l->bias, at.column) : 0;
    dot_product sum = {bias, fabs(bias), 1};
    add(&sum,
        dot_of((factor){l->x, at.batch, at.row, true}, (factor){l->weight, 0, at.column, true}));
    return expect_sum(l, sum);
}

static expectation expect_grad_weight(const void *user, position at) {
    const layer *l = user;
    dot_product sum = {0};
    for (int64_t batch = 0; batch < l->y->shape.batch; batch++)
        add(&sum,
            dot_of((factor){l->y, batch, at.row, false}, (factor){l->x, batch, at.column, false}));
    return expect_sum(l, sum);
}

static expectation expect_grad_bias(const void *user, position at) {
    const layer *l = user;
    dot_product sum = {0};
    for (at.batch = 0; at.batch < l->y->shape.batch; at.batch++) {
        line_select(l->line, l->y, at, 1);
        dot_product part = {.terms = (double)l->line->count};
        part.sum = line_sum(l->line, l->y, &part.magnitude);
        add(&sum, part);
    }
    return expect_sum(l, sum);
}

typedef enum pass {
    WITHOUT_BIAS,
    FORWARD,
    BACKWARD
} pass;

// Times the layer without its bias, and then with it.
static bool measure_layer(stage *on) {
    const workload *w = on->workload;
    pass kind = *(const pass *)w->details;
    blksp_layout *layout;
    if (!pattern_layout(w->pattern, (blksp_layout_shape){1, w->n, w->k, w->block},
                        workload_seed(on->session, "weight"), &layout))
        return false;
    measurement *m = &on->measurement;
    snprintf(m->kernel, sizeof m->kernel, "linear");
    m->density = block_density(layout);
    m->flops =
        (kind == BACKWARD ? 4 : 2) * m->density * (double)(w->batch * w->m) * (double)(w->n * w->k);
    layer l = {.context = on->context};
    l.x = stage_random(on, stage_dense(on, on->dtype, w->batch, w->m, w->k));
    l.weight = stage_random(on, stage_compressed(on, on->dtype, layout));
    l.y = stage_random(on, stage_dense(on, on->dtype, w->batch, w->m, w->n));
    if (kind == BACKWARD) {
        l.grad_x = stage_dense(on, on->dtype, w->batch, w->m, w->k);
        l.grad_weight = stage_compressed(on, on->dtype, layout);
    }
    operand *bias = stage_random(on, stage_dense(on, on->dtype, 1, 1, w->n));
    const operand *output = kind == BACKWARD ? l.grad_weight : l.y;
    call timed = {kind == BACKWARD ? enqueue_backward : enqueue_forward, &l};
    if (on->has_failed || !session_has_time_for(on->session, m->flops) ||
        !time_on_device(on->session, timed, output->tensor.buffer, &m->time))
        return false;
    if (kind != WITHOUT_BIAS) {
        add_figure(m, "without_bias_ms", m->time.median_ms);
        *(kind == BACKWARD ? &l.grad_bias : &l.bias) = bias;
        if (!time_on_device(on->session, timed, output->tensor.buffer, &m->time))
            return false;
    }
    reference expected = {kind == BACKWARD ? expect_grad_weight : expect_output, &l,
                          .samples = SAMPLES};
    return verify(on->session, output, expected, &m->accuracy);
}

// The gradient of the bias alone, from a compressed m x n gradient.
static bool measure_bias_backward(stage *on) {
    const workload *w = on->workload;
    layer l = {.context = on->context, .line = &on->line};
    l.x = stage_dense(on, on->dtype, w->batch, w->m, 1);
    l.weight = stage_dense(on, on->dtype, 1, w->n, 1);
    l.y = stage_random(on, stage_sparse(on));
    l.grad_bias = stage_dense(on, on->dtype, 1, 1, w->n);
    return stage_measure(on, (transfer){"column_sums",
                                        {enqueue_backward, &l},
                                        (double)operand_bytes(l.y),
                                        l.grad_bias,
                                        {expect_grad_bias, &l, .samples = SAMPLES}});
}

// The product of weights-b64-d10.
#define LAYER(name, kind_of_pass)                                                \
    {                                                                            \
        name, stage_run, 1, 4096, 8192, 8192, 64, BLKSP_BF16,                    \
            {.kind = PATTERN_RANDOM, .density = 0.1}, .measure = measure_layer,  \
                                                      .details = &(const pass) { \
            kind_of_pass                                                         \
        }                                                                        \
    }

static const workload workloads[] = {
    LAYER("linear", FORWARD),
    LAYER("linear-no-bias", WITHOUT_BIAS),
    LAYER("linear-bwd", BACKWARD),
    {"linear-bias-bwd", stage_run, .batch = 4, .m = 8192, .n = 8192, .block = 64,
     .dtype = BLKSP_BF16, .pattern = {.kind = PATTERN_RANDOM, .density = 1},
     .measure = measure_bias_backward},
};

const family linear_family = {"linear", workloads, COUNT_OF(workloads)};
