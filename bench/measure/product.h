// Planning, timing and checking C = op(A)·op(B).
#ifndef BENCH_PRODUCT_H
#define BENCH_PRODUCT_H

#include "measure/report.h"

// The operands share one batch and dtype.
typedef struct product {
    const operand *a, *b, *c;
    bool transpose_a, transpose_b;
    bool allow_tf32;
    // The values are the user's. Their rounding errors need not cancel as random ones do, and the
    // check is worth more time.
    bool has_user_values;
} product;

// blksp's plan for a product.
typedef struct planned_product {
    const session *session;
    product product;
    blksp_matmul_options options;
    blksp_matmul_plan *plan;
} planned_product;

// As yet without a plan. It allows TF32 if the session's options do.
planned_product *product_hold(const session *s, product wanted);

// Replaces the plan, and notes its kernel, tile, FLOPs and creation time. A `tile` that is refused
// is a skip.
bool product_plan(planned_product *out, blksp_tier tier, const char *tile, measurement *m);

// For a `call` whose user is a planned_product.
bool product_run(const void *user);

// Times a call that computes the product, and checks what it wrote.
bool product_measure(const session *s, const product *p, call timed, measurement *m);

// Needs `m->flops`, to choose how many samples it can afford.
bool product_verify(const session *s, const product *p, measurement *m);

#endif
