// A checked call in the kernels' terms. Origins are left 0, since each run has its own.
#ifndef BSP_ATTENTION_DESCRIBE_H
#define BSP_ATTENTION_DESCRIBE_H

#include "ops/attention/call.h"

// Compressed q, k, v, o and their gradients pass through scratch in dense form.
static inline bool bsp_attention_has_dense_copy(const bsp_attention_call *call, bsp_role role) {
    return call->arrays[role].matrix.layout && role != BSP_MASK && role != BSP_BIAS &&
           role != BSP_GRAD_BIAS;
}

// Of q, k, v, o, the log-sum-exp, the embeddings or one of their gradients, by slices. A compressed
// tensor's is that of its dense form.
attention_view bsp_attention_view(const bsp_attention_call *call, bsp_role role);

// As in bsp_attention_problem.
unsigned bsp_attention_tensor_gradients(const bsp_attention_call *call);

// The tensor that holds the lengths or documents of one side, if there are any.
bsp_role bsp_attention_bounds_role(const bsp_attention_call *call, bool of_keys);

// The queries' side as the caller has it, never packed, without outputs and without the layout.
attention_arguments bsp_attention_common_shape(const bsp_attention_call *call);

void bsp_attention_describe(const bsp_attention_call *call, bsp_attention_problem *out);

// Without the places in scratch.
score_arguments bsp_attention_features(const bsp_attention_call *call);
relative_terms bsp_attention_relative_terms(const bsp_attention_call *call);

#endif
