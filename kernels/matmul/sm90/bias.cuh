// A consumer's share of the bias. It is fetched before a tile's main loop, which hides the latency,
// and stays in at most 8 registers until the epilogue.
//
// If the bias varies along wgmma's m, a thread needs two elements for each 64 and loads them
// itself. Along n it needs a quarter of them all, so each lane loads two neighbours of each 64, and
// the warp shuffles them to where they are added.
#ifndef MATMUL_SM90_BIAS_CUH
#define MATMUL_SM90_BIAS_CUH

#include "kernels/matmul/epilogue.h"
#include "kernels/matmul/sm90/shape.cuh"

#define IS_ROW_BIAS (BIAS_AXIS == BIAS_PER_ROW)
#define BIAS_ALONG_M (IS_ROW_BIAS == X_ON_M)
// The rows or columns of the tile that one consumer has.
#define BIAS_LENGTH (!IS_ROW_BIAS ? OWN_WIDTH : X_ON_M ? 64 : ROW_GROUP * HEIGHT)
#define BIAS_PAIRS ((BIAS_LENGTH + 63) / 64)

// As loaded: converting them would wait for the loads.
struct bias_bits {
    u32 pairs[BIAS_PAIRS][2];
};

FUNCTION int along_bias(tile_position at) {
    return IS_ROW_BIAS ? at.r : at.n;
}

FUNCTION bias_bits fetch_bias(const matmul_arguments &shape, epilogue e, int tile, int consumer,
                              int warp) {
    bias_bits bias = {};
    i64 own_group = GROUPING ? from_lane(tile, TILE_BATCH) * shape.bias.batch : 0;
    UNROLL
    for (int i = 0; i < 2 * BIAS_PAIRS && BIAS_AXIS != BIAS_NONE; i++) {
        int own = BIAS_ALONG_M ? warp * 16 + sum_m(i % 2 * 2) : local_id() % 32 * 2 + i % 2;
        int at = along_bias(fragment_origin(consumer, 0)) + (i / 2 * 64 + own) % BIAS_LENGTH;
        int index = IS_ROW_BIAS ? row_at(tile, at) : column_at(tile, at);
        if (index < 0 || index >= (IS_ROW_BIAS ? shape.rows : shape.columns))
            continue;
        i64 offset =
            bias_offset(shape, index) + own_group + (GATED && at >= SEGMENT ? shape.bias.up : 0);
        bias.pairs[i / 2][i % 2] = IS_HALF(C_DTYPE) ? __ldg((const u16 *)e.bias + offset)
                                                    : __ldg((const u32 *)e.bias + offset);
    }
    return bias;
}

// Keeps the compiler from moving the first use of the bias up into the main loop, or before it.
FUNCTION void pin_bias(bias_bits &bias) {
    UNROLL
    for (int i = 0; i < 2 * BIAS_PAIRS && BIAS_AXIS != BIAS_NONE; i++)
        asm volatile("" : "+r"(bias.pairs[i / 2][i % 2])::"memory");
}

FUNCTION float widen_bias(u32 bits) {
    return IS_HALF(C_DTYPE) ? widen(C_DTYPE, (u16)bits) : as_float(bits);
}

// The bias of a thread's sums `i` and `i + 1` of a fragment, and of the two after them, which lie 8
// further along m. `i` is a multiple of 4. Run by a whole warp.
FUNCTION run bias_of_sums(const bias_bits &bias, int fragment, int i) {
    if (BIAS_AXIS == BIAS_NONE)
        return make_run(0, 0, 0, 0);
    int at = along_bias(moved(fragment_origin(0, fragment), 0, 2 * i));
    u32 first = bias.pairs[at / 64][0], second = bias.pairs[at / 64][1];
    if (BIAS_ALONG_M)
        return make_run(widen_bias(first), widen_bias(first), widen_bias(second),
                        widen_bias(second));
    int lane = at % 64 / 2 + local_id() % 4;
    first = from_lane(IS_HALF(C_DTYPE) ? first | second << 16 : first, lane);
    second = IS_HALF(C_DTYPE) ? first >> 16 : from_lane(second, lane);
    return make_run(widen_bias(first), widen_bias(second), widen_bias(first), widen_bias(second));
}

#endif
