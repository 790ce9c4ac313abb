// Writes a tile's rows. A lane's sums lie apart in memory, so they pass through local memory, which
// the walk must be done with, and leave in runs of 16 bytes.
#ifndef ATTENTION_MATRIX_OUTPUT_H
#define ATTENTION_MATRIX_OUTPUT_H

#include "kernels/attention/matrix/shape.h"

// A factor of 0 gives zeros, whatever the sums hold. Returns a number that is not finite if a
// result is not.
FUNCTION float buffer_rows(const float *sums, const float *factors, int features, LOCAL u8 *pool,
                           int at) {
    const panel p = row_panel(HEIGHT, features);
    int offset = at + panel_offset(p, lane_row(), lane_column());
    float probe = 0;
    UNROLL
    for (int i = 0; i < SUMS_OF(features); i += 2) {
        float factor = factors[slot_of(i)];
        u32 both = narrow_pair(DTYPE, sums[i] * factor, sums[i + 1] * factor);
        *(LOCAL u32 *)(pool + panel_beyond(p, offset, row_of(slot_of(i)), column_of(i))) =
            factor == 0 ? 0 : both;
        probe = factor == 0 ? probe : fma(sums[i], sums[i + 1], probe);
    }
    return probe;
}

FUNCTION void store_gathered_rows(const job *work, LOCAL const u8 *buffer, int features) {
    const u32 units = partial_units(features);
    GLOBAL uint4 *rows =
        (GLOBAL uint4 *)(work->scratch + work->shape.partial_o_at) + work->item.first_token * units;
    UNROLL_ROWS
    for (u32 index = own_id(); index < HEIGHT * units; index += THREADS) {
        int row = (int)(index / units), feature = (int)(index % units * 8);
        if (listed_queries(work)[row] != NO_TOKEN)
            rows[index] = *(LOCAL const uint4 *)(buffer + panel_offset(row_panel(HEIGHT, features),
                                                                       row, feature));
    }
}

// Each row is its sums times the factor of its slot. Only waves that `have_sums` give theirs.
FUNCTION void store_rows(const job *work, const float *sums, const float *factors, int features,
                         GLOBAL u8 *memory, attention_view view, bool wanted, bool have_sums) {
    attention_arguments shape = work->shape;
    int at = OWN_AT + own_buffer(work);
    LOCAL u8 *buffer = work->pool + at;
    group_barrier();
    float probe = have_sums ? buffer_rows(sums, factors, features, work->pool, at) : 0;
    group_barrier();
    if (GATHERS) {
        store_gathered_rows(work, buffer, features);
        return;
    }
    alarm_unless_finite(alarm_of(shape, work->scratch), probe);

    const u32 run = ALIGNED ? 8 : 1, runs = features / run;
    int heads = OWNS_KEYS ? shape.heads / shape.group : shape.heads, token = work->item.first_token;
    GLOBAL u16 *first =
        (GLOBAL u16 *)memory + packed_offset(view, heads, work->item.slice, pack_of(shape));
    u32 rows = wanted ? max(end_row_of(work) - token, 0) : 0;
    _Pragma("unroll 4") for (u32 index = own_id(); index < rows * runs; index += THREADS) {
        int row = (int)(index / runs), feature = (int)(index % runs * run);
        LOCAL const u8 *from = buffer + panel_offset(row_panel(HEIGHT, features), row, feature);
        GLOBAL u16 *to = first + row_offset(view, token + row, pack_of(shape));
        if (ALIGNED)
            *(GLOBAL uint4 *)(to + feature) = *(LOCAL const uint4 *)from;
        else
            to[feature * view.feature] = *(LOCAL const u16 *)from;
    }
}

// The same in f32, for one split of a walk. Row by row, or Intel's compiler would spill addresses.
FUNCTION void store_partial(const job *work, const float *sums, const float *factors, int features,
                            row_target target) {
    int end = end_row_of(work);
    UNROLL
    for (int slot = 0; slot < SLOTS; slot++) {
        int token = own_token(work, slot);
        if (token >= end)
            continue;
        GLOBAL float *row =
            (GLOBAL float *)target.memory + target_offset(target, token, 0) + lane_column();
        UNROLL
        for (int i = 0; i < SUMS_OF(features); i++)
            if (slot_of(i) == slot && lane_column() + column_of(i) < features)
                row[column_of(i)] = factors[slot] == 0 ? 0 : sums[i] * factors[slot];
    }
}

#endif
