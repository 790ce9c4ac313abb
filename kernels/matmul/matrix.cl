// Matmul on matrix units. A work-group owns a HEIGHT x WIDTH tile, and each of its DOWN x ACROSS
// waves a rectangle of 16 x 16 fragments. Steps are copied into a ring of STAGES in local memory,
// ahead of their products.
//
// Options: those of epilogue.h, and
//   X_DTYPE, Y_DTYPE, C_DTYPE     The operands' dtypes.
//   X_DEPTH_MAJOR, Y_DEPTH_MAJOR  1 if that input is contiguous along k.
//   HEIGHT, WIDTH, DEPTH          Rows and columns of a tile, and values of k in a step.
//   SEGMENT                       Columns of the tile that are neighbours in C.
//   DOWN, ACROSS                  Waves down and across the tile.
//   MATRIX_UNIT                   The vendor's instructions: see tile/tile.h.
//   X_READING, Y_READING          One of the READ_ values of arguments.h.
//   X_SPAN, Y_SPAN                Contiguous elements in a row of that input's panel.
//   WHOLE_UNITS                   1 if no input ends within a unit of 16 bytes.
//   PREFETCH                      1 if fragments are loaded ahead too. Needs aligned inputs.
//   STAGES                        The length of the ring in local memory.
//   STEPS                         Steps in each of its stages, or 1 if absent: see panel_copy.h.
//   POOL_BYTES                    Local memory of a work-group.
//   OCCUPANCY                     Work-groups that must fit a compute unit.
#define THREADS (WAVE * DOWN * ACROSS)
#define COPIERS (THREADS / STEPS)
#define FRAGMENTS_DOWN (STAGE_HEIGHT / DOWN / 16)
#define FRAGMENTS_ACROSS (WIDTH / ACROSS / 16)
#include "kernels/matmul/fragments.h"

// Waves interleave their rows of fragments, so that each row of them is one strip of the tile.
#define STRIP_ROWS (HEIGHT / FRAGMENTS_DOWN)

FUNCTION int own_wave(void) {
    return (int)((u32)local_id() / WAVE % (DOWN * ACROSS));
}

FUNCTION int wave_row(void) {
    return own_wave() / ACROSS * 16;
}

FUNCTION int wave_column(void) {
    return own_wave() % ACROSS * (WIDTH / ACROSS);
}

#if PREFETCH

#define PARTS (DEPTH * INPUT_BYTES / 32) // The fragments along a step.

// Where line 0 of each input has a step's first k.
typedef struct step_source {
    GLOBAL const u8 *x, *y;
    int depth_left;
} step_source;

FUNCTION GLOBAL const u8 *step_address(matmul_arguments shape, input in, output out, int4 step) {
    return (GLOBAL const u8 *)opaque_wide(
        (u64)(in.memory + step_start(shape, out, in.is_x, step) * INPUT_BYTES));
}

// Takes step `i` from `step`, and starts to load the next there. Those from `count` on are zeros.
FUNCTION step_source take_step(matmul_arguments shape, GLOBAL const int *schedule, input x, input y,
                               output out, int i, int count, int4 *step) {
    step_source from = {step_address(shape, x, out, *step), step_address(shape, y, out, *step),
                        i < count ? shape.depth - step->x : 0};
    *step = tile_step(shape, out, schedule, min(i + 1, count - 1));
    return from;
}

// One of PARTS equal shares of a thread's units.
FUNCTION void copy_part(input x, input y, const unit_source *x_sources,
                        const unit_source *y_sources, step_source from, int part,
                        LOCAL u8 *target) {
    const int x_units = OWN_UNITS(HEIGHT), units = x_units + OWN_UNITS(WIDTH);
    UNROLL
    for (int i = 0; i < x_units; i++)
        if (i * PARTS / units == part)
            copy_unit(x, x_sources[i], i, from.x, from.depth_left, target);
    UNROLL
    for (int i = 0; i < units - x_units; i++)
        if ((x_units + i) * PARTS / units == part)
            copy_unit(y, y_sources[i], i, from.y, from.depth_left, target + X_BYTES);
}

FUNCTION factors load_part(input x, input y, LOCAL const u8 *stage, int part) {
    factors loaded;
    load_factors(x.shape, y.shape, stage, wave_row(), STRIP_ROWS, wave_column(),
                 part * (DEPTH / PARTS), &loaded);
    return loaded;
}

