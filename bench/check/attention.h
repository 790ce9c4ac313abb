// Checking rows of attention's results against tests/reference.
#ifndef BENCH_CHECK_ATTENTION_H
#define BENCH_CHECK_ATTENTION_H

#include "check/verify.h"
#include "data/functions.h"
#include "data/indices.h"

// Dense operands of slices x tokens x features. k and v may have fewer slices.
typedef struct attention_problem {
    operand q, k, v, o;
    operand lse, grad_o, grad_q, grad_k, grad_v; // Only for a backward. lse has one feature.
    blksp_layout *layout;                        // NULL, or with a matrix for each slice.
    block_lists lists; // For each slice of q or of k. In the place of the layout and the window.
    const function_pair *functions; // If not NULL, in the place of all else that hides pairs.
    function_operands of_functions;
    bool causal;
    int64_t window;    // Only if causal.
    bool tokens_first; // All but lse and pages are stored as tokens x slices x features.

    // With a page size, k and v are stored as pages x slots x key heads x features, and their rows
    // include the last page's unused slots.
    int64_t page_size, unused_slots;
    operand page_table;
    // Each of the first so many queries is a sequence of its own, and the rest are one more. q then
    // has a slice for each head, and its tokens first.
    int64_t packed_decodes;
} attention_problem;

// How many pairs of a query and a key count, over all slices.
double attention_pairs(const attention_problem *p);

bool attention_verify_forward(const session *s, const attention_problem *p, accuracy *out);

// Takes the device's o and lse as the inputs that they are: a key's gradient would otherwise need
// the whole forward. The error is the largest of the three gradients'.
bool attention_verify_backward(const session *s, const attention_problem *p, accuracy *out);

#endif
