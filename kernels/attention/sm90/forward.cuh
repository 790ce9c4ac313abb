// The forward pass: an online softmax. While one step's exponentials are taken, the matrix unit
// adds the step before it to o.
#ifndef ATTENTION_SM90_FORWARD_CUH
#define ATTENTION_SM90_FORWARD_CUH

#include "kernels/attention/sm90/softmax.cuh"
#include "kernels/tile/ldmatrix.h"

#define O_SUMS (SECOND_CHUNKS * 32)

FUNCTION void rescale(const step_effect &effect, float (&o)[O_SUMS]) {
    if (!effect.rescales)
        return;
    UNROLL
    for (int i = 0; i < O_SUMS; i++)
        o[i] *= effect.factors[half_of(i)];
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
    float scores[SCORES];
    u32 weights[SCORES / 2], queries[FEATURES / 4];

    step_head head = receive_step(self, note.item);
    start_scores(self, self.first, scores);
    hold_queries(self, queries);
    pairs allowed = find_pairs(self, head, note.item);
    WGMMA_WAIT(0);
    pin(scores);
    release_stage(self, self.first);
    if (HOLDS_QUERIES || note.steps == 1)
        release_item(self);
    find_weights(softmax_step(self.work, scores, allowed, rows), scores, weights);

    if (note.steps > 1)
        head = await_step(self, self.second, note.item);
    NO_UNROLL
    for (int left = note.steps - 1; left > 0; left--) {
        ring<false> next = after(self.second);
        clear_padding(self, next, head, note.item.first_token);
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
        step_effect effect = softmax_step(self.work, scores, allowed, rows);
        pin(scores);
        // Either wait ends after the product for o, and does what keep_order() would.
        if (left > 1)
            head = await_step(self, next, note.item);
        else
            await(self, next);
        WGMMA_WAIT(0);
        pin(o);
        release_stage(self, self.second);
        rescale(effect, o);
        find_weights(effect, scores, weights);
    }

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
