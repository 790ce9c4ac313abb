// The two passes of the backward. Each computes p = exp(score - lse) and ds = p·(dp - delta) again,
// where dp is the gradient of o times v, and keeps the sums of its own tokens in registers.
#ifndef ATTENTION_SM90_BACKWARD_CUH
#define ATTENTION_SM90_BACKWARD_CUH

#include "kernels/attention/sm90/consumer.cuh"

#if PASS == PASS_GRAD_Q

#define Q_SUMS (FIRST_CHUNKS * 32)
// Whether the registers allow a step's last product to run on into the next step.
#define OVERLAPS (Q_SUMS + 2 * SCORES + SCORES / 2 <= 180 && FIRST_STAGES > 1)
// Whether the scores' gradients are also wanted without their slopes.
#define PASSES_ON (HAS_GRAD_BIAS || TENSOR_GRADIENTS != 0)

// Turns products into the gradients of q·k, in the form that PASSES_ON needs.
FUNCTION void differentiate(const job &work, const item_note &note, const pairs &allowed,
                            const float2 (&statistics)[2], const float (&dp)[SCORES],
                            float (&scores)[SCORES], gradient_runs &runs) {
    float products[SCORES], slopes[SCORES];
    UNROLL
    for (int i = 0; i < SCORES; i++)
        products[i] = scores[i];
    adjust_scores(work, allowed, scores, slopes);
    // No repair follows for these gradients, and padding or -infinity may hide a NaN.
    UNROLL
    for (int i = 0; i < SCORES; i++) {
        float2 row = statistics[half_of(i)];
        float p = power_of_two(fmaf(scores[i], LOG2_E, -row.x));
        float surplus = dropped_gradient(work, allowed, i, dp[i]) - row.y;
        scores[i] = p == 0 || row.x == PLUS_INFINITY ? 0 : p * surplus;
    }
    replace_hidden(scores, allowed, 0);
    pass_gradients_on(work, allowed, end_row_of(work, note), products, scores, runs);
    UNROLL
    for (int i = 0; i < HAS_SLOPE * SCORES; i++)
        scores[i] = scores[i] == 0 ? 0 : scores[i] * slopes[i];
}

FUNCTION void sum_over_keys(consumer &self, const item_note &note, float (&sums)[Q_SUMS]) {
    const attention_arguments &shape = self.work.shape;
    float2 statistics[2];
    UNROLL
    for (int half = 0; half < 2; half++)
        statistics[half] = __ldg(
            (const float2 *)(self.work.scratch + shape.statistics_at) +
            (i64)note.item.slice * shape.padded_queries + note.item.first_token +
            (PACKED ? min(own_row(half), end_row_of(self.work, note) - note.item.first_token - 1)
                    : own_row(half) % HEIGHT));
    ring<true> held = self.first;
    gradient_runs runs = {};
    NO_UNROLL
    for (int left = note.steps; left > 0; left--) {
        float scores[SCORES], dp[SCORES], slopes[SCORES];
        u32 weights[SCORES / 2];
        step_head head = receive_step(self, note.item);
        begin_turn(self);
        start_scores(self, self.first, scores);
        start_scores(self, self.second, dp);
        end_turn(self);
        pairs allowed = find_pairs(self, head, note.item);
        WGMMA_WAIT(1);
        pin(scores);
        if (OVERLAPS && left < note.steps)
            release_stage(self, held);
        if (!PASSES_ON) {
            adjust_scores(self.work, allowed, scores, slopes);
            UNROLL
            for (int i = 0; i < SCORES; i++)
                adjusted_probability(shape, scores[i], slopes[i], statistics[half_of(i)].x);
        }
        pin(scores);
        keep_order(self);
        WGMMA_WAIT(0);
        pin(dp);
        release_stage(self, self.second);
        if (left == 1)
            release_item(self);
        if (PASSES_ON) {
            differentiate(self.work, note, allowed, statistics, dp, scores, runs);
        } else {
            UNROLL
            for (int i = 0; i < SCORES; i++)
                scores[i] *=
                    dropped_gradient(self.work, allowed, i, dp[i]) - statistics[half_of(i)].y;
            replace_hidden(scores, allowed, 0);
        }
        narrow_scores(scores, weights);
        start_weighted_sum(self, self.first, 0, weights, sums);
        advance(self.first);
        if (!OVERLAPS) {
            WGMMA_WAIT(0);
            release_stage(self, held);
        }
    }
    WGMMA_WAIT(0);
    pin(sums);
    if (OVERLAPS)
        release_stage(self, held);
    end_runs(self.work.scratch, &runs);
}

