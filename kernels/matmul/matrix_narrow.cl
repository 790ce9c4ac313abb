// Matmul on matrix units for a Y of few columns, which is bound by reading X. A work-group owns a
// HEIGHT x WIDTH tile. Its SLICES waves take the steps in turn (sliced-K), each through a ring of
// its own, and their sums are added at the end. Both inputs are aligned.
//
// Options: those of epilogue.h, and
//   X_DTYPE, Y_DTYPE, C_DTYPE     The operands' dtypes.
//   X_DEPTH_MAJOR, Y_DEPTH_MAJOR  1 if that input is contiguous along k.
//   HEIGHT, WIDTH, DEPTH          Rows and columns of a tile, and values of k in a step.
//   SEGMENT                       Columns of the tile that are neighbours in C.
//   SLICES                        Waves that share out the steps.
//   MATRIX_UNIT                   The vendor's instructions: see tile/tile.h.
//   X_READING, Y_READING          One of the READ_ values of arguments.h.
//   X_SPAN, Y_SPAN                Contiguous elements in a row of that input's panel.
//   STAGES                        Steps that the ring in local memory holds.
//   POOL_BYTES                    Local memory of a work-group.
//   OCCUPANCY                     Work-groups that must fit a compute unit.
#define THREADS (WAVE * SLICES)
#define COPIERS WAVE
#define IS_NARROW 1
#define FRAGMENTS_DOWN (HEIGHT / 16)
#define FRAGMENTS_ACROSS (WIDTH / 16)
#include "kernels/matmul/fragments.h"

// The pool ends with two lists of the steps' offsets: one in use, and one being filled. Each thread
// fills one entry, so a list lasts for WAVE rounds.
#define OFFSETS_AT (POOL_BYTES - 2 * THREADS * 16)

// In units from the operand's origin.
FUNCTION u32 step_units(matmul_operand access, int batch, int block, int k, int block_shift) {
    return (u32)((u64)(step_offset(access, batch, block, k, block_shift) - access.origin) / UNIT);
}

// Where a step lies in X and in Y, and the depth that is left from there.
FUNCTION uint4 offsets_of(matmul_arguments shape, output out, int4 step) {
    int batch = out.batch + step.y, k = step.x < shape.depth ? step.x : 0;
    return make_uint4(step_units(shape.x, batch, step.w, k, shape.block_shift),
                      step_units(shape.y, batch, 0, k, shape.block_shift),
                      (u32)(shape.depth - step.x), 0);
}

FUNCTION GLOBAL const u8 *address_of(input in, u32 units) {
    return in.memory + in.access.origin * INPUT_BYTES + (u64)units * 16;
}

// `buffer` has a tile from each wave.
FUNCTION void store_sum_of_slices(matmul_arguments shape, output out, LOCAL const float *buffer) {
    bool along_row = shape.c.depth_major;
    NO_UNROLL
    for (int index = local_id(); index < HEIGHT * WIDTH / 4; index += THREADS) {
        int r = run_row(along_row, index, HEIGHT, WIDTH);
        int n = run_column(along_row, index, HEIGHT, WIDTH);
        run sums = make_run(0, 0, 0, 0);
        for (int slice = 0; slice < SLICES; slice++)
            sums = add_runs(sums, read_buffer(buffer, along_row, slice * HEIGHT + r, n));
        store_run(shape, out, r, n, sums);
    }
}

MATRIX_KERNEL(THREADS, OCCUPANCY)
matmul_matrix_narrow(OUTPUT_PARAMETERS, GLOBAL const u8 *RESTRICT x_memory,
                     GLOBAL const u8 *RESTRICT y_memory) {
    LOCAL_POOL(pool, POOL_BYTES);
    WAVE_EXCHANGE(exchange, THREADS, FRAGMENTS_DOWN + FRAGMENTS_ACROSS);
    input x = x_input(shape, x_memory), y = y_input(shape, y_memory);
    int at = shape.tiles_at + group_id() * TILE_WORDS(1);
    output out = open_output(OUTPUT_ARGUMENTS, at, WIDTH, WIDTH);
    GLOBAL const int4 *steps = (GLOBAL const int4 *)schedule + out.tile[TILE_FIRST_STEP];
    int count = min(out.tile[TILE_STEP_COUNT], shape.step_limit);
    int4 first = read_step(shape, steps, count, local_id());
    int4 ahead = read_step(shape, steps, count, THREADS + local_id());

    unit_source x_sources[OWN_UNITS(HEIGHT)], y_sources[OWN_UNITS(WIDTH)];
    find_units(shape, x, out, x_sources);
    find_units(shape, y, out, y_sources);
    float sums[SUMS];
    UNROLL
    for (int i = 0; i < SUMS; i++)
        sums[i] = 0;
    int slice = (int)((u32)local_id() / WAVE % SLICES), rounds = (count + SLICES - 1) / SLICES;
    LOCAL u8 *ring = pool + slice * (STAGES * STAGE_BYTES);
    LOCAL uint4 *offset_lists = (LOCAL uint4 *)(pool + OFFSETS_AT);
    offset_lists[local_id()] = offsets_of(shape, out, first);

    // Round i starts the copy of a wave's step i and multiplies its step i - (STAGES - 1).
    int i = 0, stage = 0;
    do {
        WAIT_FOR_COPIES(STAGES - 2);
        group_barrier(); // The oldest stage has arrived, and the one before it has been read.
        if (i < rounds) {
            uint4 offsets = offset_lists[(u32)(i * SLICES + slice) % (2 * THREADS)];
            LOCAL u8 *target = ring + stage * STAGE_BYTES;
            copy_aligned(y, y_sources, address_of(y, offsets.y), (int)offsets.z, target + X_BYTES);
            copy_aligned(x, x_sources, address_of(x, offsets.x), (int)offsets.z, target);
        }
        commit_copies();
        if ((u32)i % WAVE == 0) {
            int next = i * SLICES + THREADS + local_id();
            offset_lists[(u32)next % (2 * THREADS)] = offsets_of(shape, out, ahead);
            ahead = read_step(shape, steps, count, next + THREADS);
        }
        stage = stage + 1 == STAGES ? 0 : stage + 1;
        if (i >= STAGES - 1)
            multiply_stage(x.shape, y.shape, ring + stage * STAGE_BYTES, 0, 16, 0, sums, exchange);
    } while (++i < rounds + STAGES - 1);

    LOCAL float *buffer = (LOCAL float *)pool;
    group_barrier();
    UNROLL
    for (int down = 0; down < FRAGMENTS_DOWN; down++)
        buffer_fragments(sums + down * ROW_SUMS, buffer + (slice * HEIGHT + down * 16) * PITCH);
    group_barrier();
    store_sum_of_slices(shape, out, buffer);
}
