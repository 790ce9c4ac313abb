// f16 and bf16 as storage types, held in u16. Narrowing rounds to nearest even.
#ifndef COMMON_HALF_H
#define COMMON_HALF_H

#include "kernels/common/dialect.h"

// The values of blksp_dtype.
#define DTYPE_F16 1
#define DTYPE_BF16 2
#define DTYPE_F32 3
#define DTYPE_F64 4

FUNCTION float f16_to_f32(u16 bits) {
#if NVIDIA_SM
    float value;
    __asm__("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    return vload_half(0, (const half *)&bits);
#endif
}

FUNCTION u16 f32_to_f16(float value) {
    u16 bits;
#if NVIDIA_SM
    __asm__("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    vstore_half_rte(value, 0, (half *)&bits);
#endif
    return bits;
}

FUNCTION float bf16_to_f32(u16 bits) {
    return as_float((u32)bits << 16);
}

FUNCTION u16 f32_to_bf16(float value) {
    u32 bits = as_uint(value);
    // Rounding could carry a NaN's payload into infinity.
    if ((bits & 0x7fffffffu) > 0x7f800000u)
        return (u16)(bits >> 16 | 0x40u);
    return (u16)((bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
}

// `dtype` is DTYPE_F16 or DTYPE_BF16, and a constant wherever speed matters.
FUNCTION float widen(int dtype, u16 bits) {
    return dtype == DTYPE_F16 ? f16_to_f32(bits) : bf16_to_f32(bits);
}

FUNCTION u16 narrow(int dtype, float value) {
    return dtype == DTYPE_F16 ? f32_to_f16(value) : f32_to_bf16(value);
}

FUNCTION u32 narrow_pair(int dtype, float low, float high) {
#if NVIDIA_SM >= 80
    u32 pair;
    if (dtype == DTYPE_F16)
        __asm__("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        __asm__("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return (u32)narrow(dtype, low) | (u32)narrow(dtype, high) << 16;
#endif
}

#endif
