// kernels/attention/score.h and each row's reach, for all of a lane's pairs in one step.
#ifndef ATTENTION_MATRIX_PAIRS_H
#define ATTENTION_MATRIX_PAIRS_H

#include "kernels/attention/matrix/shape.h"

#define RUN_SCORES (SCORES / RUNS)
#define WORD_COLUMNS (WIDTH / RUNS < 32 ? WIDTH / RUNS : 32)
#define WORDS (WIDTH / WORD_COLUMNS)
// Whether scores are computed before the softmax. If not, a score is q·k times a positive scale,
// which is folded into the exponential's own multiplication.
#define ADJUSTS (MODIFIES_SCORES || !POSITIVE_SCALE)

// A bit for each pair, at its column_of().
typedef struct pair_bits {
    u32 words[SLOTS * WORDS];
} pair_bits;

FUNCTION int word_of(int i) {
    return slot_of(i) * WORDS + column_of(i) / WORD_COLUMNS;
}

FUNCTION u32 bit_of(int i) {
    return 1u << column_of(i) % WORD_COLUMNS;
}

FUNCTION bool has_bit(const pair_bits *bits, int i) {
    return bits->words[word_of(i)] & bit_of(i);
}

FUNCTION void clear_bit_if(pair_bits *bits, int i, bool condition) {
    bits->words[word_of(i)] &= condition ? ~bit_of(i) : ~0u;
}

FUNCTION void replace_unless(const pair_bits *bits, float *values, float replacement) {
    UNROLL
    for (int i = 0; i < SCORES; i++)
        values[i] = has_bit(bits, i) ? values[i] : replacement;
}

typedef struct pair {
    int query, key;
} pair;

FUNCTION pair orient(int own, int other) {
    pair both = {OWNS_KEYS ? other : own, OWNS_KEYS ? own : other};
    return both;
}

FUNCTION int other_token(step_data now, int i) {
    if (SCATTERED)
        return column_token(now, lane_column() + column_of(i));
    return segment_token(now, i / RUN_SCORES) + lane_column() + column_of(i) % GRANULE;
}

FUNCTION pair pair_at(const job *work, step_data now, int i) {
    return orient(own_token(work, slot_of(i)), other_token(now, i));
}

// A pair beyond the tensors reads the last one that exists, so that no load waits for a branch.
FUNCTION pair nearest_pair(const job *work, step_data now, int i) {
    return orient(min(own_token(work, slot_of(i)), own_extent(work) - 1),
                  min(other_token(now, i), other_extent(work) - 1));
}

// Tokens ascend, so of many the first and the last will do.
FUNCTION bool step_needs_mask(step_data now) {
    int flags = now.flags;
    UNROLL
    for (int s = 0; s < SEGMENTS; s += SCATTERED ? SEGMENTS - 1 : 1)
        flags |= now.tokens[s];
    return flags & NEEDS_MASK;
}

FUNCTION u32 bits_before(int column) {
    return column >= 32 ? ~0u : (1u << max(column, 0)) - 1;
}

FUNCTION void apply_mask(const job *work, step_data now, int run, pair_bits *bits) {
    pair_blocks blocks = now.blocks[run];
    if (!blocks.mask.present)
        return;
    UNROLL
    for (int i = run * RUN_SCORES; i < (run + 1) * RUN_SCORES; i++) {
        pair at = HAS_MASK ? nearest_pair(work, now, i) : pair_at(work, now, i);
        clear_bit_if(bits, i, is_hidden(work->scoring, blocks, at.query, at.key));
    }
}

// The bits of the tokens from `token` on that a row reaches. They lie in that column's granule.
FUNCTION u32 reached_bits(const job *work, step_data now, int slot, int token, u32 column) {
    int4 r = ((LOCAL const int4 *)(work->pool + REACHES_AT))[lane_row() + row_of(slot)];
    u32 bits = (bits_before(r.y - token) & ~bits_before(r.x - token)) |
               (bits_before(r.w - token) & ~bits_before(r.z - token));
    if (HAS_KEY_COUNTS && !OWNS_KEYS)
        bits &= bits_before(now.details[column / GRANULE].end - token);
    return bits;
}

