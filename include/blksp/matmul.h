// C = alpha·op(A)·op(B) + beta·C, and its gradients.
#ifndef BLKSP_MATMUL_H
#define BLKSP_MATMUL_H

#include "blksp/elementwise.h"

#ifdef __cplusplus
extern "C" {
#endif

// Shapes: op(A) is M x K, op(B) is K x N, C is M x N. Each is dense or compressed; those that are
// compressed share one block size. A and B have C's batch, or a batch of 1, which is broadcast.
//
// Dtypes: A and B share one of f16, bf16, f32 and f64. C has it too, or f32 if they are f16 or
// bf16. Sums are kept in f32 (f64 for f64) and rounded once to C's dtype. Except with f64,
// alpha and beta are first rounded to f32: a finite one beyond its range is refused, and one that
// rounds to 0 counts as 0.
//
// Only products of present blocks are formed, so a NaN facing an absent block has no effect. Every
// element that C stores is written, also where no product reaches. With beta 0, C is not read; with
// alpha 0, A and B are not. A may overlap B, but C neither. Results repeat bit for bit.
typedef struct blksp_matmul_options {
    size_t struct_size;
    bool transpose_a, transpose_b; // Read in place.
    bool allow_tf32;               // f32 inputs may be cut to 10 bits of mantissa.
    bool sum_batches;              // C has a batch of 1 and receives the sum over the batch.
    // Forces a tier. BLKSP_ERROR_UNSUPPORTED, with the reason, if it declines the problem.
    blksp_tier tier;
    // Overrides tile parameters, as in "width=128,stages=3", and sets the tuning rules aside.
    // See docs/tuning.md.
    const char *tile;

    // The epilogue: C = activation(Z), where Z = alpha·op(A)·op(B) + bias + beta·C is not rounded.
    const blksp_tensor *bias;    // NULL, or N dense elements of C's dtype.
    blksp_activation activation; // 0 for none.
    // If not NULL, it gets Z. It has C's shape, dtype, and layout or strides, and overlaps nothing.
    const blksp_tensor *preactivation;
} blksp_matmul_options;

// Plans and runs. The context remembers its latest plans, so a repeated call only
// enqueues. One that needs a new plan may wait for the device: see docs/guide.md.
BLKSP_API blksp_status blksp_matmul(blksp_context *context, double alpha, const blksp_tensor *a,
                                    const blksp_tensor *b, double beta, const blksp_tensor *c,
                                    const blksp_matmul_options *options);

// Given the gradient of C, sets grad_a = (gradient of A) + beta·grad_a, and likewise grad_b.
// `alpha` and `options` are those of the forward call. A broadcast operand's gradient is summed
// over the batch. Either output may be NULL. Each has its operand's shape, and its dtype, or f32
// for f16 and bf16. The same dtypes suit `grad_c`, but an f32 gradient of 16-bit operands runs on
// the portable tier. A gradient is dense, or has any pattern of blocks: its block size must be that
// of `grad_c` and of the other operand, where these are compressed.
//
// `grad_c` is the gradient of Z, so an activation is refused: blksp_activate_backward() gives it.
//
// Each gradient is a product of another shape. One that cannot use `options.tile` gets the default
// tile, keeping only "split=0". A forced tier may decline a gradient although it accepted C.
BLKSP_API blksp_status blksp_matmul_backward(blksp_context *context, double alpha,
                                             const blksp_tensor *a, const blksp_tensor *b,
                                             const blksp_tensor *grad_c, double beta,
                                             const blksp_tensor *grad_a, const blksp_tensor *grad_b,
                                             const blksp_matmul_options *options);

// A product that is scheduled and compiled. It keeps its context and layouts alive.
typedef struct blksp_matmul_plan blksp_matmul_plan;

// Reads no data. A tensor's buffer may be NULL, and then counts as aligned to 16 bytes.
BLKSP_API blksp_status blksp_matmul_plan_create(blksp_context *context, const blksp_tensor *a,
                                                const blksp_tensor *b, const blksp_tensor *c,
                                                const blksp_matmul_options *options,
                                                blksp_matmul_plan **out);
BLKSP_API void blksp_matmul_plan_destroy(blksp_matmul_plan *plan);

// Only enqueues, so it can be captured in a CUDA graph, which stays valid while the plan lives.
// The tensors may differ from the planned ones in buffer and offset alone, and one that was aligned
// to 16 bytes must still be.
BLKSP_API blksp_status blksp_matmul_plan_run(blksp_matmul_plan *plan, double alpha,
                                             const blksp_tensor *a, const blksp_tensor *b,
                                             double beta, const blksp_tensor *c);

// The same for a plan that was made with a bias or a preactivation. What it lacked is NULL.
BLKSP_API blksp_status blksp_matmul_plan_run_fused(blksp_matmul_plan *plan, double alpha,
                                                   const blksp_tensor *a, const blksp_tensor *b,
                                                   double beta, const blksp_tensor *c,
                                                   const blksp_tensor *bias,
                                                   const blksp_tensor *preactivation);

// Owned by the plan.
typedef struct blksp_matmul_plan_info {
    blksp_tier tier;
    const char *kernel; // The tier and tile, such as "hopper-128x256x64".
    const char *tile;   // Every tile parameter, in the form of the option.
    // Held from the context's allocator while the plan lives, for the parts of very long sums and
    // for an aligned copy of a narrow input. If not 0, the plan must not run on two streams at
    // once.
    size_t scratch_bytes;
    double flops;       // Twice the multiplications between present elements, overhang left out.
    size_t table_bytes; // Of the schedule, which stays on the device while the plan lives.
    const char *problem_class; // The conditions of a tuning rule for problems like this one.
    const char *rule;          // "FILE:LINE" of the rule that chose the tier and tile, or "".
} blksp_matmul_plan_info;

// NULL if `plan` is.
BLKSP_API const blksp_matmul_plan_info *blksp_matmul_plan_get_info(const blksp_matmul_plan *plan);

#ifdef __cplusplus
}
#endif

#endif
