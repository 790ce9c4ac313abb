// The forward pass: an online softmax. While one step's exponentials are taken, the matrix unit
// adds the step before it to o.
#ifndef ATTENTION_SM90_FORWARD_CUH
#define ATTENTION_SM90_FORWARD_CUH

#include "kernels/attention/sm90/consumer.cuh"
#include "kernels/tile/ldmatrix.h"

#define O_SUMS (SECOND_CHUNKS * 32)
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
};

// So that no NaN is taken for a score that underflows.
FUNCTION float max_or_nan(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

// Turns products into unnormalised probabilities, and gives the factors for the rows' earlier sums.
// A positive scale keeps the order of scores, and so is folded into the exponential's own
// multiplication. Returns false, and leaves the scores unusable, if all of the warp's are 0.
FUNCTION bool softmax_step(const job &work, float (&scores)[SCORES], const pairs &allowed,
                           softmax &rows, float (&factors)[2]) {
    const attention_arguments &shape = work.shape;
    const bool modifies = MODIFIES_SCORES || SCALES_FIRST;
    float slopes[SCORES];
    adjust_scores(work, allowed, scores, slopes);
    if (modifies && !ADJUSTS) {
        UNROLL
        for (int i = 0; i < SCORES; i++)
            scores[i] = modify_score(shape, scores[i]).score;
    }
    float to_exponent = modifies ? LOG2_E : shape.scale * LOG2_E, shifts[2];
    replace_hidden(scores, allowed, MINUS_INFINITY);
    bool underflows = true;
    UNROLL
    for (int half = 0; half < 2; half++) {
        float even = scores[2 * half], odd = scores[2 * half + 1];
        UNROLL
        for (int i = 4 + 2 * half; i < SCORES; i += 4) {
            even = max_or_nan(even, scores[i]);
            odd = max_or_nan(odd, scores[i + 1]);
        }
        float most = max_or_nan(even, odd), old = rows.running_max[half];
        underflows &= most - old < UNDERFLOW_EXPONENT / LOG2_E;
        most = quad_max(most);
        most = ADJUSTS ? most : rounded_product(most, to_exponent);
        bool grows = most - old > RESCALE_THRESHOLD / MAX_TO_LOG2;
        rows.running_max[half] = grows ? most : old;
        factors[half] = grows ? power_of_two((old - most) * MAX_TO_LOG2) : 1;
        shifts[half] = rows.running_max[half] == MINUS_INFINITY ? 0 : -rows.running_max[half];
        rows.total[half] *= factors[half];
    }
    // A bias that falls with distance leaves most far steps without any weight.
    if (ADJUSTS && __all_sync(0xffffffffu, underflows))
        return false;
    if (__any_sync(0xffffffffu, fmaxf(fabsf(shifts[0]), fabsf(shifts[1])) >
                                    (ADJUSTS ? LARGEST_PLAIN_SHIFT : LARGEST_FUSED_EXPONENT))) {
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
    return true;
}

FUNCTION void find_weights(bool has_weight, const float (&scores)[SCORES],
                           u32 (&weights)[SCORES / 2]) {
    if (has_weight)
        return narrow_scores(scores, weights);
    UNROLL
    for (int i = 0; i < SCORES / 2; i++) {
        weights[i] = 0;
        asm volatile("" : "+r"(weights[i])::"memory");
    }
}

FUNCTION void rescale(float (&o)[O_SUMS], const float (&factors)[2]) {
    if (!__any_sync(0xffffffffu, factors[0] != 1 || factors[1] != 1))
        return;
    UNROLL
    for (int i = 0; i < O_SUMS; i++)
        o[i] *= factors[half_of(i)];
}

// From registers, q takes none of shared memory's bandwidth, and makes room for the next item's.
FUNCTION void hold_queries(const consumer &self, u32 (&queries)[FEATURES / 4]) {
    int id = fresh_id();
    UNROLL
    for (int i = 0; i < HOLDS_QUERIES * FEATURES / 4; i += 4) {
        uint4 four = ldmatrix(shared_address(self.work.pool) + fragment_at(id, i / 4), false);
        queries[i] = four.x;
        queries[i + 1] = four.y;
        queries[i + 2] = four.z;
        queries[i + 3] = four.w;
    }
}

// This must run beside the product for o. Otherwise ptxas 13.0 may give that product's weights the
// registers of the queries, though the next step still needs them.
FUNCTION void start_held_scores(const consumer &self, const u32 (&queries)[FEATURES / 4],
                                float (&scores)[SCORES]) {
    const panel keys = {WIDTH, FEATURES, 64, true};
    u64 b = smem_descriptor(keys, shared_address(self.work.pool) + stage_at(self.first));
    wgmma_fence();
    wgmma_from_registers<IS_F16, true, false>(scores, queries, b);
    UNROLL
    for (int k = 16; k < FEATURES; k += 16)
        wgmma_from_registers<IS_F16, true>(scores, queries + k / 4,
                                           b + panel_offset(keys, 0, k) / 16);
    wgmma_commit();
}

// Leaves the last product under way.
FUNCTION void attend(consumer &self, const item_note &note, softmax &rows, float (&o)[O_SUMS]) {
    float scores[SCORES], factors[2];
    u32 weights[SCORES / 2], queries[FEATURES / 4];

    step_head head = receive_step(self, self.second, note.item);
    start_scores(self, self.first, scores);
    hold_queries(self, queries);
    pairs allowed = find_pairs(self, head, note.item);
    WGMMA_WAIT(0);
    pin(scores);
    release_stage(self, self.first);
    if (HOLDS_QUERIES || note.steps == 1)
        release_item(self);
    find_weights(softmax_step(self.work, scores, allowed, rows, factors), scores, weights);

    NO_UNROLL
    for (int left = note.steps - 1; left > 0; left--) {
        ring<false> next = self.second;
        advance(next);
        head = receive_step(self, next, note.item);
        await(self, self.second);
        begin_turn(self);
        if (HOLDS_QUERIES)
            start_held_scores(self, queries, scores);
        else
            start_scores(self, self.first, scores);
        start_weighted_sum(self, self.second, 0, weights, o);
        end_turn(self);
        allowed = find_pairs(self, head, note.item);
        WGMMA_WAIT(1);
        pin(scores);
        release_stage(self, self.first);
        if (!HOLDS_QUERIES && left == 1)
            release_item(self);
        bool has_weight = softmax_step(self.work, scores, allowed, rows, factors);
        pin(scores);
        keep_order(self);
        WGMMA_WAIT(0);
        pin(o);
        release_stage(self, self.second);
        rescale(o, factors);
        find_weights(has_weight, scores, weights);
    }

    await(self, self.second);
    start_weighted_sum(self, self.second, 0, weights, o);
}

// Gives the factors of the rows' sums. Each lane finishes only one of its two rows.
FUNCTION void finish_rows(const job &work, const item_note &note, const softmax &rows,
                          float (&factors)[2]) {
    int lane = fresh_id() % 32, half = lane % 2, token = note.item.first_token + own_row(half);
    float total = half ? rows.total[1] : rows.total[0], factor = 0;
    total += __shfl_xor_sync(0xffffffffu, half ? rows.total[0] : rows.total[1], 1);
    total += __shfl_xor_sync(0xffffffffu, total, 2);
    float most = (half ? rows.running_max[1] : rows.running_max[0]) * (ADJUSTS ? 1 : LN_2);
    if (token < end_row_of(work, note))
        factor = finish_row(work.shape, work.sinks, work.second_out, work.scratch, note.item, token,
                            most, token < note.own_rows ? total : 0, lane % 4 < 2) *
                 dropout_scale(work);
    UNROLL
    for (int i = 0; i < 2; i++)
        factors[i] = __shfl_sync(0xffffffffu, factor, lane - half + i);
}

FUNCTION void consume_item(consumer &self, const item_note &note) {
    const job &work = self.work;
    const attention_arguments &shape = work.shape;
    softmax rows = {{MINUS_INFINITY, MINUS_INFINITY}, {0, 0}};
    float o[O_SUMS] = {}, factors[2];
    // The assembler overlaps no product that is under way where the branches join.
    if (note.steps > 0) {
        attend(self, note, rows, o);
        finish_rows(work, note, rows, factors);
        WGMMA_WAIT(0);
        pin(o);
        release_stage(self, self.second);
    } else {
        finish_rows(work, note, rows, factors);
    }
    if (shape.splits > 1)
        store_partial(work, note, o, factors, partial_o_target(shape, work.scratch, note.item), 0,
                      shape.value_features);
    else
        store_rows(work, note, o, factors, work.out, shape.out, 0, shape.value_features);
}

#endif
