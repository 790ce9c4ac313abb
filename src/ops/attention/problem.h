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
#include "kernels/attention/selection/arguments.h"
#pragma GCC diagnostic pop

typedef struct bsp_attention_problem {
    blksp_dtype dtype;
    const blksp_layout *layout;                   // NULL for a selection, or for every pair.
    int selection_width;                          // The most blocks that a row can select.
    bool has_indices, has_counts, has_key_counts; // Of the selection.
    bool deterministic;
    bool has_mask, has_bias, has_dropout, has_relative_terms;
    bool has_allowing_mask, has_full_blocks;
    // Whether a pair's block must be looked up: for `full_blocks`, or a compressed mask, bias or
    // gradient of that.
    bool has_compressed_pairs;
    const char *source; // Of the functions, or NULL.
    bool has_mask_function, has_score_function;
    bool has_derivative;       // A backward's, unless it is 1.
    unsigned tensor_gradients; // A bit for each of the functions' tensors that gets one.
    // For each pass, all but the origins, the places in scratch and the schedule's fields. The
    // first is unset in a backward, and the others in a forward.
    // Without a layout or selection, blocks are the largest that there are.
    attention_arguments passes[3];
    attention_arguments unpacked; // The pass that owns queries, with a slice for each head.
} bsp_attention_problem;

// Whether pairs get anything of their own, beyond what follows from their positions.
static inline bool bsp_has_pair_features(const bsp_attention_problem *problem) {
    return problem->has_mask || problem->has_bias || problem->has_dropout ||
           problem->has_relative_terms || problem->source;
}

static inline bool bsp_is_paged(const attention_arguments *shape) {
    return shape->pages.map.count != 0;
}

// The documents that each have tiles and a sequence of pages to themselves, or 0.
static inline int bsp_varlen_documents(const attention_arguments *shape) {
    return bsp_is_paged(shape) ? shape->documents : 0;
}

#endif
