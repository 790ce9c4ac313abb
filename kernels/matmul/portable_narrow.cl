// Matmul in plain arithmetic for a Y of few columns, which is bound by reading X. A work-group owns
// a HEIGHT x WIDTH tile. Its SLICES teams take the steps in turn (sliced-K). Each thread of a team
// loads one 4 x 4 square of the step's X into registers, the team shares its Y through local
// memory, and all the threads' sums are added at the end.
//
// Options: those of epilogue.h, and
//   X_DTYPE, Y_DTYPE, C_DTYPE     The operands' dtypes.
//   X_DEPTH_MAJOR, Y_DEPTH_MAJOR  1 if that input is contiguous along k.
//   HEIGHT, WIDTH, DEPTH          Rows and columns of a tile, and values of k in a step.
//   SLICES                        Teams of threads that share out the steps.
//   OCCUPANCY                     Work-groups that must fit a compute unit.
#include "kernels/matmul/output.h"
#include "kernels/matmul/square.h"

#define TEAM (HEIGHT / 4 * (DEPTH / 4))
#define THREADS (TEAM * SLICES)
#define SQUARES (WIDTH / 4)
#define ROW_SQUARES (HEIGHT / 4)
#define OWN_SQUARES ((SQUARES + ROW_SQUARES - 1) / ROW_SQUARES) // Of Y, that a thread loads.
// Of the squares of Y at one k. The padding puts those of other k in other banks.
#define PITCH (16 * SQUARES + 4)
#define Y_ELEMENTS (SLICES * (DEPTH / 4) * PITCH)
#define SHARERS (THREADS / ROW_SQUARES) // The threads that have sums of the same rows.

// Gives a run of lines for each k, with zeros beyond `lines` and `depth`.
FUNCTION void load_square(int dtype, bool depth_major, matmul_operand access,
                          GLOBAL const u8 *memory, i64 offset, int lines, int depth,
                          run square[4]) {
    int length = depth_major ? depth : lines, count = depth_major ? lines : depth;
    i64 along = depth_major ? access.depth_inner : access.line_inner;
    i64 between = depth_major ? access.line_inner : access.depth_inner;
    if (access.aligned && length >= 4) {
        UNROLL
        for (int i = 0; i < 4; i++)
            square[i] = i < count ? load_aligned_run(dtype, memory, offset + i * between)
                                  : make_run(0, 0, 0, 0);
    } else {
        // From each run's own address, or Intel's compiler would keep all 16 offsets, and spill.
        UNROLL
        for (int i = 0; i < 4; i++)
            square[i] = load_run(dtype, memory + (offset + i * between) * ELEMENT_BYTES(dtype), 0,
                                 along, i < count ? length : 0);
    }
    if (depth_major)
        transpose_square(square);
}

// What a thread loads of a step. Its square of X starts at row `r` and at `k`.
typedef struct step_inputs {
    run x[4], y[OWN_SQUARES][4];
} step_inputs;

FUNCTION void load_step_inputs(matmul_arguments shape, output out, GLOBAL const u8 *x_memory,
                               GLOBAL const u8 *y_memory, int4 step, int r, int k,
                               step_inputs *loaded) {
    int shift = shape.block_shift, batch = out.batch + step.y, depth = shape.depth - step.x - k;
    load_square(X_DTYPE, X_DEPTH_MAJOR, shape.x, x_memory,
                step_offset(shape.x, batch, step.w, step.x + k, shift) +
                    line_offset(shape.x, out.row + r, shift),
                shape.rows - out.row - r, depth, loaded->x);
    UNROLL
    for (int i = 0; i < OWN_SQUARES; i++) {
        int n = r + i * HEIGHT, column = out.tile[TILE_COLUMN(0)] + n;
        load_square(Y_DTYPE, Y_DEPTH_MAJOR, shape.y, y_memory,
                    step_offset(shape.y, batch, 0, step.x + k, shift) +
                        line_offset(shape.y, column, shift),
                    shape.columns - column, n < WIDTH ? depth : 0, loaded->y[i]);
    }
}

