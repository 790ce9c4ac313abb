// C = X·Y for a compressed X with blocks of any shape, and a dense Y and C. It is bound by reading
// X.
//
// A team owns WIDTH columns of a block row of C, or of a part of a long one, whose sums reduce.cl
// adds up. The steps of a row follow each other from block to block, so where the slices make up
// whole blocks, a team reads one stretch of the values with each load. The indices are read a round
// ahead, which leaves a round one wait for memory.
//
// Options, beside those of team.h:
//   BLOCK_DEPTH  The values of k in a block, which has HEIGHT rows.
//   BY_COLUMNS   1 if the rows of X are the layout's columns.
//   FAR_K        1 if Y's stride along k has more than 32 bits, in bytes.
//   RAGGED       1 if the last block along k has an overhang.
#include "kernels/matmul/bsr/team.h"

#define BLOCK_STEPS (BLOCK_DEPTH / DEPTH)
#define X_ROW_BYTES (X_DEPTH_MAJOR ? BLOCK_DEPTH * X_BYTES : X_BYTES)
#define X_K_BYTES (X_DEPTH_MAJOR ? X_BYTES : HEIGHT * X_BYTES)

// An entry of the row, and a step within its block.
typedef struct cursor {
    int entry, step;
} cursor;

// The slice's step that many turns later.
FUNCTION cursor later(cursor at, int turns) {
    at.entry += turns * SLICES / BLOCK_STEPS;
    at.step += turns * SLICES % BLOCK_STEPS;
    if (turns * SLICES % BLOCK_STEPS != 0 && at.step >= BLOCK_STEPS) {
        at.step -= BLOCK_STEPS;
        at.entry++;
    }
    return at;
}

typedef struct round_indices {
    int column[STAGES], block[STAGES];
} round_indices;

FUNCTION void load_indices(bsr_arguments bsr, GLOBAL const int *schedule, cursor at, int end,
                           round_indices *out) {
    GLOBAL const int *columns = schedule + bsr.indices_at + at.entry;
    GLOBAL const int *blocks = schedule + bsr.blocks_at + at.entry;
    UNROLL
    for (int s = 0; s < STAGES; s++) {
        int ahead = later(at, s).entry - at.entry;
        out->column[s] = ahead < end - at.entry ? columns[ahead] : 0;
        out->block[s] = BY_COLUMNS && ahead < end - at.entry ? blocks[ahead] : 0;
    }
}

// Where a thread finds its lines. Those beyond the block or the matrix repeat the last.
typedef struct sources {
    GLOBAL const u8 *x_rows[ROWS], *y_columns[COLUMNS];
} sources;

// Starts the loads of the round from `at`, and of the next round's indices.
FUNCTION void load_round(matmul_arguments shape, bsr_arguments bsr, GLOBAL const int *schedule,
                         const sources *from, cursor at, int end, round_indices *indices,
                         step_inputs *in) {
    const i64 stride = shape.y.depth_inner * Y_BYTES;
    const i64 y_k_bytes = Y_DEPTH_MAJOR && Y_UNIT > 1 ? Y_BYTES : FAR_K ? stride : (u32)stride;
    int k[STAGES], depth[STAGES];
    UNROLL
    for (int s = 0; s < STAGES; s++) {
        cursor step = later(at, s);
        int ahead = step.entry - at.entry;
        k[s] = indices->column[s] * BLOCK_DEPTH + step.step * DEPTH;
        depth[s] = ahead >= end - at.entry ? 0 : RAGGED ? shape.depth - k[s] : DEPTH;
        i64 block = BY_COLUMNS ? indices->block[s] : (i64)at.entry + ahead;
        i64 offset = block * (HEIGHT * BLOCK_DEPTH * X_BYTES) + step.step * (DEPTH * X_K_BYTES);
        load_x(from->x_rows, offset, X_K_BYTES, depth[s], &in[s]);
    }
    UNROLL
    for (int s = 0; s < STAGES; s++)
        load_y(from->y_columns, (u32)k[s] * y_k_bytes, y_k_bytes, depth[s], &in[s]);
    load_indices(bsr, schedule, later(at, STAGES), end, indices);
}

FUNCTION void add_round(real *sums, const step_inputs *in) {
    UNROLL
    for (int s = 0; s < STAGES; s++)
        add_step(sums, &in[s]);
}

// The loop turns between a round's loads and their use. NVIDIA's OpenCL would otherwise save
// registers by waiting for a few loads at a time.
FUNCTION void add_entries(matmul_arguments shape, bsr_arguments bsr, GLOBAL const int *schedule,
                          const sources *from, int slice, int first, int end, real *sums) {
    cursor at = {first + slice / BLOCK_STEPS, slice % BLOCK_STEPS};
    round_indices indices;
    step_inputs in[STAGES];
    load_indices(bsr, schedule, at, end, &indices);
    load_round(shape, bsr, schedule, from, at, end, &indices, in);
    NO_UNROLL
    for (at = later(at, STAGES); at.entry < end; at = later(at, STAGES)) {
        add_round(sums, in);
        load_round(shape, bsr, schedule, from, at, end, &indices, in);
    }
    add_round(sums, in);
}

