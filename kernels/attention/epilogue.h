// The epilogue of attention, which ends a query's softmax: the sink, the log-sum-exp, and where its
// row of o goes. A kernel may define FAST_DIVISION before it includes this file.
#ifndef ATTENTION_EPILOGUE_H
#define ATTENTION_EPILOGUE_H

#include "kernels/attention/alarm.h"
#include "kernels/attention/items.h"
#include "kernels/common/native_math.h"

// Something to subtract from scores of at most `most`, which may all be -infinity.
FUNCTION float shift_for(float most) {
    return most == MINUS_INFINITY ? 0 : most;
}

// Above this, exp2(fma(score, factor, -max)) would turn the rounding error of max·factor into a
// large exponent. The fast kernels then round each score·factor in the same way first.
#define LARGEST_FUSED_EXPONENT 0x1p20f

// A product that the compiler cannot fuse with a later subtraction.
FUNCTION float rounded_product(float a, float b) {
    return fma(a, b, 0.0f);
}

// The two parts of the log-sum-exp stay apart, since a large score would swallow the total.
typedef struct row_end {
    float most, total; // The total is the sum of exp(score - shift_for(most)).
    float factor;      // Normalises the row's sums. If it is 0, so is the row, whatever they hold.
} row_end;

// A full division calls a subroutine, which no wgmma may outlast. A total is at least about 1.
FUNCTION float over_total(float share, float total) {
#ifdef FAST_DIVISION
    return share * reciprocal(total);
#else
    return share / total;
#endif
}

FUNCTION row_end end_split(float most, float total) {
    row_end end = {total == 0 ? MINUS_INFINITY : most, total,
                   total == 0 ? 0 : over_total(1, total)};
    return end;
}

FUNCTION float sink_of(attention_arguments shape, GLOBAL const float *sinks, int slice, int row) {
    int head = (int)(slice * pack_of(shape) + (u32)row % pack_of(shape));
    return sinks[shape.sinks_origin + entry_of(shape.sinks_map, head) * shape.sinks_stride];
}

// With the sink.
FUNCTION row_end end_row(attention_arguments shape, GLOBAL const float *sinks, int slice, int query,
                         float most, float total) {
    row_end end = end_split(most, total);
    float sink = shape.sinks_map.count ? sink_of(shape, sinks, slice, query) : MINUS_INFINITY;
    if (sink == MINUS_INFINITY)
        return end;
    float larger = fmax(sink, end.most), share = exp(end.most - larger);
    float joined = total * share + exp(sink - larger);
    row_end with_sink = {larger, joined, over_total(share, joined)};
    return with_sink;
}

FUNCTION void store_lse(attention_arguments shape, GLOBAL u8 *lse, int slice, int query,
                        row_end end) {
    if (shape.second_out.present)
        ((GLOBAL float *)lse)[packed_offset(shape.second_out, shape.heads, slice, pack_of(shape)) +
                              row_offset(shape.second_out, query, pack_of(shape))] =
            shift_for(end.most) + log(end.total);
}

FUNCTION i64 partial_row(attention_arguments shape, int split, int slice, int query) {
    return ((i64)split * shape.slices + slice) * shape.queries + query;
}

// Where a work item's rows go.
typedef struct row_target {
    GLOBAL u8 *memory;
    GLOBAL int *alarm;
    attention_view view; // Its origin is the slice's.
    int dtype, pack;
} row_target;

// `slice` is one of the output's, which has `heads`.
FUNCTION row_target target_in(attention_arguments shape, int dtype, GLOBAL u8 *memory,
                              attention_view view, int heads, int slice, GLOBAL int *alarm) {
    view.origin = packed_offset(view, heads, slice, pack_of(shape));
    row_target target = {memory, alarm, view, dtype, (int)pack_of(shape)};
    return target;
}

FUNCTION row_target partial_target(attention_arguments shape, GLOBAL u8 *scratch, i64 origin,
                                   int pitch) {
    row_target target = {
        scratch + shape.partial_o_at, 0, {origin, 0, 0, pitch, 1, 0, 1}, DTYPE_F32, 1};
    return target;
}

// For a split of the forward.
FUNCTION row_target partial_o_target(attention_arguments shape, GLOBAL u8 *scratch,
                                     work_item item) {
    i64 origin = partial_row(shape, item.split, item.slice, 0) * shape.value_features;
    return partial_target(shape, scratch, origin, shape.value_features);
}

// For a split of PASS_GRAD_KV.
FUNCTION row_target partial_keys_target(attention_arguments shape, GLOBAL u8 *scratch,
                                        work_item item, bool of_values) {
    int pitch = shape.features + shape.value_features;
    i64 origin = ((i64)item.slot * shape.height - item.first_token) * pitch;
    return partial_target(shape, scratch, origin + (of_values ? shape.features : 0), pitch);
}

FUNCTION row_target forward_target(attention_arguments shape, int dtype, GLOBAL u8 *out,
                                   GLOBAL u8 *scratch, work_item item) {
    if (shape.splits > 1)
        return partial_o_target(shape, scratch, item);
    return target_in(shape, dtype, out, shape.out, shape.heads, item.slice,
                     alarm_of(shape, scratch));
}

// `heads` are those of the gradient, which is `out` or else `second_out`.
FUNCTION row_target gradient_target(attention_arguments shape, int dtype, GLOBAL u8 *memory,
                                    bool is_second, int heads, GLOBAL u8 *scratch, work_item item) {
    if (has_slot(item))
        return partial_keys_target(shape, scratch, item, is_second);
    return target_in(shape, dtype, memory, is_second ? shape.second_out : shape.out, heads,
                     item.slice, alarm_of(shape, scratch));
}

// Returns the row's factor, and if `stores`, stores its log-sum-exp.
FUNCTION float finish_row(attention_arguments shape, GLOBAL const float *sinks, GLOBAL u8 *lse,
                          GLOBAL u8 *scratch, work_item item, int query, float most, float total,
                          bool stores) {
    row_end end = shape.splits == 1 ? end_row(shape, sinks, item.slice, query, most, total)
                                    : end_split(most, total);
    if (stores && shape.splits == 1)
        store_lse(shape, lse, item.slice, query, end);
    else if (stores)
        ((GLOBAL float2 *)(scratch + shape.partial_sums_at))[partial_row(
            shape, item.split, item.slice, query)] = make_float2(end.most, end.total);
    return end.factor;
}

FUNCTION i64 target_offset(row_target target, int token, int feature) {
    return target.view.origin + row_offset(target.view, token, target.pack) +
           feature * target.view.feature;
}

FUNCTION void store_scaled(row_target target, int token, int feature, float sum, float factor) {
    float value = factor == 0 ? 0 : sum * factor;
    alarm_unless_finite(target.alarm, value);
    store_float(target.dtype, target.memory, target_offset(target, token, feature), value);
}

#endif
