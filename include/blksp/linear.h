// A linear layer, y = activation(x·weightᵀ + bias), and its gradients.
#ifndef BLKSP_LINEAR_H
#define BLKSP_LINEAR_H

#include "blksp/elementwise.h"

#ifdef __cplusplus
extern "C" {
#endif

// Shapes: x is B x M x K, weight is 1 x N x K, y is B x M x N. Each is dense or compressed; those
// that are compressed share one block size. The weight serves every batch and is read in place by
// each call. The bias is dense with N elements: of rank 1, or with leading extents of 1.
//
// Dtypes: x and weight share one of f16, bf16, f32 and f64. y has it too, or f32 if they are f16 or
// bf16, and the bias has y's. It joins the sum in f32 (f64 for f64), so y is rounded once.
//
// The product follows the rules of blksp_matmul(), and its plans are remembered too. An output must
// not overlap any other tensor of the call. Results repeat bit for bit.
typedef struct blksp_linear_options {
    size_t struct_size;
    bool allow_tf32; // As in blksp_matmul_options, like the rest.
    blksp_tier tier;
    blksp_activation activation; // The backward refuses one, as blksp_matmul_backward() does.
    const blksp_tensor *preactivation;
} blksp_linear_options;

// The layout of y for an x on `layout` and N = `out_features`: every block if there is a bias, and
// otherwise every block of the rows where x has any.
BLKSP_API blksp_status blksp_layout_linear(const blksp_layout *layout, int64_t out_features,
                                           bool has_bias, blksp_layout **out);

// `bias` may be NULL. y may have any layout: every element that it stores is written.
BLKSP_API blksp_status blksp_linear(blksp_context *context, const blksp_tensor *x,
                                    const blksp_tensor *weight, const blksp_tensor *bias,
                                    const blksp_tensor *y, const blksp_linear_options *options);

// Sets grad_x = (gradient of x) + beta·grad_x, and likewise grad_weight and grad_bias, which are
// summed over the batch. With beta 0 they are not read. Any of them may be NULL. Each has its
// operand's shape and x's dtype, or f32 for f16 and bf16; grad_x and grad_weight are dense or on
// any layout. `grad_y` has a shape and dtype that suit y.
BLKSP_API blksp_status blksp_linear_backward(blksp_context *context, const blksp_tensor *x,
                                             const blksp_tensor *weight, const blksp_tensor *grad_y,
                                             double beta, const blksp_tensor *grad_x,
                                             const blksp_tensor *grad_weight,
                                             const blksp_tensor *grad_bias,
                                             const blksp_linear_options *options);

#ifdef __cplusplus
}
#endif

#endif
