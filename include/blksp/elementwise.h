// Element-wise arithmetic, activations and dropout.
//
// The tensors of a call share one shape and one of f16, bf16, f32 and f64. A result is computed in
// f32 (f64 for f64) and rounded once. Each tensor is compressed, or dense with a rank of at most 3,
// whose missing axes count as 1. An input with a stride of 0 is broadcast along that axis.
//
// Forms and layouts may differ, but compressed tensors share one block size. Every element that the
// output stores is written, and its overhang is 0. An input's absent block reads as 0, and what the
// output does not store is dropped, so a whole sum needs the union of its terms' layouts. Calls are
// fastest where all tensors have one layout object, or are dense and packed alike.
//
// An output may be an input itself, with the same offset and the same layout or strides. Any other
// overlap with an input is refused.
#ifndef BLKSP_ELEMENTWISE_H
#define BLKSP_ELEMENTWISE_H

#include "blksp/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

// y = alpha·x. Its gradient is blksp_scale() by alpha.
BLKSP_API blksp_status blksp_scale(blksp_context *context, double alpha, const blksp_tensor *x,
                                   const blksp_tensor *y);

// y = a + b, a − b, and alpha·a + beta·b. Both inputs are read whatever their factors. The gradient
// of each is blksp_scale() by its factor.
BLKSP_API blksp_status blksp_add(blksp_context *context, const blksp_tensor *a,
                                 const blksp_tensor *b, const blksp_tensor *y);
BLKSP_API blksp_status blksp_sub(blksp_context *context, const blksp_tensor *a,
                                 const blksp_tensor *b, const blksp_tensor *y);
BLKSP_API blksp_status blksp_add_scaled(blksp_context *context, double alpha, const blksp_tensor *a,
                                        double beta, const blksp_tensor *b, const blksp_tensor *y);

// y = a·b and a / b. Dividing by an absent block gives infinities or NaN.
BLKSP_API blksp_status blksp_mul(blksp_context *context, const blksp_tensor *a,
                                 const blksp_tensor *b, const blksp_tensor *y);
BLKSP_API blksp_status blksp_div(blksp_context *context, const blksp_tensor *a,
                                 const blksp_tensor *b, const blksp_tensor *y);

// Their gradients, which are 0 where grad_y is absent. Either output may be NULL. If both are
// given, only grad_a may be one of the inputs.
BLKSP_API blksp_status blksp_mul_backward(blksp_context *context, const blksp_tensor *a,
                                          const blksp_tensor *b, const blksp_tensor *grad_y,
                                          const blksp_tensor *grad_a, const blksp_tensor *grad_b);
BLKSP_API blksp_status blksp_div_backward(blksp_context *context, const blksp_tensor *a,
                                          const blksp_tensor *b, const blksp_tensor *grad_y,
                                          const blksp_tensor *grad_a, const blksp_tensor *grad_b);

// y = e^x. Its gradient is blksp_mul() of grad_y and y.
BLKSP_API blksp_status blksp_exp(blksp_context *context, const blksp_tensor *x,
                                 const blksp_tensor *y);

// Each keeps a NaN. All but ReLU turn −infinity into NaN, as their formulas do.
typedef enum blksp_activation {
    BLKSP_RELU = 1,      // max(x, 0), with a slope of 0 at 0.
    BLKSP_GELU = 2,      // x·(1 + erf(x / √2)) / 2.
    BLKSP_GELU_TANH = 3, // x·(1 + tanh(√(2/π)·(x + 0.044715·x³))) / 2.
    BLKSP_SILU = 4       // x / (1 + e^−x).
} blksp_activation;

BLKSP_API blksp_status blksp_activate(blksp_context *context, blksp_activation activation,
                                      const blksp_tensor *x, const blksp_tensor *y);

// grad_x = grad_y times the slope at x, and 0 where grad_y is absent. For ReLU, y serves as well as
// x, so its forward call may be in place.
BLKSP_API blksp_status blksp_activate_backward(blksp_context *context, blksp_activation activation,
                                               const blksp_tensor *x, const blksp_tensor *grad_y,
                                               const blksp_tensor *grad_x);

typedef struct blksp_dropout_options {
    size_t struct_size;
    // Two packed i64 elements, apart from y, that are added to `seed` and `offset` when the kernel
    // runs. Changing them gives each replay of a CUDA graph a new mask.
    const blksp_tensor *state;
} blksp_dropout_options;

// y = 0 with that probability, which is from 0 to 1, and otherwise x / (1 − probability). Whether
// an element is dropped depends on the probability, `seed`, `offset` and its batch, row and column
// alone: not on the device, dtype, shape or form. Each pair of seed and offset gives an independent
// mask, so add 1 to `offset` for each call. Draws have 16 bits; docs/operations.md defines them.
// Its gradient is the same call on grad_y.
BLKSP_API blksp_status blksp_dropout(blksp_context *context, double probability, uint64_t seed,
                                     uint64_t offset, const blksp_tensor *x, const blksp_tensor *y,
                                     const blksp_dropout_options *options);

#ifdef __cplusplus
}
#endif

#endif
