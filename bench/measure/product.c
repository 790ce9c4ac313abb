#include "measure/product.h"

#include "base/numbers.h"
#include "base/outcome.h"
#include "check/dot.h"

#include <float.h>
#include <math.h>

// Multiply-adds that a reference may spend, and as how many it counts finding a sample's terms.
#define QUICK_CHECK_TERMS 8e6
#define THOROUGH_CHECK_TERMS 2e8
#define TERMS_PER_SAMPLE 100
#define FEWEST_SAMPLES 1024

// TF32 may drop all but 10 bits of each factor's mantissa. Doubled, like an epsilon.
#define TF32_PRODUCT_EPSILON 0x1p-8

static double summing_error(const product *p, dot_product dot) {
    blksp_dtype dtype = p->c->tensor.dtype;
    double terms = dot.terms;
    double cut = p->allow_tf32 && dtype == BLKSP_F32 ? TF32_PRODUCT_EPSILON : 0;
    double worst_case = ((terms + 2) * sum_epsilon(dtype) + cut) * dot.magnitude;
    // On random values the errors cancel, and the worst case would hide real faults.
    double share = p->has_user_values || dot.terms <= 16 ? 1 : 4 / sqrt(terms);
    double underflow = terms * (dtype == BLKSP_F64 ? DBL_MIN : FLT_MIN);
    return share * worst_case + underflow;
}

static expectation expect_product(const void *user, position at) {
    const product *p = user;
    dot_product dot = dot_of((factor){p->a, at.batch, at.row, !p->transpose_a},
                             (factor){p->b, at.batch, at.column, p->transpose_b});
    return dot.terms > 0 ? rounded_once(p->c->tensor.dtype, dot.sum, summing_error(p, dot))
                         : (expectation){0, 0};
}

bool product_verify(const session *s, const product *p, measurement *m) {
    double terms_each = m->flops / 2 / (double)larger(1, p->c->count) + TERMS_PER_SAMPLE;
    double budget = p->has_user_values ? THOROUGH_CHECK_TERMS : QUICK_CHECK_TERMS;
    reference expected = {expect_product, p, larger(FEWEST_SAMPLES, llround(budget / terms_each)),
                          .read_all = p->has_user_values};
    return verify(s, p->c, expected, &m->accuracy);
}

bool product_measure(const session *s, const product *p, call timed, measurement *m) {
    return time_on_device(s, timed, p->c->tensor.buffer, &m->time) && product_verify(s, p, m);
}

bool product_plan(planned_product *out, blksp_tier tier, const char *tile, measurement *m) {
    const session *s = out->session;
    const product *p = &out->product;
    blksp_matmul_plan_destroy(out->plan);
    out->plan = NULL;
    out->options.tier = tier;
    out->options.tile = m->requested_tile = tile;
    // Otherwise the plan's uploads would wait for the operands, on the plan's clock.
    if (!succeeded(blksp_context_synchronize(s->context)))
        return false;
    double start = host_clock_ms();
    blksp_status status = blksp_matmul_plan_create(s->context, &p->a->tensor, &p->b->tensor,
                                                   &p->c->tensor, &out->options, &out->plan);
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

bool product_run(const void *user) {
    const planned_product *planned = user;
    const product *p = &planned->product;
    return succeeded(
        blksp_matmul_plan_run(planned->plan, 1, &p->a->tensor, &p->b->tensor, 0, &p->c->tensor));
}

static void release_plan(void *planned) {
    blksp_matmul_plan_destroy(((planned_product *)planned)->plan);
}

planned_product *product_hold(const session *s, product wanted) {
    planned_product *planned = hold(sizeof *planned, release_plan);
    wanted.allow_tf32 = s->options->tf32;
    *planned = (planned_product){s, wanted,
                                 .options = {.struct_size = sizeof(blksp_matmul_options),
                                             .transpose_a = wanted.transpose_a,
                                             .transpose_b = wanted.transpose_b,
                                             .allow_tf32 = wanted.allow_tf32}};
    return planned;
}
