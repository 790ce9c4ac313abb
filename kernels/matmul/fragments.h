// A wave's FRAGMENTS_DOWN x FRAGMENTS_ACROSS fragments: their products, and the buffer in local
// memory that takes their sums to the epilogue.
#ifndef MATMUL_FRAGMENTS_H
#define MATMUL_FRAGMENTS_H

#include "kernels/matmul/panel_copy.h"
#include "kernels/matmul/square.h"

#define ROW_SUMS (FRAGMENTS_ACROSS * LANE_SUMS)
#define SUMS (FRAGMENTS_DOWN * ROW_SUMS)

typedef struct factors {
    fragment left[FRAGMENTS_DOWN], right[FRAGMENTS_ACROSS];
} factors;

// The fragments start at `row` and `column` of the tile, and their rows lie `row_step` apart.
FUNCTION void load_factors(panel x, panel y, LOCAL const u8 *stage, int row, int row_step,
                           int column, int k, factors *out) {
    UNROLL
    for (int i = 0; i < FRAGMENTS_DOWN; i++)
        out->left[i] = load_left(stage, x, place_fragment(row, i * row_step, k));
    UNROLL
    for (int j = 0; j < FRAGMENTS_ACROSS; j++)
        out->right[j] = load_right(stage + X_BYTES, y, place_fragment(column, j * 16, k));
}

FUNCTION void multiply_factors(panel x, const factors *in, real *sums, LOCAL fragment *exchange) {
    multiply_fragments(x, in->left, FRAGMENTS_DOWN, in->right, FRAGMENTS_ACROSS, sums, exchange);
}

FUNCTION void multiply_stage(panel x, panel y, LOCAL const u8 *stage, int row, int row_step,
                             int column, real *sums, LOCAL fragment *exchange) {
    UNROLL
    for (int k = 0; k < STAGE_DEPTH; k += fragment_depth(x)) {
        factors loaded;
        load_factors(x, y, stage, row, row_step, column, k, &loaded);
        multiply_factors(x, &loaded, sums, exchange);
    }
}

// A lane's sums lie apart in C, so they pass through local memory and leave in runs.
// The padding keeps a fragment's rows in different banks.
#define PITCH (WIDTH + 8)

// One row of fragments.
FUNCTION void buffer_fragments(const real *sums, LOCAL real *buffer) {
    int lane = (int)((u32)local_id() % WAVE);
    UNROLL
    for (int i = 0; i < ROW_SUMS; i++)
        buffer[sum_row(lane, i % LANE_SUMS) * PITCH + i / LANE_SUMS * 16 +
               sum_column(lane, i % LANE_SUMS)] = sums[i];
}

FUNCTION run read_buffer(LOCAL const real *buffer, bool along_row, int r, int n) {
    LOCAL const real *first = buffer + r * PITCH + n;
    if (!along_row)
        return make_run(first[0], first[PITCH], first[2 * PITCH], first[3 * PITCH]);
    return read_local_run(first);
}

#endif
