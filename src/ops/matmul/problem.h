// A checked product, in the terms of kernels/matmul/arguments.h.
#ifndef BSP_MATMUL_PROBLEM_H
#define BSP_MATMUL_PROBLEM_H

#include "blksp/matmul.h"
#include "layout/layout.h"
#include "layout/tensor.h"

#include "kernels/matmul/arguments.h"

_Static_assert(sizeof(matmul_operand) == offsetof(matmul_operand, compact) + sizeof(i32),
               "NVIDIA's OpenCL compiler keeps the struct in memory if it ends in padding");

enum {
    BSP_CACHE_LINE = 128 // Bytes.
};

// What a grouped product has beyond others: see grouped/grouped.h.
typedef struct bsp_grouping {
    int axis;          // 0, or one of the GROUPED_ values.
    bsp_matrix ends;   // One row of i32.
    bsp_matrix x_rows; // If it has a name, one row of i32: the rows that A gathers.
    bool has_rest;     // The rows after the last group become 0. Otherwise they stay as they are.
    bool is_gated;     // B and the bias are the gates, and the copy has a second matrix.
    int64_t b_up, bias_up; // In elements, from a gate to its partner.
    bsp_memory report;
} bsp_grouping;

// A product as the caller put it.
typedef struct bsp_matmul_call {
    bsp_matrix a, b, c;
    // These two are zeroed if there is none. The bias has one row, or one for each group.
    bsp_matrix bias, copy;
    blksp_matmul_options options;
    double alpha, beta; // No part of a plan.
    bool is_gradient;   // The options are the forward product's.
    bsp_grouping grouping;
} bsp_matmul_call;

typedef struct bsp_operand {
    const char *name;
    blksp_dtype dtype;
    const blksp_layout *layout; // NULL if dense.
    bool sparse;                // A full layout is not: a formula finds its blocks.
    bool flipped;               // Its lines are the stored matrix's columns.
    bool has_gaps;              // Some memory between its elements may not be its own.
    int64_t batch, lines, depth;
    size_t bytes;
    matmul_operand access; // Without the origin, which each run supplies.
} bsp_operand;

typedef struct bsp_matmul_problem {
    bsp_operand x, y, c;
    bool swapped; // X is B and Y is A, and C is seen transposed.
    bool allow_tf32, sum_batches, has_bias;
    bool keeps_copy, is_gated, gathers;
    int activation, grouping;
    int64_t groups;
    int64_t batch; // Of the products, before any sum over them.
    int64_t rows, columns, depth;
    int64_t stored_rows, stored_columns;
    int block; // The largest there is, if nothing is compressed or its blocks are not standard.
    bool has_other_block; // They are not, and so one operand alone is compressed.
} bsp_matmul_problem;

// Reads the options, and checks each tensor by itself, the dtypes, and that outputs stand apart.
// `flags` may be BSP_BUFFER_OPTIONAL, which leaves the last unchecked.
blksp_status bsp_matmul_read_call(const blksp_context *context, const blksp_tensor *a,
                                  const blksp_tensor *b, const blksp_tensor *c,
                                  const blksp_matmul_options *options, unsigned flags,
                                  bsp_matmul_call *out);

// The parts of that which gradients need.
blksp_status bsp_matmul_read_inputs(const blksp_context *context, const blksp_tensor *a,
                                    const blksp_tensor *b, const blksp_matmul_options *options,
                                    unsigned flags, bsp_matmul_call *out);
blksp_status bsp_matmul_check_result(const bsp_matrix *input, const bsp_matrix *result);

blksp_status bsp_matmul_check_options(blksp_tier tier, blksp_activation activation);
blksp_status bsp_matmul_refuse_activation(blksp_activation activation);

// Completes a call that has A, B and C. Either tensor may be NULL.
blksp_status bsp_matmul_read_epilogue(const blksp_context *context, const blksp_tensor *bias,
                                      const blksp_tensor *preactivation, unsigned flags,
                                      bsp_matmul_call *call);

// Both are rounded to f32 unless the inputs are f64, and a finite one must stay so.
blksp_status bsp_matmul_check_factors(const bsp_matrix *input, double alpha, double beta);

// Checks that shapes and block sizes agree, and orients the product.
blksp_status bsp_matmul_describe(const bsp_matmul_call *call, bsp_matmul_problem *out);

// For dense operands without transposes. A becomes X, nothing is checked, and `batch` stays open.
void bsp_matmul_describe_dense(const bsp_matmul_call *call, bsp_matmul_problem *out);

// The same product with X and Y in each other's place. Neither is sparse.
bsp_matmul_problem bsp_matmul_exchanged(const bsp_matmul_problem *problem);

// The part of its grid of blocks that an operand has.
double bsp_stored_share(const bsp_operand *operand);

// The elements of C, with the overhang of its blocks.
double bsp_stored_outputs(const bsp_matmul_problem *problem);

// Whether neighbours in memory are one element apart.
static inline bool bsp_is_contiguous(const matmul_operand *access) {
    return (access->depth_major ? access->depth_inner : access->line_inner) == 1;
}

// The batches that add to one element of C.
static inline int64_t bsp_summed_batches(const bsp_matmul_problem *problem) {
    return problem->sum_batches ? problem->batch : 1;
}

// The bias follows the columns of the caller's C.
static inline int bsp_bias_axis(const bsp_matmul_problem *problem) {
    return !problem->has_bias ? BIAS_NONE : problem->swapped ? BIAS_PER_ROW : BIAS_PER_COLUMN;
}

#endif
