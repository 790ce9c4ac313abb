// Elements of any floating dtype in host memory, and random numbers.
#ifndef BENCH_NUMBERS_H
#define BENCH_NUMBERS_H

#include "blksp/dtype.h"

typedef struct float_limits {
    double epsilon; // The spacing of values just above 1.
    double smallest_normal;
    double largest;
} float_limits;

float_limits dtype_limits(blksp_dtype dtype);

// For f16, bf16, f32 and f64. Loading also takes bool.
double load_element(blksp_dtype dtype, const void *elements, int64_t index);
void store_element(blksp_dtype dtype, void *elements, int64_t index, double value);

// The index of the first infinity or NaN, or -1.
int64_t find_non_finite(blksp_dtype dtype, const void *elements, int64_t count);

// Each is a pure function of its arguments. random_bits() also derives one seed from another.
uint64_t random_bits(uint64_t seed, uint64_t counter);
uint64_t hash_text(uint64_t seed, const char *text);
double random_uniform(uint64_t seed, uint64_t counter); // In [0, 1).
double random_normal(uint64_t seed, uint64_t counter);  // Roughly so, and never near 0.

static inline int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

#endif