// A large tile leaves too few waves to hide each other's waits. So a wave multiplies one part of a
// step while it loads the next, even across the barrier, and spreads its copies over the parts.
FUNCTION void add_steps(matmul_arguments shape, GLOBAL const int *schedule, input x, input y,
                        output out, int count, LOCAL u8 *pool, real *sums,
                        LOCAL fragment *exchange) {
    if (count == 0)
        return;
    int4 step = tile_step(shape, out, schedule, 0);
    unit_source x_sources[OWN_UNITS(HEIGHT)], y_sources[OWN_UNITS(WIDTH)];
    find_units(shape, x, out, x_sources);
    find_units(shape, y, out, y_sources);
    step_source from = take_step(shape, schedule, x, y, out, 0, count, &step);
    NO_UNROLL
    for (int i = 0; i < STAGES - 1; i++) {
        UNROLL
        for (int part = 0; part < PARTS; part++)
            copy_part(x, y, x_sources, y_sources, from, part, pool + i * STAGE_BYTES);
        commit_copies();
        from = take_step(shape, schedule, x, y, out, i + 1, count, &step);
    }
    WAIT_FOR_COPIES(STAGES - 2);
    group_barrier();
    factors held = load_part(x, y, pool, 0);

    int stage = 0, spare = STAGES - 1;
    NO_UNROLL
    for (int i = 0; i < count; i++) {
        UNROLL
        for (int part = 0; part < PARTS - 1; part++) {
            factors next = load_part(x, y, pool + stage * STAGE_BYTES, part + 1);
            multiply_factors(x.shape, &held, sums, exchange);
            copy_part(x, y, x_sources, y_sources, from, part, pool + spare * STAGE_BYTES);
            held = next;
        }
        copy_part(x, y, x_sources, y_sources, from, PARTS - 1, pool + spare * STAGE_BYTES);
        commit_copies();
        WAIT_FOR_COPIES(STAGES - 2);
        group_barrier(); // The next stage has arrived, and this one has been read.
        spare = stage;
        stage = stage + 1 == STAGES ? 0 : stage + 1;
        factors next = load_part(x, y, pool + stage * STAGE_BYTES, 0);
        multiply_factors(x.shape, &held, sums, exchange);
        held = next;
        from = take_step(shape, schedule, x, y, out, i + STAGES, count, &step);
    }
    WAIT_FOR_COPIES(0); // The epilogue reuses the ring.
}

#else

#define FETCHES_ROWS (GATHERS && GROUPING == GROUPED_DEPTH && X_READING == READ_ALIGNED)

// Which of a stage's steps the thread copies.
FUNCTION int own_step(void) {
    return (int)((u32)local_id() / COPIERS % STEPS);
}

// A step that is not `present` becomes zeros.
FUNCTION void copy_panel(matmul_arguments shape, input in, output out, const unit_source *sources,
                         int4 step, bool present, LOCAL u8 *target) {
    i64 start = step_start(shape, out, in.is_x, step);
    int depth_left = present ? shape.depth - step.x : 0;
    target += panel_offset(stage_panel(in), 0, own_step() * DEPTH);
    if (in.reading == READ_ALIGNED)
        copy_aligned(in, sources, in.memory + opaque_wide(start * INPUT_BYTES), depth_left, target);
    else if (in.reading != READ_ELEMENTS)
        copy_skewed(shape, in, out, sources, (u32)(start - in.access.origin), depth_left, target);
    else
        copy_elements(shape, in, out, start, depth_left, target);
}

FUNCTION void add_steps(matmul_arguments shape, GLOBAL const int *schedule, input x, input y,
                        output out, int count, LOCAL u8 *pool, real *sums,
                        LOCAL fragment *exchange) {
    int rounds = (count + STEPS - 1) / STEPS;
    int4 step = count > 0 ? tile_step(shape, out, schedule, own_step() < count ? own_step() : 0)
                          : make_int4(0, 0, 0, 0);

    unit_source x_sources[OWN_UNITS(HEIGHT)], y_sources[OWN_UNITS(WIDTH)];
    find_units(shape, x, out, x_sources);
    find_units(shape, y, out, y_sources);
    int rows[OWN_UNITS(HEIGHT)];
    if (FETCHES_ROWS && count > 0)
        fetch_rows(shape, x, out, step.x, rows);

    // Round i starts the copy of stage i and multiplies stage i - (STAGES - 1).
    int i = 0, stage = 0;
    do {
        WAIT_FOR_COPIES(STAGES - 2);
        group_barrier(); // The oldest stage has arrived, and the one before it has been read.
        if (i < rounds) {
            int own = i * STEPS + own_step();
            LOCAL u8 *target = pool + stage * STAGE_BYTES;
            if (FETCHES_ROWS)
                copy_gathered(x, x_sources, rows, shape.depth - step.x, target);
            else
                copy_panel(shape, x, out, x_sources, step, own < count, target);
            copy_panel(shape, y, out, y_sources, step, own < count, target + X_BYTES);
            step = tile_step(shape, out, schedule, min(own + STEPS, count - 1));
            if (FETCHES_ROWS)
                fetch_rows(shape, x, out, step.x, rows);
        }
        commit_copies();
        stage = stage + 1 == STAGES ? 0 : stage + 1;
        if (i >= STAGES - 1)
            multiply_stage(stage_panel(x), stage_panel(y), pool + stage * STAGE_BYTES, wave_row(),
                           STRIP_ROWS, wave_column(), sums, exchange);
    } while (++i < rounds + STAGES - 1);
}

