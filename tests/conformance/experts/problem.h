// An expert layer on the host, with the bounds of its result and gradients.
#ifndef CONFORMANCE_EXPERTS_PROBLEM_H
#define CONFORMANCE_EXPERTS_PROBLEM_H

#include "harness/registry.h"
#include "harness/totals.h"
#include "reference/experts.h"

// The reference's inputs come first, and the gradients are in their order.
enum {
    LAYER_GRADIENTS = REF_EXPERTS_INPUTS,
    LAYER_Y = LAYER_GRADIENTS + REF_EXPERTS_GRADIENTS,
    LAYER_CHECKED,
    LAYER_PREACTIVATION = LAYER_CHECKED, // Its order is the library's own.
    LAYER_GRAD_PREACTIVATION,
    LAYER_TENSORS
};

typedef enum routing_kind {
    EVEN_ROUTING, // Like all kinds, with some repeats and skipped choices.
    ONE_POPULAR_EXPERT,
    POISONED_EXPERT // Expert 1 is NaN, and so are the tokens that choose it, and no other.
} routing_kind;

typedef struct layer_recipe {
    blksp_dtype dtype;
    blksp_activation activation;
    blksp_gating gating;
    int64_t tokens, top, experts, width, hidden;
    routing_kind routing;
    bool has_biases, has_wide_index, has_f32_weights, has_f32_gradients;
    bool has_transposed_weights, is_skewed, allows_tf32;
    bool is_whole;      // Small whole numbers, whose sums are exact.
    bool forward_only;  // And without a preactivation.
    bool has_two_calls; // The backward leaves x and w_in to blksp_experts_input_backward().
    const char *tile;   // For the tiers above the portable one.
    tensor_reach reach; // Of x and grad_y, which are gathered.
} layer_recipe;

typedef struct layer_problem {
    const layer_recipe *recipe;
    double beta;
    host_tensor *tensors[LAYER_TENSORS]; // NULL if left out.
    value_bounds bounds[LAYER_CHECKED];
} layer_problem;

case_prepare prepare_layer;

// On arrays of doubles, which stay the caller's to change.
ref_experts layer_reference(arena *owner, const layer_problem *problem);

typedef struct layer_call {
    const layer_problem *problem;
    device_tensor on[LAYER_TENSORS];
    blksp_tensor views[LAYER_TENSORS];
    blksp_experts_options options;
} layer_call;

layer_call upload_layer(test_trial *trial, const layer_problem *problem);
blksp_status run_layer(test_trial *trial, const layer_call *call, bool is_backward);

#endif
