// Random extents and block patterns.
#ifndef CONFORMANCE_SHAPES_H
#define CONFORMANCE_SHAPES_H

#include "harness/random.h"
#include "reference/pattern.h"

typedef enum pattern_kind {
    PATTERN_HALF, // Each block by the toss of a coin.
    PATTERN_THIN,
    PATTERN_THICK,
    PATTERN_FULL,
    PATTERN_EMPTY,
    PATTERN_EMPTY_LINES, // Some block rows and block columns are empty.
    PATTERN_LONG_ROW,    // One full block row in each batch, and little else.
    PATTERN_BAND
} pattern_kind;

// Never PATTERN_EMPTY.
pattern_kind random_pattern_kind(generator *random, bool may_be_full);

// `shape` with a mask of zeros, or as it is if dense.
ref_pattern blank_pattern(arena *owner, ref_pattern shape);

// `shape` with a mask of that kind, or as it is if dense. A mask of several blocks is never
// empty or full by chance, since the library has other paths for those.
ref_pattern random_pattern(arena *owner, generator *random, ref_pattern shape, pattern_kind kind);

// One that is not standard, and mostly a small one.
int random_other_block(generator *random);

ref_pattern transposed_pattern(arena *owner, const ref_pattern *pattern);

// From 1 to about `limit`: a multiple of the block, of 8, or of nothing, in equal shares.
int64_t random_extent(generator *random, int block, int64_t limit);

// A ragged batch of compressed matrices with a random mask, often a few blocks across. One in ten
// has a zero extent or no blocks.
ref_pattern random_sparse_pattern(arena *owner, generator *random, int block);

// The same shape without blocks.
ref_pattern dense_pattern(const ref_pattern *pattern);

int64_t round_up(int64_t value, int64_t multiple);

#endif
