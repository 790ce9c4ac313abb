// A tensor in host memory, laid out as its device buffer will be: with a fence before it, after it
// and in the gaps between its strides.
#ifndef CONFORMANCE_HOST_TENSOR_H
#define CONFORMANCE_HOST_TENSOR_H

#include "blksp/tensor.h"
#include "harness/shapes.h"
#include "reference/element.h"
#include "reference/matmul.h"

enum {
    ALIGNMENT = 16, // Bytes. The library's fast paths ask for this.
    // NaN in every floating dtype. It surrounds inputs, and outputs start as it.
    POISON_BYTE = 0xFF,
    // Not poison, so that what is computed from beyond an input shows beyond an output.
    OUTPUT_FENCE_BYTE = 0x5A
};

typedef enum tensor_role {
    INPUT,
    OUTPUT
} tensor_role;

// The zero value is packed and row-major. Only `offset` and `null_if_empty` matter to a compressed
// tensor. Distances count elements.
typedef struct tensor_placement {
    bool column_major;
    bool interleave_batches; // The batch varies faster than the row (or column).
    bool align_strides;      // Rounds the outer strides up to ALIGNMENT.
    int element_gap, line_gap, batch_gap;
    int offset;
    bool broadcast[3];       // Axes of stride 0.
    bool stray_unit_strides; // An axis of extent 1 gets a stride that means nothing.
    bool drop_unit_batch;    // A batch of 1 gives rank 2.
    bool null_if_empty;      // No buffer if there are no elements.
    // Unless 0, gives rank 4: the batch is cut into groups of this many, which lie one after
    // another.
    int64_t heads;
} tensor_placement;

// Unit element stride, with everything else at multiples of ALIGNMENT.
tensor_placement random_aligned_placement(generator *random, bool column_major);

// Off ALIGNMENT by its offset or its strides.
tensor_placement random_unaligned_placement(generator *random, bool column_major);

// Either kind, in either order.
tensor_placement random_placement(generator *random);

typedef struct host_tensor {
    const char *name;
    blksp_dtype dtype;
    ref_pattern pattern;
    tensor_placement placement;
    int64_t strides[3];     // If dense.
    int64_t group_stride;   // If the placement has heads.
    int64_t block_count;    // If compressed, like the next two.
    int64_t *block_numbers; // For each entry of the mask, or -1.
    int64_t *mask_indices;  // For each block.
    int64_t stored_count;   // Elements, the overhang included.
    size_t offset, size;    // Where the first element is in `bytes`, and how many those are.
    uint8_t *bytes;
} host_tensor;

// Its elements are poison.
host_tensor *host_tensor_create(arena *owner, const char *name, tensor_role role, blksp_dtype dtype,
                                ref_pattern pattern, tensor_placement placement);

host_tensor *host_tensor_copy(arena *owner, const host_tensor *tensor);

// NULL if the element's block is absent.
uint8_t *host_tensor_at(const host_tensor *tensor, int64_t batch, int64_t row, int64_t column);

// Visits every stored element: for (tensor_cursor at = {0}; host_tensor_next(tensor, &at);)
typedef struct tensor_cursor {
    int64_t batch, row, column;
    int64_t index; // Row-major at the logical size. Means nothing in the overhang.
    size_t offset; // Into `bytes`.
    bool overhang;
    int64_t visited, left_in_row;
} tensor_cursor;

bool host_tensor_next(const host_tensor *tensor, tensor_cursor *at);

// Fills everything but the overhang, which becomes 0. Whole numbers are not 0 and reach `bound`;
// reals have magnitudes from half of `bound` up to it; bits are any that the dtype allows.
void fill_whole_numbers(host_tensor *tensor, generator *random, int64_t bound);
void fill_reals(host_tensor *tensor, generator *random, double bound);
void fill_bits(host_tensor *tensor, generator *random);
void fill_constant(host_tensor *tensor, double value);

// A copy with garbage in place of the zeros of the overhang, or `tensor` itself if it has none.
const host_tensor *with_soiled_overhang(arena *owner, const host_tensor *tensor);

// The values, for the reference.
ref_matrix host_tensor_matrix(arena *owner, const host_tensor *tensor, bool transpose);

#endif
