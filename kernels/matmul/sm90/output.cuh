// A consumer's sums on their way to C. They leave in patches of 64 x PATCH_SIDE, through a ring in
// shared memory, so that the next tile starts while the accelerator still writes this one.
#ifndef HOPPER_MATMUL_OUTPUT_CUH
#define HOPPER_MATMUL_OUTPUT_CUH

#include "kernels/matmul/sm90/bias.cuh"
#include "kernels/tile/ldmatrix.h"

#define PATCH_SUMS (PATCH_SIDE / 2)
#define C_ALONG_N (X_ON_M == C_DEPTH_MAJOR)
#define PATCH_INNER (C_ALONG_N ? PATCH_SIDE : 64)
#define PATCH_OUTER (C_ALONG_N ? 64 : PATCH_SIDE)
#define BOXES_OUTER (PATCH_OUTER / C_BOX_OUTER)
#define BOXES (PATCH_INNER / C_SPAN * BOXES_OUTER)
#define MOVERS (BOXES >= 4 ? 4 : 1) // The warps that share out the stores of a patch.
#define BOX_BYTES (C_SPAN * C_BOX_OUTER * C_BYTES)

struct writer {
    const matmul_arguments &shape;
    const operand_maps &maps;
    u8 *pool;
    epilogue finish;
    int consumer, warp; // The warp within its warpgroup.
    int patch, old_c_parity;
    int tall_blocks[2]; // Those that the consumer's rows meet, one in each lane.
};

FUNCTION u32 patch_offset(int m, int n) {
    int inner = C_ALONG_N ? n : m, outer = C_ALONG_N ? m : n;
    return swizzled(((inner / C_SPAN * PATCH_OUTER + outer) * C_SPAN + inner % C_SPAN) * C_BYTES,
                    C_SPAN * C_BYTES);
}

