// The reduction of a split-K forward: o is the mean of the splits, weighted by their totals.
// A thread owns one element of o.
//
// It has no options.
#define PACKED 1

#include "kernels/attention/epilogue.h"
#include "kernels/attention/helpers/arguments.h"

KERNEL(HELPER_THREADS)
attention_reduce(const attention_arguments shape, GLOBAL const float *RESTRICT sinks,
                 GLOBAL u8 *RESTRICT lse, GLOBAL u8 *RESTRICT scratch, GLOBAL u8 *RESTRICT out) {
    i64 index = (i64)group_id() * HELPER_THREADS + local_id();
    i64 rows = (i64)shape.slices * shape.queries, row = index / max(shape.value_features, 1);
    if (row >= rows)
        return;
    int slice = (int)(row / shape.queries), query = (int)(row % shape.queries);
    int feature = (int)(index - row * max(shape.value_features, 1));
    GLOBAL const float2 *ends = (GLOBAL const float2 *)(scratch + shape.partial_sums_at) + row;
    GLOBAL const float *values = (GLOBAL const float *)(scratch + shape.partial_o_at) + index;

    float most = MINUS_INFINITY, total = 0, sum = 0;
#pragma unroll 8
    for (int split = 0; split < shape.splits; split++)
        most = fmax(most, ends[split * rows].x);
#pragma unroll 8
    for (int split = 0; split < shape.splits; split++) {
        float2 end = ends[split * rows];
        float weight = end.y * exp(end.x - shift_for(most));
        total += weight;
        sum += weight * (shape.value_features ? values[split * rows * shape.value_features] : 0);
    }
    row_end end = end_row(shape, sinks, slice, query, most, total);
    if (feature == 0)
        store_lse(shape, lse, slice, query, end);
    if (shape.value_features)
        store_scaled(target_in(shape, shape.dtype, out, shape.out, shape.heads, slice,
                               alarm_of(shape, scratch)),
                     query, feature, sum, end.factor);
}
