// The checked arguments of an attention call.
#ifndef BSP_ATTENTION_CALL_H
#define BSP_ATTENTION_CALL_H

#include "layout/tensor.h"
#include "ops/attention/problem.h"

// What a tensor is to the call. The outputs of a backward come last.
typedef enum bsp_role {
    BSP_Q,
    BSP_K,
    BSP_V,
    BSP_O,
    BSP_LSE,
    BSP_MASK,
    BSP_BIAS,
    BSP_SINKS,
    BSP_QUERY_LENGTHS,
    BSP_KEY_LENGTHS,
    BSP_QUERY_DOCUMENTS,
    BSP_KEY_DOCUMENTS,
    BSP_EMBEDDINGS,
    BSP_QUERY_RELATIONS,
    BSP_KEY_RELATIONS,
    BSP_QUERY_VALIDITY,
    BSP_KEY_VALIDITY,
    BSP_INDICES,
    BSP_BLOCK_MASK,
    BSP_COUNTS,
    BSP_KEY_COUNTS,
    BSP_PAGE_TABLE,
    BSP_FUNCTION_TENSOR, // The first of them.
    BSP_FULL_BLOCKS = BSP_FUNCTION_TENSOR + BLKSP_MAX_FUNCTION_TENSORS,
    BSP_GRAD_O,
    BSP_GRAD_LSE,
    BSP_GRAD_Q,
    BSP_GRAD_K,
    BSP_GRAD_V,
    BSP_GRAD_SINKS,
    BSP_GRAD_EMBEDDINGS,
    BSP_GRAD_BIAS,
    BSP_GRAD_FUNCTION_TENSOR,
    BSP_ROLES = BSP_GRAD_FUNCTION_TENSOR + BLKSP_MAX_FUNCTION_TENSORS
} bsp_role;

// How many matrices an operand has along each axis of the slices: 1 or the batch, and 1, the key
// heads or the heads.
typedef struct bsp_sharing {
    int64_t batch, heads;
} bsp_sharing;

typedef struct bsp_pair_sharing {
    bsp_sharing layout, mask, bias; // The first may be that of a selection.
} bsp_pair_sharing;

typedef struct bsp_attention_call {
    const blksp_tensor *given[BSP_ROLES]; // NULL where there is none, and then its array is zeroed.
    bsp_array arrays[BSP_ROLES];
    const blksp_layout *layout;
    blksp_attention_options options;
    uint64_t seed, offset;
    bsp_memory report;
    bool is_backward;
    bool has_head_axis; // Whether q, k, v or o has rank 4.
    bsp_pair_sharing sharing;
    int64_t batch, heads, key_heads, slices, queries, keys, features, value_features;
    int64_t widths; // Of all relative terms.
    int block;      // Of the layout and the compressed mask and bias, or 0 without any.
    bool has_selection;
    int query_block, key_block;          // Of the selection.
    blksp_attention_functions functions; // Zeroed if there are none.
    const char *source;                  // Theirs, once bsp_attention_add_source() has written it.
} bsp_attention_call;

// The tensor that holds the selection, if there is one.
static inline bsp_role bsp_selection_role(const bsp_attention_call *call) {
    return call->given[BSP_INDICES] ? BSP_INDICES : BSP_BLOCK_MASK;
}

// Whether each document of the queries has a sequence of pages to itself.
static inline bool bsp_is_varlen(const bsp_attention_call *call) {
    return call->given[BSP_PAGE_TABLE] && call->given[BSP_QUERY_DOCUMENTS];
}

// They say where the masks are skipped, and so mean nothing without one.
static inline bool bsp_uses_full_blocks(const bsp_attention_call *call) {
    return call->given[BSP_FULL_BLOCKS] && (call->given[BSP_MASK] || call->functions.mask);
}

// Whether these lengths are pairs, with a first valid token.
static inline bool bsp_has_first_tokens(const bsp_attention_call *call, bsp_role lengths) {
    return call->arrays[lengths].rank == 2;
}

// The entries of these lengths.
static inline int64_t bsp_length_count(const bsp_attention_call *call, bsp_role lengths) {
    return call->arrays[lengths].shape[bsp_has_first_tokens(call, lengths) ? 2 : 3];
}

const char *bsp_role_name(bsp_role role);

static inline bool bsp_role_is_output(bool is_backward, bsp_role role) {
    return is_backward ? role >= BSP_GRAD_Q : role == BSP_O || role == BSP_LSE;
}

// Checks each tensor by itself, and that the outputs lie apart. `flags` is 0 or
// BSP_BUFFER_OPTIONAL. Leaves the options and the extents 0.
blksp_status bsp_attention_read_tensors(const blksp_context *context,
                                        const blksp_attention_tensors *tensors,
                                        const blksp_attention_gradients *gradients, unsigned flags,
                                        bsp_attention_call *out);

// The same for a call that has only the functions' tensors.
blksp_status bsp_attention_read_functions(const blksp_context *context,
                                          const blksp_attention_functions *functions,
                                          bsp_attention_call *out);

// Completes the call: checks the options, and that the tensors agree.
blksp_status bsp_attention_check(const blksp_attention_options *options, bsp_attention_call *call);

#endif
