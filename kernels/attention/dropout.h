// Dropout of attention's probabilities. One call of Philox-4x32-10 serves 2 queries by 4 keys,
// which is what a lane of a matrix unit holds:
//
//   key      seed + (offset >> 32)·0x9e3779b97f4a7c15 modulo 2^64, low word first
//   counter  (key & ~9, query & ~8, slice, offset modulo 2^32)
//   draw     the low half of output word 2·(key >> 3 & 1) + (query >> 3 & 1) for an even key, and
//            the high half for an odd one
//
// A pair is kept if its draw is at least the threshold.
#ifndef ATTENTION_DROPOUT_H
#define ATTENTION_DROPOUT_H

#include "kernels/attention/scorer.h"
#include "kernels/common/philox.h"

// The bits in which the pairs of one call differ.
#define DRAW_QUERY_BITS 8
#define DRAW_KEY_BITS 9

FUNCTION uint4 pair_draws(scorer s, int query, int key) {
    dropout_stream stream = open_dropout_stream((u64)s.features.seed, (u64)s.features.offset);
    return philox(make_uint4((u32)(key & ~DRAW_KEY_BITS), (u32)(query & ~DRAW_QUERY_BITS),
                             (u32)s.slice, stream.offset),
                  stream.key);
}

FUNCTION u32 draw_index(int query, int key) {
    return (u32)((key & 1) | (query >> 2 & 2) | (key >> 1 & 4));
}

FUNCTION float dropout_factor(scorer s, int query, int key) {
    if (!HAS_DROPOUT)
        return 1;
    u32 threshold = (u32)s.features.dropout_threshold;
    return threshold == 0 || is_kept(pair_draws(s, query, key), draw_index(query, key), threshold)
               ? s.features.dropout_scale
               : 0;
}

#endif
