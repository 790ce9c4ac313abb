#include "measure/product.h"

#include "base/numbers.h"
#include "base/outcome.h"

#include <math.h>

// Multiply-adds that a reference may spend, and as how many it counts finding a sample's terms.
#define QUICK_CHECK_TERMS 8e6
#define THOROUGH_CHECK_TERMS 2e8
#define TERMS_PER_SAMPLE 100
#define FEWEST_SAMPLES 1024

// TF32 may drop all but 10 bits of each factor's mantissa. Doubled, like an epsilon.
#define TF32_PRODUCT_EPSILON 0x1p-8

typedef struct dot_product {
    double sum, magnitude; // Of the terms, and of their absolute values.
    int64_t terms;         // Those that are not 0.
} dot_product;

// A row or column of an operand: what one element of C reads of it.
typedef struct line {
    const operand *of;
    int64_t batch, number;
    bool is_row;
} line;

static int64_t line_length(line l) {
    return l.is_row ? l.of->shape.columns : l.of->shape.rows;
}

static int64_t line_index(line l, int64_t k) {
    return operand_index(l.of, l.is_row ? (position){l.batch, l.number, k}
                                        : (position){l.batch, k, l.number});
}

static int64_t line_stride(line l) {
    return l.is_row ? 1 : operand_row_stride(l.of);
}

// Adds a run of terms that lies within one block of each compressed operand.
static void add_terms(dot_product *dot, line x, line y, int64_t first, int64_t count) {
    int64_t x_index = line_index(x, first), y_index = line_index(y, first);
    if (x_index < 0 || y_index < 0)
        return;
    int64_t x_stride = line_stride(x), y_stride = line_stride(y);
    for (int64_t k = 0; k < count; k++) {
        double term = operand_value(x.of, x_index + k * x_stride) *
                      operand_value(y.of, y_index + k * y_stride);
        dot->sum += term;
        dot->magnitude += fabs(term);
        dot->terms += term != 0;
    }
}

static void add_present_blocks(dot_product *dot, line compressed, line other) {
    const blksp_layout_info *info = blksp_layout_get_info(compressed.of->layout);
    bool is_row = compressed.is_row;
    const int32_t *offsets = is_row ? info->row_offsets : info->column_offsets;
    const int32_t *indices = is_row ? info->column_indices : info->row_indices;
    int64_t block = info->shape.block;
    int64_t at = compressed.batch * (is_row ? info->block_rows : info->block_columns) +
                 compressed.number / block;
    for (int64_t entry = offsets[at]; entry < offsets[at + 1]; entry++) {
        int64_t first = indices[entry] * block;
        add_terms(dot, compressed, other, first, smaller(block, line_length(other) - first));
    }
}

static double tolerance(const product *p, dot_product dot) {
    blksp_dtype dtype = p->c->tensor.dtype;
    float_limits stored = dtype_limits(dtype);
    float_limits summed = dtype_limits(dtype == BLKSP_F64 ? BLKSP_F64 : BLKSP_F32);
    double terms = (double)dot.terms;
    double cut = p->allow_tf32 && dtype == BLKSP_F32 ? TF32_PRODUCT_EPSILON : 0;
    double worst_case = ((terms + 2) * summed.epsilon + cut) * dot.magnitude;
    // On random values the errors cancel, and the worst case would hide real faults.
    double share = p->has_user_values || dot.terms <= 16 ? 1 : 4 / sqrt(terms);
    double underflow = terms * summed.smallest_normal;
    double rounding = dot.terms ? stored.epsilon * fmax(fabs(dot.sum), stored.smallest_normal) : 0;
    return share * worst_case + underflow + rounding;
}

static expectation expect_product(const void *user, position at) {
    const product *p = user;
    line a = {p->a, at.batch, at.row, !p->transpose_a};
    line b = {p->b, at.batch, at.column, p->transpose_b};
    dot_product dot = {0};
    if (p->a->layout)
        add_present_blocks(&dot, a, b);
    else if (p->b->layout)
        add_present_blocks(&dot, b, a);
    else
        add_terms(&dot, a, b, 0, line_length(a));
    return (expectation){dot.sum, tolerance(p, dot)};
}

bool product_verify(const session *s, const product *p, measurement *m) {
    double terms_each = m->flops / 2 / (double)larger(1, p->c->count) + TERMS_PER_SAMPLE;
    double budget = p->has_user_values ? THOROUGH_CHECK_TERMS : QUICK_CHECK_TERMS;
    reference expected = {expect_product, p, larger(FEWEST_SAMPLES, llround(budget / terms_each)),
                          p->has_user_values};
    return verify(s, p->c, expected, &m->accuracy);
}

bool product_measure(const session *s, const product *p, call timed, measurement *m) {
    return time_on_device(s, timed, p->c->tensor.buffer, &m->time) && product_verify(s, p, m);
}

bool product_plan(const session *s, product wanted, blksp_tier tier, const char *tile,
                  measurement *m, planned_product *out) {
    *out = (planned_product){.session = s,
                             .product = wanted,
                             .options = {.struct_size = sizeof(blksp_matmul_options),
                                         .transpose_a = wanted.transpose_a,
                                         .transpose_b = wanted.transpose_b,
                                         .allow_tf32 = wanted.allow_tf32,
                                         .tier = tier,
                                         .tile = tile}};
    m->requested_tile = tile;
    // Otherwise the plan's uploads would wait for the operands, on the plan's clock.
    if (!succeeded(blksp_context_synchronize(s->context)))
        return false;
    double start = host_clock_ms();
    blksp_status status = blksp_matmul_plan_create(s->context, &wanted.a->tensor, &wanted.b->tensor,
                                                   &wanted.c->tensor, &out->options, &out->plan);
    if (tile && status == BLKSP_ERROR_INVALID_ARGUMENT)
        return SKIP("%s", blksp_last_error());
    if (!succeeded(status))
        return false;
    m->plan_ms = host_clock_ms() - start;
    const blksp_matmul_plan_info *info = blksp_matmul_plan_get_info(out->plan);
    NOTE_PLAN(m, info);
    m->flops = info->flops;
    return true;
}

static bool run_plan(const void *user) {
    const planned_product *planned = user;
    const product *p = &planned->product;
    return succeeded(
        blksp_matmul_plan_run(planned->plan, 1, &p->a->tensor, &p->b->tensor, 0, &p->c->tensor));
}

call product_planned_call(const planned_product *planned) {
    return (call){run_plan, planned};
}
