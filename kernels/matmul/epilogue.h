// The epilogue: what becomes of a finished sum, in every matmul kernel.
//
//   Z = alpha·sum + bias + beta·C, and 0 in the overhang
//   C = activation(Z), rounded once to C's dtype
//
// Z comes from three functions, so that a kernel can skip one for many elements with one branch:
// result_of(), then add_old() unless beta is 0, then zero_overhang() near the edges.
//
// With gating, a tile's two segments have the same columns of C. The first has the gate's sums and
// the second their partners', from other lines of Y and of the bias, and C = activation(Z)·Z'.
//
// Options:
//   C_DTYPE     The dtype of C, of its copy and of the bias.
// Without the following, the arguments give them at run time.
//   BIAS_AXIS   One of the BIAS_ values.
//   ACTIVATION  One of the ACTIVATION_ values.
//   KEEPS_COPY  1 if Z is stored too, in a tensor with C's strides.
//   GATED       1 for gating, which needs grouped rows, a row-major C and a beta of 0.
//   GROUPING    0, or one of the GROUPED_ values.
//   GATHERS     1 if X is gathered.
#ifndef MATMUL_EPILOGUE_H
#define MATMUL_EPILOGUE_H

#include "kernels/matmul/operands.h"

#include "kernels/common/activations.h"

typedef struct epilogue {
    real alpha, beta;
    GLOBAL const u8 *bias;
    GLOBAL u8 *copy;
} epilogue;

FUNCTION epilogue open_epilogue(matmul_arguments shape, GLOBAL const int *schedule, real alpha,
                                real beta, GLOBAL const u8 *bias, GLOBAL u8 *copy) {
    bool is_bad = GROUPING && schedule[shape.tiles_at + HEADER_IS_BAD];
    epilogue e = {is_bad ? REAL_NAN : alpha, beta, bias, copy};
    return e;
}

FUNCTION int bias_axis(matmul_arguments shape) {
#ifdef BIAS_AXIS
    return BIAS_AXIS;
#else
    return shape.bias.axis;
#endif
}

// In elements. `index` is a row or a column of C, as bias_axis() says.
FUNCTION i64 bias_offset(matmul_arguments shape, int index) {
    return shape.bias.origin + index * shape.bias.stride;
}

FUNCTION real result_of(matmul_arguments shape, epilogue e, real sum, real bias) {
    return bias_axis(shape) == BIAS_NONE ? e.alpha * sum : fma(e.alpha, sum, bias);
}

// With a beta of 0, C may hold anything and must not be read.
FUNCTION real add_old(epilogue e, real result, real old) {
    return fma(e.beta, old, result);
}

// The sums there come from the overhang of the inputs, which may hold anything.
FUNCTION void zero_overhang(real *result, bool in_overhang) {
    if (in_overhang)
        *result = 0;
}

// The rest applies them to a run of four elements along C's contiguous axis. Only its first `valid`
// lie within the matrix.

FUNCTION run load_bias_run(matmul_arguments shape, epilogue e, bool along_row, int row, int column,
                           int valid) {
    if (bias_axis(shape) == BIAS_NONE || valid <= 0)
        return make_run(0, 0, 0, 0);
    bool per_column = bias_axis(shape) == BIAS_PER_COLUMN;
    i64 offset = bias_offset(shape, per_column ? column : row);
    if (per_column != along_row) {
        real bias = load_element(C_DTYPE, e.bias, offset);
        return make_run(bias, bias, bias, bias);
    }
    if (shape.bias.aligned && valid >= 4)
        return load_aligned_run(C_DTYPE, e.bias, offset);
    return load_run(C_DTYPE, e.bias, offset, shape.bias.stride, valid);
}

FUNCTION run results_of(matmul_arguments shape, epilogue e, run sums, run bias) {
    return make_run(result_of(shape, e, sums.x, bias.x), result_of(shape, e, sums.y, bias.y),
                    result_of(shape, e, sums.z, bias.z), result_of(shape, e, sums.w, bias.w));
}

FUNCTION run activate_run(matmul_arguments shape, run z) {
    return make_run(activate(ACTIVATION, z.x), activate(ACTIVATION, z.y), activate(ACTIVATION, z.z),
                    activate(ACTIVATION, z.w));
}

// For an aligned run of Z that is all valid.
FUNCTION void store_whole_run(matmul_arguments shape, epilogue e, GLOBAL u8 *c, i64 offset, run z) {
    if (KEEPS_COPY)
        store_aligned_run(C_DTYPE, e.copy, offset + shape.copy_shift, z);
    store_aligned_run(C_DTYPE, c, offset, activate_run(shape, z));
}

// The same before beta·C is added.
FUNCTION void store_whole_results(matmul_arguments shape, epilogue e, GLOBAL u8 *c, i64 offset,
                                  run results) {
    if (e.beta != 0) {
        run old = load_aligned_run(C_DTYPE, c, offset);
        results = make_run(add_old(e, results.x, old.x), add_old(e, results.y, old.y),
                           add_old(e, results.z, old.z), add_old(e, results.w, old.w));
    }
    store_whole_run(shape, e, c, offset, results);
}

// For any stride. C has room for the first `stored` elements.
FUNCTION void store_some_results(matmul_arguments shape, epilogue e, GLOBAL u8 *c, i64 offset,
                                 i64 stride, int valid, int stored, run results) {
    NO_UNROLL
    for (int i = 0; i < stored; i++, offset += stride) {
        real result = results.x;
        if (e.beta != 0)
            result = add_old(e, result, load_element(C_DTYPE, c, offset));
        zero_overhang(&result, i >= valid);
        if (KEEPS_COPY)
            store_element(C_DTYPE, e.copy, offset + shape.copy_shift, result);
        store_element(C_DTYPE, c, offset, activate(ACTIVATION, result));
        results = make_run(results.y, results.z, results.w, 0);
    }
}

#endif
