// Elements of f16, bf16 or f32 as floats. `dtype` may be known only at run time.
#ifndef ATTENTION_ELEMENTS_H
#define ATTENTION_ELEMENTS_H

#include "kernels/common/half.h"

#define LARGER(a, b) ((a) > (b) ? (a) : (b))

#define LOG2_E 1.44269504f
#define LN_2 0.693147181f
#define PLUS_INFINITY as_float(0x7f800000u)
#define MINUS_INFINITY as_float(0xff800000u)

FUNCTION float load_float(int dtype, GLOBAL const u8 *memory, i64 offset) {
    if (dtype == DTYPE_F32)
        return ((GLOBAL const float *)memory)[offset];
    return widen(dtype, ((GLOBAL const u16 *)memory)[offset]);
}

FUNCTION void store_float(int dtype, GLOBAL u8 *memory, i64 offset, float value) {
    if (dtype == DTYPE_F32)
        ((GLOBAL float *)memory)[offset] = value;
    else
        ((GLOBAL u16 *)memory)[offset] = narrow(dtype, value);
}

// The two 16-bit elements of a word.
FUNCTION float low_float(int dtype, u32 word) {
    return widen(dtype, (u16)word);
}

FUNCTION float high_float(int dtype, u32 word) {
    return widen(dtype, (u16)(word >> 16));
}

#endif
