// The element-wise formulas, for one element.
#ifndef ELEMENTWISE_FORMULAS_H
#define ELEMENTWISE_FORMULAS_H

#include "kernels/common/activations.h"
#include "kernels/common/floats.h"
#include "kernels/elementwise/arguments.h"

// Dropout is only scaled here.
FUNCTION real evaluate(i32 formula, real alpha, real beta, real a, real b, real c) {
    switch (formula) {
    case FORMULA_EXP:
        return exp(a);
    case FORMULA_RELU:
        return activate(ACTIVATION_RELU, a);
    case FORMULA_GELU:
        return activate(ACTIVATION_GELU, a);
    case FORMULA_GELU_TANH:
        return activate(ACTIVATION_GELU_TANH, a);
    case FORMULA_SILU:
        return activate(ACTIVATION_SILU, a);
    case FORMULA_ADD_SCALED:
        return fma(alpha, a, beta * b);
    case FORMULA_MUL:
    case FORMULA_FACTOR_BACKWARD:
        return a * b;
    case FORMULA_DIV:
    case FORMULA_DIVIDEND_BACKWARD:
        return a / b;
    case FORMULA_RELU_BACKWARD:
        return activate_backward(ACTIVATION_RELU, b, a);
    case FORMULA_GELU_BACKWARD:
        return activate_backward(ACTIVATION_GELU, b, a);
    case FORMULA_GELU_TANH_BACKWARD:
        return activate_backward(ACTIVATION_GELU_TANH, b, a);
    case FORMULA_SILU_BACKWARD:
        return activate_backward(ACTIVATION_SILU, b, a);
    case FORMULA_DIVISOR_BACKWARD:
        // The square of c could leave the range.
        return -(a / c) * (b / c);
    default:
        return alpha * a;
    }
}

#endif
