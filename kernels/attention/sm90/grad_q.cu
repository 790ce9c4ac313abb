// Turns the sums of a fused backward into the gradient of q. A work-group takes one dq tile.
//
// Options:
//   DTYPE  The dtype of the gradient: f16 or bf16.
#include "kernels/attention/alarm.h"
#include "kernels/attention/sm90/dq_tiles.cuh"

OCCUPANCY_KERNEL(128, 8)
attention_grad_q(const attention_arguments shape, const int *RESTRICT query_bounds, u8 *scratch,
                 u8 *RESTRICT out) {
    int chunks = (shape.features + 63) / 64, bands = shape.padded_queries / 64;
    int slice = group_id() / chunks / bands, thread = local_id();
    const float4 *dq =
        (const float4 *)(scratch + shape.grad_q_sums_at) + (i64)group_id() * DQ_TILE_FLOAT4S;
    float4 sums[8];
    float probe = 0;
    UNROLL
    for (int i = 0; i < 8; i++) {
        sums[i] = __ldcs(dq + dq_index(thread, 4 * i));
        probe += sums[i].x * sums[i].y + sums[i].z * sums[i].w;
    }
    alarm_unless_finite(alarm_of(shape, scratch), probe);

    int valid = shape.query_bounds.map.count
                    ? bounds_row(shape.query_bounds, query_bounds, slice)[shape.documents]
                    : shape.queries;
    // Neighbouring lanes trade pairs, so that four lanes fill a whole sector.
    bool odd = thread % 2;
    int feature = group_id() % chunks * 64 + odd * 8 + thread % 4 / 2 * 4;
    u16 *first = (u16 *)out + slice_offset(shape.out, shape.heads, slice) + feature;
    UNROLL
    for (int half = 0; half < 2; half++) {
        int token =
            group_id() / chunks % bands * 64 + thread / 32 * 16 + thread % 32 / 4 + 8 * half;
        UNROLL
        for (int i = 0; i < 8; i += 2) {
            u32 pairs[2];
            UNROLL
            for (int j = 0; j < 2; j++)
                pairs[j] = narrow_pair(DTYPE, (half ? sums[i + j].z : sums[i + j].x) * shape.scale,
                                       (half ? sums[i + j].w : sums[i + j].y) * shape.scale);
            u32 traded = __shfl_xor_sync(0xffffffffu, odd ? pairs[0] : pairs[1], 1);
            uint2 run = odd ? make_uint2(traded, pairs[1]) : make_uint2(pairs[0], traded);
            if (token < shape.queries && feature + i * 8 < shape.features)
                *(uint2 *)(first + token * shape.out.token + i * 8) =
                    token < valid ? run : make_uint2(0, 0);
        }
    }
}
