// A rank is a score as an integer of the same order, in which the two zeros are equal.
#ifndef SELECT_RANK_H
#define SELECT_RANK_H

#include "kernels/common/dialect.h"

#define RANK_ABSENT 0u
#define RANK_NOT_FINITE 1u
#define RANK_ZERO 0x80000000u
#define RANK_FORCED 0xffffffffu

FUNCTION u32 rank_of(float score) {
    u32 bits = as_uint(score), size = bits & 0x7fffffffu;
    u32 rank = bits == size ? RANK_ZERO + size : RANK_ZERO - size;
    return size < 0x7f800000u ? rank : RANK_NOT_FINITE;
}

FUNCTION float score_of(u32 rank) {
    return as_float(rank >= RANK_ZERO ? rank - RANK_ZERO : (RANK_ZERO - rank) | 0x80000000u);
}

// 2^31·e^(score - best score), or 0 for a rank without a score. Devices differ in exp(), and in
// which products and sums they fuse, so this leaves them no choice.
FUNCTION u32 weight_of(u32 rank, u32 best) {
    if (rank <= RANK_NOT_FINITE)
        return 0;
    // In powers of two, with 26 bits of fraction. The weight of a gap of 22 is 0.
    u32 gap = (u32)(fmin(score_of(best) - score_of(rank), 22.0f) * 0x1.715476p26f);
    // 2^-fraction is e^x / sqrt(2), where x is small enough for a short series.
    float x = fma((float)(gap & 0x3ffffffu), -0x1.62e43p-27f, 0x1.62e43p-2f);
    float series = fma(x, 0x1.6c16c2p-10f, 0x1.111112p-7f);
    series = fma(x, fma(x, series, 0x1.555556p-5f), 0x1.555556p-3f);
    series = fma(x, fma(x, fma(x, series, 0.5f), 1.0f), 1.0f);
    return (u32)(series * 0x1.6a09e6p30f) >> (gap >> 26);
}

#endif
