// What one product must give, and which tiers must take it. A backward pass is two of these.
#ifndef CONFORMANCE_MATMUL_PRODUCT_H
#define CONFORMANCE_MATMUL_PRODUCT_H

#include "harness/compare.h"
#include "harness/planning.h"

// c = alpha·op(a)·op(b) + beta·c, summed over the batch if c's is 1.
typedef struct matmul_product {
    double alpha, beta;
    const host_tensor *a, *b, *c;
    bool transpose_a, transpose_b, allow_tf32;
    bool exact; // Every partial sum fits the accumulator, so only the last rounding is allowed.
    // Set by product_evaluate().
    value_bounds bounds;
    double flops;
} matmul_product;

void product_evaluate(arena *owner, matmul_product *product);

// Whether the trial's tier may not decline the product.
bool product_must_be_accepted(const test_trial *trial, const matmul_product *product);

// Whether the automatic choice may not fall below the matrix tier.
bool product_suits_matrix_tier(const test_trial *trial, const matmul_product *product);

#endif
