// Turns the sums of a fused backward into the gradient of q. A work-group takes one sum tile, and a
// thread 8 features of two rows, 8 apart. For k and v, the host describes the keys as queries.
//
// Options:
//   DTYPE  The dtype of the gradient: f16 or bf16.
#include "kernels/attention/alarm.h"
#include "kernels/attention/sm90/sum_tiles.cuh"

OCCUPANCY_KERNEL(256, 8)
attention_round_sums(const attention_arguments shape, const int *RESTRICT query_bounds, u8 *scratch,
                     u8 *RESTRICT out) {
    // The last tiles are the likeliest to be in the cache still.
    u32 tile = gridDim.x - 1 - group_id(), unit = local_id() % 8, quad = local_id() / 8;
    u32 chunks = (shape.features + 63) / 64, bands = shape.padded_queries / 64;
    const float4 *sums = (const float4 *)(scratch + shape.fused_sums_at) +
                         (i64)tile * TILE_FLOAT4S + sum_index(4 * quad, 4 * unit);
    u32 pairs[2][4];
    float probe = 0;
    UNROLL
    for (int i = 0; i < 4; i++) {
        float4 four = __ldg(sums + i);
        probe += four.x * four.y + four.z * four.w;
        pairs[0][i] = narrow_pair(DTYPE, four.x * shape.scale, four.y * shape.scale);
        pairs[1][i] = narrow_pair(DTYPE, four.z * shape.scale, four.w * shape.scale);
    }
    int slice = tile / chunks / bands, feature = tile % chunks * 64 + unit * 8;
    int valid = shape.query_bounds.map.count
                    ? bounds_row(shape.query_bounds, query_bounds, slice)[shape.documents]
                    : shape.queries;
    u16 *first = (u16 *)out + slice_offset(shape.out, shape.heads, slice) + feature;
    UNROLL
    for (int half = 0; half < 2; half++) {
        int token = tile / chunks % bands * 64 + quad / 8 * 16 + quad % 8 + 8 * half;
        const u32 *row = pairs[half];
        if (token < shape.queries && feature < shape.features)
            *(uint4 *)(first + token * shape.out.token) =
                token < valid ? make_uint4(row[0], row[1], row[2], row[3]) : make_uint4(0, 0, 0, 0);
    }
    alarm_unless_finite(alarm_of(shape, scratch), probe);
}
