// Element-wise operations and dropout, forward and backward.
#include "reference/elementwise.h"

#include "base/numbers.h"
#include "base/outcome.h"
#include "reference/dropout.h"
#include "workloads/stage.h"

#include <math.h>

#define FACTOR (-0.25)

static const ref_dropout dropout = {.probability = 0.1, .seed = 1};

typedef struct mapping {
    ref_formula formula;
    bool backward, drops;
    bool dense; // Operands have a tenth of the rows, and so about as many bytes.
    bool mixed; // b has a layout of its own with the same blocks, which must be looked up.
    blksp_context *context;
    operand *a, *b, *grad_y;
    operand *result, *grad_a; // Of two gradients, that of b is the result, which is checked.
} mapping;

static blksp_activation activation_of(const mapping *m) {
    return (blksp_activation)(BLKSP_RELU + m->formula.kind - REF_FORMULA_RELU);
}

static bool enqueue_forward(const void *user) {
    const mapping *m = user;
    const blksp_tensor *a = &m->a->tensor, *b = &m->b->tensor, *y = &m->result->tensor;
    if (m->drops)
        return succeeded(
            blksp_dropout(m->context, dropout.probability, dropout.seed, 0, a, y, NULL));
    switch (m->formula.kind) {
    case REF_FORMULA_SCALE:
        return succeeded(blksp_scale(m->context, m->formula.alpha, a, y));
    case REF_FORMULA_ADD_SCALED:
        if (m->formula.beta == FACTOR)
            return succeeded(blksp_add_scaled(m->context, 1, a, FACTOR, b, y));
        return succeeded((m->formula.beta > 0 ? blksp_add : blksp_sub)(m->context, a, b, y));
    case REF_FORMULA_MUL:
        return succeeded(blksp_mul(m->context, a, b, y));
    case REF_FORMULA_DIV:
        return succeeded(blksp_div(m->context, a, b, y));
    case REF_FORMULA_EXP:
        return succeeded(blksp_exp(m->context, a, y));
    default:
        return succeeded(blksp_activate(m->context, activation_of(m), a, y));
    }
}

static bool enqueue_backward(const void *user) {
    const mapping *m = user;
    const blksp_tensor *a = &m->a->tensor, *grad_y = &m->grad_y->tensor;
    if (m->b == m->a)
        return succeeded(
            blksp_activate_backward(m->context, activation_of(m), a, grad_y, &m->result->tensor));
    return succeeded((m->formula.kind == REF_FORMULA_MUL ? blksp_mul_backward : blksp_div_backward)(
        m->context, a, &m->b->tensor, grad_y, &m->grad_a->tensor, &m->result->tensor));
}

// Allows 32 last places of the arithmetic, at the size of the inputs.
static expectation expect_mapping(const void *user, position at) {
    const mapping *m = user;
    if (m->drops && !ref_dropout_keeps(dropout, at.batch, at.row, at.column))
        return (expectation){0, 0};
    double a = value_at(m->a, at), b = value_at(m->b, at);
    double value =
        m->backward ? ref_formula_gradient(m->formula, a, b, value_at(m->grad_y, at), m->b != m->a)
                    : ref_formula_value(m->formula, a, b);
    value /= m->drops ? 1 - dropout.probability : 1;
    blksp_dtype dtype = m->result->tensor.dtype;
    return rounded_once(dtype, value, 32 * sum_epsilon(dtype) * (1 + fabs(value)));
}

// Keeps quotients within the range of f16.
static bool move_from_zero(const session *s, const operand *x) {
    for (int64_t i = 0; i < x->period; i++) {
        double value = operand_value(x, i);
        store_element(x->tensor.dtype, x->values, i, value == 0 ? 0 : value + copysign(1, value));
    }
    return operand_upload(s, x);
}

static operand *add_operand(stage *on, const mapping *m, blksp_layout *layout) {
    return m->dense ? stage_dense(on, on->dtype, on->shape.batch, larger(1, on->shape.rows / 10),
                                  on->shape.columns)
                    : stage_compressed(on, on->dtype, layout);
}

static bool measure(stage *on) {
    mapping m = *(const mapping *)on->workload->details;
    blksp_layout *of_b = on->layout;
    if (m.mixed && !pattern_layout(on->workload->pattern, on->shape,
                                   workload_seed(on->session, "layout"), &of_b))
        return false;
    bool binary = m.formula.kind >= REF_FORMULA_ADD_SCALED && m.formula.kind <= REF_FORMULA_DIV;
    m.context = on->context;
    m.a = stage_random(on, add_operand(on, &m, on->layout));
    m.b = binary ? stage_random(on, add_operand(on, &m, of_b)) : m.a;
    m.grad_y = m.backward ? stage_random(on, add_operand(on, &m, on->layout)) : m.a;
    m.result = add_operand(on, &m, on->layout);
    m.grad_a = binary && m.backward ? add_operand(on, &m, on->layout) : m.result;
    if (on->has_failed || (m.formula.kind == REF_FORMULA_DIV && !move_from_zero(on->session, m.b)))
        return false;
    if (m.dense)
        on->measurement.density = 1;
    return stage_measure(on,
                         (transfer){.kernel = "map",
                                    .call = {m.backward ? enqueue_backward : enqueue_forward, &m},
                                    .bytes = on->operand_count * (double)operand_bytes(m.a),
                                    .output = m.result,
                                    .expected = {.at = expect_mapping, .user = &m}});
}

#define MAPPING(name, ...) STAGED(name, measure, (&(const mapping){__VA_ARGS__}))
#define SUM(beta) .formula = {REF_FORMULA_ADD_SCALED, 1, beta}
#define BOTH_PASSES(name, which)                        \
    MAPPING(name, .formula.kind = REF_FORMULA_##which), \
        MAPPING(name "-bwd", .formula.kind = REF_FORMULA_##which, .backward = true)

static const workload workloads[] = {
    MAPPING("scale", .formula = {REF_FORMULA_SCALE, FACTOR, 0}),
    MAPPING("add", SUM(1)),
    MAPPING("add-mixed", SUM(1), .mixed = true),
    MAPPING("sub", SUM(-1)),
    MAPPING("add_scaled-dense", SUM(FACTOR), .dense = true),
    BOTH_PASSES("mul", MUL),
    BOTH_PASSES("div", DIV),
    MAPPING("exp", .formula.kind = REF_FORMULA_EXP),
    BOTH_PASSES("relu", RELU),
    BOTH_PASSES("gelu", GELU),
    BOTH_PASSES("gelu_tanh", GELU_TANH),
    BOTH_PASSES("silu", SILU),
    MAPPING("dropout", .formula = {REF_FORMULA_SCALE, 1, 0}, .drops = true),
    MAPPING("dropout-dense", .formula = {REF_FORMULA_SCALE, 1, 0}, .drops = true, .dense = true),
};

const family elementwise_family = {"elementwise", workloads, COUNT_OF(workloads)};
