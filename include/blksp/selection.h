// Selections: the blocks that attention visits, as device memory that may change in every call.
#ifndef BLKSP_SELECTION_H
#define BLKSP_SELECTION_H

#include "blksp/context.h"
#include "blksp/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

// The host never reads a selection, and a plan depends on its shapes alone. Its "rows" are the
// ⌈queries / query_block⌉ query blocks, and its "columns" the ⌈keys / key_block⌉ key blocks.
// Tensors are dense, with any strides. No value in them is an error.
typedef struct blksp_selection {
    size_t struct_size;
    // Powers of two from 4 to 1024. A `query_block` of 1 gives each token a list of its own.
    int query_block, key_block;

    // Give one of these two. Their first axes broadcast like those of attention's mask: (batch or
    // 1, heads or key heads or 1), or at rank 3 a single axis.
    //
    // i32 or i64, (batch, heads, rows, K): the columns of each row, in any order. An entry that is
    // no column, such as -1, is skipped, and a repeat counts once.
    const blksp_tensor *indices;
    // bool, (batch, heads, rows or 1, columns or 1): true selects its block.
    const blksp_tensor *mask;

    // Optional, i32 or i64, and clamped to what exists.
    // Only so many entries of each row of `indices` count. It has the other axes of `indices`, of
    // which any may be 1.
    const blksp_tensor *counts;
    // (columns): only the first so many keys of each block are real. The others are padding, but
    // keep their places for `causal` and `window`.
    const blksp_tensor *key_counts;
} blksp_selection;

// A row's candidates are the columns that hold a valid key and, with `causal`, one that its last
// query may see. As in attention, the last query's own key is the last valid one.
typedef struct blksp_select_options {
    size_t struct_size;
    int query_block, key_block; // Powers of two from 1 to 1024. They have no default.

    // A row keeps its `sinks` and `local` blocks, and then the best of its other candidates, until
    // it has `top` blocks in all, or K, or they hold `mass`.
    int top;     // 0 sets no limit. Otherwise at least local + sinks.
    double mass; // A share of the softmax over the row's candidates, up to 1. 0 sets no limit.
    int sinks;   // The first candidates.
    // With `causal`, the last candidates. Otherwise a run that starts local / 2 before the block of
    // the own key of the row's middle query, moved as far as it must to lie within the candidates.
    int local;

    bool causal;
    bool per_group; // The query heads of a key head share one list, by the mean of their queries.
    bool has_scale; // Otherwise the scale is 1 / sqrt(features), or 1 without features.
    double scale;

    // Optional. i32 on the device, (1) or (batch), read at run time and clamped to the keys that
    // exist. Later keys are not valid, and may hold anything. At rank 2 its contiguous rows are
    // (first valid key, end), as in attention.
    const blksp_tensor *key_lengths;
} blksp_select_options;

// Chooses the key blocks of each query block. The score of a pair is scale·mean(q)·mean(k), in f32,
// over the valid tokens of the two blocks, whatever `causal` hides within them. Ties go to the
// lower column, and a score that is infinite or NaN ranks last. Every device gives the same result,
// except that some flush subnormal numbers to 0.
//
// q is (batch, heads, queries, features) and k (batch or 1, key heads, keys, features), in one
// dtype of f16, bf16 and f32. `indices` is i32, (batch, heads, rows, K), or with `per_group`
// (batch, key heads, rows, K). Each row gets its columns in ascending order, and then -1. K must
// have room for the `local` and `sinks` blocks, or for all columns. `counts` is NULL, or i32 with
// the other axes of `indices`, and gets the number of each row's columns. All are dense, with any
// strides, and may leave out a batch of 1.
//
// Only enqueues, so it can be captured in a CUDA graph. Its scratch is the means of k in f32, and
// up to 64 MiB for the rows that are scored at a time, or what one row needs if that is more.
BLKSP_API blksp_status blksp_select_blocks(blksp_context *context, const blksp_tensor *q,
                                           const blksp_tensor *k, const blksp_tensor *indices,
                                           const blksp_tensor *counts,
                                           const blksp_select_options *options);

// Turns lists of partial and of full blocks, as in FlexAttention's BlockMask, into masks. `blocks`
// gets those of both lists, and serves as a selection's `mask`. `full_blocks` gets those of the
// second, and serves as attention's. The three `full_` arguments may all be NULL.
//
// The lists are i32, and are read as a selection's `indices` and `counts` are. The masks are bool,
// (batch, heads, rows, columns). A list's batch, heads and rows are those, or 1. All are dense,
// with any strides, and may leave out leading axes of 1. Only enqueues.
BLKSP_API blksp_status blksp_listed_blocks(blksp_context *context, const blksp_tensor *indices,
                                           const blksp_tensor *counts,
                                           const blksp_tensor *full_indices,
                                           const blksp_tensor *full_counts,
                                           const blksp_tensor *blocks,
                                           const blksp_tensor *full_blocks);

#ifdef __cplusplus
}
#endif

#endif
