// kernels/attention/score.h and dropout.h, for all of a thread's pairs in one step.
#ifndef ATTENTION_SM90_PAIRS_CUH
#define ATTENTION_SM90_PAIRS_CUH

#include "kernels/attention/sm90/shape.cuh"

// Whether a score depends on where its pair is, and whether anything does.
#define ADJUSTS (HAS_SCORE_FUNCTION || HAS_BIAS)
#define HAS_PAIR_TERMS (ADJUSTS || MASKS_PAIRS || HAS_DROPOUT)
#define SEGMENT_SCORES (SCORES / SEGMENTS)
static_assert(!HAS_PAIR_TERMS || (!SCATTERED && !PACKED), "pairs must lie in runs of 16 by 16");

// For each half, `bits` and `kept` have a bit for each of the thread's columns.
struct pairs {
    bool masked; // Otherwise all count, and the `bits` are unset.
    u32 bits[2];
    // With HAS_PAIR_TERMS. They outlive the step's note.
    u32 kept[2]; // By dropout.
    int slice, first_token;
    int own, others[HAS_PAIR_TERMS ? SEGMENTS : 1]; // The thread's first row, and first columns.
};

FUNCTION int bit_of(int sum) {
    return sum / 4 * 2 + sum % 2;
}

FUNCTION bool is_visible(const pairs &allowed, int sum) {
    return allowed.bits[half_of(sum)] >> bit_of(sum) & 1;
}

FUNCTION bool is_undropped(const pairs &allowed, int sum) {
    return !HAS_DROPOUT || allowed.kept[half_of(sum)] >> bit_of(sum) & 1;
}

FUNCTION float dropout_scale(const job &work) {
    return HAS_DROPOUT ? work.scoring.features.dropout_scale : 1;
}

struct pair {
    int query, key;
};

FUNCTION pair orient(int own, int other) {
    return {OWNS_KEYS ? other : own, OWNS_KEYS ? own : other};
}

// From the thread's first column in the segment.
FUNCTION int column_of(int sum) {
    return sum % SEGMENT_SCORES / 4 * 8 + sum % 2;
}

FUNCTION int first_other(const pairs &step, int sum) {
    return step.others[HAS_PAIR_TERMS ? sum / SEGMENT_SCORES : 0];
}

FUNCTION pair pair_at(const pairs &step, int sum) {
    return orient(step.own + 8 * half_of(sum), first_other(step, sum) + column_of(sum));
}

// The same, in a form that lets the compiler share a division by a power of two among the pairs.
// With pages, a tile may begin at any row.
FUNCTION pair aligned_pair_at(const pairs &step, int sum) {
    return orient(HAS_PAGES ? step.own + 8 * half_of(sum) : step.own | 8 * half_of(sum),
                  first_other(step, sum) | column_of(sum));
}

// A pair beyond the tile or the tensors reads the last one within, so that no load needs a branch.
FUNCTION pair nearest_pair(const job &work, const pairs &step, int sum) {
    pair at = pair_at(step, sum), last = orient(step.first_token + HEIGHT - 1, NO_TOKEN);
    return {min(at.query, min(last.query, work.shape.queries - 1)),
            min(at.key, min(last.key, work.shape.keys - 1))};
}

// The producer has looked for full blocks.
FUNCTION pair_blocks segment_blocks(const job &work, const pairs &step, int segment) {
    pair at = nearest_pair(work, step, segment * SEGMENT_SCORES);
    return find_blocks_given(scorer_of(work, step.slice), false, at.query, at.key);
}

FUNCTION void apply_masks(const job &work, int segment, pairs &step) {
    scorer scoring = scorer_of(work, step.slice);
    pair_blocks blocks = segment_blocks(work, step, segment);
    if (!blocks.mask.present)
        return;
    UNROLL
    for (int i = segment * SEGMENT_SCORES; i < (segment + 1) * SEGMENT_SCORES; i++) {
        pair at = HAS_MASK ? nearest_pair(work, step, i) : aligned_pair_at(step, i);
        if (is_hidden(scoring, blocks, at.query, at.key))
            step.bits[half_of(i)] &= ~(1u << bit_of(i));
    }
}