#endif

FUNCTION void store_any_strip(matmul_arguments shape, output out, int strip,
                              LOCAL const real *buffer) {
    bool along_row = shape.c.depth_major;
    // All of a thread's runs down a column lie in the same rows, so one load serves them.
    bool has_bias = bias_axis(shape) == BIAS_PER_ROW && !along_row;
    int row = out.row + strip * STRIP_ROWS + run_row(false, local_id(), STRIP_ROWS, WIDTH);
    run bias = load_bias_run(shape, out.finish, false, row, 0, has_bias ? shape.rows - row : 0);
    NO_UNROLL
    for (int index = local_id(); index < STRIP_ROWS * WIDTH / 4; index += THREADS) {
        int r = run_row(along_row, index, STRIP_ROWS, WIDTH);
        int n = run_column(along_row, index, STRIP_ROWS, WIDTH);
        store_biased_run(shape, out, strip * STRIP_ROWS + r, n,
                         read_buffer(buffer, along_row, r, n), has_bias, bias);
    }
}

// The fast path: each thread stores runs of one column, all aligned and within the matrix.
FUNCTION bool is_plain_strip(matmul_arguments shape, output out, int strip) {
    int column = tile_column(out.tile, out.segment_shift, local_id() % (WIDTH / 4) * 4);
    return THREADS >= WIDTH / 4 && THREADS <= STRIP_ROWS * WIDTH / 4 && shape.c.depth_major &&
           shape.c.aligned && !out.is_split_k && out.finish.beta == 0 &&
           shape.rows - out.row >= (strip + 1) * STRIP_ROWS &&
           (column == NO_COLUMN || shape.columns - column >= 4);
}

FUNCTION void store_plain_strip(matmul_arguments shape, output out, int strip,
                                LOCAL const real *buffer) {
    int r = (int)((u32)local_id() / (WIDTH / 4)), n = (int)((u32)local_id() % (WIDTH / 4) * 4);
    int column = tile_column(out.tile, out.segment_shift, n);
    if (column == NO_COLUMN)
        return;
    int row = out.row + strip * STRIP_ROWS + r;
    i64 first =
        step_offset(shape.c, out.batch, tile_c_block(shape, out, n), column, shape.block_shift) +
        line_offset(shape.c, row, shape.block_shift);
    run bias;
    UNROLL
    for (int down = 0; down < STRIP_ROWS; down += (THREADS + WIDTH / 4 - 1) / (WIDTH / 4)) {
        if (down == 0 || bias_axis(shape) == BIAS_PER_ROW)
            bias = load_bias_run(shape, out.finish, true, row + down, column, 4);
        store_whole_run(
            shape, out.finish, out.c, first + line_offset(shape.c, down, shape.block_shift),
            results_of(shape, out.finish, read_buffer(buffer, true, r + down, n), bias));
    }
}

FUNCTION void store_gated_strip(matmul_arguments shape, output out, int strip,
                                LOCAL const real *buffer) {
    NO_UNROLL
    for (int index = local_id(); index < STRIP_ROWS * WIDTH / 8; index += THREADS) {
        int r = run_row(true, index, STRIP_ROWS, WIDTH / 2);
        int n = run_column(true, index, STRIP_ROWS, WIDTH / 2);
        store_gated_run(shape, out, strip * STRIP_ROWS + r, n, read_buffer(buffer, true, r, n),
                        read_buffer(buffer, true, r, n + WIDTH / 2));
    }
}

FUNCTION void store_strip(matmul_arguments shape, output out, int strip, const real *sums,
                          LOCAL real *buffer) {
    group_barrier();
    buffer_fragments(sums, buffer + wave_row() * PITCH + wave_column());
    group_barrier();
    if (GATED)
        store_gated_strip(shape, out, strip, buffer);
    else if (is_plain_strip(shape, out, strip))
        store_plain_strip(shape, out, strip, buffer);
    else
        store_any_strip(shape, out, strip, buffer);
}

