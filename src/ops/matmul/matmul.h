// Products as a part of other operations. Everything is planned before anything runs, so that a
// refusal leaves all outputs as they were.
#ifndef BSP_MATMUL_MATMUL_H
#define BSP_MATMUL_MATMUL_H

#include "ops/matmul/plan.h"

// One product, or the two of its gradients.
typedef struct bsp_matmul_work {
    int count;
    bsp_matmul_call calls[2];
    const bsp_plan *plans[2];
    bsp_scratch scratch;
} bsp_matmul_work;

// The gradient of `operand`, which is A or B of a `forward` as below.
blksp_status bsp_matmul_read_gradient(const blksp_context *context, const blksp_tensor *tensor,
                                      const char *name, const bsp_matrix *operand,
                                      const bsp_matmul_call *forward, bsp_matrix *out);

// Checks `forward`, which has the gradient of C in place of C, and the gradients that are not NULL.
blksp_status bsp_matmul_read_gradients(const blksp_context *context, const bsp_matmul_call *forward,
                                       const blksp_tensor *grad_a, const char *grad_a_name,
                                       const blksp_tensor *grad_b, const char *grad_b_name,
                                       bsp_matmul_work *out);

// Plans the calls and takes their scratch. If this succeeds, bsp_matmul_finish() must follow.
blksp_status bsp_matmul_prepare(blksp_context *context, bsp_matmul_work *work);

// Enqueues the calls if `status` is BLKSP_OK, and otherwise returns it. Releases the scratch.
blksp_status bsp_matmul_finish(blksp_context *context, bsp_matmul_work *work, blksp_status status,
                               double alpha, double beta);

#endif