// Each token is written as the thread's part plus a constant, and the two are masked separately, so
// that the compiler sees which pairs share a call of Philox.
FUNCTION void find_undropped(const job &work, pairs &step) {
    scorer scoring = scorer_of(work, step.slice);
    pair within = orient(local_id() % 32 / 4, local_id() % 4 * 2);
    UNROLL
    for (int i = 0; i < SCORES; i++) {
        pair own = orient(step.own, first_other(step, i));
        pair fixed = orient(8 * half_of(i), column_of(i));
        uint4 draws =
            pair_draws(scoring, (own.query & ~DRAW_QUERY_BITS) + (fixed.query & ~DRAW_QUERY_BITS),
                       (own.key & ~DRAW_KEY_BITS) + (fixed.key & ~DRAW_KEY_BITS));
        u32 place = draw_index(within.query, within.key) | draw_index(fixed.query, fixed.key);
        if (is_kept(draws, place, (u32)scoring.features.dropout_threshold))
            step.kept[half_of(i)] |= 1u << bit_of(i);
    }
}

FUNCTION void drop(const pairs &step, float (&values)[SCORES]) {
    UNROLL
    for (int i = 0; i < HAS_DROPOUT * SCORES; i++)
        values[i] = is_undropped(step, i) ? values[i] : 0;
}

// What dropout makes of the gradient of a probability.
FUNCTION float dropped_gradient(const job &work, const pairs &step, int sum, float dp) {
    return is_undropped(step, sum) ? dp * dropout_scale(work) : 0;
}

// With `dtype` as a constant, the loads of all pairs can be on their way at once.
template <int dtype>
FUNCTION void add_bias(const job &work, const pairs &step, int segment, pair_blocks blocks,
                       float (&scores)[SCORES]) {
    scorer scoring = scorer_of(work, step.slice);
    scoring.features.bias_dtype = dtype;
    UNROLL
    for (int i = segment * SEGMENT_SCORES; i < (segment + 1) * SEGMENT_SCORES; i++) {
        pair at = nearest_pair(work, step, i);
        scores[i] = add_to_score(scores[i], bias_of(scoring, blocks, at.query, at.key));
    }
}

// Turns products into scores, if ADJUSTS.
FUNCTION void adjust_scores(const job &work, const pairs &step, float (&scores)[SCORES],
                            float (&slopes)[SCORES]) {
    UNROLL
    for (int i = 0; i < ADJUSTS * SCORES; i++) {
        pair at = pair_at(step, i);
        modified_score modified =
            modify_pair(work.shape, scorer_of(work, step.slice), scores[i], at.query, at.key);
        scores[i] = modified.score;
        slopes[i] = modified.slope;
    }
    UNROLL
    for (int s = 0; s < HAS_BIAS * SEGMENTS; s++) {
        pair_blocks blocks = segment_blocks(work, step, s);
        if (!blocks.bias.present)
            continue;
        if (work.scoring.features.bias_dtype == DTYPE_F32)
            add_bias<DTYPE_F32>(work, step, s, blocks, scores);
        else if (work.scoring.features.bias_dtype == DTYPE_F16)
            add_bias<DTYPE_F16>(work, step, s, blocks, scores);
        else
            add_bias<DTYPE_BF16>(work, step, s, blocks, scores);
    }
}

// As probability(), after adjust_scores().
FUNCTION float adjusted_probability(const attention_arguments &shape, float &score,
                                    const float &slope, float log_total) {
    if (!ADJUSTS)
        return probability(shape, score, log_total);
    float p = power_of_two(fmaf(score, LOG2_E, -log_total));
    score = p * slope;
    return p;
}

// Gives the bias and the functions' tensors their share of the scores' `gradients`, which are 0
// where a pair does not count. The tile's rows end at `end_row`.
FUNCTION void pass_gradients_on(const job &work, const pairs &step, int end_row,
                                const float (&products)[SCORES], const float (&gradients)[SCORES],
                                gradient_runs &runs) {
    scorer scoring = scorer_of(work, step.slice);
    UNROLL
    for (int s = 0; s < HAS_GRAD_BIAS * SEGMENTS; s++) {
        pair_blocks blocks = segment_blocks(work, step, s);
        if (!blocks.grad_bias.present)
            continue;
        UNROLL
        for (int i = s * SEGMENT_SCORES; i < (s + 1) * SEGMENT_SCORES; i++) {
            pair at = pair_at(step, i);
            if (at.query < end_row && at.key < work.shape.keys)
                store_grad_bias(scoring, blocks, at.query, at.key, gradients[i]);
        }
    }
    UNROLL
    for (int i = 0; i < SCORES; i++) {
        pair at = pair_at(step, i);
        add_tensor_gradients(scoring, &runs, at.query, at.key,
                             modify_score(work.shape, products[i]).score,
                             at.query < end_row ? gradients[i] : 0);
    }
}

#endif
