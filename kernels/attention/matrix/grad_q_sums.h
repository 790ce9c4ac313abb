// The f32 sums for the gradient of q in a fused backward, which only NVIDIA's unit has. They lie in
// scratch by [slice][16 queries][16 features], with the features padded to a multiple of 32. Each
// half of a fragment has four sums of every lane, in the order in which a wave's atomics fill whole
// cache lines: [lane][sum] with VECTOR_ATOMICS, else [sum][lane].
#ifndef ATTENTION_MATRIX_GRAD_Q_SUMS_H
#define ATTENTION_MATRIX_GRAD_Q_SUMS_H

#include "kernels/attention/alarm.h"
#include "kernels/common/atomic_float.h"

#define FRAGMENT_SUMS 256

// They came with CUDA 12.1. Under OpenCL the host tells whether the driver is older.
#if NVIDIA_SM < 90 || BEFORE_PTX_8_1 || (__CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0)
#define VECTOR_ATOMICS 0
#else
#define VECTOR_ATOMICS 1
#endif

// The one with this query and feature.
FUNCTION GLOBAL float *grad_q_fragment(attention_arguments shape, GLOBAL u8 *scratch, int slice,
                                       int query, int feature) {
    const int across = (FEATURES + 31) / 32 * 2;
    i64 band = (i64)slice * (shape.padded_queries >> 4) + (query >> 4);
    return (GLOBAL float *)(scratch + shape.fused_sums_at) +
           (band * across + (feature >> 4)) * FRAGMENT_SUMS;
}

FUNCTION void add_fragment(GLOBAL float *fragment, int lane, const float *sums) {
#if VECTOR_ATOMICS
    UNROLL
    for (int i = 0; i < 8; i += 4)
        __asm__ volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(
                             (u64)(fragment + i * 32 + lane * 4)),
                         "f"(sums[i]), "f"(sums[i + 1]), "f"(sums[i + 2]), "f"(sums[i + 3]));
#else
    UNROLL
    for (int i = 0; i < 8; i++)
        add_global_float((GLOBAL u32 *)(fragment + i * 32 + lane), sums[i]);
#endif
}

#endif
