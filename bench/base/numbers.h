// Elements of any floating dtype in host memory, and random numbers.
#ifndef BENCH_NUMBERS_H
#define BENCH_NUMBERS_H

#include "reference/element.h"

typedef struct float_limits {
    double epsilon; // The spacing of values just above 1.
    double smallest_normal;
    double largest;
} float_limits;

float_limits dtype_limits(blksp_dtype dtype);

// The epsilon of the type in which a dtype is summed.
static inline double sum_epsilon(blksp_dtype dtype) {
    return dtype_limits(dtype == BLKSP_F64 ? BLKSP_F64 : BLKSP_F32).epsilon;
}

static inline double load_element(blksp_dtype dtype, const void *elements, int64_t index) {
    return ref_load(dtype, (const char *)elements + (size_t)index * ref_size(dtype));
}

static inline void store_element(blksp_dtype dtype, void *elements, int64_t index, double value) {
    ref_store(dtype, value, (char *)elements + (size_t)index * ref_size(dtype));
}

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

static inline int64_t blocks_over(int64_t extent, int64_t block) {
    return (extent + block - 1) / block;
}

#endif
