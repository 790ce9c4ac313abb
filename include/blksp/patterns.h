// Layouts and masks for common kinds of attention. All of it runs on the host, in time and memory
// that follow the present blocks and the block rows and columns, not the grid.
//
// Rows are queries and columns are keys. As in blksp/attention.h, the last query is aligned with
// the last key, and a distance is counted from the key that a query is aligned with: its own.
// A block is present if the pattern has one of its pairs.
#ifndef BLKSP_PATTERNS_H
#define BLKSP_PATTERNS_H

#include "blksp/layout.h"

#ifdef __cplusplus
extern "C" {
#endif

// These mean what they do in blksp_attention_options.
typedef struct blksp_pattern_options {
    size_t struct_size;
    bool causal;         // Hides the keys after a query's own.
    int64_t window;      // Unless 0, hides the keys at this distance or more, on either side.
    int64_t sink_tokens; // The first keys, which the window does not hide from later queries.
} blksp_pattern_options;

// Attention needs none of the next three, as its own options and documents do the same token by
// token. They are for combining with other layouts, and for storing a bias or scores.

BLKSP_API blksp_status blksp_layout_causal(blksp_layout_shape shape, blksp_layout **out);

BLKSP_API blksp_status blksp_layout_window(blksp_layout_shape shape,
                                           const blksp_pattern_options *options,
                                           blksp_layout **out);

// Each batch has `count` + 1 entries of both arrays: where each document starts, ascending from 0,
// and then where the last one ends. Later tokens are padding. Document d of the queries attends to
// document d of the keys alone, as if the two were a whole sequence. Documents may be empty.
// `key_starts` may be NULL, for those of the queries. The layout is one for each sequence: its
// `heads` is 1.
BLKSP_API blksp_status blksp_layout_documents(blksp_layout_shape shape, int64_t count,
                                              const int32_t *query_starts,
                                              const int32_t *key_starts,
                                              const blksp_pattern_options *options,
                                              blksp_layout **out);

// The next three add pairs to those of `options`, whose window must not be 0. `causal` hides added
// pairs too. Give attention the same `causal` but no window, which would hide them again.

// Every query meets the global keys, which must ascend, and a query whose own key is global meets
// every key.
BLKSP_API blksp_status blksp_layout_longformer(blksp_layout_shape shape, int64_t global_count,
                                               const int32_t *global_keys,
                                               const blksp_pattern_options *options,
                                               blksp_layout **out);

// The same, and each block row gets `random_blocks` more, or all that it lacks if those are fewer:
// one from each of as many even shares of the blocks that it lacks. The choice differs between
// batches, and depends on the arguments alone.
BLKSP_API blksp_status blksp_layout_bigbird(blksp_layout_shape shape, int64_t global_count,
                                            const int32_t *global_keys, int64_t random_blocks,
                                            uint64_t seed, const blksp_pattern_options *options,
                                            blksp_layout **out);

// Adds the keys whose distance is a multiple of `stride`. Only a stride of several blocks leaves
// any out.
BLKSP_API blksp_status blksp_layout_strided(blksp_layout_shape shape, int64_t stride,
                                            const blksp_pattern_options *options,
                                            blksp_layout **out);

// The rest describe causal self-attention over padded sequences, so rows and columns must be equal.
// `lengths` has the valid tokens of each batch, and `window` is as above. These layouts, too, are
// for each sequence.

BLKSP_API blksp_status blksp_layout_causal_lengths(blksp_layout_shape shape, const int32_t *lengths,
                                                   int64_t window, blksp_layout **out);

// The blocks of `layout` that need a mask: those on the diagonal, in a partly filled last block
// row, or with a pair outside the window. `layout` must have no block above the diagonal or wholly
// in the padding.
BLKSP_API blksp_status blksp_layout_causal_mask(const blksp_layout *layout, const int32_t *lengths,
                                                int64_t window, blksp_layout **out);

// Writes the elements of a bool tensor that is compressed on `layout`: 1 for a hidden pair. `bytes`
// is the room in `mask`, which is host memory.
BLKSP_API blksp_status blksp_causal_mask(const blksp_layout *layout, const int32_t *lengths,
                                         int64_t window, uint8_t *mask, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
