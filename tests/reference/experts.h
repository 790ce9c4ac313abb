// An expert layer and its gradients in double precision, token by token.
#ifndef REFERENCE_EXPERTS_H
#define REFERENCE_EXPERTS_H

#include "blksp/experts.h"
#include "reference/bounded.h"

// Those that have a gradient come first, in the order of blksp_experts_gradients.
enum {
    REF_EXPERTS_X,
    REF_EXPERTS_W_IN,
    REF_EXPERTS_W_OUT,
    REF_EXPERTS_BIAS_IN,
    REF_EXPERTS_BIAS_OUT,
    REF_EXPERTS_WEIGHTS,
    REF_EXPERTS_GRADIENTS,
    REF_EXPERTS_INDEX = REF_EXPERTS_GRADIENTS,
    REF_EXPERTS_GRAD_Y,
    REF_EXPERTS_INPUTS
};

typedef struct ref_experts {
    ref_arithmetic arithmetic;
    blksp_activation activation;
    blksp_gating gating;
    int64_t top, experts, width, hidden;
    const void *tensors[REF_EXPERTS_INPUTS]; // NULL for an absent bias.
    // An element, counted in row-major order.
    double (*read)(const void *tensor, int64_t index);
    ref_number *room; // For 4·hidden numbers.
} ref_experts;

// Adds to a row of `width` totals.
void ref_experts_forward(const ref_experts *layer, int64_t token, ref_total *y);

// Adds to the gradients that are not NULL. Those of x and of the weights are the token's row.
void ref_experts_backward(const ref_experts *layer, int64_t token,
                          ref_total *const gradients[REF_EXPERTS_GRADIENTS]);

#endif
