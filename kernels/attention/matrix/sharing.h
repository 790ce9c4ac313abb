// What the waves of PASS_GRAD_KV pass to each other through local memory, as panels of the tile's
// keys by a step's queries.
//
// With ACROSS = 2, two waves have the same keys and take two steps at once, one each. The first
// then adds both steps to the gradient of v, and the second to that of k. With only one of the two
// sums a wave has room for twice the keys, and so loads far fewer fragments for each product.
//
// With FUSED the pass also gives the gradient of q, which saves computing p and ds again. That
// product sums over the keys of all waves. It is added to f32 sums in scratch, in whatever order
// the work-groups arrive.
#ifndef ATTENTION_MATRIX_SHARING_H
#define ATTENTION_MATRIX_SHARING_H

#include "kernels/attention/matrix/grad_q_sums.h"
#include "kernels/attention/matrix/products.h"

// Panel 0 has ds of the first step. With two steps, 1 has p of the second, and 2 its ds if FUSED.
FUNCTION int shared_at(int number) {
    return SHARED_AT + number * PANEL_BYTES(HEIGHT, WIDTH);
}

FUNCTION void share(const job *work, int number, const float *weights) {
    const panel p = row_panel(HEIGHT, WIDTH);
    int offset = shared_at(number) + panel_offset(p, lane_row(), lane_column());
    UNROLL
    for (int i = 0; i < SCORES; i += 2)
        *(LOCAL u32 *)(work->pool + panel_beyond(p, offset, row_of(slot_of(i)), column_of(i))) =
            narrow_pair(DTYPE, weights[i], weights[i + 1]);
}

// The share of the wave's own step in its gradient.
FUNCTION void add_own_step(const job *work, step_data now, float *p, const float *ds, float *sums) {
    bool of_k = wave_column() == 1;
    if (of_k) {
        share(work, 1, p);
        if (FUSED)
            share(work, 2, ds);
        UNROLL
        for (int i = 0; i < SCORES; i++)
            p[i] = ds[i];
    } else {
        share(work, 0, ds);
    }
    now.stage += of_k ? 0 : SECOND_AT;
    add_weighted_rows(work, p, now, true, sums);
}

// That of its partner's step, after a barrier.
FUNCTION void add_other_step(const job *work, step_data now, float *sums) {
    bool of_k = wave_column() == 1;
    now.stage += of_k ? -STAGE_BYTES : STAGE_BYTES + SECOND_AT;
    UNROLL
    for (int k = 0; k < WIDTH / 16; k++) {
        fragment left[OWN_FRAGMENTS];
        UNROLL
        for (int i = 0; i < OWN_FRAGMENTS; i++)
            left[i] = load_left(work->pool + shared_at(!of_k), row_panel(HEIGHT, WIDTH),
                                place_fragment(wave_row(), i * 16, k * 16));
        add_strip_of_rows(work, left, now, true, k, sums);
    }
}

#if FUSED

// The waves of a step take turns at its ds·k, in patches of so many fragments.
#define PATCH_DOWN (WIDTH < 32 ? 1 : 2)
#define PATCH_ACROSS 2
#define PATCH_ROWS (WIDTH / 16 / PATCH_DOWN)
#define PATCHES (PATCH_ROWS * STORED(FEATURES) / 16 / PATCH_ACROSS)

FUNCTION void multiply_patch(const job *work, int row, int feature, float *sums) {
    const panel keys = feature_panel(HEIGHT, FEATURES);
    UNROLL
    for (int k = 0; k < HEIGHT; k += 16) {
        fragment left[PATCH_DOWN];
        UNROLL
        for (int i = 0; i < PATCH_DOWN; i++)
            left[i] = load_left(work->pool + shared_at(2 * wave_column()),
                                feature_panel(HEIGHT, WIDTH), place_fragment(row, i * 16, k));
        UNROLL
        for (int j = 0; j < PATCH_ACROSS; j++) {
            fragment right =
                load_right(work->pool + OWN_FIRST_AT, keys, place_fragment(feature, j * 16, k));
            multiply_fragments(keys, left, PATCH_DOWN, &right, 1, sums + j * PATCH_DOWN * LANE_SUMS,
                               work->exchange);
        }
    }
}

// A barrier must lie between share() and this.
FUNCTION void add_query_gradients(const job *work, step_data now) {
    UNROLL
    for (u32 first = 0; first < PATCHES; first += DOWN) {
        // Every wave multiplies, since an emulated product has barriers.
        u32 wanted = first + own_id() / WAVE % DOWN, patch = wanted % PATCHES;
        int row = (int)(patch % PATCH_ROWS * PATCH_DOWN * 16);
        int feature = (int)(patch / PATCH_ROWS * PATCH_ACROSS * 16);
        float sums[PATCH_DOWN * PATCH_ACROSS * LANE_SUMS] = {0};
        multiply_patch(work, row, feature, sums);
        UNROLL
        for (int i = 0; i < PATCH_DOWN; i++) {
            int token = column_token(now, (u32)(row + i * 16));
            if (token >= NO_TOKEN || wanted >= PATCHES)
                continue;
            GLOBAL float *target =
                grad_q_fragment(work->shape, work->scratch, work->scoring.slice, token, feature);
            UNROLL
            for (int j = 0; j < PATCH_ACROSS; j++)
                add_fragment(target + j * FRAGMENT_SUMS, (int)(own_id() % WAVE),
                             sums + (j * PATCH_DOWN + i) * LANE_SUMS);
        }
    }
}

#endif

#endif
