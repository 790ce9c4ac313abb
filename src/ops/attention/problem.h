// A checked attention problem, as the kernel families see it: q, k, v, o and their gradients are
// dense.
#ifndef BSP_ATTENTION_PROBLEM_H
#define BSP_ATTENTION_PROBLEM_H

#include "blksp/attention.h"
#include "layout/layout.h"

// NVIDIA's OpenCL keeps each copy of a struct with padding in memory, which slows a kernel by 15%.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
#include "kernels/attention/arguments.h"
#include "kernels/attention/score_arguments.h"
#pragma GCC diagnostic pop

typedef struct bsp_attention_problem {
    blksp_dtype dtype;
    const blksp_layout *layout; // NULL for every pair.
    int block;                  // The largest there is, without a layout.
    bool deterministic;
    bool has_mask, has_bias, has_dropout, has_relative_terms;
    // For each pass, all but the origins, the places in scratch and the schedule's fields. The
    // first is unset in a backward, and the others in a forward.
    attention_arguments passes[3];
} bsp_attention_problem;

// Whether pairs get anything of their own, beyond what follows from their positions.
static inline bool bsp_has_pair_features(const bsp_attention_problem *problem) {
    return problem->has_mask || problem->has_bias || problem->has_dropout ||
           problem->has_relative_terms;
}

#endif
