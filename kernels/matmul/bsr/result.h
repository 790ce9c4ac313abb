// One finished sum, through the epilogue.
#ifndef MATMUL_BSR_RESULT_H
#define MATMUL_BSR_RESULT_H

#include "kernels/matmul/output.h"

#include "kernels/matmul/bsr/arguments.h"

// `offset` is that of the element, which may lie in the overhang.
FUNCTION void store_sum(matmul_arguments shape, epilogue e, GLOBAL u8 *c, i64 offset, int row,
                        int column, real sum) {
    int valid = row < shape.rows && column < shape.columns;
    run bias = load_bias_run(shape, e, true, row, column, valid);
    store_some_results(shape, e, c, offset, 1, valid, 1,
                       results_of(shape, e, make_run(sum, 0, 0, 0), bias));
}

// A dense C has no overhang, so what lies beyond it is dropped.
FUNCTION void store_dense_sum(matmul_arguments shape, epilogue e, GLOBAL u8 *c, int batch, int row,
                              int column, real sum) {
    if (row < shape.rows && column < shape.columns)
        store_sum(shape, e, c,
                  shape.c.origin + batch * shape.c.batch + row * shape.c.line_inner +
                      column * shape.c.depth_inner,
                  row, column, sum);
}

#endif
