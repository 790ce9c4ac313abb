#include "reference/bounded.h"

#include "reference/element.h"
#include "reference/elementwise.h"

#include <float.h>
#include <math.h>

// No smooth activation is steeper, and no slope of one.
#define STEEPEST 1.13

ref_arithmetic ref_arithmetic_of(blksp_dtype dtype, bool allow_tf32) {
    return (ref_arithmetic){dtype, dtype == BLKSP_F64 ? DBL_EPSILON : FLT_EPSILON,
                            allow_tf32 ? 0x1p-9 : 0};
}

void ref_add_product(ref_total *total, ref_number a, ref_number b) {
    double error = fabs(a.value) * b.error + a.error * (fabs(b.value) + b.error);
    total->value += a.value * b.value;
    total->error += error;
    total->magnitude += fabs(a.value * b.value) + error;
    total->terms++;
}

ref_number ref_finish(const ref_arithmetic *arithmetic, ref_total total) {
    double relative = (total.terms + 4) * arithmetic->last_place + arithmetic->product_error;
    return (ref_number){total.value, total.error + relative * total.magnitude};
}

ref_number ref_product(const ref_arithmetic *arithmetic, ref_number a, ref_number b) {
    ref_total total = {0};
    ref_add_product(&total, a, b);
    return (ref_number){total.value, total.error + arithmetic->last_place * total.magnitude};
}

ref_number ref_stored(const ref_arithmetic *arithmetic, ref_number x) {
    double above = ref_round(arithmetic->dtype, x.value + x.error) - x.value;
    double below = x.value - ref_round(arithmetic->dtype, x.value - x.error);
    return (ref_number){x.value, fmax(x.error, fmax(above, below))};
}

static ref_distribution distribution_at(blksp_activation activation, double x) {
    return ref_distribution_at(activation == BLKSP_GELU        ? REF_FORMULA_GELU
                               : activation == BLKSP_GELU_TANH ? REF_FORMULA_GELU_TANH
                                                               : REF_FORMULA_SILU,
                               x);
}

// The exponent's own error grows with it, and a tail that is subnormal in f32 may be flushed.
static ref_number smooth(const ref_arithmetic *arithmetic, ref_number x, ref_distribution at,
                         double value, double magnitude) {
    double own = (16 + 4 * at.exponent) * arithmetic->last_place * magnitude;
    return (ref_number){value, STEEPEST * x.error + own + (1 + x.value * x.value) * FLT_MIN};
}

ref_number ref_activation(const ref_arithmetic *arithmetic, blksp_activation activation,
                          ref_number x) {
    if (activation == 0)
        return x;
    if (activation == BLKSP_RELU)
        return x.value <= 0 ? (ref_number){0, fmax(0, x.value + x.error)} : x;
    ref_distribution at = distribution_at(activation, x.value);
    return smooth(arithmetic, x, at, x.value * at.below, fabs(x.value) * at.below);
}

ref_number ref_slope(const ref_arithmetic *arithmetic, blksp_activation activation, ref_number x) {
    if (activation == 0)
        return ref_exact(1);
    if (activation == BLKSP_RELU)
        return (ref_number){x.value <= 0 ? 0 : 1, x.error > 0 && fabs(x.value) <= x.error};
    ref_distribution at = distribution_at(activation, x.value);
    return smooth(arithmetic, x, at, at.below + x.value * at.density,
                  at.below + fabs(x.value) * at.density);
}