// This lane's address for the 16 x 16 square that holds sums 8 `square` and up.
FUNCTION u32 square_offset(int warp, int square) {
    int lane = local_id() % 32;
    int m = warp * 16 + lane / 8 % 2 * 8, n = square * 16 + lane / 16 * 8;
    return C_ALONG_N ? patch_offset(m + lane % 8, n) : patch_offset(m, n + lane % 8);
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
FUNCTION int slice_at(const writer &out, int tile, int r, int n) {
    if (!IS_TALL)
        return from_lane(tile, C_SPARSE ? TILE_C_BLOCK(SEGMENTS, n / SEGMENT) : TILE_BATCH);
    int own = n / SEGMENT * OWN_C_ROWS + r / SEGMENT;
    return from_lane(own < 32 ? out.tall_blocks[0] : out.tall_blocks[1], own % 32);
}

// Whether C stores any of the patch from place `n`.
FUNCTION bool is_wanted(const writer &out, int tile, int n) {
    if (!IS_TALL)
        return SEGMENTS == 1 || column_at(tile, n) >= 0;
    int first = n / SEGMENT * OWN_C_ROWS, count = max(1, PATCH_SIDE / SEGMENT) * OWN_C_ROWS;
    u32 present = __ballot_sync(0xffffffffu, out.tall_blocks[first / 32] >= 0);
    return present >> first % 32 & (1u << count) - 1;
}

FUNCTION u32 old_c_barrier(const writer &out) {
    return shared_address(out.pool) + OLD_C_AT + 8 * out.consumer;
}

// Stores a mover's share of a patch, or loads all of it if `inward`. Run by a whole warp.
FUNCTION void move_boxes(const writer &out, int tile, spot origin, u32 patch, bool inward) {
    u32 barrier = old_c_barrier(out);
    int bytes = 0;
    UNROLL
    for (int first = 0; first < BOXES; first += inward ? 1 : MOVERS) {
        int box = first + (inward || MOVERS == 1 ? 0 : out.warp);
        int inner = box / BOXES_OUTER * C_SPAN, outer = box % BOXES_OUTER * C_BOX_OUTER;
        spot at = C_ALONG_N ? moved(origin, outer, inner) : moved(origin, inner, outer);
        int slice = slice_at(out, tile, at.r - origin.r, at.n);
        if (IS_TALL && slice < 0)
            continue;
        int row = row_at(tile, at.r), column = column_at(tile, at.n);
        coordinates place = locate(out.maps.c_axes, C_SPARSE, C_DEPTH_MAJOR ? column : row,
                                   C_DEPTH_MAJOR ? row : column, slice);
        if (row < 0 || column < 0)
            continue;
        bytes += BOX_BYTES;
        if (!elected())
            continue;
        if (inward)
            load_box(patch + box * BOX_BYTES, &out.maps.c, place, barrier);
        else
            store_box(&out.maps.c, place, patch + box * BOX_BYTES);
    }
    if (!elected())
        return;
    if (inward)
        barrier_arrive_expecting(barrier, bytes);
    else
        commit_stores();
}

FUNCTION void add_old_c(writer &out, int tile, spot origin, u8 *patch,
                        float (&values)[PATCH_SUMS]) {
    if (out.warp == 0)
        move_boxes(out, tile, origin, shared_address(patch), true);
    barrier_wait(old_c_barrier(out), out.old_c_parity);
    out.old_c_parity ^= 1;
    UNROLL
    for (int square = 0; square < PATCH_SIDE / 16; square++) {
        uint4 loaded = make_uint4(0, 0, 0, 0);
        if (IS_HALF(C_DTYPE))
            loaded =
                load_matrices(shared_address(patch) + square_offset(out.warp, square), !C_ALONG_N);
        u32 pairs[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
        UNROLL
        for (int i = 8 * square; i < 8 * square + 8; i++) {
            float old = IS_HALF(C_DTYPE)
                            ? widen(C_DTYPE, (u16)(pairs[i % 8 / 2] >> i % 2 * 16))
                            : *(float *)(patch + patch_offset(out.warp * 16 + sum_m(i), sum_n(i)));
            values[i] = add_old(out.finish, values[i], old);
        }
    }
}

FUNCTION void clear_overhang(const writer &out, int tile, spot origin,
                             float (&values)[PATCH_SUMS]) {
    spot own = moved(origin, out.warp * 16, 0);
    int rows = out.shape.rows - row_at(tile, own.r);
    UNROLL
    for (int square = 0; square < PATCH_SIDE / 16; square++) {
        // In a tall tile, each square may lie in another segment.
        int skipped = IS_TALL ? square * 16 : 0;
        int columns = out.shape.columns - column_at(tile, own.n + skipped) + skipped;
        UNROLL
        for (int i = 8 * square; i < 8 * square + 8; i++)
            zero_overhang(&values[i], sum_m(i) >= (X_ON_M ? rows : columns) ||
                                          sum_n(i) >= (X_ON_M ? columns : rows));
    }
}

FUNCTION void write_patch(writer &out, int tile, spot origin, float (&values)[PATCH_SUMS]) {
    u8 *patch = out.pool + PATCHES_AT + (out.consumer * PATCHES + out.patch) * PATCH_BYTES;
    out.patch = out.patch + 1 == PATCHES ? 0 : out.patch + 1;
    if (out.finish.beta != 0)
        add_old_c(out, tile, origin, patch, values);
    if (out.shape.rows < out.shape.stored_rows || out.shape.columns < out.shape.stored_columns)
        clear_overhang(out, tile, origin, values);

    UNROLL
    for (int square = 0; square < PATCH_SIDE / 16; square++) {
        if (IS_HALF(C_DTYPE)) {
            u32 pairs[4];
            UNROLL
            for (int i = 0; i < 4; i++)
                pairs[i] = narrow_pair(C_DTYPE, values[8 * square + 2 * i],
                                       values[8 * square + 2 * i + 1]);
            store_matrices(shared_address(patch) + square_offset(out.warp, square), !C_ALONG_N,
                           pairs);
        } else {
            UNROLL
            for (int i = 8 * square; i < 8 * square + 8; i++)
                *(float *)(patch + patch_offset(out.warp * 16 + sum_m(i), sum_n(i))) = values[i];
        }
    }
    fence_for_transfers();
    // One barrier says both that this patch is complete and that the next one is free.
    if (out.warp < MOVERS && elected())
        WAIT_FOR_STORES(PATCHES - 2);
    warpgroup_barrier(out.consumer);
    if (out.warp < MOVERS)
        move_boxes(out, tile, origin, shared_address(patch), false);
}

FUNCTION void write_tile(writer &out, int tile, const float (&sums)[FRAGMENTS][FRAGMENT_N / 2],
                         bias_bits bias) {
    pin_bias(bias);
    UNROLL
    for (int fragment = 0; fragment < FRAGMENTS; fragment++) {
        UNROLL
        for (int first = 0; first < FRAGMENT_N / 2; first += PATCH_SUMS) {
            spot origin = moved(fragment_origin(out.consumer, fragment), 0, 2 * first);
            if (!is_wanted(out, tile, origin.n))
                continue;
            float values[PATCH_SUMS];
            UNROLL
            for (int i = 0; i < PATCH_SUMS; i += 4) {
                const float *own = sums[fragment] + first + i;
                run results =
                    results_of(out.shape, out.finish, make_run(own[0], own[1], own[2], own[3]),
                               bias_of_sums(bias, fragment, first + i));
                values[i] = results.x;
                values[i + 1] = results.y;
                values[i + 2] = results.z;
                values[i + 3] = results.w;
            }
            write_patch(out, tile, origin, values);
        }
    }
}

// For one part of a split sum.
FUNCTION void write_slot(const writer &out, float *slot,
                         const float (&sums)[FRAGMENTS][FRAGMENT_N / 2]) {
    spot own = moved(fragment_origin(out.consumer, 0), out.warp * 16 + sum_m(0), sum_n(0));
    slot += own.r * WIDTH + own.n;
    UNROLL
    for (int fragment = 0; fragment < FRAGMENTS; fragment++) {
        UNROLL
        for (int i = 0; i < FRAGMENT_N / 2; i++) {
            spot at = moved(fragment_origin(0, fragment), i / 2 % 2 * 8, i / 4 * 8 + i % 2);
            slot[at.r * WIDTH + at.n] = sums[fragment][i];
        }
    }
}

#endif
