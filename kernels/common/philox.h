// Philox-4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3"
// (2011), and the dropout masks that are drawn from it.
#ifndef COMMON_PHILOX_H
#define COMMON_PHILOX_H

#include "kernels/common/dialect.h"

FUNCTION uint4 philox(uint4 counter, u64 key) {
    u32 key_low = (u32)key, key_high = (u32)(key >> 32);
    UNROLL
    for (int i = 0; i < 10; i++) {
        u64 first = (u64)counter.x * 0xd2511f53u, second = (u64)counter.z * 0xcd9e8d57u;
        counter = make_uint4((u32)(second >> 32) ^ counter.y ^ key_low, (u32)second,
                             (u32)(first >> 32) ^ counter.w ^ key_high, (u32)first);
        key_low += 0x9e3779b9u;
        key_high += 0xbb67ae85u;
    }
    return counter;
}

// The neighbours in a row that share one call of the generator, 16 bits each.
#define DRAW_COLUMNS 8

typedef struct dropout_stream {
    u64 key;
    u32 offset;
} dropout_stream;

// The counter has room for half of the offset. The other half moves the key by a large odd step, so
// that it does not meet a neighbouring seed.
FUNCTION dropout_stream open_dropout_stream(u64 seed, u64 offset) {
    dropout_stream stream = {seed + (offset >> 32) * 0x9e3779b97f4a7c15UL, (u32)offset};
    return stream;
}

// The draws of the DRAW_COLUMNS elements among which `column` is.
FUNCTION uint4 dropout_draws(dropout_stream stream, i32 batch, i32 row, i32 column) {
    return philox(make_uint4((u32)column / DRAW_COLUMNS, (u32)row, (u32)batch, stream.offset),
                  stream.key);
}

// `place` is the column modulo DRAW_COLUMNS, and `threshold` the probability of dropping in units
// of 2^-16.
FUNCTION bool is_kept(uint4 draws, u32 place, u32 threshold) {
    u32 low = place & 2 ? draws.y : draws.x, high = place & 2 ? draws.w : draws.z;
    u32 word = place & 4 ? high : low;
    return (place & 1 ? word >> 16 : word & 0xffffu) >= threshold;
}

#endif
