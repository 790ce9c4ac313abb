// Matmul in plain arithmetic, for any GPU. A work-group owns a HEIGHT x WIDTH tile, and each of its
// DOWN x ACROSS threads a grid of 4 x 4 squares spread over it. While one step is multiplied out of
// local memory, where k is the slow axis, the next is on its way into registers.
//
// Options: those of epilogue.h, and
//   X_DTYPE, Y_DTYPE, C_DTYPE     The operands' dtypes.
//   X_DEPTH_MAJOR, Y_DEPTH_MAJOR  1 if that input is contiguous along k.
//   HEIGHT, WIDTH, DEPTH          Rows and columns of a tile, and values of k in a step.
//   SEGMENT                       Columns of the tile that are neighbours in C.
//   DOWN, ACROSS                  Threads down and across the tile.
//   OCCUPANCY                     Work-groups that must fit a compute unit.
#include "kernels/matmul/inputs.h"
#include "kernels/matmul/square.h"

#define THREADS (DOWN * ACROSS)
#define SQUARES_DOWN (HEIGHT / DOWN / 4)
#define SQUARES_ACROSS (WIDTH / ACROSS / 4)
// Threads that are neighbours cover a few rows, so that they share more of their loads.
#define NEAR_ROWS (DOWN < 4 ? DOWN : 4)
// The padding spreads the transposing stores over the banks.
#define PITCH(lines) ((lines) + 4)
#define RUNS(lines) ((lines)*DEPTH / 4)
#define OWN_RUNS(lines) ((RUNS(lines) + THREADS - 1) / THREADS)

// One input, as constants and addresses.
typedef struct input {
    int dtype, lines;
    bool is_x, depth_major;
    int extent;
    matmul_operand access;
    GLOBAL const u8 *memory;
    LOCAL real *panel;
} input;

FUNCTION int own_run(input in, int i) {
    return (int)(((u32)local_id() + i * THREADS) % RUNS(in.lines));
}

FUNCTION int line_of_run(input in, int index) {
    return run_row(in.depth_major, index, in.lines, DEPTH);
}

FUNCTION int k_of_run(input in, int index) {
    return run_column(in.depth_major, index, in.lines, DEPTH);
}

FUNCTION int source_line(input in, output out, int index) {
    int line = line_of_run(in, index);
    return in.is_x ? out.row + line : tile_column(out.tile, out.segment_shift, line);
}

// Where a run starts within the step from `first_k`. The sums of an unused segment are dropped, and
// so are those past a group of rows, so they may read any line.
FUNCTION i64 run_offset(matmul_arguments shape, input in, output out, int first_k, int index) {
    int line = source_line(in, out, index);
    if (in.is_x && in.depth_major && GROUPING == GROUPED_ROWS)
        line = min(line, in.extent - 1);
    return line_part(shape, out, in.is_x, line == NO_COLUMN ? 0 : line, line_of_run(in, index)) +
           depth_part(shape, out, in.is_x, first_k, k_of_run(in, index));
}

// Aligned runs start on multiples of this many elements.
#define GRANULE (C_DTYPE == DTYPE_F64 ? 2 : 4)

// Counted in granules, and cut to 32 bits.
FUNCTION void find_runs(matmul_arguments shape, input in, output out, u32 *offsets) {
    UNROLL
    for (int i = 0; i < OWN_RUNS(in.lines) && !gathers_depth(shape, in.is_x); i++)
        offsets[i] = opaque((u32)((u64)run_offset(shape, in, out, 0, own_run(in, i)) / GRANULE));
}

// For a step that is aligned and lies within the shape.
FUNCTION void fetch_whole(matmul_arguments shape, input in, output out, int4 step,
                          const u32 *offsets, run *runs) {
    GLOBAL const u8 *first =
        in.memory + opaque_wide(step_start(shape, out, in.is_x, step) * ELEMENT_BYTES(in.dtype));
    UNROLL
    for (int i = 0; i < OWN_RUNS(in.lines); i++)
        runs[i] = load_aligned_run(in.dtype, first,
                                   gathers_depth(shape, in.is_x)
                                       ? run_offset(shape, in, out, step.x, own_run(in, i))
                                       : (i64)offsets[i] * GRANULE);
}

FUNCTION void fetch_any(matmul_arguments shape, input in, output out, int4 step, run *runs) {
    i64 start = step_start(shape, out, in.is_x, step);
    UNROLL
    for (int i = 0; i < OWN_RUNS(in.lines); i++) {
        // Kept, so that none of this is computed ahead of the loop to crowd the usual case.
        int index = (int)opaque(own_run(in, i));
        int lines = in.extent - source_line(in, out, index);
        int depth = shape.depth - step.x - k_of_run(in, index);
        runs[i] = load_run(in.dtype, in.memory, start + run_offset(shape, in, out, step.x, index),
                           in.depth_major ? in.access.depth_inner : in.access.line_inner,
                           min(lines, depth) <= 0 ? 0
                           : in.depth_major       ? depth
                                                  : lines);
    }
}

FUNCTION int panel_index(input in, int index) {
    return k_of_run(in, index) * PITCH(in.lines) + line_of_run(in, index);
}

FUNCTION void stash_run(input in, LOCAL real *first, run values) {
    if (!in.depth_major) {
        write_local_run(first, values);
        return;
    }
    int stride = PITCH(in.lines);
    first[0] = values.x;
    first[stride] = values.y;
    first[2 * stride] = values.z;
    first[3 * stride] = values.w;
}

