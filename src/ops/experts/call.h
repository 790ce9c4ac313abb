// A checked call of an expert layer.
#ifndef BSP_EXPERTS_CALL_H
#define BSP_EXPERTS_CALL_H

#include "blksp/experts.h"
#include "ops/common/movement.h"

// The tensors that have a gradient come first, in the order of blksp_experts_gradients.
enum {
    BSP_EXPERTS_X,
    BSP_EXPERTS_W_IN,
    BSP_EXPERTS_W_OUT,
    BSP_EXPERTS_BIAS_IN,
    BSP_EXPERTS_BIAS_OUT,
    BSP_EXPERTS_WEIGHTS,
    BSP_EXPERTS_PREACTIVATION,
    BSP_EXPERTS_GRADIENTS,
    BSP_EXPERTS_INDEX = BSP_EXPERTS_GRADIENTS,
    BSP_EXPERTS_Y, // Or its gradient.
    BSP_EXPERTS_TENSORS
};

// A tensor that is not given is zeroed, and so has no name.
typedef struct bsp_experts_call {
    bsp_matrix tensors[BSP_EXPERTS_TENSORS], gradients[BSP_EXPERTS_GRADIENTS];
    blksp_experts_options options;
    int64_t tokens, top, experts, width, hidden;
} bsp_experts_call;

typedef enum bsp_experts_pass {
    BSP_EXPERTS_FORWARD,       // Has no `gradients`.
    BSP_EXPERTS_BACKWARD,      // `y` is its gradient.
    BSP_EXPERTS_INPUT_BACKWARD // The preactivation is its gradient, and there is no `y`.
} bsp_experts_pass;

blksp_status bsp_experts_check(const blksp_context *context, bsp_experts_pass pass,
                               const blksp_experts_tensors *tensors, const blksp_tensor *y,
                               const blksp_experts_gradients *gradients,
                               const blksp_experts_options *options, bsp_experts_call *out);

bsp_kernel_spec bsp_experts_sort_spec(void);
bsp_kernel_spec bsp_experts_copy_spec(blksp_dtype dtype, int unit_bytes);
bsp_kernel_spec bsp_experts_combine_spec(blksp_dtype dtype, int unit_bytes);
bsp_kernel_spec bsp_experts_backward_spec(blksp_dtype dtype, int unit_bytes,
                                          const blksp_experts_options *options);

#endif
