// Mixture of experts: products whose rows are grouped on the device, and the whole layer.
//
// The host never reads the groups or the routing, and a plan depends on the shapes alone. So every
// call only enqueues, and one CUDA graph serves while they change. Results repeat bit for bit.
// Tensors are dense, with any strides, and an output must not overlap another tensor of the call.
// There may be up to BLKSP_MAX_GROUPS groups or experts.
#ifndef BLKSP_EXPERTS_H
#define BLKSP_EXPERTS_H

#include "blksp/elementwise.h"
#include "blksp/index.h"

#ifdef __cplusplus
extern "C" {
#endif

#define BLKSP_MAX_GROUPS 4096

typedef struct blksp_grouped_options {
    size_t struct_size;
    bool transpose_b; // b is (E, N, K), and so is its gradient.
    bool allow_tf32;  // As in blksp_matmul_options, like the next two.
    blksp_tier tier;
    const char *tile;
    blksp_index_report *report; // Gets a bad end. May be NULL.
} blksp_grouped_options;

// The rows of c from ends[e - 1] up to ends[e] become those of a times b[e]. The first group starts
// at row 0, any may be empty, and the rows after the last become 0.
//
// a is (M, K), b is (E, K, N) and c is (M, N), with the dtypes of blksp_matmul(). `ends` is i32,
// (E). If one is negative, below the one before it or above M, all of c becomes NaN.
BLKSP_API blksp_status blksp_grouped_matmul(blksp_context *context, const blksp_tensor *a,
                                            const blksp_tensor *b, const blksp_tensor *ends,
                                            const blksp_tensor *c,
                                            const blksp_grouped_options *options);

// Sets grad_a = (gradient of a) + beta·grad_a, and likewise grad_b, as blksp_matmul_backward()
// does. The gradient is 0 for an empty group and for the rows after the last, and NaN with a bad
// end. Either output may be NULL.
BLKSP_API blksp_status blksp_grouped_matmul_backward(
    blksp_context *context, const blksp_tensor *a, const blksp_tensor *b, const blksp_tensor *ends,
    const blksp_tensor *grad_c, double beta, const blksp_tensor *grad_a, const blksp_tensor *grad_b,
    const blksp_grouped_options *options);

// With z = w_in[e]·x + bias_in[e], an expert's hidden values are:
typedef enum blksp_gating {
    BLKSP_UNGATED = 0,    // activation(z).
    BLKSP_STACKED = 1,    // activation(z[j])·z[n + j].
    BLKSP_INTERLEAVED = 2 // activation(z[2j])·z[2j + 1].
} blksp_gating;

typedef struct blksp_experts_options {
    size_t struct_size;
    blksp_activation activation; // 0 for none.
    blksp_gating gating;
    bool allow_tf32; // As in blksp_matmul_options, like the next.
    blksp_tier tier;
    const char *tile; // For each of the products that can use it.
} blksp_experts_options;

// T tokens of d features each choose K of E experts with n hidden values. G is 2 with gating, and
// otherwise 1. The floating tensors share one of f16, bf16, f32 and f64.
typedef struct blksp_experts_tensors {
    size_t struct_size;
    const blksp_tensor *x;             // (T, d).
    const blksp_tensor *w_in, *w_out;  // (E, G·n, d) and (E, d, n).
    const blksp_tensor *bias_in;       // NULL, or (E, G·n).
    const blksp_tensor *bias_out;      // NULL, or (E, d).
    const blksp_tensor *top_k_weights; // (T, K). It may also be f32 beside f16 and bf16.
    // i32 or i64, (T, K). A choice outside 0 to E - 1 is skipped, and a repeat counts again.
    const blksp_tensor *top_k_index;
    // Packed, (G, T·K, n), in an order of the library's own. The forward writes it unless it is
    // NULL, and the backward reads it.
    const blksp_tensor *preactivation;
} blksp_experts_tensors;

// y[t] = the sum over its choices e of weight·(w_out[e]·hidden + bias_out[e]), of shape (T, d). No
// token is dropped. The hidden values and each expert's result are rounded to the dtype, and kept
// in scratch: T·K·(n + d) elements.
BLKSP_API blksp_status blksp_experts(blksp_context *context, const blksp_experts_tensors *tensors,
                                     const blksp_tensor *y, const blksp_experts_options *options);

// Any may be NULL. Each has its tensor's shape and dtype, but those of the experts' weights and
// biases may also be f32 for f16 and bf16.
typedef struct blksp_experts_gradients {
    size_t struct_size;
    const blksp_tensor *x, *w_in, *w_out, *bias_in, *bias_out, *top_k_weights;
    const blksp_tensor *preactivation; // Packed, for blksp_experts_input_backward().
} blksp_experts_gradients;

// `tensors` and `options` are the forward's. The gradients of the experts' weights and biases get
// beta times their old values added, which are not read if it is 0. A skipped choice's weight has a
// gradient of 0. Its scratch is up to T·K·((G + 1)·n + d) elements, and that of split-K.
BLKSP_API blksp_status blksp_experts_backward(blksp_context *context,
                                              const blksp_experts_tensors *tensors,
                                              const blksp_tensor *grad_y, double beta,
                                              const blksp_experts_gradients *gradients,
                                              const blksp_experts_options *options);

// The gradients of x and w_in, either of which may be NULL, from that of the preactivation. Leaving
// them to this call saves memory: the preactivation is not read, so it can be freed before they are
// allocated. The other arguments are as above.
BLKSP_API blksp_status blksp_experts_input_backward(blksp_context *context,
                                                    const blksp_experts_tensors *tensors,
                                                    const blksp_tensor *grad_preactivation,
                                                    double beta, const blksp_tensor *grad_x,
                                                    const blksp_tensor *grad_w_in,
                                                    const blksp_experts_options *options);

#ifdef __cplusplus
}
#endif

#endif
