// The element-wise formulas, for one element. At 16 bits an element, memory leaves time for about
// 30 instructions each, so the activations avoid the math library's erf, tanh and division.
#ifndef ELEMENTWISE_FORMULAS_H
#define ELEMENTWISE_FORMULAS_H

#include "kernels/common/dialect.h"
#include "kernels/common/quick_math.h"
#include "kernels/elementwise/arguments.h"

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

FUNCTION real slope(real x, distribution at) {
    return fma(x, at.density, at.below);
}

// Dropout is only scaled here.
FUNCTION real evaluate(i32 formula, real alpha, real beta, real a, real b, real c) {
    switch (formula) {
    case FORMULA_EXP:
        return exp(a);
    case FORMULA_RELU:
        return a <= 0 ? 0 : a;
    case FORMULA_GELU:
        return a * normal_at(a).below;
    case FORMULA_GELU_TANH:
        return a * tanh_form_at(a).below;
    case FORMULA_SILU:
        return a * logistic_at(a).below;
    case FORMULA_ADD_SCALED:
        return fma(alpha, a, beta * b);
    case FORMULA_MUL:
    case FORMULA_FACTOR_BACKWARD:
        return a * b;
    case FORMULA_DIV:
    case FORMULA_DIVIDEND_BACKWARD:
        return a / b;
    case FORMULA_RELU_BACKWARD:
        return b <= 0 ? 0 : a;
    case FORMULA_GELU_BACKWARD:
        return a * slope(b, normal_at(b));
    case FORMULA_GELU_TANH_BACKWARD:
        return a * slope(b, tanh_form_at(b));
    case FORMULA_SILU_BACKWARD:
        return a * slope(b, logistic_at(b));
    case FORMULA_DIVISOR_BACKWARD:
        // The square of c could leave the range.
        return -(a / c) * (b / c);
    default:
        return alpha * a;
    }
}

#endif
