// The f32 sums of the queries' gradient, by [slice][64 queries][64 features]. Within such a patch
// they lie as the warpgroup holds them, so that each warp adds to whole lines.
#ifndef HOPPER_ATTENTION_PATCHES_CUH
#define HOPPER_ATTENTION_PATCHES_CUH

#include "kernels/common/dialect.h"

#define PATCH_QUADS (64 * 64 / 4)
#define WARP_QUADS (PATCH_QUADS / 4)

// The float4 with sums `i` to `i + 3` of a thread.
FUNCTION int patch_quad(int thread, int i) {
    return thread / 32 * WARP_QUADS + i * 8 + thread % 32;
}

#endif
