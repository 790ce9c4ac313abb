// The gradient of a sink, -Σ exp(sink - lse)·delta over its queries. A work-group of THREADS owns
// one.
//
// It has no options.
#include "kernels/attention/helpers/reduce.h"

KERNEL(THREADS)
attention_sink_gradient(const attention_arguments shape, GLOBAL const float *RESTRICT sinks,
                        GLOBAL u8 *RESTRICT scratch, GLOBAL float *RESTRICT out, i64 origin,
                        i64 stride) {
    LOCAL_ARRAY(float, shares, THREADS);
    float sink = sinks[shape.sinks_origin + group_id() * shape.sinks_stride], sum = 0;
    for (i64 slice = group_id(); slice < shape.slices; slice += shape.sinks_map.count) {
#pragma unroll 4
        for (int query = local_id(); query < shape.queries; query += THREADS) {
            float2 row = *statistics_at(shape, scratch, (int)slice, query);
            float2 extreme = *extreme_at(shape, scratch, (int)slice, query);
            sum -= extreme.y != 0           ? extreme_probability(extreme, sink) * row.y
                   : row.x == PLUS_INFINITY ? 0
                                            : exp2(sink * LOG2_E - row.x) * row.y;
        }
    }
    sum = reduce_in_work_group(shares, sum, true);
    if (local_id() == 0)
        out[origin + group_id() * stride] = sink == MINUS_INFINITY ? 0 : sum;
}