FUNCTION void find_visible(const job *work, step_data now, pair_bits *bits) {
    UNROLL
    for (int w = 0; w < SLOTS * WORDS; w++)
        bits->words[w] = SCATTERED
                             ? ~0u
                             : reached_bits(work, now, w / WORDS,
                                            other_token(now, w % WORDS * SUMS_OF(WORD_COLUMNS)),
                                            w % WORDS * WORD_COLUMNS);
    UNROLL
    for (int i = 0; i < SCATTERED * SCORES; i++)
        clear_bit_if(bits, i,
                     ~reached_bits(work, now, slot_of(i), other_token(now, i),
                                   lane_column() + column_of(i)) &
                         1);
    UNROLL
    for (int s = 0; s < MASKS_PAIRS * RUNS; s++)
        apply_mask(work, now, s, bits);
}

// With `dtype` as a constant, the loads of all pairs can be on their way at once.
FUNCTION void add_bias_of(int dtype, const job *work, step_data now, int run, pair_blocks blocks,
                          float *scores) {
    scorer scoring = work->scoring;
    scoring.features.bias_dtype = dtype;
    UNROLL
    for (int i = run * RUN_SCORES; i < (run + 1) * RUN_SCORES; i++) {
        pair at = nearest_pair(work, now, i);
        scores[i] = add_to_score(scores[i], bias_of(scoring, blocks, at.query, at.key));
    }
}

FUNCTION void add_bias(const job *work, step_data now, int run, float *scores) {
    pair_blocks blocks = now.blocks[run];
    if (!blocks.bias.present)
        return;
    if (work->scoring.features.bias_dtype == DTYPE_F32)
        add_bias_of(DTYPE_F32, work, now, run, blocks, scores);
    else if (work->scoring.features.bias_dtype == DTYPE_F16)
        add_bias_of(DTYPE_F16, work, now, run, blocks, scores);
    else
        add_bias_of(DTYPE_BF16, work, now, run, blocks, scores);
}

// For the lane's pairs in the column of sum `first`, which share the other token's relation.
FUNCTION void add_column_terms(const job *work, step_data now, int term, const relation *own,
                               int first, float *scores) {
    scorer scoring = work->scoring;
    pair top = nearest_pair(work, now, first);
    relation other = relation_of(scoring, !OWNS_KEYS, term, OWNS_KEYS ? top.query : top.key);
    UNROLL
    for (int j = 0; j < STRIP_SUMS; j++) {
        int i = first - first % STRIP_SUMS + j;
        if (column_of(i) != column_of(first))
            continue;
        int column = OWNS_KEYS ? relative_column(scoring, term, other, own[slot_of(i)])
                               : relative_column(scoring, term, own[slot_of(i)], other);
        float added = relative_row(scoring, scoring.features.relative_at,
                                   nearest_pair(work, now, i).query)[max(column, 0)];
        scores[i] += column < 0 ? 0 : added;
    }
}

FUNCTION void add_relative_terms(const job *work, step_data now, float *scores) {
    if (other_extent(work) == 0)
        return;
    NO_UNROLL
    for (int term = 0; term < term_count(work->scoring); term++) {
        relation own[SLOTS];
        UNROLL
        for (int slot = 0; slot < SLOTS; slot++)
            own[slot] = relation_of(work->scoring, OWNS_KEYS, term,
                                    min(own_token(work, slot), own_extent(work) - 1));
        UNROLL
        for (int i = 0; i < SCORES; i++)
            if (slot_of(i) == 0)
                add_column_terms(work, now, term, own, i, scores);
    }
}

// Turns products into scores, if ADJUSTS. Returns the factor that turns the values into base-2
// exponents.
FUNCTION float adjust_scores(const job *work, step_data now, float *scores, float *slopes) {
    if (!ADJUSTS)
        return work->shape.scale * LOG2_E;
    UNROLL
    for (int i = 0; i < SCORES; i++) {
        pair at = pair_at(work, now, i);
        modified_score modified =
            modify_pair(work->shape, work->scoring, scores[i], at.query, at.key);
        scores[i] = modified.score;
        slopes[i] = modified.slope;
    }
    add_relative_terms(work, now, scores);
    UNROLL
    for (int s = 0; s < HAS_BIAS * RUNS; s++)
        add_bias(work, now, s, scores);
    return LOG2_E;
}

