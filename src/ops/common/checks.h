// Rules that several operations set for their checked tensors.
#ifndef BSP_OPS_CHECKS_H
#define BSP_OPS_CHECKS_H

#include <inttypes.h>

#include "layout/tensor.h"

// A matrix's shape in a message: its format, and the values for that.
#define BSP_EXTENTS "%" PRId64 " x %" PRId64 " x %" PRId64
#define BSP_EXTENTS_VALUES(matrix) (matrix)->batch, (matrix)->rows, (matrix)->columns

// The checks of bsp_matrix_from_tensor(), for any rank up to 3.
blksp_status bsp_operand_from_tensor(const blksp_context *context, const blksp_tensor *tensor,
                                     const char *name, unsigned flags, bsp_matrix *out);

// The same for a dense tensor of `count` x `length`, which become the rows and columns of `out`.
// `meaning` tells the caller where those two come from.
blksp_status bsp_vectors_from_tensor(const blksp_context *context, const blksp_tensor *tensor,
                                     const char *name, unsigned flags, int64_t count,
                                     int64_t length, const char *meaning, bsp_matrix *out);

blksp_status bsp_require_dense(const bsp_matrix *matrix);

// For lengths of rank 2, whose rows must be contiguous pairs.
blksp_status bsp_require_token_ranges(const bsp_array *lengths);

// The device can compute in the matrix's dtype, which the second also wants to be floating.
blksp_status bsp_require_arithmetic(const blksp_context *context, const bsp_matrix *matrix);
blksp_status bsp_require_floats(const blksp_context *context, const bsp_matrix *matrix);

blksp_status bsp_require_same_dtype(const bsp_matrix *a, const bsp_matrix *b);
blksp_status bsp_require_same_shape(const bsp_matrix *a, const bsp_matrix *b);

// Whether each element of one lies as far from its start as in the other. The shapes agree.
bool bsp_same_strides(const bsp_matrix *a, const bsp_matrix *b);

// For two matrices of one shape and dtype: fails if they overlap without being the same.
blksp_status bsp_require_same_or_disjoint(const bsp_matrix *output, const bsp_matrix *input);

#endif
