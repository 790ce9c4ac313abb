// Where a tile's sums go: through the epilogue into C, or into scratch for split-K. They leave in
// runs of four along C's contiguous axis. `r` and `n` are a row and a column of the tile.
#ifndef MATMUL_OUTPUT_H
#define MATMUL_OUTPUT_H

#include "kernels/matmul/epilogue.h"

// What every matmul kernel's parameters begin with.
#define OUTPUT_PARAMETERS                                                                      \
    matmul_arguments shape, GLOBAL const int *RESTRICT schedule, real alpha, real beta,        \
        GLOBAL real *RESTRICT partials, GLOBAL u8 *RESTRICT c, GLOBAL const u8 *RESTRICT bias, \
        GLOBAL u8 *RESTRICT copy, GLOBAL const int *RESTRICT x_rows
#define OUTPUT_ARGUMENTS shape, schedule, alpha, beta, partials, c, bias, copy, x_rows

// A tile's share of C.
typedef struct output {
    GLOBAL u8 *c;
    GLOBAL real *partial; // Takes the sums as they are, with split-K.
    GLOBAL const int *tile, *x_rows;
    epilogue finish;
    int row, batch, width, segment_shift;
    bool is_split_k;
} output;

FUNCTION output open_output(OUTPUT_PARAMETERS, int tile_at, int width, int segment) {
    GLOBAL const int *tile = schedule + tile_at;
    int number = tile[TILE_PARTIAL];
    output result = {c,
                     partials + (i64)max(number, 0) * shape.height * width,
                     tile,
                     x_rows,
                     open_epilogue(shape, schedule, alpha, beta, bias, copy),
                     tile[TILE_ROW],
                     tile[TILE_BATCH],
                     width,
                     31 - leading_zeros(segment),
                     number >= 0};
    return result;
}

// Beyond every extent.
#define NO_COLUMN 0x7fff8000

// The column of C at column `n` of a tile, or NO_COLUMN if that segment is unused.
FUNCTION int tile_column(GLOBAL const int *tile, int segment_shift, int n) {
    int first = tile[TILE_COLUMN(n >> segment_shift)];
    return first < 0 ? NO_COLUMN : first + (n & ((1 << segment_shift) - 1));
}

FUNCTION int tile_c_block(matmul_arguments shape, output out, int n) {
    if (GROUPING)
        return 0;
    return out.tile[TILE_C_BLOCK(out.width >> out.segment_shift, n >> out.segment_shift)];
}

// The run starts at row `r` and column `n` of the tile. With `has_bias`, `bias` is the run's own.
FUNCTION void store_biased_run(matmul_arguments shape, output out, int r, int n, run sums,
                               bool has_bias, run bias) {
    bool along_row = shape.c.depth_major;
    if (out.is_split_k) {
        GLOBAL real *first = out.partial + r * out.width + n;
        int stride = along_row ? 1 : out.width;
        first[0] = sums.x;
        first[stride] = sums.y;
        first[2 * stride] = sums.z;
        first[3 * stride] = sums.w;
        return;
    }
    int row = out.row + r, column = tile_column(out.tile, out.segment_shift, n);
    if (row >= shape.stored_rows || column >= shape.stored_columns)
        return;
    i64 offset =
        step_offset(shape.c, out.batch, tile_c_block(shape, out, n), column, shape.block_shift) +
        line_offset(shape.c, row, shape.block_shift);
    int rows = shape.rows - row, columns = shape.columns - column;
    int valid = min(rows, columns) <= 0 ? 0 : along_row ? columns : rows;
    if (!has_bias)
        bias = load_bias_run(shape, out.finish, along_row, row, column, valid);
    run results = results_of(shape, out.finish, sums, bias);
    if (valid < 4 || !shape.c.aligned) {
        int stored = along_row ? shape.stored_columns - column : shape.stored_rows - row;
        store_some_results(shape, out.finish, out.c, offset,
                           along_row ? shape.c.depth_inner : shape.c.line_inner, valid,
                           min(stored, 4), results);
        return;
    }
    store_whole_results(shape, out.finish, out.c, offset, results);
}

FUNCTION void store_run(matmul_arguments shape, output out, int r, int n, run sums) {
    store_biased_run(shape, out, r, n, sums, false, make_run(0, 0, 0, 0));
}

FUNCTION void store_row_run(matmul_arguments shape, GLOBAL u8 *memory, i64 offset, int valid,
                            run values) {
    if (shape.c.aligned && valid >= 4) {
        store_aligned_run(C_DTYPE, memory, offset, values);
        return;
    }
    NO_UNROLL
    for (int i = 0; i < min(valid, 4); i++, values = make_run(values.y, values.z, values.w, 0))
        store_element(C_DTYPE, memory, offset + i, values.x);
}

// The run lies in the first segment, and `up` at the same place in the second.
FUNCTION void store_gated_run(matmul_arguments shape, output out, int r, int n, run gate, run up) {
    int row = out.row + r, column = out.tile[TILE_COLUMN(0)] + n, valid = shape.columns - column;
    if (row >= shape.rows || valid <= 0)
        return;
    i64 offset = shape.c.origin + row * shape.c.line_inner + column;
    epilogue e = out.finish;
    gate = results_of(shape, e, gate, load_bias_run(shape, e, true, row, column, valid));
    shape.bias.origin += shape.bias.up;
    up = results_of(shape, e, up, load_bias_run(shape, e, true, row, column, valid));
    if (KEEPS_COPY) {
        store_row_run(shape, e.copy, offset + shape.copy_shift, valid, gate);
        store_row_run(shape, e.copy, offset + shape.copy_shift + shape.c.up, valid, up);
    }
    gate = activate_run(shape, gate);
    store_row_run(shape, out.c, offset, valid,
                  make_run(gate.x * up.x, gate.y * up.y, gate.z * up.z, gate.w * up.w));
}

// Where run `index` of a `height` x `width` area starts. Neighbours are neighbours in memory.
FUNCTION int run_row(bool along_row, u32 index, u32 height, u32 width) {
    return (int)(along_row ? index / (width / 4) : index % (height / 4) * 4);
}

FUNCTION int run_column(bool along_row, u32 index, u32 height, u32 width) {
    return (int)(along_row ? index % (width / 4) * 4 : index / (height / 4));
}

#endif
