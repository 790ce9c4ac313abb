// Element-wise operations, dropout and the linear layer, forward and backward.
#include "base/numbers.h"
#include "base/outcome.h"
#include "workloads/linear.h"
#include "workloads/stage.h"

#include <math.h>
#include <string.h>

#define FACTOR (-0.25)
#define DROPOUT_PROBABILITY 0.1

enum {
    DROPOUT_SAMPLES = 4096
};

typedef enum operation {
    SCALE,
    ADD,
    SUB,
    ADD_SCALED,
    MUL,
    DIV,
    EXP,
    RELU, // The activations, in the order of blksp_activation.
    GELU,
    GELU_TANH,
    SILU,
    DROPOUT
} operation;

// A workload's name is one of these, then any of "-bwd", "-dense" and "-mixed".
static const char *const operation_names[] = {"scale", "add",       "sub",  "add_scaled",
                                              "mul",   "div",       "exp",  "relu",
                                              "gelu",  "gelu_tanh", "silu", "dropout"};

typedef struct mapping {
    blksp_context *context;
    operation kind;
    bool backward;
    operand *a, *b, *grad_y;
    operand *result, *grad_a; // Of two gradients, that of b is the result, which is checked.
    int64_t *samples, *dropped;
} mapping;

static blksp_activation activation_of(operation kind) {
    return (blksp_activation)(BLKSP_RELU + kind - RELU);
}

static bool enqueue_forward(const void *user) {
    const mapping *m = user;
    const blksp_tensor *a = &m->a->tensor, *b = &m->b->tensor, *y = &m->result->tensor;
    switch (m->kind) {
    case SCALE:
        return succeeded(blksp_scale(m->context, FACTOR, a, y));
    case ADD:
        return succeeded(blksp_add(m->context, a, b, y));
    case SUB:
        return succeeded(blksp_sub(m->context, a, b, y));
    case ADD_SCALED:
        return succeeded(blksp_add_scaled(m->context, 1, a, FACTOR, b, y));
    case MUL:
        return succeeded(blksp_mul(m->context, a, b, y));
    case DIV:
        return succeeded(blksp_div(m->context, a, b, y));
    case EXP:
        return succeeded(blksp_exp(m->context, a, y));
    case DROPOUT:
        return succeeded(blksp_dropout(m->context, DROPOUT_PROBABILITY, 1, 0, a, y, NULL));
    default:
        return succeeded(blksp_activate(m->context, activation_of(m->kind), a, y));
    }
}

static bool enqueue_backward(const void *user) {
    const mapping *m = user;
    const blksp_tensor *a = &m->a->tensor, *grad_y = &m->grad_y->tensor;
    if (m->kind >= RELU)
        return succeeded(blksp_activate_backward(m->context, activation_of(m->kind), a, grad_y,
                                                 &m->result->tensor));
    return succeeded((m->kind == MUL ? blksp_mul_backward : blksp_div_backward)(
        m->context, a, &m->b->tensor, grad_y, &m->grad_a->tensor, &m->result->tensor));
}

static double value_of(operation kind, double a, double b) {
    switch (kind) {
    case SCALE:
        return FACTOR * a;
    case ADD:
        return a + b;
    case SUB:
        return a - b;
    case ADD_SCALED:
        return a + FACTOR * b;
    case MUL:
        return a * b;
    case DIV:
        return a / b;
    case EXP:
        return exp(a);
    case RELU:
        return fmax(a, 0);
    case GELU:
        return a * erfc(-a / sqrt(2)) / 2;
    case GELU_TANH:
        return a * (1 + tanh(sqrt(2 / acos(-1)) * (a + 0.044715 * a * a * a))) / 2;
    case SILU:
        return a / (1 + exp(-a));
    default:
        return a / (1 - DROPOUT_PROBABILITY);
    }
}

// By central differences, whose step is less than any random value. They err by less than 1e-8.
static double slope_of(operation kind, double a, double b) {
    const double step = 0x1p-16, along_a = kind >= RELU ? step : 0, along_b = step - along_a;
    return (value_of(kind, a + along_a, b + along_b) - value_of(kind, a - along_a, b - along_b)) /
           (2 * step);
}

// The mask is taken from the output. The caller checks the share that it drops.
static bool was_dropped(const mapping *m, position at) {
    blksp_dtype dtype = m->result->tensor.dtype;
    size_t size = blksp_dtype_size(dtype), offset = (size_t)operand_index(m->result, at) * size;
    double element;
    bool dropped = blksp_buffer_read(m->context, m->result->tensor.buffer, offset, &element,
                                     size) == BLKSP_OK &&
                   load_element(dtype, &element, 0) == 0;
    ++*m->samples;
    *m->dropped += dropped;
    return dropped;
}

// One rounding to the dtype, and 32 last places of the arithmetic at the size of the inputs.
static expectation expect_mapping(const void *user, position at) {
    const mapping *m = user;
    if (m->kind == DROPOUT && was_dropped(m, at))
        return (expectation){0, 0};
    double a = value_at(m->a, at), b = value_at(m->b, at);
    double value =
        m->backward ? value_at(m->grad_y, at) * slope_of(m->kind, a, b) : value_of(m->kind, a, b);
    blksp_dtype dtype = m->result->tensor.dtype;
    double arithmetic = 32 * dtype_limits(dtype == BLKSP_F64 ? dtype : BLKSP_F32).epsilon;
    float_limits limits = dtype_limits(dtype);
    return (expectation){value, (fabs(value) + limits.smallest_normal) * limits.epsilon +
                                    (1 + fabs(value)) * (arithmetic + (m->backward ? 1e-8 : 0))};
}

