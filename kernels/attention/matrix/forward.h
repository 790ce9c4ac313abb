// The forward pass: an online softmax.
#ifndef ATTENTION_MATRIX_FORWARD_H
#define ATTENTION_MATRIX_FORWARD_H

#include "kernels/attention/matrix/output.h"
#include "kernels/attention/matrix/pairs.h"
#include "kernels/attention/matrix/products.h"

#define O_SUMS SUMS_OF(VALUE_FEATURES)
// The running maximum of a row is raised only when a score exceeds it by this many powers of two,
// so that in most steps its lanes need not communicate, nor rescale o. Weights up to 2^8 suit both
// dtypes.
#define RESCALE_THRESHOLD 8.0f
// The running maximum is kept times log2(e). With ADJUSTS it is kept as a plain score, since a bias
// may be the lowest float, which that factor would overflow. MAX_TO_LOG2 converts either to a
// base-2 exponent.
#define MAX_TO_LOG2 (ADJUSTS ? LOG2_E : 1.0f)

#define IS_SINGLE_STEP (GATHERS && STAGES == 1)

typedef struct pass_state {
    float o[O_SUMS];
    float running_max[SLOTS];
    float total[SLOTS]; // Of this lane's weights.
    bool is_large;      // Whether a running maximum is beyond LARGEST_FUSED_EXPONENT.
} pass_state;

// `state` starts as zeros.
FUNCTION void open_pass(const job *work, pass_state *state) {
    UNROLL
    for (int slot = 0; slot < SLOTS; slot++)
        state->running_max[slot] = MINUS_INFINITY;
}

FUNCTION bool outgrows(float most, float running_max) {
    return most - running_max > RESCALE_THRESHOLD / MAX_TO_LOG2;
}

FUNCTION void raise_maxima(const job *work, pass_state *state, const float *lane_most) {
    float factors[SLOTS];
    bool is_large = false;
    UNROLL
    for (int slot = 0; slot < SLOTS; slot++) {
        float most = reduce_row(lane_most[slot], false, work->exchange),
              old = state->running_max[slot];
        bool grows = outgrows(most, old);
        state->running_max[slot] = grows ? most : old;
        factors[slot] = grows ? power_of_two((old - most) * MAX_TO_LOG2) : 1;
        state->total[slot] *= factors[slot];
        is_large |= fabs(shift_for(state->running_max[slot])) > LARGEST_FUSED_EXPONENT;
    }
    state->is_large = !ADJUSTS && !GATHERS && is_large;
    UNROLL
    for (int i = 0; i < (IS_SINGLE_STEP ? 0 : O_SUMS); i++)
        state->o[i] *= factors[slot_of(i)];
}

FUNCTION void round_exponents(float *scores, float *to_exponent) {
    UNROLL
    for (int i = 0; i < SCORES; i++)
        scores[i] = rounded_product(scores[i], *to_exponent);
    *to_exponent = 1;
}

// Turns scores into unnormalised probabilities.
FUNCTION void softmax_step(const job *work, pass_state *state, float *scores, float to_exponent) {
    float most[SLOTS];
    UNROLL
    for (int slot = 0; slot < SLOTS; slot++)
        most[slot] = MINUS_INFINITY;
    UNROLL
    for (int i = 0; i < SCORES; i++)
        most[slot_of(i)] = fmax(most[slot_of(i)], scores[i]);
    bool grows = false;
    UNROLL
    for (int slot = 0; slot < SLOTS; slot++) {
        most[slot] = ADJUSTS ? most[slot] : rounded_product(most[slot], to_exponent);
        grows |= outgrows(most[slot], state->running_max[slot]);
    }
    // Most steps pass all that is rare with one branch.
    if (IS_SINGLE_STEP || maybe_in_wave(grows | state->is_large)) {
        raise_maxima(work, state, most);
        if (!ADJUSTS && !GATHERS && maybe_in_wave(state->is_large))
            round_exponents(scores, &to_exponent);
    }
    // A gathered row must not depend on the others in its wave.
    if (!ADJUSTS && GATHERS)
        round_exponents(scores, &to_exponent);
    UNROLL
    for (int i = 0; i < SCORES; i++) {
        float shift = shift_for(state->running_max[slot_of(i)]);
        scores[i] = power_of_two(ADJUSTS ? (scores[i] - shift) * to_exponent
                                         : fma(scores[i], to_exponent, -shift));
        state->total[slot_of(i)] += scores[i];
    }
}

// `scores` come as the step's q·k.
FUNCTION void use_scores(const job *work, step_data now, pass_state *state, float *scores) {
    float slopes[SCORES];
    pair_bits bits;
    float to_exponent = adjust_scores(work, now, scores, slopes);
    if (step_needs_mask(now)) {
        find_visible(work, now, &bits);
        replace_unless(&bits, scores, MINUS_INFINITY);
    }
    softmax_step(work, state, scores, to_exponent);
    if (HAS_DROPOUT) {
        find_undropped(work, now, &bits);
        replace_unless(&bits, scores, 0);
    }
    add_weighted_rows(work, scores, now, false, state->o);
}

FUNCTION void take_step(const job *work, const held_rows *held, step_data now, pass_state *state) {
    float scores[SCORES] = {0};
    multiply_rows(work, held, now, true, scores);
    use_scores(work, now, state, scores);
}

// As finish_row().
FUNCTION float finish_gathered_row(const job *work, int slot, float most, float total) {
    row_end end = end_split(most, total);
    int row = work->item.first_token + lane_row() + row_of(slot);
    if (lane_column() == 0)
        ((GLOBAL float2 *)(work->scratch + work->shape.partial_sums_at))[row] =
            make_float2(end.most, end.total);
    return end.factor;
}

FUNCTION void close_pass(const job *work, const pass_state *state) {
    attention_arguments shape = work->shape;
    int own_rows = sequence_of(work, work->item.slice).own_rows, end = end_row_of(work);
    float totals[SLOTS], factors[SLOTS];
    UNROLL
    for (int slot = 0; slot < SLOTS; slot++)
        totals[slot] = reduce_row(state->total[slot], true, work->exchange);
    UNROLL
    for (int slot = 0; slot < SLOTS; slot++) {
        int query = own_token(work, slot);
        factors[slot] = 0;
        if (query >= end)
            continue;
        float most = state->running_max[slot] * (ADJUSTS ? 1 : LN_2);
        float total = query < own_rows ? totals[slot] : 0;
        factors[slot] = GATHERS ? finish_gathered_row(work, slot, most, total)
                                : finish_row(shape, work->sinks, work->second_out, work->scratch,
                                             work->item, query, most, total, lane_column() == 0);
        factors[slot] *= dropout_scale(work);
    }
    if (!GATHERS && shape.splits > 1)
        store_partial(work, state->o, factors, VALUE_FEATURES,
                      partial_o_target(shape, work->scratch, work->item));
    store_rows(work, state->o, factors, VALUE_FEATURES, work->out, shape.out,
               GATHERS || shape.splits == 1, true);
}

#endif
