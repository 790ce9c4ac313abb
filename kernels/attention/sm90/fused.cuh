// The pass that owns keys may also give the queries' gradient, which saves a pass that computes p
// and ds again. ds goes through shared memory, since that product wants it transposed, and each
// step's share is added to f32 sums in scratch, in whatever order the work-groups arrive.
//
// The product needs the ds of both consumers. It runs one step late, so that they need not keep in
// step, and one's products can run during the other's arithmetic.
//
// Where each query head has its own tiles of keys, their gradients are added to such sums too.
#ifndef ATTENTION_SM90_FUSED_CUH
#define ATTENTION_SM90_FUSED_CUH

#include "kernels/attention/sm90/staging.cuh"

// The consumers divide a step's two sum tiles of dq by their queries if it has 128, else by their
// features.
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
    __syncwarp();
    if (elect_one())
        mbarrier_arrive(shared_address(&mail(self.work).ds_full));
}

// By now the writes are done, and so the fence does not wait for them.
FUNCTION void await_ds(consumer &self) {
    mbarrier_wait(shared_address(&mail(self.work).ds_full), self.ds_parity);
    self.ds_parity ^= 1;
    fence_async_proxy();
}

// Starts dq = ds·k, for the last ds that was written.
FUNCTION void start_dq(const consumer &self, float (&dq)[TILE_SUMS]) {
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

// The number of the consumer's sum tile of dq in a step.
FUNCTION int find_dq_tile(const consumer &self, const step_head &head) {
    int bands = (u32)self.work.shape.padded_queries / 64;
    return (head.slice * bands + (u32)head.token / 64) * FIRST_CHUNKS + self.warpgroup;
}

// The product for the gradient of v is under way, and that for k is left so. `late` is the dq tile
// of the step before. The first step has none, and discards its product, since the assembler would
// not overlap one that is under a condition.
template <int count>
FUNCTION void finish_fused_step(consumer &self, const step_head &head,
                                const u32 (&weights)[SCORES / 2], float (&k_sums)[count],
                                int &late) {
    float dq[TILE_SUMS];
    int number = find_dq_tile(self, head);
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
        stage_sums(self, late, dq);
    late = number;
}

FUNCTION void finish_fused_item(consumer &self, int late) {
    float dq[TILE_SUMS];
    await_ds(self);
    start_dq(self, dq);
    WGMMA_WAIT(0);
    pin(dq);
    release_item(self);
    stage_sums(self, late, dq);
}

template <int count>
FUNCTION void add_key_sums(consumer &self, const item_note &note, const float (&sums)[count],
                           bool of_values) {
    const attention_arguments &shape = self.work.shape;
    int bands = ((u32)shape.keys + HEIGHT - 1) / HEIGHT * CONSUMERS, chunks = count / TILE_SUMS;
    int band = (u32)note.item.slice / shape.group * bands + note.item.first_token / 64;
    int first = shape.first_key_sums + (band + self.warpgroup) * chunks;
    if (of_values)
        first += (u32)shape.slices / shape.group * bands * FIRST_CHUNKS;
    UNROLL
    for (int chunk = 0; chunk < chunks; chunk++)
        if (note.steps > 0)
            stage_sums(self, first + chunk, sums + chunk * TILE_SUMS);
}

#endif
