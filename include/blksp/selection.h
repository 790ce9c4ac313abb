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

#ifdef __cplusplus
}
#endif

#endif
