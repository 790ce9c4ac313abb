// Checking the caller's tensors.
#ifndef BSP_TENSOR_H
#define BSP_TENSOR_H

#include "blksp/tensor.h"
#include "runtime/context.h"

static inline bool bsp_dtype_is_float(blksp_dtype dtype) {
    return dtype >= BLKSP_F16 && dtype <= BLKSP_F64;
}

static inline bool bsp_is_half(blksp_dtype dtype) {
    return dtype == BLKSP_F16 || dtype == BLKSP_BF16;
}

// A checked tensor, seen as a batch of matrices.
typedef struct bsp_matrix {
    const char *name; // The argument, for messages.
    blksp_dtype dtype;
    const blksp_layout *layout; // NULL if dense.
    int64_t batch, rows, columns;
    // In elements; 0 if compressed, and along an extent of 1, where the caller's stride means
    // nothing.
    int64_t batch_stride, row_stride, column_stride;
    size_t bytes; // From the first element to the end of the last.
    const blksp_buffer *buffer;
    size_t offset;
    bsp_memory memory; // NULL without a buffer.
    int alignment;     // Of the first element, in bytes: a power of two up to 16.
} bsp_matrix;

// NULL for an optional tensor that was left out.
static inline const bsp_matrix *bsp_if_given(const bsp_matrix *matrix) {
    return matrix->name ? matrix : NULL;
}

enum {
    BSP_INPUT = 0,
    BSP_OUTPUT = 1,          // Must not overlap itself.
    BSP_BUFFER_OPTIONAL = 2, // For planning.
    BSP_ANY_BLOCK = 4,       // Without this, a layout must have standard blocks.
};

// Checks the dtype, rank, extents and strides, and that the buffer is the context's and holds it
// all.
blksp_status bsp_matrix_from_tensor(const blksp_context *context, const blksp_tensor *tensor,
                                    const char *name, unsigned flags, bsp_matrix *out);

// The same for a tensor that must be compressed.
blksp_status bsp_compressed_from_tensor(const blksp_context *context, const blksp_tensor *tensor,
                                        const char *name, unsigned flags, bsp_matrix *out);

// A checked tensor of any rank, seen as four axes. Missing axes come first, with an extent of 1,
// and compressed storage is blocks x height x width.
typedef struct bsp_array {
    bsp_matrix matrix; // Its extents and strides are those of the last three axes, or the layout's.
    int rank;          // As the caller gave it. 0 if compressed.
    int64_t shape[BLKSP_MAX_RANK];
    int64_t strides[BLKSP_MAX_RANK]; // In elements; 0 along an extent of 1.
} bsp_array;

// The checks of bsp_matrix_from_tensor(), for any rank.
blksp_status bsp_array_from_tensor(const blksp_context *context, const blksp_tensor *tensor,
                                   const char *name, unsigned flags, bsp_array *out);

// Lists the axes from the smallest stride to the largest.
void bsp_axes_by_stride(const bsp_array *array, int axes[BLKSP_MAX_RANK]);

// Fails if the spans of the two meet.
blksp_status bsp_require_disjoint(const bsp_matrix *output, const bsp_matrix *other);

// Whether two dense arrays take turns in one stretch of memory without sharing a byte, as the
// thirds of a packed q, k and v do. It may miss stranger arrangements.
bool bsp_are_interleaved(const bsp_array *a, const bsp_array *b);

#endif