// The pairs that dropout keeps. Each token is written as the lane's part plus a constant, and the
// two are masked separately, so that the compiler sees which pairs share a call of Philox.
FUNCTION void find_undropped(const job *work, step_data now, pair_bits *bits) {
    UNROLL
    for (int w = 0; w < SLOTS * WORDS; w++)
        bits->words[w] = ~0u;
    u32 threshold = (u32)work->scoring.features.dropout_threshold;
    if (!HAS_DROPOUT || threshold == 0)
        return;
    if (SCATTERED || GATHERS || PACKED) {
        // A lane's pairs are no neighbours here.
        UNROLL
        for (int i = 0; i < SCORES; i++) {
            pair at = pair_at(work, now, i);
            clear_bit_if(bits, i, dropout_factor(work->scoring, at.query, at.key) == 0);
        }
        return;
    }
    UNROLL
    for (int i = 0; i < SCORES; i++) {
        pair lane = orient(own_token(work, 0), other_token(now, i - i % RUN_SCORES));
        pair fixed = orient(row_of(slot_of(i)), column_of(i) % GRANULE);
        uint4 draws = pair_draws(work->scoring,
                                 (lane.query & ~DRAW_QUERY_BITS) + (fixed.query & ~DRAW_QUERY_BITS),
                                 (lane.key & ~DRAW_KEY_BITS) + (fixed.key & ~DRAW_KEY_BITS));
        pair within = orient(lane_row(), lane_column());
        u32 place = draw_index(within.query, within.key) | draw_index(fixed.query, fixed.key);
        clear_bit_if(bits, i, !is_kept(draws, place, threshold));
    }
}

FUNCTION float dropout_scale(const job *work) {
    return HAS_DROPOUT ? work->scoring.features.dropout_scale : 1;
}

// The rest serves PASS_GRAD_Q. `gradients` are the scores', and 0 where a pair does not count.
FUNCTION void store_bias_gradients(const job *work, step_data now, int run,
                                   const float *gradients) {
    pair_blocks blocks = now.blocks[run];
    if (!blocks.grad_bias.present)
        return;
    UNROLL
    for (int i = run * RUN_SCORES; i < (run + 1) * RUN_SCORES; i++) {
        int query = own_token(work, slot_of(i)), key = other_token(now, i);
        if (query < end_row_of(work) && key < work->shape.keys)
            store_grad_bias(work->scoring, blocks, query, key, gradients[i]);
    }
}

FUNCTION void add_function_gradients(const job *work, step_data now, const float *products,
                                     const float *gradients, gradient_runs *runs) {
    UNROLL
    for (int i = 0; i < SCORES; i++) {
        pair at = pair_at(work, now, i);
        add_tensor_gradients(work->scoring, runs, at.query, at.key,
                             modify_score(work->shape, products[i]).score,
                             at.query < end_row_of(work) ? gradients[i] : 0);
    }
}

// Neighbouring keys mostly share a column of the table, and are summed before they go there.
FUNCTION void add_term_gradients(const job *work, step_data now, int term, int query,
                                 LOCAL const float *gradients) {
    scorer scoring = work->scoring;
    GLOBAL float *table = relative_row(scoring, scoring.features.grad_relative_at, query);
    relation own = relation_of(scoring, false, term, query);
    int open = -1;
    float sum = 0;
    NO_UNROLL
    for (int i = 0; i < WIDTH; i++) {
        if (gradients[i] == 0)
            continue;
        int key = column_token(now, i);
        int column = relative_column(scoring, term, own, relation_of(scoring, true, term, key));
        if (column != open && open >= 0)
            table[open] += sum;
        sum = column == open ? sum + gradients[i] : gradients[i];
        open = column;
    }
    if (open >= 0)
        table[open] += sum;
}

// Terms have no column in common, so each term of each query has one thread, always the same.
FUNCTION void add_relative_gradients(const job *work, step_data now, const float *gradients) {
    LOCAL float *buffer = (LOCAL float *)(work->pool + GRADIENTS_AT);
    UNROLL
    for (int i = 0; i < SCORES; i++)
        buffer[(lane_row() + row_of(slot_of(i))) * GRADIENTS_PITCH + lane_column() + column_of(i)] =
            gradients[i];
    group_barrier();
    NO_UNROLL
    for (int task = local_id(); task < HEIGHT * term_count(work->scoring); task += THREADS) {
        int row = task % HEIGHT;
        if (work->item.first_token + row < work->shape.queries)
            add_term_gradients(work, now, task / HEIGHT, work->item.first_token + row,
                               buffer + row * GRADIENTS_PITCH);
    }
}

#endif