FUNCTION void stash_runs(input in, const run *runs) {
    UNROLL
    for (int i = 0; i < OWN_RUNS(in.lines); i++)
        if (RUNS(in.lines) >= THREADS || local_id() < RUNS(in.lines))
            stash_run(in, in.panel + panel_index(in, own_run(in, 0)) + panel_index(in, i * THREADS),
                      runs[i]);
}

FUNCTION bool is_whole_tile(matmul_arguments shape, output out) {
    bool whole = shape.x.compact && shape.y.compact &&
                 (GROUPING == GROUPED_ROWS || shape.rows - out.row >= HEIGHT);
    for (int s = 0; s < WIDTH / SEGMENT; s++)
        whole = whole && shape.columns - out.tile[TILE_COLUMN(s)] >= SEGMENT;
    return whole;
}

FUNCTION void store_square(matmul_arguments shape, output out, int r, int n, const run square[4]) {
    run runs[4] = {square[0], square[1], square[2], square[3]};
    bool along_row = shape.c.depth_major;
    if (!along_row)
        transpose_square(runs);
    run a = runs[0], b = runs[1], c = runs[2], d = runs[3];
    NO_UNROLL
    for (int i = 0; i < 4; i++, a = b, b = c, c = d)
        store_run(shape, out, along_row ? r + i : r, along_row ? n : n + i, a);
}

FUNCTION void store_gated_square(matmul_arguments shape, output out, int r, int n,
                                 const run gate[4], const run up[4]) {
    UNROLL
    for (int i = 0; i < 4; i++)
        store_gated_run(shape, out, r + i, n, gate[i], up[i]);
}

OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
matmul_portable(OUTPUT_PARAMETERS, GLOBAL const u8 *RESTRICT x_memory,
                GLOBAL const u8 *RESTRICT y_memory) {
    LOCAL_ARRAY(real, x_panel, DEPTH * PITCH(HEIGHT));
    LOCAL_ARRAY(real, y_panel, DEPTH * PITCH(WIDTH));
    if (is_spare_tile(shape, schedule))
        return;
    int at = shape.tiles_at + group_id() * TILE_WORDS(WIDTH / SEGMENT);
    output out = open_output(OUTPUT_ARGUMENTS, at, WIDTH, SEGMENT);
    if (GROUPING)
        shape = shape_of_group(shape, out);
    input x = {X_DTYPE, HEIGHT, true, X_DEPTH_MAJOR, shape.rows, shape.x, x_memory, x_panel};
    input y = {Y_DTYPE, WIDTH, false, Y_DEPTH_MAJOR, shape.columns, shape.y, y_memory, y_panel};
    int count = min(out.tile[TILE_STEP_COUNT], shape.step_limit);
    bool whole = is_whole_tile(shape, out);
    int first_row = (local_id() % NEAR_ROWS + local_id() / (NEAR_ROWS * ACROSS) * NEAR_ROWS) * 4;
    int first_column = local_id() / NEAR_ROWS % ACROSS * 4;

    run sums[SQUARES_DOWN][SQUARES_ACROSS][4];
    UNROLL
    for (int i = 0; i < SQUARES_DOWN * SQUARES_ACROSS * 4; i++)
        sums[i / 4 / SQUARES_ACROSS][i / 4 % SQUARES_ACROSS][i % 4] = make_run(0, 0, 0, 0);

    u32 x_offsets[OWN_RUNS(HEIGHT)], y_offsets[OWN_RUNS(WIDTH)];
    find_runs(shape, x, out, x_offsets);
    find_runs(shape, y, out, y_offsets);

    // Round i fetches step i and multiplies step i - 1.
    run x_runs[OWN_RUNS(HEIGHT)], y_runs[OWN_RUNS(WIDTH)];
    int4 step = count > 0 ? tile_step(shape, out, schedule, 0) : make_int4(0, 0, 0, 0);
    for (int i = 0; i <= count; i++) {
        if (i < count) {
            if (whole && shape.depth - step.x >= DEPTH) {
                fetch_whole(shape, x, out, step, x_offsets, x_runs);
                fetch_whole(shape, y, out, step, y_offsets, y_runs);
            } else {
                fetch_any(shape, x, out, step, x_runs);
                fetch_any(shape, y, out, step, y_runs);
            }
            step = tile_step(shape, out, schedule, min(i + 1, count - 1));
        }
        if (i > 0) {
            UNROLL_READS
            for (int k = 0; k < DEPTH; k++) {
                UNROLL
                for (int s = 0; s < SQUARES_DOWN * SQUARES_ACROSS; s++) {
                    int down = s / SQUARES_ACROSS, across = s % SQUARES_ACROSS;
                    add_outer_product(
                        sums[down][across],
                        read_local_run(x_panel + k * PITCH(HEIGHT) + first_row + down * DOWN * 4),
                        read_local_run(y_panel + k * PITCH(WIDTH) + first_column +
                                       across * ACROSS * 4));
                }
            }
        }
        group_barrier(); // The panels have been read.
        if (i < count) {
            stash_runs(x, x_runs);
            stash_runs(y, y_runs);
        }
        group_barrier();
    }

    UNROLL
    for (int s = 0; s < SQUARES_DOWN * SQUARES_ACROSS; s++) {
        int down = s / SQUARES_ACROSS, across = s % SQUARES_ACROSS;
        int r = first_row + down * DOWN * 4, n = first_column + across * ACROSS * 4;
        if (!GATED)
            store_square(shape, out, r, n, sums[down][across]);
        else if (across < SQUARES_ACROSS / 2)
            store_gated_square(shape, out, r, n, sums[down][across],
                               sums[down][across + SQUARES_ACROSS / 2]);
    }
}
