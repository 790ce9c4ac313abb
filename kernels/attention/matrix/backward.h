// The two passes of the backward. Each computes p = exp(score - lse) and ds = p·(dp - delta) again,
// where dp is the product of the second tensors. The gradient of the first own tensor is then ds
// times the other side's first, and that of v is p times the gradient of o.
#ifndef ATTENTION_MATRIX_BACKWARD_H
#define ATTENTION_MATRIX_BACKWARD_H

#include "kernels/attention/matrix/load.h"
#include "kernels/attention/matrix/output.h"
#include "kernels/attention/matrix/pairs.h"
#include "kernels/attention/matrix/products.h"
#include "kernels/attention/matrix/sharing.h"

typedef struct pass_state {
    // With ACROSS = 2, `first` is whichever gradient the wave has.
    float first[SUMS_OF(FEATURES)], second[OWNS_KEYS && ACROSS == 1 ? SUMS_OF(VALUE_FEATURES) : 1];
    float2 statistics[SLOTS]; // Of own queries.
#if TENSOR_GRADIENTS
    gradient_runs runs;
#endif
} pass_state;

// `state` starts as zeros.
FUNCTION void open_pass(const job *work, pass_state *state) {
    if (OWNS_KEYS)
        return;
    UNROLL
    for (int slot = 0; slot < SLOTS; slot++)
        state->statistics[slot] = statistics_of(
            work,
            work->item.slice)[GATHERS || PACKED ? min(own_token(work, slot), own_extent(work) - 1)
                                                : own_token(work, slot)];
}

FUNCTION float2 pair_statistics(const pass_state *state, step_data now, int i) {
    if (!OWNS_KEYS)
        return state->statistics[slot_of(i)];
    u32 column = lane_column() + column_of(i - i % 2);
    float4 two = *(LOCAL const float4 *)((SCATTERED ? (LOCAL const u8 *)now.details
                                                    : now.stage + STATISTICS_AT) +
                                         column * 8);
    return i % 2 ? make_float2(two.z, two.w) : make_float2(two.x, two.y);
}

// Gives the bias and the relative terms their share of the scores' gradients.
FUNCTION void pass_gradients_on(const job *work, step_data now, const float *gradients) {
    UNROLL
    for (int s = 0; s < HAS_GRAD_BIAS * RUNS; s++)
        store_bias_gradients(work, now, s, gradients);
    if (HAS_RELATIVE && !OWNS_KEYS)
        add_relative_gradients(work, now, gradients);
}

// Gives a step's p and ds, which start as zeros.
FUNCTION void find_weights(const job *work, const held_rows *held, step_data now, pass_state *state,
                           float *p, float *gradients) {
    float slopes[SCORES];
    pair_bits bits;
    multiply_rows(work, held, now, true, p);
#if TENSOR_GRADIENTS
    float products[SCORES];
    UNROLL
    for (int i = 0; i < SCORES; i++)
        products[i] = p[i];
#endif
    float to_exponent = adjust_scores(work, now, p, slopes);
    find_undropped(work, now, &bits);
    if (work->gives_first)
        multiply_rows(work, held, now, false, gradients);
    UNROLL
    for (int i = 0; i < SCORES; i++) {
        float2 statistics = pair_statistics(state, now, i);
        float weight = power_of_two(fma(p[i], to_exponent, -statistics.x));
        float dp = has_bit(&bits, i) ? gradients[i] * dropout_scale(work) : 0;
        // No repair follows for the gradients of a bias or a function's tensors, and either may
        // hide a NaN with -infinity.
        gradients[i] = (HAS_BIAS || TENSOR_GRADIENTS != 0) && !OWNS_KEYS && weight == 0
                           ? 0
                           : weight * (dp - statistics.y);
        p[i] = has_bit(&bits, i) ? weight : 0;
    }
    if (step_needs_mask(now)) {
        find_visible(work, now, &bits);
        replace_unless(&bits, p, 0);
        replace_unless(&bits, gradients, 0);
        if (HAS_SLOPE)
            replace_unless(&bits, slopes, 0);
    }
    pass_gradients_on(work, now, gradients);
#if TENSOR_GRADIENTS
    add_function_gradients(work, now, products, gradients, &state->runs);
#endif
    UNROLL
    for (int i = 0; i < HAS_SLOPE * SCORES; i++)
        gradients[i] *= slopes[i];
}

FUNCTION void use_weights(const job *work, step_data now, pass_state *state, const float *p,
                          const float *gradients) {
#if ACROSS == 2
    add_own_step(work, now, p, gradients, state->first);
    group_barrier();
    add_other_step(work, now, state->first);
#else
#if FUSED
    fragment narrowed[STEP_FRAGMENTS];
    narrow_weights(work, gradients, narrowed);
    share(work, 0, narrowed);
#endif
    if (work->gives_second)
        add_weighted_rows(work, p, now, false, state->second);
    if (work->gives_first)
        add_weighted_rows(work, gradients, now, true, state->first);
    if (FUSED)
        group_barrier();
#endif
#if FUSED
    add_query_gradients(work, now);
#endif
}

FUNCTION void take_step(const job *work, const held_rows *held, step_data now, pass_state *state) {
    float p[SCORES] = {0}, gradients[SCORES] = {0};
    find_weights(work, held, now, state, p, gradients);
    use_weights(work, now, state, p, gradients);
}

FUNCTION void store_gradient(const job *work, const float *sums, const float *factors, bool first) {
    attention_view view = first ? work->shape.out : work->shape.second_out;
    bool is_partial = OWNS_KEYS && has_slot(work->item);
    bool has_sums = ACROSS == 1 || wave_column() == first;
    if (is_partial && has_sums)
        store_partial(work, sums, factors, features_of(first),
                      partial_keys_target(work->shape, work->scratch, work->item, !first));
    store_rows(work, sums, factors, features_of(first), first ? work->out : work->second_out, view,
               view.present && !is_partial, has_sums);
}

// A token without pairs gets 0 even if its weights of 0 have met a NaN.
FUNCTION void close_pass(const job *work, pass_state *state) {
#if TENSOR_GRADIENTS
    end_runs(work->scratch, &state->runs);
#endif
    int keys = OWNS_KEYS ? used_keys(work) : 0;
    float first_factors[SLOTS], second_factors[SLOTS];
    UNROLL
    for (int slot = 0; slot < SLOTS; slot++) {
        bool used =
            OWNS_KEYS ? own_token(work, slot) < keys : state->statistics[slot].x != PLUS_INFINITY;
        first_factors[slot] = used ? work->shape.scale : 0;
        second_factors[slot] = used ? dropout_scale(work) : 0;
    }
    if (work->gives_first)
        store_gradient(work, state->first, first_factors, true);
    if (work->gives_second)
        store_gradient(work, ACROSS == 1 ? state->second : state->first, second_factors, false);
}

#endif
