// A consumer's epilogue. Its sums leave in subtiles of 64 x SUBTILE_N through a ring of
// EPILOGUE_STAGES in shared memory, so that the next tile starts while TMA still stores this one.
#ifndef MATMUL_SM90_OUTPUT_CUH
#define MATMUL_SM90_OUTPUT_CUH

#include "kernels/matmul/sm90/bias.cuh"
#include "kernels/tile/ldmatrix.h"

#define SUBTILE_SUMS (SUBTILE_N / 2)
#define C_ALONG_N (X_ON_M == C_DEPTH_MAJOR)
#define SUBTILE_INNER (C_ALONG_N ? SUBTILE_N : 64)
#define SUBTILE_OUTER (C_ALONG_N ? 64 : SUBTILE_N)
#define BOXES_OUTER (SUBTILE_OUTER / C_BOX_OUTER)
#define BOXES (SUBTILE_INNER / C_SPAN * BOXES_OUTER)
#define STORE_WARPS (BOXES >= 4 ? 4 : 1) // The warps that share out the TMA stores of a subtile.
#define BOX_BYTES (C_SPAN * C_BOX_OUTER * C_BYTES)

struct writer {
    const matmul_arguments &shape;
    const operand_maps &maps;
    u8 *pool;
    epilogue finish;
    int consumer, warp; // The warp within its warpgroup.
    int subtile, old_c_parity;
    int tall_blocks[2]; // Those that the consumer's rows meet, one in each lane.
};

FUNCTION u32 subtile_offset(int m, int n) {
    int inner = C_ALONG_N ? n : m, outer = C_ALONG_N ? m : n;
    return swizzled(((inner / C_SPAN * SUBTILE_OUTER + outer) * C_SPAN + inner % C_SPAN) * C_BYTES,
                    C_SPAN * C_BYTES);
}

// This lane's address for the 16 x 16 square that holds sums 8 `square` and up.
FUNCTION u32 square_offset(int warp, int square) {
    int lane = local_id() % 32;
    int m = warp * 16 + lane / 8 % 2 * 8, n = square * 16 + lane / 16 * 8;
    return C_ALONG_N ? subtile_offset(m + lane % 8, n) : subtile_offset(m, n + lane % 8);
}

// The block rows of a tall tile that one consumer has.
#define OWN_C_ROWS (IS_TALL ? 64 / SEGMENT : 1)

FUNCTION void fetch_tall_blocks(writer &out, const int *tile_words) {
    UNROLL
    for (int i = 0; i < 2; i++) {
        int own = i * 32 + local_id() % 32;
        int index = own / OWN_C_ROWS * C_ROWS + out.consumer * OWN_C_ROWS + own % OWN_C_ROWS;
        if (own < SEGMENTS * OWN_C_ROWS)
            out.tall_blocks[i] = __ldg(tile_words + TALL_C_BLOCK(SEGMENTS, C_ROWS, index));
    }
}

// The block of a sparse C, else the batch. `r` counts from the consumer's first row.
FUNCTION int matrix_at(const writer &out, int tile, int r, int n) {
    if (!IS_TALL)
        return from_lane(tile, C_SPARSE ? TILE_C_BLOCK(SEGMENTS, n / SEGMENT) : TILE_BATCH);
    int own = n / SEGMENT * OWN_C_ROWS + r / SEGMENT;
    return from_lane(own < 32 ? out.tall_blocks[0] : out.tall_blocks[1], own % 32);
}

// Whether C stores any of the subtile from column `n`.
FUNCTION bool is_wanted(const writer &out, int tile, int n) {
    if (!IS_TALL)
        return SEGMENTS == 1 || column_at(tile, n) >= 0;
    int first = n / SEGMENT * OWN_C_ROWS, count = max(1, SUBTILE_N / SEGMENT) * OWN_C_ROWS;
    u32 present = __ballot_sync(0xffffffffu, out.tall_blocks[first / 32] >= 0);
    return present >> first % 32 & (1u << count) - 1;
}

FUNCTION u32 old_c_barrier(const writer &out) {
    return shared_address(out.pool) + OLD_C_AT + 8 * out.consumer;
}

// Where a subtile goes.
enum destination {
    TO_C,
    TO_COPY,
    TO_UP_COPY
};

