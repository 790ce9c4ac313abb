// The pass that owns keys may also give the queries' gradient, which saves a pass that computes p
// and ds again. ds goes through shared memory, since that product wants it transposed, and each
// step's share is added to f32 sums in scratch, in whatever order the work-groups arrive.
//
// The product needs the ds of both consumers. It runs one step late, so that they need not keep in
// step, and one's products can run during the other's arithmetic.
#ifndef ATTENTION_SM90_FUSED_CUH
#define ATTENTION_SM90_FUSED_CUH

#include "kernels/attention/sm90/consumer.cuh"
#include "kernels/attention/sm90/dq_tiles.cuh"

// The consumers divide a step's two dq tiles by their queries if it has 128, else by their
// features.
#define DQ_SUMS 32
#define NO_DQ_TILE (-1)
static_assert(SEGMENTS == 1 && CONSUMERS == 2 && WIDTH * FIRST_CHUNKS == 128,
              "this tile cannot be fused");

// A padding key has no weight, but 0 times its NaN would still be NaN.
FUNCTION void clear_own_padding(const consumer &self, const item_note &note) {
    int first = max(note.own_rows - note.item.first_token, self.warpgroup * 64);
    if (note.steps > 0 && first < (self.warpgroup + 1) * 64)
        clear_rows(self.work.pool, FIRST_CHUNKS, OWN_ROWS, first, (self.warpgroup + 1) * 64);
}

FUNCTION u32 ds_buffer(const consumer &self) {
    return shared_address(self.work.pool) + DS_AT + self.ds_buffer * DS_BYTES;
}

// Writes to the next buffer. The other consumer may still read the one before the last.
FUNCTION void write_ds(consumer &self, const u32 (&weights)[SCORES / 2]) {
    self.ds_buffer = self.ds_buffer == DS_BUFFERS - 1 ? 0 : self.ds_buffer + 1;
    int id = fresh_id();
    UNROLL
    for (int k = 0; k < WIDTH / 16; k++)
        stmatrix(ds_buffer(self) + fragment_at(id, k), false,
                 {weights[4 * k], weights[4 * k + 1], weights[4 * k + 2], weights[4 * k + 3]});
    fence_async_proxy();
    __syncwarp();
    if (elect_one())
        mbarrier_arrive(shared_address(&mail(self.work).ds_full));
}

FUNCTION void await_ds(consumer &self) {
    mbarrier_wait(shared_address(&mail(self.work).ds_full), self.ds_parity);
    self.ds_parity ^= 1;
}

// Starts dq = ds·k, for the last ds that was written.
FUNCTION void start_dq(const consumer &self, float (&dq)[DQ_SUMS]) {
    const panel ds = {64, OWN_ROWS, 64, false}, keys = ds;
    int own_chunk = self.warpgroup * chunk_bytes(keys);
    u64 a = smem_descriptor(ds, ds_buffer(self) + (WIDTH > 64 ? own_chunk : 0));
    u64 b = smem_descriptor(keys, shared_address(self.work.pool) + (WIDTH > 64 ? 0 : own_chunk));
    wgmma_fence();
    wgmma<IS_F16, false, false, false>(dq, a, b);
    UNROLL
    for (int k = 16; k < OWN_ROWS; k += 16)
        wgmma<IS_F16, false, false>(dq, a + panel_offset(ds, 0, k) / 16,
                                    b + panel_offset(keys, 0, k) / 16);
    wgmma_commit();
}

// The number of the consumer's dq tile in the current step.
FUNCTION int find_dq_tile(const consumer &self) {
    const step_note &note = mail(self.work).steps[self.first.stage];
    int bands = (u32)self.work.shape.padded_queries / 64;
    return (note.slice * bands + (u32)note.tokens[0] / 64) * FIRST_CHUNKS + self.warpgroup;
}

FUNCTION float4 *dq_buffer(const job &work, int warpgroup) {
    return (float4 *)(work.pool + DQ_TILES_AT) + warpgroup * DQ_TILE_FLOAT4S;
}

FUNCTION void claim_dq_buffer(consumer &self, int number) {
    mbarrier_wait(shared_address(&mail(self.work).dq[self.warpgroup].empty), self.dq_parity ^= 1);
    if (fresh_id() % 128 == 0)
        mail(self.work).dq_tiles[self.warpgroup] = number;
}

FUNCTION void send_dq_tile(consumer &self, int number, const float (&dq)[DQ_SUMS]) {
    claim_dq_buffer(self, number);
    float4 *buffer = dq_buffer(self.work, self.warpgroup) + dq_index(fresh_id() % 128, 0);
    UNROLL
    for (int i = 0; i < DQ_SUMS; i += 4)
        buffer[dq_index(0, i)] = make_float4(dq[i], dq[i + 1], dq[i + 2], dq[i + 3]);
    fence_async_proxy();
    mbarrier_arrive(shared_address(&mail(self.work).dq[self.warpgroup].full));
}

FUNCTION void end_dq_tiles(consumer &self) {
    claim_dq_buffer(self, NO_DQ_TILE);
    mbarrier_arrive(shared_address(&mail(self.work).dq[self.warpgroup].full));
}

// One spare warp serves each consumer, whose next products would otherwise be held up.
FUNCTION void add_dq_tiles(const job &work, int warpgroup) {
    float4 *sums = (float4 *)(work.scratch + work.shape.grad_q_sums_at);
    for (int parity = 0;; parity ^= 1) {
        mbarrier_wait(shared_address(&mail(work).dq[warpgroup].full), parity);
        int number = mail(work).dq_tiles[warpgroup];
        if (number == NO_DQ_TILE)
            return;
        if (elect_one()) {
            bulk_reduce_add(sums + (i64)number * DQ_TILE_FLOAT4S,
                            shared_address(dq_buffer(work, warpgroup)),
                            DQ_TILE_FLOAT4S * sizeof(float4));
            commit_bulk_stores();
            WAIT_FOR_BULK_STORES(0);
        }
        __syncwarp();
        mbarrier_arrive(shared_address(&mail(work).dq[warpgroup].empty));
    }
}

// The product for the gradient of v is under way, and that for k is left so. `late` is the dq tile
// of the step before. The first step has none, and discards its product, since the assembler would
// not overlap one that is under a condition.
template <int count>
FUNCTION void finish_fused_step(consumer &self, const u32 (&weights)[SCORES / 2],
                                float (&k_sums)[count], int &late) {
    float dq[DQ_SUMS];
    int number = find_dq_tile(self);
    if (late != NO_DQ_TILE)
        await_ds(self);
    start_dq(self, dq);
    write_ds(self, weights);
    WGMMA_WAIT(1);
    release_stage(self, self.second);
    start_weighted_sum(self, self.first, 0, weights, k_sums);
    WGMMA_WAIT(1);
    pin(dq);
    if (late != NO_DQ_TILE)
        send_dq_tile(self, late, dq);
    late = number;
}

FUNCTION void finish_fused_item(consumer &self, int late) {
    float dq[DQ_SUMS];
    await_ds(self);
    start_dq(self, dq);
    WGMMA_WAIT(0);
    pin(dq);
    release_item(self);
    send_dq_tile(self, late, dq);
}

#endif
