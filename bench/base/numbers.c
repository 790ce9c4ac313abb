#include "base/numbers.h"

#include <float.h>
#include <math.h>

float_limits dtype_limits(blksp_dtype dtype) {
    switch (dtype) {
    case BLKSP_F16:
        return (float_limits){0x1p-10, 0x1p-14, 65504};
    case BLKSP_BF16:
        return (float_limits){0x1p-7, FLT_MIN, 0x1.fep127};
    case BLKSP_F32:
        return (float_limits){FLT_EPSILON, FLT_MIN, FLT_MAX};
    default:
        return (float_limits){DBL_EPSILON, DBL_MIN, DBL_MAX};
    }
}

// Without an early exit the loops vectorise, which matters over hundreds of megabytes.
static bool any_non_finite(blksp_dtype dtype, const void *elements, int64_t count) {
    int found = 0;
    if (dtype == BLKSP_F16 || dtype == BLKSP_BF16) {
        uint16_t exponent = dtype == BLKSP_F16 ? 0x7c00 : 0x7f80;
        for (int64_t i = 0; i < count; i++)
            found |= (((const uint16_t *)elements)[i] & exponent) == exponent;
    } else if (dtype == BLKSP_F32) {
        for (int64_t i = 0; i < count; i++)
            found |= !isfinite(((const float *)elements)[i]);
    } else if (dtype == BLKSP_F64) {
        for (int64_t i = 0; i < count; i++)
            found |= !isfinite(((const double *)elements)[i]);
    }
    return found;
}

int64_t find_non_finite(blksp_dtype dtype, const void *elements, int64_t count) {
    if (!any_non_finite(dtype, elements, count))
        return -1;
    int64_t index = 0;
    while (isfinite(load_element(dtype, elements, index)))
        index++;
    return index;
}

// The finaliser of SplitMix64.
static uint64_t scramble(uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
}

uint64_t random_bits(uint64_t seed, uint64_t counter) {
    return scramble(scramble(seed) + (counter + 1) * 0x9e3779b97f4a7c15U);
}

uint64_t hash_text(uint64_t seed, const char *text) {
    for (; *text; text++)
        seed = random_bits(seed, (unsigned char)*text);
    return seed;
}

double random_uniform(uint64_t seed, uint64_t counter) {
    return (double)(random_bits(seed, counter) >> 11) * 0x1p-53;
}

double random_normal(uint64_t seed, uint64_t counter) {
    double sum = 0;
    for (uint64_t term = 0; term < 3; term++)
        sum += 2 * random_uniform(seed, 3 * counter + term) - 1;
    // The step away from 0 keeps the value normal even in f16.
    return sum + copysign(0x1p-10, sum);
}