FUNCTION void stash_y(const step_inputs *loaded, int r, LOCAL real *y_squares) {
    UNROLL
    for (int i = 0; i < 4 * OWN_SQUARES; i++)
        if (r < WIDTH)
            write_local_run(y_squares + 4 * (r + i / 4 * HEIGHT + i % 4), loaded->y[i / 4][i % 4]);
}

// `buffer` has four columns of the tile, from column `n`, for each of the SHARERS.
FUNCTION void store_sum_of_sharers(matmul_arguments shape, output out, int n,
                                   LOCAL const real *buffer) {
    bool along_row = shape.c.depth_major;
    int stride = along_row ? 1 : 4;
    NO_UNROLL
    for (int index = local_id(); index < HEIGHT; index += THREADS) {
        int r = run_row(along_row, index, HEIGHT, 4),
            column = run_column(along_row, index, HEIGHT, 4);
        LOCAL const real *part = buffer + r * 4 + column;
        run sums = make_run(0, 0, 0, 0);
        UNROLL_READS
        for (int i = 0; i < SHARERS; i++, part += HEIGHT * 4)
            sums =
                add_runs(sums, make_run(part[0], part[stride], part[2 * stride], part[3 * stride]));
        store_run(shape, out, r, n + column, sums);
    }
}

OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
matmul_portable_narrow(OUTPUT_PARAMETERS, GLOBAL const u8 *RESTRICT x_memory,
                       GLOBAL const u8 *RESTRICT y_memory) {
    LOCAL_ARRAY(real, buffer, Y_ELEMENTS > THREADS * 16 ? Y_ELEMENTS : THREADS * 16);
    int at = shape.tiles_at + group_id() * TILE_WORDS(1);
    output out = open_output(OUTPUT_ARGUMENTS, at, WIDTH, WIDTH);
    GLOBAL const int4 *steps = (GLOBAL const int4 *)schedule + out.tile[TILE_FIRST_STEP];
    int count = min(out.tile[TILE_STEP_COUNT], shape.step_limit);
    int slice = (int)((u32)local_id() / TEAM), own = (int)((u32)local_id() % TEAM);
    int r = X_DEPTH_MAJOR ? own / (DEPTH / 4) * 4 : own % (HEIGHT / 4) * 4;
    int k = X_DEPTH_MAJOR ? own % (DEPTH / 4) * 4 : own / (HEIGHT / 4) * 4;

    run sums[SQUARES][4];
    UNROLL
    for (int i = 0; i < SQUARES * 4; i++)
        sums[i / 4][i % 4] = make_run(0, 0, 0, 0);

    // The inputs are loaded one turn ahead, and the steps two.
    int sharer = slice * (DEPTH / 4) + k / 4;
    LOCAL real *y_squares = buffer + sharer * PITCH;
    int4 next = read_step(shape, steps, count, slice + SLICES);
    step_inputs loaded;
    load_step_inputs(shape, out, x_memory, y_memory, read_step(shape, steps, count, slice), r, k,
                     &loaded);
    for (int first = 0; first < count; first += SLICES) {
        run x[4] = {loaded.x[0], loaded.x[1], loaded.x[2], loaded.x[3]};
        group_barrier(); // The last turn's Y has been read.
        stash_y(&loaded, r, y_squares);
        load_step_inputs(shape, out, x_memory, y_memory, next, r, k, &loaded);
        next = read_step(shape, steps, count, first + slice + 2 * SLICES);
        group_barrier();
        UNROLL
        for (int i = 0; i < 4 * SQUARES; i++)
            add_outer_product(sums[i / 4], x[i % 4], read_local_run(y_squares + 4 * i));
    }

    LOCAL real *own_sums = buffer + (sharer * HEIGHT + r) * 4;
    UNROLL
    for (int s = 0; s < SQUARES; s++) {
        group_barrier(); // What was there has been read.
        UNROLL
        for (int i = 0; i < 4; i++)
            write_local_run(own_sums + 4 * i, sums[s][i]);
        group_barrier();
        store_sum_of_sharers(shape, out, 4 * s, buffer);
    }
}
