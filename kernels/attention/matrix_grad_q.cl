// Turns the sums of a fused matrix.cl into the gradient of q. A thread owns 8 features of two
// queries that lie 8 apart, which four neighbouring lanes held there.
//
// Options:
//   DTYPE           The dtype of the gradient: f16 or bf16.
//   FEATURES        The head dimension of q.
//   BEFORE_PTX_8_1  1 under an OpenCL driver of NVIDIA's that is so old.
#include "kernels/attention/matrix/grad_q_sums.h"

// This needs the integer types of the above.
#include "kernels/attention/helpers/arguments.h"

#define RUNS ((FEATURES + 7) / 8)

FUNCTION void store_run(attention_view view, GLOBAL u16 *target, int feature, const u32 pairs[4]) {
    if (FEATURES % 8 == 0 && view.aligned) {
        *(GLOBAL uint4 *)(target + feature) = make_uint4(pairs[0], pairs[1], pairs[2], pairs[3]);
        return;
    }
    UNROLL
    for (int i = 0; i < 8; i++)
        if (feature + i < FEATURES)
            target[(feature + i) * view.feature] = (u16)(pairs[i / 2] >> i % 2 * 16);
}

KERNEL(HELPER_THREADS)
attention_matrix_grad_q(const attention_arguments shape, GLOBAL const int *RESTRICT query_bounds,
                        GLOBAL u8 *RESTRICT scratch, GLOBAL u8 *RESTRICT out) {
    u32 slice_groups =
        (u32)(((i64)shape.padded_queries / 2 * RUNS + HELPER_THREADS - 1) / HELPER_THREADS);
    int slice = (int)((u32)group_id() / slice_groups);
    u64 index = (u64)((u32)group_id() % slice_groups) * HELPER_THREADS + local_id();
    int feature = (int)(index % RUNS) * 8, row = (int)(index / RUNS % 8);
    int query = (int)(index / RUNS / 8) * 16 + row;
    if (query >= shape.queries)
        return;
    GLOBAL const float4 *own =
        (GLOBAL const float4 *)grad_q_fragment(shape, scratch, slice, query, feature) +
        feature % 16 * 4;
    float sums[4][4], probe = 0; // By lane and sum.
    UNROLL
    for (int i = 0; i < 4; i++) {
        float4 four = own[VECTOR_ATOMICS ? row * 4 + i : i * 8 + row];
        const float each[4] = {four.x, four.y, four.z, four.w};
        UNROLL
        for (int j = 0; j < 4; j++)
            sums[VECTOR_ATOMICS ? i : j][VECTOR_ATOMICS ? j : i] = each[j] * shape.scale;
        probe += four.x * four.y + four.z * four.w;
    }
    alarm_unless_finite(alarm_of(shape, scratch), probe);

    int valid = shape.query_bounds.map.count
                    ? bounds_row(shape.query_bounds, query_bounds, slice)[shape.documents]
                    : shape.queries;
    GLOBAL u16 *first = (GLOBAL u16 *)out + slice_offset(shape.out, shape.heads, slice);
    UNROLL
    for (int slot = 0; slot < 2; slot++) {
        int token = query + 8 * slot;
        u32 pairs[4];
        UNROLL
        for (int lane = 0; lane < 4; lane++)
            pairs[lane] = token < valid
                              ? narrow_pair(DTYPE, sums[lane][2 * slot], sums[lane][2 * slot + 1])
                              : 0;
        if (token < shape.queries)
            store_run(shape.out, first + token * shape.out.token, feature, pairs);
    }
}
