// The hardware's own exponential and reciprocal, as OpenCL C names them.
#ifndef TILE_NATIVE_MATH_H
#define TILE_NATIVE_MATH_H

#include "kernels/common/dialect.h"

FUNCTION float power_of_two(float exponent) {
    return native_exp2(exponent);
}

FUNCTION float reciprocal(float value) {
    return native_recip(value);
}

#endif