FUNCTION void consume_item(consumer &self, const item_note &note) {
    const attention_arguments &shape = self.work.shape;
    float sums[Q_SUMS] = {}, factors[2];
    if (note.steps > 0)
        sum_over_keys(self, note, sums);
    UNROLL
    for (int half = 0; half < 2; half++)
        factors[half] = note.item.first_token + own_row(half) < note.own_rows ? shape.scale : 0;
    if (!PASSES_ON || shape.out.present)
        store_rows(self.work, note, sums, factors, self.work.out, shape.out, 0, shape.features);
}

#else

// A part has at most two chunks of each gradient. The last part may repeat one.
#define K_CHUNKS (FIRST_CHUNKS < 2 ? 1 : 2)
#define V_CHUNKS (SECOND_CHUNKS < 2 ? 1 : 2)

// Whether v is weighted by something else than dp is.
#define HAS_OWN_WEIGHTS (HAS_SLOPE || HAS_DROPOUT)

// Whether the registers allow the product for v to run while ds is computed.
#define VALUES_EARLY \
    (HAS_OWN_WEIGHTS || (K_CHUNKS + V_CHUNKS) * 32 + SCORES * 5 / 2 + 32 <= CONSUMER_REGISTERS)

// Whether they also allow a step's last product to run on into the next step.
#define OVERLAPS (VALUES_EARLY && !HAS_OWN_WEIGHTS && !FUSED)

// Whether dp starts as -delta. That saves a subtraction, but takes another warpgroup to keep the
// matrix unit busy meanwhile.
#define PRELOADS (!HAS_OWN_WEIGHTS && !HAS_BIAS && WIDTH <= 64 && SHARES_REGISTERS)

// Whether finding a step's pairs takes too many registers to be done beside its first products.
#define FINDS_PAIRS_FIRST (HAS_MASK || HAS_BIAS || HAS_DROPOUT || HAS_BOUNDS)

struct key_sums {
    float k[K_CHUNKS * 32], v[V_CHUNKS * 32];
    int k_chunk, v_chunk;
};

#if FUSED
#include "kernels/attention/sm90/fused.cuh"
#endif

// Those of the query that sum `i` belongs to.
FUNCTION float2 column_statistics(const consumer &self, int i) {
    const u8 *stage = self.work.pool + STATISTICS_AT + self.first.stage * STATISTICS_BYTES;
    float4 both = ((const float4 *)stage)[i / 4 * 4 + local_id() % 4];
    return i % 2 ? make_float2(both.z, both.w) : make_float2(both.x, both.y);
}

FUNCTION void preload(const consumer &self, float (&dp)[SCORES]) {
    if (!PRELOADS)
        return;
    UNROLL
    for (int i = 0; i < SCORES; i++)
        dp[i] = -column_statistics(self, i).y;
    pin(dp);
}

FUNCTION void find_probabilities(const consumer &self, float (&scores)[SCORES],
                                 const pairs &allowed, u32 (&weights)[SCORES / 2]) {
    float p[SCORES], slopes[SCORES];
    adjust_scores(self.work, allowed, scores, slopes);
    UNROLL
    for (int i = 0; i < SCORES; i++)
        p[i] = adjusted_probability(self.work.shape, scores[i], slopes[i],
                                    column_statistics(self, i).x);
    if (HAS_OWN_WEIGHTS) {
        drop(allowed, p);
        replace_hidden(p, allowed, 0);
        narrow_scores(p, weights);
    } else {
        replace_hidden(scores, allowed, 0);
        if (VALUES_EARLY)
            narrow_scores(scores, weights);
    }
}

