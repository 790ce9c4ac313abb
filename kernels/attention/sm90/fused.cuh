// The pass that owns keys may also give the queries' gradient, which saves a pass that computes p
// and ds again. ds goes through shared memory, since that product wants it transposed, and each
// step's share is added to f32 sums in scratch, in whatever order the groups arrive.
#ifndef HOPPER_ATTENTION_FUSED_CUH
#define HOPPER_ATTENTION_FUSED_CUH

#include "kernels/attention/sm90/consumer.cuh"
#include "kernels/attention/sm90/patches.cuh"

// The consumers divide a step's two patches by their queries if it has 128, else by their features.
#define PATCH_SUMS 32
static_assert(SEGMENTS == 1 && CONSUMERS == 2 && WIDTH * FIRST_CHUNKS == 128,
              "this tile cannot be fused");

// A padding key has no weight, but 0 times its NaN would still be NaN.
FUNCTION void clear_own_padding(const consumer &self, const item_note &note) {
    int first = max(note.own_rows - note.item.first_token, self.warpgroup * 64);
    if (note.steps > 0 && first < (self.warpgroup + 1) * 64)
        clear_rows(self.work.pool, FIRST_CHUNKS, OWN_ROWS, first, (self.warpgroup + 1) * 64);
}

// Gives the buffer, which is full once the consumers have met. The other one may still be in use.
FUNCTION u32 share_slopes(consumer &self, const u32 (&weights)[SCORES / 2]) {
    u32 buffer = shared_address(self.work.pool) + DS_AT + self.ds_buffer * DS_BYTES;
    self.ds_buffer ^= 1;
    int id = fresh_id();
    u32 place = swizzled((id / 32 * 16 + id % 16) * ROW_BYTES + id / 16 % 2 * 16, ROW_BYTES);
    UNROLL
    for (int k = 0; k < WIDTH / 16; k++)
        store_matrices(
            buffer + k / 4 * OWN_ROWS * ROW_BYTES + (place ^ k % 4 * 32), false,
            {weights[4 * k], weights[4 * k + 1], weights[4 * k + 2], weights[4 * k + 3]});
    fence_for_transfers();
    return buffer;
}

// Starts patch = ds·k.
FUNCTION void start_patch(const consumer &self, u32 buffer, float (&patch)[PATCH_SUMS]) {
    const panel slopes = {64, OWN_ROWS, 64, false}, keys = slopes;
    int own_chunk = self.warpgroup * chunk_bytes(keys);
    u64 a = describe(slopes, buffer + (WIDTH > 64 ? own_chunk : 0));
    u64 b = describe(keys, shared_address(self.work.pool) + (WIDTH > 64 ? 0 : own_chunk));
    pair_wait(DS_BARRIER);
    wgmma_fence();
    wgmma<IS_F16, false, false, false>(patch, a, b);
    UNROLL
    for (int k = 16; k < OWN_ROWS; k += 16)
        wgmma<IS_F16, false, false>(patch, a + panel_offset(slopes, 0, k) / 16,
                                    b + panel_offset(keys, 0, k) / 16);
    wgmma_commit();
}

// The number of the consumer's first patch in the step that is in hand.
FUNCTION int find_patch(const consumer &self) {
    const step_note &note = mail(self.work).steps[self.first.stage];
    int slice = read_for_warp(note.slice), token = read_for_warp(note.tokens[0]);
    return (slice * (self.work.shape.padded_queries / 64) + token / 64) * FIRST_CHUNKS +
           self.warpgroup;
}

// Through shared memory, since atomics from the threads themselves hold up the next products.
FUNCTION void add_patch(const consumer &self, int number, const float (&patch)[PATCH_SUMS]) {
    int thread = fresh_id() % 128, first = patch_quad(thread / 32 * 32, 0);
    float4 *sums =
        (float4 *)(self.work.scratch + self.work.shape.grad_q_sums_at) + (i64)number * PATCH_QUADS;
    float4 *staged = (float4 *)(self.work.pool + PATCHES_AT) + self.warpgroup * PATCH_QUADS;
    if (elected())
        WAIT_FOR_STORES(0);
    __syncwarp();
    UNROLL
    for (int i = 0; i < PATCH_SUMS; i += 4)
        staged[patch_quad(thread, i)] =
            make_float4(patch[i], patch[i + 1], patch[i + 2], patch[i + 3]);
    fence_for_transfers();
    __syncwarp();
    if (elected()) {
        add_bytes(sums + first, shared_address(staged + first), WARP_QUADS * sizeof(float4));
        commit_stores();
    }
}

// The product for the gradient of v is under way.
template <int count>
FUNCTION void finish_fused_step(consumer &self, const u32 (&weights)[SCORES / 2],
                                float (&k_sums)[count], bool is_last) {
    float patch[PATCH_SUMS];
    u32 buffer = share_slopes(self, weights);
    int number = find_patch(self);
    start_weighted_sum(self, self.first, 0, weights, k_sums);
    WGMMA_WAIT(1);
    release_stage(self, self.second);
    start_patch(self, buffer, patch);
    WGMMA_WAIT(1);
    release_stage(self, self.first);
    WGMMA_WAIT(0);
    pin(patch);
    if (is_last)
        release_item(self);
    add_patch(self, number, patch);
}

#endif
