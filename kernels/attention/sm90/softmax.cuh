// One step of the forward's online softmax, on a thread's parts of two rows.
#ifndef ATTENTION_SM90_SOFTMAX_CUH
#define ATTENTION_SM90_SOFTMAX_CUH

#include "kernels/attention/sm90/consumer.cuh"

// The running maximum of a row is raised only when a score exceeds it by this many powers of two,
// so that most steps need not rescale o. Weights up to 2^8 suit both dtypes.
#define RESCALE_THRESHOLD 8.0f
// With ADJUSTS the running maximum is a plain score, since that may be the lowest float. This turns
// it into a base-2 exponent, whose rounding is harmless up to LARGEST_PLAIN_SHIFT.
#define MAX_TO_LOG2 (ADJUSTS ? LOG2_E : 1.0f)
#define LARGEST_PLAIN_SHIFT 0x1p10f
// So far below the running maximum, power_of_two() gives exactly 0.
#define UNDERFLOW_EXPONENT (-128.0f)

struct softmax {
    float running_max[2]; // Times log2(e), unless ADJUSTS.
    float total[2];       // Of this thread's weights.
    float shifts[2];      // Minus the running maximum, or 0 before there is one.
    bool has_large_shift; // In some row of the warp.
};

// What a step does to a warp's rows.
struct step_effect {
    bool has_weight; // Otherwise all weights are 0, and the scores are unusable.
    bool rescales;   // The earlier sums, by the `factors`.
    float factors[2];
};

FUNCTION float max_or_nan(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

// Of the thread's scores in one row. A NaN stays, so that it is not taken for an underflow.
FUNCTION float largest_score(const float (&scores)[SCORES], int half) {
    float even = scores[2 * half], odd = scores[2 * half + 1];
    UNROLL
    for (int i = 4 + 2 * half; i < SCORES; i += 4) {
        even = max_or_nan(even, scores[i]);
        odd = max_or_nan(odd, scores[i + 1]);
    }
    return max_or_nan(even, odd);
}

FUNCTION void raise_maximum(softmax &rows, const float (&largest)[2], float (&factors)[2]) {
    UNROLL
    for (int half = 0; half < 2; half++) {
        float most = quad_max(largest[half]), old = rows.running_max[half];
        bool grows = most - old > RESCALE_THRESHOLD / MAX_TO_LOG2;
        rows.running_max[half] = grows ? most : old;
        rows.shifts[half] = grows ? -most : rows.shifts[half];
        factors[half] = grows ? power_of_two((old - most) * MAX_TO_LOG2) : 1;
        rows.total[half] *= factors[half];
    }
    rows.has_large_shift =
        __any_sync(0xffffffffu, fmaxf(fabsf(rows.shifts[0]), fabsf(rows.shifts[1])) >
                                    (ADJUSTS ? LARGEST_PLAIN_SHIFT : LARGEST_FUSED_EXPONENT));
}

// Turns products into unnormalised probabilities. A positive scale keeps the order of scores, and
// so is folded into the exponential's own multiplication.
FUNCTION step_effect softmax_step(const job &work, float (&scores)[SCORES], const pairs &allowed,
                                  softmax &rows) {
    const attention_arguments &shape = work.shape;
    const bool modifies = MODIFIES_SCORES || SCALES_FIRST;
    float slopes[SCORES];
    adjust_scores(work, allowed, scores, slopes);
    if (modifies && !ADJUSTS) {
        UNROLL
        for (int i = 0; i < SCORES; i++)
            scores[i] = modify_score(shape, scores[i]).score;
    }
    float to_exponent = modifies ? LOG2_E : shape.scale * LOG2_E, largest[2];
    replace_hidden(scores, allowed, MINUS_INFINITY);
    bool grows = false, underflows = true;
    UNROLL
    for (int half = 0; half < 2; half++) {
        float most = largest_score(scores, half);
        largest[half] = ADJUSTS ? most : rounded_product(most, to_exponent);
        float rise = largest[half] - rows.running_max[half];
        grows |= rise > RESCALE_THRESHOLD / MAX_TO_LOG2;
        underflows &= rise < UNDERFLOW_EXPONENT / MAX_TO_LOG2;
    }
    // A bias that falls with distance leaves most far steps without any weight.
    if (ADJUSTS && __all_sync(0xffffffffu, underflows))
        return {false, false};
    // Unlike a vote, a shuffle waits for the product that the exponentials should overlap.
    step_effect effect = {true, (bool)__any_sync(0xffffffffu, grows)};
    if (effect.rescales)
        raise_maximum(rows, largest, effect.factors);
    float shifts[2] = {rows.shifts[0], rows.shifts[1]};
    if (rows.has_large_shift) {
        UNROLL
        for (int i = 0; i < SCORES; i++)
            scores[i] =
                ADJUSTS ? scores[i] + shifts[half_of(i)] : rounded_product(scores[i], to_exponent);
        if (ADJUSTS)
            shifts[0] = shifts[1] = 0;
        else
            to_exponent = 1;
    }
    UNROLL
    for (int i = 0; i < SCORES; i++) {
        scores[i] = power_of_two(fmaf(scores[i], to_exponent, shifts[half_of(i)] * MAX_TO_LOG2));
        rows.total[half_of(i)] += scores[i];
    }
    drop(allowed, scores);
    return effect;
}

FUNCTION void find_weights(const step_effect &effect, const float (&scores)[SCORES],
                           u32 (&weights)[SCORES / 2]) {
    if (effect.has_weight)
        return narrow_scores(scores, weights);
    UNROLL
    for (int i = 0; i < SCORES / 2; i++) {
        weights[i] = 0;
        asm volatile("" : "+r"(weights[i])::"memory");
    }
}

#endif