// The fastest path, for a 16-bit C. Results are rounded in registers, so the whole tile passes
// through local memory at once, and leaves in units of 16 bytes.
#define ROW_UNITS (WIDTH / 8)
#define ROUNDED_PITCH (WIDTH / 2 + 4) // In words.
#define MAY_ROUND_FIRST                                                     \
    (IS_HALF(C_DTYPE) && BIAS_AXIS == BIAS_NONE && !GATED && !KEEPS_COPY && \
     STAGE_HEIGHT * ROUNDED_PITCH * 4 <= POOL_BYTES)

FUNCTION bool rounds_first(matmul_arguments shape, output out) {
    return MAY_ROUND_FIRST && shape.c.depth_major && shape.c.aligned && shape.columns % 8 == 0 &&
           !out.is_split_k && out.finish.beta == 0;
}

FUNCTION float plain_result(matmul_arguments shape, output out, real sum) {
    return (float)activate(ACTIVATION, result_of(shape, out.finish, sum, 0));
}

FUNCTION void store_rounded(matmul_arguments shape, output out, const real *sums,
                            LOCAL u32 *buffer) {
    int lane = (int)((u32)local_id() % WAVE);
    int r = (int)((u32)local_id() / ROW_UNITS), n = (int)((u32)local_id() % ROW_UNITS * 8);
    int column = tile_column(out.tile, out.segment_shift, n);
    i64 first =
        step_offset(shape.c, out.batch, tile_c_block(shape, out, n), column, shape.block_shift) +
        line_offset(shape.c, out.row + r, shape.block_shift);
    LOCAL u32 *own = buffer + (wave_row() + sum_row(lane, 0)) * ROUNDED_PITCH +
                     (u32)(wave_column() + sum_column(lane, 0)) / 2;
    group_barrier();
    UNROLL
    for (int i = 0; i < SUMS; i += 2)
        own[(i / ROW_SUMS * STRIP_ROWS + sum_row(0, i % LANE_SUMS)) * ROUNDED_PITCH +
            (i % ROW_SUMS / LANE_SUMS * 16 + sum_column(0, i % LANE_SUMS)) / 2] =
            narrow_pair(C_DTYPE, plain_result(shape, out, sums[i]),
                        plain_result(shape, out, sums[i + 1]));
    group_barrier();
    int stored = column < shape.stored_columns ? min(shape.stored_rows - out.row, HEIGHT) - r : 0;
    int valid = column < shape.columns ? shape.rows - out.row - r : 0;
    UNROLL
    for (int down = 0; down < HEIGHT; down += THREADS / ROW_UNITS) {
        GLOBAL uint4 *target =
            (GLOBAL uint4 *)(out.c + (first + line_offset(shape.c, down, shape.block_shift)) * 2);
        uint4 bits = make_uint4(0, 0, 0, 0);
        if (down < min(valid, stored))
            bits = *(LOCAL const uint4 *)(buffer + (r + down) * ROUNDED_PITCH + n / 2);
        if (down < stored)
            *target = bits;
    }
}

MATRIX_KERNEL(THREADS, OCCUPANCY)
matmul_matrix(const matmul_arguments given, OUTPUT_OPERANDS, GLOBAL const u8 *RESTRICT x_memory,
              GLOBAL const u8 *RESTRICT y_memory) {
    LOCAL_POOL(pool, POOL_BYTES);
    WAVE_EXCHANGE(exchange, THREADS, FRAGMENTS_DOWN + FRAGMENTS_ACROSS);
    if (is_spare_tile(given, schedule))
        return;
    int at = given.tiles_at + group_id() * TILE_WORDS(WIDTH / SEGMENT);
    const matmul_arguments shape = shape_of_tile(given, schedule + at, WIDTH / SEGMENT);
    output out = open_output(OUTPUT_ARGUMENTS, at, WIDTH, SEGMENT);
    input x = x_input(shape, x_memory), y = y_input(shape, y_memory);
    int count = min(out.tile[TILE_STEP_COUNT], shape.step_limit);
    real sums[SUMS];
    UNROLL
    for (int i = 0; i < SUMS; i++)
        sums[i] = 0;
    add_steps(shape, schedule, x, y, out, count, pool, sums, exchange);

    if (rounds_first(shape, out)) {
        store_rounded(shape, out, sums, (LOCAL u32 *)pool);
        return;
    }
    UNROLL
    for (int strip = 0; strip < FRAGMENTS_DOWN; strip++)
        store_strip(shape, out, strip, sums + strip * ROW_SUMS, (LOCAL real *)pool);
}
