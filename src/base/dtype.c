// Element types, and the 16-bit floats on the host.
#include "blksp/dtype.h"

#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/host.h"

static const struct {
    const char *name;
    size_t size;
} dtypes[] = {
    [0] = {"invalid", 0},     [BLKSP_F16] = {"f16", 2}, [BLKSP_BF16] = {"bf16", 2},
    [BLKSP_F32] = {"f32", 4}, [BLKSP_F64] = {"f64", 8}, [BLKSP_BOOL] = {"bool", 1},
    [BLKSP_U8] = {"u8", 1},   [BLKSP_I8] = {"i8", 1},   [BLKSP_I16] = {"i16", 2},
    [BLKSP_I32] = {"i32", 4}, [BLKSP_I64] = {"i64", 8},
};

static size_t dtype_index(blksp_dtype dtype) {
    return (size_t)dtype < BSP_COUNT(dtypes) ? (size_t)dtype : 0;
}

size_t blksp_dtype_size(blksp_dtype dtype) {
    return dtypes[dtype_index(dtype)].size;
}

const char *blksp_dtype_name(blksp_dtype dtype) {
    return dtypes[dtype_index(dtype)].name;
}

blksp_status blksp_dtype_from_name(const char *name, blksp_dtype *out) {
    BSP_REQUIRE(name);
    BSP_REQUIRE(out);
    for (size_t i = 1; i < BSP_COUNT(dtypes); i++) {
        if (strcmp(name, dtypes[i].name) == 0) {
            *out = (blksp_dtype)i;
            return BLKSP_OK;
        }
    }
    return BSP_INVALID("name is \"%s\", but a dtype is one of f16, bf16, f32, f64, bool, u8, i8, "
                       "i16, i32 and i64",
                       name);
}

// Rounds to a 16-bit float with `fraction_bits` stored bits. It works on integers, so that the
// caller's rounding mode has no effect.
static uint16_t narrow(double value, int fraction_bits) {
    const int bias = (1 << (14 - fraction_bits)) - 1;
    const unsigned infinity = 0x7fffU >> fraction_bits << fraction_bits;
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    unsigned sign = (unsigned)(bits >> 48) & 0x8000U;
    if (isnan(value))
        return (uint16_t)(sign | infinity | 1U << (fraction_bits - 1));

    int exponent = (int)(bits >> 52 & 0x7ff) - 1023 + bias;
    if (exponent > 2 * bias)
        return (uint16_t)(sign | infinity);
    int dropped = 52 - fraction_bits;
    if (exponent < 1) {
        dropped += 1 - exponent;
        exponent = 1;
    }
    if (dropped > 53)
        return (uint16_t)sign;

    const uint64_t leading_one = UINT64_C(1) << 52;
    uint64_t significand = leading_one | (bits & (leading_one - 1));
    uint64_t just_below_half = (UINT64_C(1) << (dropped - 1)) - 1;
    uint64_t rounded = (significand + just_below_half + (significand >> dropped & 1)) >> dropped;
    // The leading one, and any carry out of the fraction, add to the exponent.
    return (uint16_t)(sign | (((unsigned)(exponent - 1) << fraction_bits) + (unsigned)rounded));
}

uint16_t blksp_f16_from_double(double value) {
    return narrow(value, 10);
}

uint16_t blksp_bf16_from_double(double value) {
    return narrow(value, 7);
}

static float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

float blksp_f16_to_float(uint16_t bits) {
    uint32_t sign = (bits & 0x8000U) << 16, exponent = bits >> 10 & 0x1fU, fraction = bits & 0x3ffU;
    if (exponent == 0)
        return (float)fraction * (sign ? -0x1p-24F : 0x1p-24F);
    uint32_t wide_exponent = exponent == 0x1f ? 0xff : exponent - 15 + 127;
    return float_from_bits(sign | wide_exponent << 23 | fraction << 13);
}

float blksp_bf16_to_float(uint16_t bits) {
    return float_from_bits((uint32_t)bits << 16);
}
