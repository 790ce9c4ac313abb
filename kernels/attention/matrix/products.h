// The two products that every pass is made of. The own tokens are always the rows of the result.
#ifndef ATTENTION_MATRIX_PRODUCTS_H
#define ATTENTION_MATRIX_PRODUCTS_H

#include "kernels/attention/matrix/shape.h"

// The wave's rows of those own tensors that are HELD.
typedef struct held_rows {
    fragment first[HELD > 0 ? FRAGMENTS_OF(FEATURES) * OWN_FRAGMENTS : 1];
    fragment second[HELD > 1 ? FRAGMENTS_OF(VALUE_FEATURES) * OWN_FRAGMENTS : 1];
} held_rows;

FUNCTION bool is_held(bool first) {
    return HELD > (first ? 0 : 1);
}

FUNCTION fragment load_own(LOCAL const u8 *pool, bool first, int strip, int i) {
    return load_left(pool + (first ? OWN_FIRST_AT : OWN_AT), row_panel(HEIGHT, features_of(first)),
                     place_fragment(wave_row(), i * 16, strip * 16));
}

FUNCTION void hold_rows(const job *work, bool first, fragment *rows) {
    if (!is_held(first))
        return;
    UNROLL
    for (int i = 0; i < FRAGMENTS_OF(features_of(first)) * OWN_FRAGMENTS; i++)
        rows[i] = load_own(work->pool, first, i / OWN_FRAGMENTS, i % OWN_FRAGMENTS);
}

// Adds a 0 that is known only within the step, since no token is negative. Intel's compiler would
// otherwise find the addresses of all own fragments before the walk, and spill them.
FUNCTION LOCAL const u8 *pool_in_step(const job *work, step_data now) {
    return work->pool + own_buffer(work) + (HOISTS_ADDRESSES ? (u32)now.tokens[0] >> 31 << 7 : 0);
}

// products += (the wave's own rows)·(the step's rows)ᵀ, of the first or the second tensors.
FUNCTION void multiply_rows(const job *work, const held_rows *held, step_data now, bool first,
                            float *products) {
    const panel other = row_panel(WIDTH, features_of(first));
    UNROLL
    for (int k = 0; k < FRAGMENTS_OF(features_of(first)); k++) {
        fragment left[OWN_FRAGMENTS];
        UNROLL
        for (int i = 0; i < OWN_FRAGMENTS; i++)
            left[i] = is_held(first) ? (first ? held->first : held->second)[k * OWN_FRAGMENTS + i]
                                     : load_own(pool_in_step(work, now), first, k, i);
        UNROLL
        for (int j = 0; j < WIDTH / 16; j++) {
            fragment right = load_right(now.stage + (first ? 0 : SECOND_AT), other,
                                        place_fragment(0, j * 16, k * 16));
            multiply_fragments(other, left, OWN_FRAGMENTS, &right, 1, products + j * STRIP_SUMS,
                               work->exchange);
        }
    }
}

// sums += left·(strip k of the step's rows, of the first or the second tensor).
FUNCTION void add_strip_of_rows(const job *work, const fragment *left, step_data now, bool first,
                                int k, float *sums) {
    const panel other = feature_panel(WIDTH, features_of(first));
    UNROLL
    for (int j = 0; j < FRAGMENTS_OF(features_of(first)); j++) {
        fragment right = load_right(now.stage + (first ? 0 : SECOND_AT), other,
                                    place_fragment(0, j * 16, k * 16));
        multiply_fragments(other, left, OWN_FRAGMENTS, &right, 1, sums + j * STRIP_SUMS,
                           work->exchange);
    }
}

// sums += weights·(the step's rows of the first or the second tensor).
FUNCTION void add_weighted_rows(const job *work, const float *weights, step_data now, bool first,
                                float *sums) {
    UNROLL
    for (int k = 0; k < WIDTH / 16; k++) {
        fragment left[OWN_FRAGMENTS];
        UNROLL
        for (int i = 0; i < OWN_FRAGMENTS; i++)
            left[i] = sums_as_left(DTYPE, weights + k * STRIP_SUMS + i * LANE_SUMS, work->exchange);
        add_strip_of_rows(work, left, now, first, k, sums);
    }
}

#endif
