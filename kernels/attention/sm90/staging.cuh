// How the results of a fused backward reach memory. Each consumer leaves one at a time in its
// staging buffer, and a spare warp sends it on with TMA. The consumer's own stores would hold up
// its next products, and so would the proxy fence, which that warp makes instead.
#ifndef ATTENTION_SM90_STAGING_CUH
#define ATTENTION_SM90_STAGING_CUH

#include "kernels/attention/sm90/consumer.cuh"
#include "kernels/attention/sm90/sum_tiles.cuh"

// What is staged, unless it is a sum tile.
#define STAGED_NOTHING (-1) // The last.
#define STAGED_GRAD_K (-2)
#define STAGED_GRAD_V (-3)

FUNCTION float4 *staging_buffer(const job &work, int warpgroup) {
    return (float4 *)(work.pool + STAGING_AT) + warpgroup * TILE_FLOAT4S;
}

// Waits until the buffer is free, and returns its note.
FUNCTION staging_note &begin_staging(consumer &self, int content) {
    staging_note &note = mail(self.work).staged[self.warpgroup];
    mbarrier_wait(shared_address(&mail(self.work).staging[self.warpgroup].empty),
                  self.staging_parity ^= 1);
    if (fresh_id() % 128 == 0)
        note.content = content;
    return note;
}

FUNCTION void end_staging(const consumer &self) {
    mbarrier_arrive(shared_address(&mail(self.work).staging[self.warpgroup].full));
}

// Adds to sum tile `number`, counted from the first of q.
FUNCTION void stage_sums(consumer &self, int number, const float *sums) {
    begin_staging(self, number);
    float4 *buffer = staging_buffer(self.work, self.warpgroup) + sum_index(fresh_id() % 128, 0);
    UNROLL
    for (int i = 0; i < TILE_SUMS; i += 4)
        buffer[sum_index(0, i)] = make_float4(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]);
    end_staging(self);
}

// Writes the consumer's rows of the gradient of k or v.
template <int count>
FUNCTION void stage_rows(consumer &self, const work_item &item, const float (&sums)[count],
                         float factor, bool of_values) {
    float probe = 0;
    u32 pairs[count / 2];
    UNROLL
    for (int i = 0; i < count; i += 2) {
        probe = fmaf(sums[i], sums[i + 1], probe);
        pairs[i / 2] = narrow_pair(DTYPE, sums[i] * factor, sums[i + 1] * factor);
    }
    staging_note &note = begin_staging(self, of_values ? STAGED_GRAD_V : STAGED_GRAD_K);
    int id = fresh_id() % 128;
    if (id == 0) {
        note.slice = item.slice;
        note.first_token = item.first_token + 64 * self.warpgroup;
    }
    u32 buffer = shared_address(staging_buffer(self.work, self.warpgroup));
    UNROLL
    for (int k = 0; k < count / 8; k++)
        stmatrix(buffer + k / 4 * 64 * ROW_BYTES + fragment_at(id, k % 4), false,
                 {pairs[4 * k], pairs[4 * k + 1], pairs[4 * k + 2], pairs[4 * k + 3]});
    end_staging(self);
    alarm_unless_finite(alarm_of(self.work.shape, self.work.scratch), probe);
}

FUNCTION void send_rows(const job &work, const tensor_maps &maps, const staging_note &note,
                        u32 buffer) {
    bool of_values = note.content == STAGED_GRAD_V;
    tma_coordinates box =
        rows_at(place_head(work.shape, note.slice * work.shape.group, true), note.first_token);
    for (int chunk = 0; chunk < (of_values ? SECOND_CHUNKS : FIRST_CHUNKS); chunk++) {
        box.at[0] = chunk * 64;
        tma_store(of_values ? &maps.grad_v : &maps.grad_k, box, buffer + chunk * 64 * ROW_BYTES);
    }
}

FUNCTION void send_staged(const job &work, const tensor_maps &maps, int warpgroup) {
    float4 *sums = (float4 *)(work.scratch + work.shape.fused_sums_at);
    const staging_note &note = mail(work).staged[warpgroup];
    u32 buffer = shared_address(staging_buffer(work, warpgroup));
    for (int parity = 0;; parity ^= 1) {
        mbarrier_wait(shared_address(&mail(work).staging[warpgroup].full), parity);
        int content = note.content;
        if (content == STAGED_NOTHING)
            return;
        fence_async_proxy();
        if (elect_one()) {
            if (content < 0)
                send_rows(work, maps, note, buffer);
            else
                bulk_reduce_add(sums + (i64)content * TILE_FLOAT4S, buffer,
                                TILE_FLOAT4S * sizeof(float4));
            commit_bulk_stores();
            WAIT_FOR_BULK_STORES(0);
        }
        __syncwarp();
        mbarrier_arrive(shared_address(&mail(work).staging[warpgroup].empty));
    }
}

#endif