// Keeps quotients within the range of f16.
static bool move_from_zero(const session *s, const operand *x) {
    for (int64_t i = 0; i < x->period; i++) {
        double value = operand_value(x, i);
        store_element(x->tensor.dtype, x->values, i, value == 0 ? 0 : value + copysign(1, value));
    }
    return operand_upload(s, x);
}

// A dense operand has a tenth of the rows, and so about as many bytes.
static operand *add_operand(stage *on, double *bytes) {
    operand *x = strstr(on->workload->name, "-dense")
                     ? stage_dense(on, on->dtype, on->shape.batch, larger(1, on->shape.rows / 10),
                                   on->shape.columns)
                     : stage_compressed(on, on->dtype, on->layout);
    *bytes += x ? (double)operand_bytes(x) : 0;
    return x;
}

// In a mixed workload, b has a layout of its own with the same blocks, which must be looked up.
static operand *add_second_input(stage *on, double *bytes) {
    if (!strstr(on->workload->name, "-mixed"))
        return add_operand(on, bytes);
    blksp_layout **own = stage_layout(on);
    operand *b =
        pattern_layout(on->workload->pattern, on->shape, workload_seed(on->session, "layout"), own)
            ? stage_compressed(on, on->dtype, *own)
            : NULL;
    *bytes += b ? (double)operand_bytes(b) : 0;
    return b;
}

static bool add_operands(stage *on, mapping *m, double *bytes) {
    bool binary = m->kind >= ADD && m->kind <= DIV;
    m->a = stage_random(on, add_operand(on, bytes));
    m->b = binary ? stage_random(on, add_second_input(on, bytes)) : m->a;
    m->grad_y = m->backward ? stage_random(on, add_operand(on, bytes)) : m->a;
    m->result = add_operand(on, bytes);
    m->grad_a = binary && m->backward ? add_operand(on, bytes) : m->result;
    return m->a && m->b && m->grad_y && m->result && m->grad_a &&
           (m->kind != DIV || move_from_zero(on->session, m->b));
}

static operation operation_named(const char *name) {
    size_t length = strcspn(name, "-");
    operation kind = SCALE;
    while (kind < DROPOUT && (strlen(operation_names[kind]) != length ||
                              strncmp(operation_names[kind], name, length) != 0))
        kind++;
    return kind;
}

static bool measure_mapping(stage *on) {
    int64_t samples = 0, dropped = 0;
    mapping m = {.context = on->context,
                 .kind = operation_named(on->workload->name),
                 .backward = strstr(on->workload->name, "-bwd") != NULL,
                 .samples = &samples,
                 .dropped = &dropped};
    transfer timed = {.kernel = "map",
                      .call = {m.backward ? enqueue_backward : enqueue_forward, &m},
                      .expected = {expect_mapping, &m, m.kind == DROPOUT ? DROPOUT_SAMPLES : 0}};
    if (!add_operands(on, &m, &timed.bytes))
        return false;
    timed.output = m.result;
    if (!m.result->layout)
        on->measurement.density = 1;
    if (!stage_measure(on, timed))
        return false;
    double mean = (double)samples * DROPOUT_PROBABILITY;
    return fabs((double)dropped - mean) <= 5 * sqrt(mean) ||
           STOP(OUTCOME_WRONG, "%lld of %lld samples were dropped", (long long)dropped,
                (long long)samples);
}

STAGED(mapping)

#define MAPPING(name) \
    { name, run_mapping, STANDARD_TENSOR }

// The product of weights-b64-d10.
#define LAYER                                                                      \
    .batch = 1, .m = 4096, .n = 8192, .k = 8192, .block = 64, .dtype = BLKSP_BF16, \
    .pattern = {.kind = PATTERN_RANDOM, .density = 0.1}

static const workload workloads[] = {
    MAPPING("scale"),
    MAPPING("add"),
    MAPPING("add-mixed"),
    MAPPING("sub"),
    MAPPING("add_scaled-dense"),
    MAPPING("mul"),
    MAPPING("mul-bwd"),
    MAPPING("div"),
    MAPPING("div-bwd"),
    MAPPING("exp"),
    MAPPING("relu"),
    MAPPING("relu-bwd"),
    MAPPING("gelu"),
    MAPPING("gelu-bwd"),
    MAPPING("gelu_tanh"),
    MAPPING("gelu_tanh-bwd"),
    MAPPING("silu"),
    MAPPING("silu-bwd"),
    MAPPING("dropout"),
    MAPPING("dropout-dense"),
    {"linear", run_linear, LAYER},
    {"linear-bwd", run_linear_backward, LAYER},
    {"linear-bias-bwd", run_bias_backward, .batch = 4, .m = 8192, .n = 8192, .block = 64,
     .dtype = BLKSP_BF16, .pattern = {.kind = PATTERN_RANDOM, .density = 1}},
};

const family elementwise_family = {"elementwise", workloads, COUNT_OF(workloads)};