// Stores this warp's boxes of a subtile, or loads all its boxes from C if `loads`. Run by a whole
// warp.
FUNCTION void move_boxes(const writer &out, int tile, tile_position origin, u32 subtile,
                         destination to, bool loads) {
    u32 barrier = old_c_barrier(out);
    int bytes = 0;
    UNROLL
    for (int first = 0; first < BOXES; first += loads ? 1 : STORE_WARPS) {
        int box = first + (loads || STORE_WARPS == 1 ? 0 : out.warp);
        int inner = box / BOXES_OUTER * C_SPAN, outer = box % BOXES_OUTER * C_BOX_OUTER;
        tile_position at = C_ALONG_N ? moved(origin, outer, inner) : moved(origin, inner, outer);
        int matrix = matrix_at(out, tile, at.r - origin.r, at.n);
        if (IS_TALL && matrix < 0)
            continue;
        int row = row_at(tile, at.r), column = column_at(tile, at.n);
        tma_coordinates place = locate(out.maps.c_axes, C_SPARSE, C_DEPTH_MAJOR ? column : row,
                                       C_DEPTH_MAJOR ? row : column, matrix);
        if (GROUPING == GROUPED_ROWS)
            place = cut_at(place, group_end(tile));
        if (to == TO_UP_COPY)
            place.at[4] = 1;
        if (row < 0 || column < 0)
            continue;
        bytes += BOX_BYTES;
        if (!elect_one())
            continue;
        if (loads)
            tma_load(subtile + box * BOX_BYTES, &out.maps.c, place, barrier);
        else
            tma_store(to == TO_C ? &out.maps.c : &out.maps.copy, place, subtile + box * BOX_BYTES);
    }
    if (!elect_one())
        return;
    if (loads)
        mbarrier_arrive_expect(barrier, bytes);
    else
        commit_bulk_stores();
}

FUNCTION u8 *free_subtile(const writer &out) {
    return out.pool + SUBTILES_AT + (out.consumer * EPILOGUE_STAGES + out.subtile) * SUBTILE_BYTES;
}

