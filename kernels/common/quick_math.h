// Functions of a `real` that take one instruction on NVIDIA. They are right within a few last
// places, and may flush a subnormal number.
#ifndef COMMON_QUICK_MATH_H
#define COMMON_QUICK_MATH_H

#include "kernels/common/native_math.h"
#include "kernels/common/real.h"

#define HAS_QUICK_MATH (NVIDIA_SM && DTYPE != DTYPE_F64)

FUNCTION real quick_exp2(real x) {
#if HAS_QUICK_MATH
    return power_of_two(x);
#else
    return exp2(x);
#endif
}

// e^(factor·x), for a constant factor.
FUNCTION real quick_exp(real factor, real x) {
#if HAS_QUICK_MATH
    return quick_exp2(factor * 1.44269504f * x);
#else
    return exp(factor * x);
#endif
}

FUNCTION real quick_reciprocal(real x) {
#if HAS_QUICK_MATH
    return reciprocal(x);
#else
    return 1 / x;
#endif
}

#endif
