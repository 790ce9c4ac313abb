// The pass that owns keys may also give the queries' gradient, which saves a pass that computes p
// and ds again. ds goes through shared memory, since that product wants it transposed, and each
// step's share is added to f32 sums in scratch, in whatever order the work-groups arrive.
#ifndef ATTENTION_SM90_FUSED_CUH
#define ATTENTION_SM90_FUSED_CUH

#include "kernels/attention/sm90/consumer.cuh"
#include "kernels/attention/sm90/dq_tiles.cuh"

// The consumers divide a step's two dq tiles by their queries if it has 128, else by their
// features.
#define DQ_SUMS 32
static_assert(SEGMENTS == 1 && CONSUMERS == 2 && WIDTH * FIRST_CHUNKS == 128,
              "this tile cannot be fused");

// A padding key has no weight, but 0 times its NaN would still be NaN.
FUNCTION void clear_own_padding(const consumer &self, const item_note &note) {
    int first = max(note.own_rows - note.item.first_token, self.warpgroup * 64);
    if (note.steps > 0 && first < (self.warpgroup + 1) * 64)
        clear_rows(self.work.pool, FIRST_CHUNKS, OWN_ROWS, first, (self.warpgroup + 1) * 64);
}

// Writes ds to shared memory. Returns the buffer, which is full once both consumers have reached
// DS_BARRIER. The other one may still be in use.
FUNCTION u32 share_ds(consumer &self, const u32 (&weights)[SCORES / 2]) {
    u32 buffer = shared_address(self.work.pool) + DS_AT + self.ds_buffer * DS_BYTES;
    self.ds_buffer ^= 1;
    int id = fresh_id();
    u32 place = swizzled((id / 32 * 16 + id % 16) * ROW_BYTES + id / 16 % 2 * 16, ROW_BYTES);
    UNROLL
    for (int k = 0; k < WIDTH / 16; k++)
        stmatrix(buffer + k / 4 * OWN_ROWS * ROW_BYTES + (place ^ k % 4 * 32), false,
                 {weights[4 * k], weights[4 * k + 1], weights[4 * k + 2], weights[4 * k + 3]});
    fence_async_proxy();
    return buffer;
}

// Starts dq = ds·k.
FUNCTION void start_dq(const consumer &self, u32 buffer, float (&dq)[DQ_SUMS]) {
    const panel ds = {64, OWN_ROWS, 64, false}, keys = ds;
    int own_chunk = self.warpgroup * chunk_bytes(keys);
    u64 a = smem_descriptor(ds, buffer + (WIDTH > 64 ? own_chunk : 0));
    u64 b = smem_descriptor(keys, shared_address(self.work.pool) + (WIDTH > 64 ? 0 : own_chunk));
    named_barrier_sync(DS_BARRIER);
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
    int slice = read_for_warp(note.slice), token = read_for_warp(note.tokens[0]);
    return (slice * (self.work.shape.padded_queries / 64) + token / 64) * FIRST_CHUNKS +
           self.warpgroup;
}

// Through shared memory, since atomics from the threads themselves hold up the next products.
FUNCTION void add_dq_tile(const consumer &self, int number, const float (&dq)[DQ_SUMS]) {
    int thread = fresh_id() % 128, first = dq_index(thread / 32 * 32, 0);
    float4 *sums = (float4 *)(self.work.scratch + self.work.shape.grad_q_sums_at) +
                   (i64)number * DQ_TILE_FLOAT4S;
    float4 *buffer = (float4 *)(self.work.pool + DQ_TILES_AT) + self.warpgroup * DQ_TILE_FLOAT4S;
    if (elect_one())
        WAIT_FOR_BULK_STORES(0);
    __syncwarp();
    UNROLL
    for (int i = 0; i < DQ_SUMS; i += 4)
        buffer[dq_index(thread, i)] = make_float4(dq[i], dq[i + 1], dq[i + 2], dq[i + 3]);
    fence_async_proxy();
    __syncwarp();
    if (elect_one()) {
        bulk_reduce_add(sums + first, shared_address(buffer + first),
                        WARP_FLOAT4S * sizeof(float4));
        commit_bulk_stores();
    }
}

// The product for the gradient of v is under way.
template <int count>
FUNCTION void finish_fused_step(consumer &self, const u32 (&weights)[SCORES / 2],
                                float (&k_sums)[count], bool is_last) {
    float dq[DQ_SUMS];
    u32 buffer = share_ds(self, weights);
    int number = find_dq_tile(self);
    start_weighted_sum(self, self.first, 0, weights, k_sums);
    WGMMA_WAIT(1);
    release_stage(self, self.second);
    start_dq(self, buffer, dq);
    WGMMA_WAIT(1);
    release_stage(self, self.first);
    WGMMA_WAIT(0);
    pin(dq);
    if (is_last)
        release_item(self);
    add_dq_tile(self, number, dq);
}

#endif