typedef struct task {
    int batch, block_row; // The row is -1 if the team has nothing to do.
    u32 part, parts;
} task;

FUNCTION GLOBAL const int *offsets_of(bsr_arguments bsr, GLOBAL const int *schedule, task job,
                                      int turn) {
    return schedule + (job.batch + turn) * bsr.x_batch_rows + job.block_row;
}

// The parts come first, since they are the longest.
FUNCTION task find_task(bsr_arguments bsr, GLOBAL const int *schedule, int item) {
    task job = {0, -1, 0, 1};
    if (item >= bsr.items)
        return job;
    int row = item - bsr.part_count;
    if (row < 0) {
        GLOBAL const int *part = schedule + bsr.parts_at + item * PART_WORDS;
        row = part[PART_ROW];
        job.part = (u32)part[PART_INDEX];
        job.parts = (u32)part[PART_COUNT];
    }
    job.batch = row < bsr.block_rows ? 0 : (int)((u32)row / (u32)bsr.block_rows);
    job.block_row = row - job.batch * bsr.block_rows;
    if (item < bsr.part_count || bsr.part_count == 0)
        return job;
    i64 length = 0;
    NO_UNROLL
    for (int turn = 0; turn < bsr.batches; turn++)
        length += offsets_of(bsr, schedule, job, turn)[1] - offsets_of(bsr, schedule, job, turn)[0];
    job.block_row = length > bsr.longest ? -1 : job.block_row;
    return job;
}

FUNCTION void add_task(matmul_arguments shape, bsr_arguments bsr, GLOBAL const int *schedule,
                       GLOBAL const u8 *x, GLOBAL const u8 *y, member own, task job,
                       int first_column, real *sums) {
    sources from;
    x = kept(x, shape.x.origin * X_BYTES + own_row(own, 0) * X_ROW_BYTES);
    UNROLL
    for (int i = 0; i < ROWS; i++) {
        int row = HEIGHT % DOWN == 0 ? own_row(own, i) : min(own_row(own, i), HEIGHT - X_RUN);
        from.x_rows[i] = x + (row - own_row(own, 0)) * X_ROW_BYTES;
    }
    NO_UNROLL
    for (int turn = 0; turn < bsr.batches; turn++) {
        UNROLL
        for (int j = 0; j < COLUMNS; j++)
            from.y_columns[j] =
                line_start(Y_DTYPE, shape.y, y, job.batch + turn,
                           min(first_column + own_column(own, j), shape.columns - Y_RUN));
        GLOBAL const int *offsets = offsets_of(bsr, schedule, job, turn);
        int first = offsets[0];
        u32 length = (u32)(offsets[1] - first);
        if (job.parts > 1) {
            u32 each = (length + job.parts - 1) / job.parts, skipped = min(job.part * each, length);
            first += (int)skipped;
            length = min(each, length - skipped);
        }
        add_entries(shape, bsr, schedule, &from, own.slice, first, first + (int)length, sums);
    }
}

OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
matmul_bsr(OUTPUT_PARAMETERS, GLOBAL const u8 *RESTRICT x, GLOBAL const u8 *RESTRICT y,
           const bsr_arguments bsr) {
    LOCAL_ARRAY(real, shared, SLICES * PITCH);
    LOCAL_ARRAY(int, places, 2 * TEAMS);
    int tile = group_id() < bsr.item_groups ? 0 : (int)((u32)group_id() / (u32)bsr.item_groups);
    int first_item = (group_id() - tile * bsr.item_groups) * TEAMS, first_column = tile * WIDTH;
    EACH_THREAD (THREADS) {
        member own = member_of((u32)thread);
        task job = find_task(bsr, schedule, first_item + own.team);
        if (own.leads) {
            places[2 * own.team] = job.batch;
            places[2 * own.team + 1] = job.block_row;
        }
        real sums[ROWS * COLUMNS];
        clear_sums(sums);
        if (job.block_row >= 0 && shape.step_limit > 0)
            add_task(shape, bsr, schedule, x, y, own, job, first_column, sums);
        share_sums(own, sums, shared);
    }
    group_barrier();

    const epilogue finish = open_epilogue(shape, schedule, alpha, beta, bias, copy);
    EACH_THREAD (THREADS) {
        NO_UNROLL
        for (u32 e = (u32)thread; e < TEAMS * AREA; e += THREADS) {
            // Neighbouring threads store neighbouring elements.
            u32 line = shape.c.depth_major ? e / WIDTH : e % (TEAMS * HEIGHT);
            u32 n = shape.c.depth_major ? e % WIDTH : e / (TEAMS * HEIGHT);
            int team = (int)(line / HEIGHT), r = (int)(line % HEIGHT), item = first_item + team;
            int block_row = places[2 * team + 1], column = first_column + (int)n;
            real sum = sum_of_slices(shared, line, n);
            if (block_row < 0 || column >= shape.columns)
                continue;
            if (item < bsr.part_count)
                partials[((i64)item * HEIGHT + r) * shape.columns + column] = sum;
            else
                store_dense_sum(shape, finish, c, places[2 * team], block_row * HEIGHT + r, column,
                                sum);
        }
    }
}
