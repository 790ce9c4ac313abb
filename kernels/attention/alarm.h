// How a plan's kernels ask for repair.cl. The alarm is a few flags in scratch that start as 0.
#ifndef ATTENTION_ALARM_H
#define ATTENTION_ALARM_H

#include "kernels/attention/elements.h"
#include "kernels/attention/reach.h"

FUNCTION bool is_finite(float value) {
    return fabs(value) < PLUS_INFINITY;
}

// NULL if the plan has no alarm.
FUNCTION GLOBAL int *alarm_of(attention_arguments shape, GLOBAL u8 *scratch) {
    return shape.alarm_at < 0 ? (GLOBAL int *)0 : (GLOBAL int *)(scratch + shape.alarm_at);
}

// Every result must pass through this, by itself or within a sum of products.
FUNCTION void alarm_unless_finite(GLOBAL int *alarm, float value) {
    if (!is_finite(value) && alarm)
        alarm[ALARM_NOT_FINITE] = 1;
}

// Whether a query is "extreme": its log-sum-exp is too coarse in f32 to give its probabilities. At
// each limit, the rounding of the log-sum-exp is below the error that the dtype's products have
// anyway.
FUNCTION bool is_extreme(int dtype, float lse) {
    float limit = dtype == DTYPE_F32 ? 0x1p10f : dtype == DTYPE_F16 ? 0x1p12f : 0x1p15f;
    return lse != MINUS_INFINITY && fabs(lse) > limit;
}

// Two words that bound a slice's unusual queries, which are extreme or have a delta that is not
// finite: their end, and the distance of the first from the last query.
FUNCTION GLOBAL int *unusual_span(GLOBAL int *alarm, int slice) {
    return alarm + ALARM_WORDS + 2 * (i64)slice;
}

FUNCTION void note_unusual(attention_arguments shape, GLOBAL u8 *scratch, int slice, int query,
                           bool extreme) {
    GLOBAL int *alarm = alarm_of(shape, scratch);
    if (extreme)
        alarm[ALARM_EXTREME] = 1;
    atomic_max(unusual_span(alarm, slice), query + 1);
    atomic_max(unusual_span(alarm, slice) + 1, shape.queries - query);
}

// See `statistics_at`.
FUNCTION GLOBAL float2 *statistics_at(attention_arguments shape, GLOBAL u8 *scratch, int slice,
                                      int query) {
    return (GLOBAL float2 *)(scratch + shape.statistics_at) + (i64)slice * shape.padded_queries +
           query;
}

FUNCTION GLOBAL float2 *extreme_at(attention_arguments shape, GLOBAL u8 *scratch, int slice,
                                   int query) {
    return statistics_at(shape, scratch, slice, query) + (i64)shape.slices * shape.padded_queries;
}

// `extreme` is what extreme_at() holds after the repair.
FUNCTION float extreme_probability(float2 extreme, float score) {
    return exp(score > extreme.x ? 0 : score - extreme.x) / extreme.y;
}

#endif
