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

#if FUSED || ACROSS == 2

// Panel 0 has ds of the first step. With two steps, 1 has p of the second, and 2 its ds if FUSED.
FUNCTION int shared_at(int number) {
    return SHARED_AT + number * PANEL_BYTES(HEIGHT, WIDTH);
}

#define STEP_FRAGMENTS (WIDTH / 16 * OWN_FRAGMENTS)

FUNCTION void narrow_weights(const job *work, const float *weights, fragment *narrowed) {
    UNROLL
    for (int f = 0; f < STEP_FRAGMENTS; f++)
        narrowed[f] = sums_as_left(DTYPE, weights + f * LANE_SUMS, work->exchange);
}

FUNCTION void share(const job *work, int number, const fragment *weights) {
    UNROLL
    for (int f = 0; f < STEP_FRAGMENTS; f++)
        store_left(work->pool + shared_at(number), row_panel(HEIGHT, WIDTH),
                   place_fragment(wave_row(), f % OWN_FRAGMENTS * 16, f / OWN_FRAGMENTS * 16),
                   weights[f]);
}

// The share of the wave's own step in its gradient.
FUNCTION void add_own_step(const job *work, step_data now, const float *p, const float *ds,
                           float *sums) {
    bool of_k = wave_column() == 1;
    fragment own[STEP_FRAGMENTS], gradients[STEP_FRAGMENTS];
    narrow_weights(work, p, own);
    narrow_weights(work, ds, gradients);
    if (FUSED || !of_k)
        share(work, 2 * wave_column(), gradients);
    if (of_k) {
        share(work, 1, own);
        UNROLL
        for (int f = 0; f < STEP_FRAGMENTS; f++)
            own[f] = gradients[f];
    }
    now.stage += of_k ? 0 : SECOND_AT;
    UNROLL
    for (int k = 0; k < WIDTH / 16; k++)
        add_strip_of_rows(work, own + k * OWN_FRAGMENTS, now, true, k, sums);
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

#endif

#if FUSED

// The waves of a step take turns at its ds·k, in patches of so many fragments.
#define PATCH_DOWN (WIDTH < 32 ? 1 : 2)
#define PATCH_ACROSS 2
#define PATCH_ROWS (WIDTH / 16 / PATCH_DOWN)
#define PATCH_FEATURES (PATCH_ACROSS * 16)
#define PATCH_COLUMNS (STORED(FEATURES) / PATCH_FEATURES)
#define WAVES_DOWN (DOWN < PATCH_ROWS ? DOWN : PATCH_ROWS)
#define WAVES_ACROSS (DOWN / WAVES_DOWN)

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

// The wave's patches in the step's queries from `row`.
FUNCTION void add_row_of_patches(const job *work, step_data now, u32 row, u32 wave) {
    GLOBAL float *targets[PATCH_DOWN];
    bool exists[PATCH_DOWN];
    UNROLL
    for (u32 i = 0; i < PATCH_DOWN; i++) {
        int token = segment_token(now, (int)((row + i * 16) / GRANULE));
        exists[i] = token != NO_TOKEN;
        targets[i] = grad_q_fragment(work->shape, work->scratch, work->scoring.slice, token,
                                     (int)wave * PATCH_FEATURES) +
                     (row + i * 16) % GRANULE * STORED(FEATURES);
    }
    // An emulated product has barriers, so there every wave multiplies.
    if (!EMULATED && !exists[0])
        return;
    UNROLL
    for (u32 first = 0; first < PATCH_COLUMNS; first += WAVES_ACROSS) {
        float sums[PATCH_DOWN * PATCH_ACROSS * LANE_SUMS] = {0};
        multiply_patch(work, (int)row, (int)((first + wave) % PATCH_COLUMNS * PATCH_FEATURES),
                       sums);
        UNROLL
        for (int f = 0; f < PATCH_DOWN * PATCH_ACROSS; f++)
            if (exists[f % PATCH_DOWN] && first + wave < PATCH_COLUMNS)
                add_fragment(targets[f % PATCH_DOWN] +
                                 (first * PATCH_ACROSS + f / PATCH_DOWN) * FRAGMENT_SUMS,
                             (int)(own_id() % WAVE), sums + f * LANE_SUMS);
    }
}

// A barrier must lie between share() and this.
FUNCTION void add_query_gradients(const job *work, step_data now) {
    u32 wave = own_id() / WAVE % DOWN;
    UNROLL
    for (u32 first = 0; first < PATCH_ROWS; first += WAVES_DOWN)
        add_row_of_patches(work, now, (first + wave % WAVES_DOWN) * PATCH_DOWN * 16,
                           wave / WAVES_DOWN);
}

#endif

#endif
