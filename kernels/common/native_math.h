// The hardware's own exponential and reciprocal. They are right to about 22 bits, and may flush
// subnormal results.
#ifndef COMMON_NATIVE_MATH_H
#define COMMON_NATIVE_MATH_H

#include "kernels/common/dialect.h"

FUNCTION float power_of_two(float exponent) {
#if EMULATED
    return exp2(exponent);
#elif NVIDIA_SM
    float power;
    __asm__("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
#else
    return native_exp2(exponent);
#endif
}

FUNCTION float reciprocal(float value) {
#if EMULATED
    return 1 / value;
#elif NVIDIA_SM
    __asm__("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
#else
    return native_recip(value);
#endif
}

#endif
