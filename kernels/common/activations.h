// The activations of a `real`, and their slopes. At 16 bits an element, memory leaves time for
// about 30 instructions each, so they avoid the math library's erf, tanh and division.
#ifndef COMMON_ACTIVATIONS_H
#define COMMON_ACTIVATIONS_H

#include "kernels/common/quick_math.h"

// The values of blksp_activation.
#define ACTIVATION_NONE 0
#define ACTIVATION_RELU 1
#define ACTIVATION_GELU 2
#define ACTIVATION_GELU_TANH 3
#define ACTIVATION_SILU 4

// Every smooth activation is x·F(x) for a distribution F: normal, or logistic in a function of x.
typedef struct distribution {
    real below, density; // F(x) and F'(x).
} distribution;

FUNCTION distribution normal_at(real x) {
    real bell = quick_exp(REAL(-0.5), x * x);
#if DTYPE == DTYPE_F64
    real below = 0.5 * erfc(-0.70710678118654752 * x);
#else
    // F(−|x|) / bell, fitted for the least relative error, 2.1e-7, up to where the bell underflows.
    float s = quick_reciprocal(fma(0.3125f, fabs(x), 1.0f));
    float ratio = fma(0.0353288315f, s, -0.135804728f);
    ratio = fma(ratio, s, 0.14035961f);
    ratio = fma(ratio, s, -0.00452340068f);
    ratio = fma(ratio, s, 0.10540133f);
    ratio = fma(ratio, s, 0.109672882f);
    ratio = fma(ratio, s, 0.124903224f);
    ratio = fma(ratio, s, 0.124662355f) * s;
    float tail = ratio * bell, below = x < 0 ? tail : 1 - tail;
#endif
    distribution result = {below, REAL(0.39894228040143268) * bell};
    return result;
}

// Works from the nearer tail, so that nothing overflows or cancels.
FUNCTION distribution logistic_at(real z) {
    real odds = quick_exp(-1, fabs(z));
    real larger = quick_reciprocal(1 + odds), smaller = odds * larger;
    distribution result = {z < 0 ? smaller : larger, larger * smaller};
    return result;
}

// (1 + tanh(z / 2)) / 2 is the logistic function of z = LINEAR·x + CUBIC·x³.
#define TANH_LINEAR REAL(1.5957691216057307)
#define TANH_CUBIC REAL(0.071354816272600249)

FUNCTION distribution tanh_form_at(real x) {
    distribution result = logistic_at(x * fma(TANH_CUBIC, x * x, TANH_LINEAR));
    // In this order, a density of 0 never meets an x² that has overflowed.
    result.density = fma(result.density * x, 3 * TANH_CUBIC * x, result.density * TANH_LINEAR);
    return result;
}

FUNCTION distribution distribution_at(int activation, real x) {
    if (activation == ACTIVATION_GELU)
        return normal_at(x);
    return activation == ACTIVATION_GELU_TANH ? tanh_form_at(x) : logistic_at(x);
}

FUNCTION real activate(int activation, real x) {
    if (activation == ACTIVATION_NONE)
        return x;
    if (activation == ACTIVATION_RELU)
        return x <= 0 ? 0 : x;
    return x * distribution_at(activation, x).below;
}

// `gradient` times the slope at x.
FUNCTION real activate_backward(int activation, real x, real gradient) {
    if (activation == ACTIVATION_NONE)
        return gradient;
    if (activation == ACTIVATION_RELU)
        return x <= 0 ? 0 : gradient;
    distribution at = distribution_at(activation, x);
    return gradient * fma(x, at.density, at.below);
}

#endif