FUNCTION void add_old_c(writer &out, int tile, tile_position origin,
                        float (&values)[SUBTILE_SUMS]) {
    u8 *subtile = free_subtile(out);
    if (out.warp == 0)
        move_boxes(out, tile, origin, shared_address(subtile), TO_C, true);
    mbarrier_wait(old_c_barrier(out), out.old_c_parity);
    out.old_c_parity ^= 1;
    UNROLL
    for (int square = 0; square < SUBTILE_N / 16; square++) {
        uint4 loaded = make_uint4(0, 0, 0, 0);
        if (IS_HALF(C_DTYPE))
            loaded =
                ldmatrix(shared_address(subtile) + square_offset(out.warp, square), !C_ALONG_N);
        u32 pairs[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
        UNROLL
        for (int i = 8 * square; i < 8 * square + 8; i++) {
            float old =
                IS_HALF(C_DTYPE)
                    ? widen(C_DTYPE, (u16)(pairs[i % 8 / 2] >> i % 2 * 16))
                    : *(float *)(subtile + subtile_offset(out.warp * 16 + sum_m(i), sum_n(i)));
            values[i] = add_old(out.finish, values[i], old);
        }
    }
}

FUNCTION void clear_overhang(const writer &out, int tile, tile_position origin,
                             float (&values)[SUBTILE_SUMS]) {
    tile_position own = moved(origin, out.warp * 16, 0);
    int rows = out.shape.rows - row_at(tile, own.r);
    UNROLL
    for (int square = 0; square < SUBTILE_N / 16; square++) {
        // In a tall tile, each square may lie in another segment.
        int skipped = IS_TALL ? square * 16 : 0;
        int columns = out.shape.columns - column_at(tile, own.n + skipped) + skipped;
        UNROLL
        for (int i = 8 * square; i < 8 * square + 8; i++)
            zero_overhang(&values[i], sum_m(i) >= (X_ON_M ? rows : columns) ||
                                          sum_n(i) >= (X_ON_M ? columns : rows));
    }
}

FUNCTION void write_subtile(writer &out, int tile, tile_position origin, destination to,
                            const float (&values)[SUBTILE_SUMS]) {
    u8 *subtile = free_subtile(out);
    out.subtile = out.subtile + 1 == EPILOGUE_STAGES ? 0 : out.subtile + 1;
    UNROLL
    for (int square = 0; square < SUBTILE_N / 16; square++) {
        if (IS_HALF(C_DTYPE)) {
            u32 pairs[4];
            UNROLL
            for (int i = 0; i < 4; i++)
                pairs[i] = narrow_pair(C_DTYPE, values[8 * square + 2 * i],
                                       values[8 * square + 2 * i + 1]);
            stmatrix(shared_address(subtile) + square_offset(out.warp, square), !C_ALONG_N, pairs);
        } else {
            UNROLL
            for (int i = 8 * square; i < 8 * square + 8; i++)
                *(float *)(subtile + subtile_offset(out.warp * 16 + sum_m(i), sum_n(i))) =
                    values[i];
        }
    }
    fence_async_proxy();
    // One barrier says both that this subtile is complete and that the next one is free.
    if (out.warp < STORE_WARPS && elect_one())
        WAIT_FOR_BULK_STORES(EPILOGUE_STAGES - 2);
    warpgroup_barrier(out.consumer);
    if (out.warp < STORE_WARPS)
        move_boxes(out, tile, origin, shared_address(subtile), to, false);
}

// Of the subtile from sum `first` of a fragment.
FUNCTION void take_results(const writer &out, const float (&sums)[FRAGMENTS][FRAGMENT_N / 2],
                           const bias_bits &bias, int fragment, int first,
                           float (&values)[SUBTILE_SUMS]) {
    UNROLL
    for (int i = 0; i < SUBTILE_SUMS; i += 4) {
        const float *own = sums[fragment] + first + i;
        run results = results_of(out.shape, out.finish, make_run(own[0], own[1], own[2], own[3]),
                                 bias_of_sums(bias, fragment, first + i));
        values[i] = results.x;
        values[i + 1] = results.y;
        values[i + 2] = results.z;
        values[i + 3] = results.w;
    }
}

// With gating, a consumer has whole rows of the tile, so the partners of a thread's sums are its
// own: these many fragments and sums further on.
#define UP_FRAGMENTS (GATED && !X_ON_M ? FRAGMENTS / 2 : 0)
#define UP_SUMS (GATED && X_ON_M ? FRAGMENT_N / 4 : 0)
static_assert(!GATED || (ACROSS == 1 && WIDTH >= 128), "a thread must have both sums of a pair");

FUNCTION void write_tile(writer &out, int tile, const float (&sums)[FRAGMENTS][FRAGMENT_N / 2],
                         bias_bits bias) {
    pin_bias(bias);
    UNROLL
    for (int fragment = 0; fragment < FRAGMENTS - UP_FRAGMENTS; fragment++) {
        UNROLL
        for (int first = 0; first < FRAGMENT_N / 2 - UP_SUMS; first += SUBTILE_SUMS) {
            tile_position origin = moved(fragment_origin(out.consumer, fragment), 0, 2 * first);
            if (!is_wanted(out, tile, origin.n))
                continue;
            float values[SUBTILE_SUMS], up[SUBTILE_SUMS];
            take_results(out, sums, bias, fragment, first, values);
            if (!GATED && out.finish.beta != 0)
                add_old_c(out, tile, origin, values);
            if (!GROUPING && (out.shape.rows < out.shape.stored_rows ||
                              out.shape.columns < out.shape.stored_columns))
                clear_overhang(out, tile, origin, values);
            if (KEEPS_COPY)
                write_subtile(out, tile, origin, TO_COPY, values);
            if (GATED)
                take_results(out, sums, bias, fragment + UP_FRAGMENTS, first + UP_SUMS, up);
            if (GATED && KEEPS_COPY)
                write_subtile(out, tile, origin, TO_UP_COPY, up);
            UNROLL
            for (int i = 0; i < SUBTILE_SUMS; i++)
                values[i] = activate(ACTIVATION, values[i]) * (GATED ? up[i] : 1);
            write_subtile(out, tile, origin, TO_C, values);
        }
    }
}

// With split-K, the sums go to scratch as they are.
FUNCTION void write_partial(const writer &out, float *partial,
                            const float (&sums)[FRAGMENTS][FRAGMENT_N / 2]) {
    tile_position own = moved(fragment_origin(out.consumer, 0), out.warp * 16 + sum_m(0), sum_n(0));
    partial += own.r * WIDTH + own.n;
    UNROLL
    for (int fragment = 0; fragment < FRAGMENTS; fragment++) {
        UNROLL
        for (int i = 0; i < FRAGMENT_N / 2; i++) {
            tile_position at =
                moved(fragment_origin(0, fragment), i / 2 % 2 * 8, i / 4 * 8 + i % 2);
            partial[at.r * WIDTH + at.n] = sums[fragment][i];
        }
    }
}

#endif
