// C = X·Y at the blocks of a compressed C of any shape (SDDMM), for a dense X and Y. This is the
// gradient of a BSR matrix's values. A team owns one block, which is its tile and is row-major, so
// a work-group writes one stretch of C. The options are those of team.h.
#include "kernels/matmul/bsr/team.h"

// The block starts at `row` and `column`.
FUNCTION void add_block(matmul_arguments shape, int batches, GLOBAL const u8 *x, GLOBAL const u8 *y,
                        member own, int batch, int row, int column, real *sums) {
    const i64 x_k_bytes = X_DEPTH_MAJOR && X_UNIT > 1 ? X_BYTES : shape.x.depth_inner * X_BYTES;
    const i64 y_k_bytes = Y_DEPTH_MAJOR && Y_UNIT > 1 ? Y_BYTES : shape.y.depth_inner * Y_BYTES;
    NO_UNROLL
    for (int last = batch + batches; batch < last; batch++) {
        // The lines beyond a matrix repeat its last.
        GLOBAL const u8 *rows[ROWS], *columns[COLUMNS];
        UNROLL
        for (int i = 0; i < ROWS; i++)
            rows[i] = line_start(X_DTYPE, shape.x, x, batch,
                                 min(row + own_row(own, i), shape.rows - X_RUN));
        UNROLL
        for (int j = 0; j < COLUMNS; j++)
            columns[j] = line_start(Y_DTYPE, shape.y, y, batch,
                                    min(column + own_column(own, j), shape.columns - Y_RUN));
        NO_UNROLL
        for (int first = own.slice * DEPTH; first < shape.depth; first += STAGES * SLICES * DEPTH) {
            step_inputs in[STAGES];
            UNROLL
            for (int s = 0; s < STAGES; s++) {
                int k = first + s * SLICES * DEPTH;
                load_x(rows, k * x_k_bytes, x_k_bytes, shape.depth - k, &in[s]);
                load_y(columns, k * y_k_bytes, y_k_bytes, shape.depth - k, &in[s]);
            }
            UNROLL
            for (int s = 0; s < STAGES; s++)
                add_step(sums, &in[s]);
        }
    }
}

OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
matmul_bsr_sample(OUTPUT_PARAMETERS, GLOBAL const u8 *RESTRICT x, GLOBAL const u8 *RESTRICT y,
                  const bsr_arguments bsr) {
    LOCAL_ARRAY(real, shared, SLICES * PITCH);
    LOCAL_ARRAY(int, corners, 2 * TEAMS);
    int first_block = group_id() * TEAMS, blocks = min(TEAMS, bsr.items - first_block);
    EACH_THREAD (THREADS) {
        member own = member_of((u32)thread);
        if (own.team >= blocks)
            continue;
        GLOBAL const int *place = schedule + 2 * (first_block + own.team);
        int batch = (int)((u32)place[0] / (u32)bsr.block_rows);
        int row = (place[0] - batch * bsr.block_rows) * HEIGHT, column = place[1] * WIDTH;
        if (own.leads) {
            corners[2 * own.team] = row;
            corners[2 * own.team + 1] = column;
        }
        real sums[ROWS * COLUMNS];
        clear_sums(sums);
        if (shape.step_limit > 0)
            add_block(shape, bsr.batches, x, y, own, batch, row, column, sums);
        share_sums(own, sums, shared);
    }
    group_barrier();

    const epilogue finish = open_epilogue(shape, schedule, alpha, beta, bias, copy);
    EACH_THREAD (THREADS) {
        NO_UNROLL
        for (u32 e = (u32)thread; e < (u32)blocks * AREA; e += THREADS)
            store_sum(shape, finish, c, shape.c.origin + (i64)first_block * AREA + e,
                      corners[e / AREA * 2] + (int)(e % AREA / WIDTH),
                      corners[e / AREA * 2 + 1] + (int)(e % WIDTH),
                      sum_of_slices(shared, e / WIDTH, e % WIDTH));
    }
}
