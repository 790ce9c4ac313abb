// Numbers with a bound on how far a device's may lie from them, for results of several steps.
#ifndef REFERENCE_BOUNDED_H
#define REFERENCE_BOUNDED_H

#include "blksp/elementwise.h"

typedef struct ref_number {
    double value, error;
} ref_number;

typedef struct ref_arithmetic {
    blksp_dtype dtype;    // Of what is stored between the steps.
    double last_place;    // Of a sum. 0 where all are exact.
    double product_error; // Relative, from cutting the factors to TF32.
} ref_arithmetic;

// Of a device that computes in this dtype.
ref_arithmetic ref_arithmetic_of(blksp_dtype dtype, bool allow_tf32);

// A sum in any order, which starts as zeros.
typedef struct ref_total {
    double value, error, magnitude, terms;
} ref_total;

static inline ref_number ref_exact(double value) {
    return (ref_number){value, 0};
}

void ref_add_product(ref_total *total, ref_number a, ref_number b);
ref_number ref_finish(const ref_arithmetic *arithmetic, ref_total total);
ref_number ref_product(const ref_arithmetic *arithmetic, ref_number a, ref_number b);

// A number that may or may not have been rounded to the dtype.
ref_number ref_stored(const ref_arithmetic *arithmetic, ref_number x);

// `activation` may be 0, for none.
ref_number ref_activation(const ref_arithmetic *arithmetic, blksp_activation activation,
                          ref_number x);
ref_number ref_slope(const ref_arithmetic *arithmetic, blksp_activation activation, ref_number x);

#endif
