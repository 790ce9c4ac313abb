// Checking rows of attention's results against tests/reference.
#ifndef BENCH_CHECK_ATTENTION_H
#define BENCH_CHECK_ATTENTION_H

#include "check/verify.h"

// Dense operands of slices x tokens x features. k and v may have fewer slices.
typedef struct attention_problem {
    operand q, k, v, o;
    operand lse, grad_o, grad_q, grad_k, grad_v; // Only for a backward. lse has one feature.
    blksp_layout *layout;                        // NULL, or with a matrix for each slice.
    bool causal;
    int64_t window; // Only if causal.
} attention_problem;

// How many pairs of a query and a key count, over all slices.
double attention_pairs(const attention_problem *p);

bool attention_verify_forward(const session *s, const attention_problem *p, accuracy *out);

// Takes the device's o and lse as the inputs that they are: a key's gradient would otherwise need
// the whole forward. The error is the largest of the three gradients'.
bool attention_verify_backward(const session *s, const attention_problem *p, accuracy *out);

#endif
