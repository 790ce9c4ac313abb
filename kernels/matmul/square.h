// Squares of 4 x 4 in a thread's registers, as four runs.
#ifndef MATMUL_SQUARE_H
#define MATMUL_SQUARE_H

#include "kernels/matmul/operands.h"

FUNCTION run read_local_run(LOCAL const real *first) {
#if C_DTYPE == DTYPE_F64
    return *(LOCAL const run *)first;
#else
    float4 values = *(LOCAL const float4 *)first;
    return make_run(values.x, values.y, values.z, values.w);
#endif
}

FUNCTION void write_local_run(LOCAL real *first, run values) {
#if C_DTYPE == DTYPE_F64
    *(LOCAL run *)first = values;
#else
    *(LOCAL float4 *)first = make_float4(values.x, values.y, values.z, values.w);
#endif
}

// Rows of the square are its runs.
FUNCTION void add_outer_product(run square[4], run x, run y) {
    real factors[4] = {x.x, x.y, x.z, x.w};
    UNROLL
    for (int r = 0; r < 4; r++)
        square[r] = make_run(fma(factors[r], y.x, square[r].x), fma(factors[r], y.y, square[r].y),
                             fma(factors[r], y.z, square[r].z), fma(factors[r], y.w, square[r].w));
}

FUNCTION void transpose_square(run square[4]) {
    run a = square[0], b = square[1], c = square[2], d = square[3];
    square[0] = make_run(a.x, b.x, c.x, d.x);
    square[1] = make_run(a.y, b.y, c.y, d.y);
    square[2] = make_run(a.z, b.z, c.z, d.z);
    square[3] = make_run(a.w, b.w, c.w, d.w);
}

#endif
