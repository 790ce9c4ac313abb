// The f32 sums of the queries' gradient, by [slice][64 queries][64 features]. Within such a "dq
// tile" they lie as the warpgroup holds them, so that each warp adds to whole cache lines.
#ifndef ATTENTION_SM90_DQ_TILES_CUH
#define ATTENTION_SM90_DQ_TILES_CUH

#include "kernels/common/dialect.h"

#define DQ_TILE_FLOAT4S (64 * 64 / 4)
#define WARP_FLOAT4S (DQ_TILE_FLOAT4S / 4)

// The float4 with sums `i` to `i + 3` of a thread.
FUNCTION int dq_index(int thread, int i) {
    return thread / 32 * WARP_FLOAT4S + i * 8 + thread % 32;
}

#endif
