// The backward's statistics of each query: see `statistics_at`. A work-group takes STATISTICS_ROWS
// queries, and LANES of its THREADS share a row of o and its gradient.
//
// It has no options.
#include "kernels/attention/helpers/reduce.h"
#include "kernels/attention/token_rows.h"

#define LANES (THREADS > 1 ? THREADS / STATISTICS_ROWS : 1)

FUNCTION bool is_zero_row(token_rows rows, int token) {
    bool is_zero = true;
    NO_UNROLL
    for (int i = 0; i < rows.features; i++)
        is_zero &= element_or_zero(rows, token, i) == 0;
    return is_zero;
}

OCCUPANCY_KERNEL(THREADS, 4)
attention_statistics(const attention_arguments shape, const attention_view o_view,
                     const attention_view lse_view, const attention_view grad_lse_view,
                     GLOBAL const int *RESTRICT query_bounds, GLOBAL const float *RESTRICT lse,
                     GLOBAL const float *RESTRICT grad_lse, GLOBAL const u8 *RESTRICT o,
                     GLOBAL const u8 *RESTRICT grad_o, GLOBAL u8 *RESTRICT scratch) {
    LOCAL_ARRAY(float, shares, THREADS);
    u32 groups_per_slice = (u32)shape.padded_queries / STATISTICS_ROWS;
    int slice = (int)((u32)group_id() / groups_per_slice), lane = local_id() % LANES;
    int first = (int)((u32)group_id() % groups_per_slice) * STATISTICS_ROWS + local_id() / LANES;
    int queries = shape.queries, dtype = shape.dtype, features = shape.value_features;
    if (shape.query_bounds.map.count)
        queries =
            min(bounds_row(shape.query_bounds, query_bounds, slice)[shape.documents], queries);
    int least = shape.first_tokens & FIRST_QUERY
                    ? bounds_row(shape.query_bounds, query_bounds, slice)[-1]
                    : 0;
    token_rows o_rows = open_query_rows(shape, dtype, o, o_view, slice, queries, features);
    token_rows grads =
        open_query_rows(shape, dtype, grad_o, shape.grad_o, slice, queries, features);

    for (int row = 0; row < STATISTICS_ROWS * LANES / THREADS; row++) {
        int query = first + row;
        float logarithm = MINUS_INFINITY, delta = 0, share = 0;
        if (query >= least && query < queries) {
            logarithm = lse[slice_offset(lse_view, shape.heads, slice) + query * lse_view.token];
            if (grad_lse_view.present)
                delta = -grad_lse[slice_offset(grad_lse_view, shape.heads, slice) +
                                  query * grad_lse_view.token];
            share = dot_share(o_rows, query, grads, query, lane, LANES);
        }
        shares[local_id()] = share;
        group_barrier();
        if (lane != 0)
            continue;
        float2 statistics = make_float2(PLUS_INFINITY, 0.0f), extreme = make_float2(0.0f, 0.0f);
        if (is_extreme(dtype, logarithm)) {
            // Padded rows mostly have no gradient, and then need no repair.
            if (delta != 0 || !is_zero_row(grads, query)) {
                statistics.y = delta;
                extreme.y = 1;
            }
        } else if (logarithm != MINUS_INFINITY) {
            UNROLL
            for (int i = 0; i < LANES; i++)
                delta += shares[local_id() + i];
            statistics = make_float2(logarithm * LOG2_E, delta);
        }
        if (extreme.y != 0 || !is_finite(statistics.y))
            note_unusual(shape, scratch, slice, query, extreme.y != 0);
        *statistics_at(shape, scratch, slice, query) = statistics;
        *extreme_at(shape, scratch, slice, query) = extreme;
    }
}
