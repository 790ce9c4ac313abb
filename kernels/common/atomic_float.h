// Atomic addition in f32, which OpenCL C 1.2 lacks. The sum is given as its word.
#ifndef COMMON_ATOMIC_FLOAT_H
#define COMMON_ATOMIC_FLOAT_H

#include "kernels/common/dialect.h"

// For either memory. Most sums get few terms, so 0 is a good first guess.
#define ADD_FLOAT_BY_EXCHANGE(sum, value)                                             \
    for (u32 old = 0, seen;                                                           \
         (seen = atomic_cmpxchg(sum, old, as_uint(as_float(old) + (value)))) != old;) \
    old = seen

FUNCTION void add_global_float(GLOBAL u32 *sum, float value) {
#if NVIDIA_SM
    __asm__ volatile("red.global.add.f32 [%0], %1;" ::"l"((u64)sum), "f"(value));
#else
    ADD_FLOAT_BY_EXCHANGE(sum, value);
#endif
}

FUNCTION void add_local_float(LOCAL u32 *sum, float value) {
#ifndef __OPENCL_VERSION__
    atomicAdd((float *)sum, value);
#elif NVIDIA_SM
    __asm__ volatile("red.shared.add.f32 [%0], %1;" ::"r"((u32)(size_t)sum), "f"(value) : "memory");
#else
    ADD_FLOAT_BY_EXCHANGE(sum, value);
#endif
}

#endif
