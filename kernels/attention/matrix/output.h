// Writes a tile's rows. A lane's sums lie apart in memory, so they pass through local memory, which
// the walk must be done with, and leave in runs of 16 bytes.
#ifndef ATTENTION_MATRIX_OUTPUT_H
#define ATTENTION_MATRIX_OUTPUT_H

#include "kernels/attention/matrix/shape.h"

// A factor of 0 gives zeros, whatever the sums hold. Returns a number that is not finite if a
// result is not.
FUNCTION float buffer_rows(const float *sums, const float *factors, int features,
                           LOCAL u8 *buffer) {
    const panel p = row_panel(HEIGHT, features);
    int offset = panel_offset(p, lane_row(), lane_column());
    float probe = 0;
    UNROLL
    for (int i = 0; i < SUMS_OF(features); i += 2) {
        float factor = factors[slot_of(i)];
        u32 both = narrow_pair(DTYPE, sums[i] * factor, sums[i + 1] * factor);
        *(LOCAL u32 *)(buffer + panel_beyond(p, offset, row_of(slot_of(i)), column_of(i))) =
            factor == 0 ? 0 : both;
        probe = factor == 0 ? probe : fma(sums[i], sums[i + 1], probe);
    }
    return probe;
}

// Each row is its sums times the factor of its slot.
FUNCTION void store_rows(const job *work, const float *sums, const float *factors, int features,
                         GLOBAL u8 *memory, attention_view view, bool wanted) {
    LOCAL u8 *buffer = work->pool + OWN_AT;
    group_barrier();
    alarm_unless_finite(alarm_of(work->shape, work->scratch),
                        buffer_rows(sums, factors, features, buffer));
    group_barrier();

    const u32 run = ALIGNED ? 8 : 1, runs = features / run;
    int heads = OWNS_KEYS ? work->shape.heads / work->shape.group : work->shape.heads;
    GLOBAL u16 *first = (GLOBAL u16 *)memory + slice_offset(view, heads, work->item.slice) +
                        work->item.first_token * view.token;
    u32 rows = wanted ? min(HEIGHT, own_extent(work) - work->item.first_token) : 0;
    _Pragma("unroll 4") for (u32 index = own_id(); index < rows * runs; index += THREADS) {
        int row = (int)(index / runs), feature = (int)(index % runs * run);
        LOCAL const u8 *from = buffer + panel_offset(row_panel(HEIGHT, features), row, feature);
        if (ALIGNED)
            *(GLOBAL uint4 *)(first + row * view.token + feature) = *(LOCAL const uint4 *)from;
        else
            first[row * view.token + feature * view.feature] = *(LOCAL const u16 *)from;
    }
}

#endif
