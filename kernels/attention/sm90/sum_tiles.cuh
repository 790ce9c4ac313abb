// The f32 sums of a gradient in scratch, by [slice][64 tokens][64 features]. Within such a "sum
// tile" they lie as the warpgroup holds them, so that a warp writes whole lines of shared memory.
#ifndef ATTENTION_SM90_SUM_TILES_CUH
#define ATTENTION_SM90_SUM_TILES_CUH

#include "kernels/common/dialect.h"

#define TILE_SUMS 32 // Of a thread.
#define TILE_FLOAT4S (64 * 64 / 4)

// The float4 with sums `i` to `i + 3` of a thread.
FUNCTION int sum_index(int thread, int i) {
    return thread / 32 * (TILE_FLOAT4S / 4) + i * 8 + thread % 32;
}

#endif