FUNCTION void sum_over_queries(consumer &self, const item_note &note, key_sums &sums) {
    ring<true> held = self.first;
#if FUSED
    int late_tile = NO_DQ_TILE;
#endif
    NO_UNROLL
    for (int left = note.steps; left > 0; left--) {
        float scores[SCORES], dp[SCORES];
        u32 v_weights[SCORES / 2], k_weights[SCORES / 2];
        step_head head = receive_step(self, note.item);
        pairs allowed;
        if (FINDS_PAIRS_FIRST)
            allowed = find_pairs(self, head, note.item);
        if (SCATTERED)
            fence_async_proxy();
        if (!OVERLAPS)
            preload(self, dp);
        begin_turn(self);
        start_scores(self, self.first, scores);
        if (OVERLAPS) {
            WGMMA_WAIT(1);
            preload(self, dp);
        }
        start_scores<PRELOADS>(self, self.second, dp);
        end_turn(self);
        if (OVERLAPS && left < note.steps)
            release_stage(self, held);
        if (!FINDS_PAIRS_FIRST)
            allowed = find_pairs(self, head, note.item);
        WGMMA_WAIT(1);
        pin(scores);
        find_probabilities(self, scores, allowed, v_weights);
        if (VALUES_EARLY) {
            start_weighted_sum(self, self.second, sums.v_chunk, v_weights, sums.v);
        } else {
            pin(scores);
            keep_order(self);
        }
        WGMMA_WAIT(VALUES_EARLY ? 1 : 0);
        pin(dp);
        if (!FUSED && left == 1)
            release_item(self);
        UNROLL
        for (int i = 0; i < SCORES; i++) {
            if (!PRELOADS)
                dp[i] =
                    dropped_gradient(self.work, allowed, i, dp[i]) - column_statistics(self, i).y;
            dp[i] *= scores[i];
        }
        replace_hidden(dp, allowed, 0);
        narrow_scores(dp, k_weights);
        if (!VALUES_EARLY) {
            narrow_scores(scores, v_weights);
            start_weighted_sum(self, self.second, sums.v_chunk, v_weights, sums.v);
        }
#if FUSED
        finish_fused_step(self, head, k_weights, sums.k, late_tile);
#else
        start_weighted_sum(self, self.first, sums.k_chunk, k_weights, sums.k);
        WGMMA_WAIT(1);
        release_stage(self, self.second);
#endif
        advance(self.first);
        if (!OVERLAPS) {
            WGMMA_WAIT(0);
            release_stage(self, held);
        }
    }
    WGMMA_WAIT(0);
    if (OVERLAPS && note.steps > 0)
        release_stage(self, held);
    pin(sums.k);
    pin(sums.v);
#if FUSED
    if (note.steps > 0)
        finish_fused_item(self, late_tile);
#endif
}

template <int count>
FUNCTION void store_gradient(consumer &self, const item_note &note, const float (&sums)[count],
                             bool of_values, int chunk) {
    const job &work = self.work;
    const attention_arguments &shape = work.shape;
    const attention_view &view = of_values ? shape.second_out : shape.out;
    float factor = of_values ? dropout_scale(work) : shape.scale;
    int features = of_values ? shape.value_features : shape.features;
    if (!view.present)
        return;
#if FUSED
    if (shape.tile_heads < shape.group)
        return add_key_sums(self, note, sums, of_values);
    if (!has_slot(note.item))
        return stage_rows(self, note.item, sums, factor, of_values);
#endif
    if (has_slot(note.item))
        store_partial(work, note, sums, {factor, factor},
                      partial_keys_target(shape, work.scratch, note.item, of_values), chunk * 64,
                      features);
    else
        store_rows(work, note, sums, {factor, factor}, of_values ? work.second_out : work.out, view,
                   chunk * 64, features);
}

FUNCTION void consume_item(consumer &self, const item_note &note) {
    work_item item = note.item;
    key_sums sums = {};
    sums.k_chunk = from_lane(min(item.part * K_CHUNKS, FIRST_CHUNKS - K_CHUNKS), 0);
    sums.v_chunk = from_lane(min(item.part * V_CHUNKS, SECOND_CHUNKS - V_CHUNKS), 0);
    if (FIRST_CHUNKS <= 2 && SECOND_CHUNKS <= 2)
        sums.k_chunk = sums.v_chunk = 0;
#if FUSED
    clear_own_padding(self, note);
#endif
    sum_over_queries(self, note, sums);
    store_gradient(self, note, sums.k, false, sums.k_chunk);
    store_gradient(self, note, sums.v, true, sums.v_chunk);
}

#endif

#endif
