// y[token] = the sum over its slots, in their order, of weight·(the slot's row in scratch). Without
// weights they count as 1. A thread owns one unit of y.
//
// Options:
//   DTYPE, UNIT_BYTES  As in floats.h.
//   THREADS            Threads in a work-group.
//   IN_FLIGHT          Rows that a thread loads before it waits for any.
#include "kernels/experts/routing.h"

KERNEL(THREADS)
experts_combine(const experts_task task, const experts_view target, i64 source_at,
                GLOBAL const u8 *RESTRICT weights, GLOBAL const u8 *RESTRICT scratch,
                GLOBAL u8 *RESTRICT y) {
    int units = task.width / UNIT_ELEMENTS;
    i64 own = (i64)group_id() * THREADS + local_id();
    int token = (int)(own / units), column = (int)(own - (i64)token * units) * UNIT_ELEMENTS;
    if (own >= (i64)task.tokens * units)
        return;
    real_unit sums = repeat_real(0);
    for (int first = 0; first < task.top; first += IN_FLIGHT) {
        int rows[IN_FLIGHT];
        unit_bits loaded[IN_FLIGHT];
        real factors[IN_FLIGHT];
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++)
            rows[i] =
                i < task.top - first ? row_of(task, scratch, token * task.top + first + i) : -1;
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++) {
            i64 at = source_at + ((i64)rows[i] * task.width + column) * ELEMENT_BYTES;
            loaded[i] = rows[i] >= 0 ? load_unit(scratch, at) : unit_from_pattern(0);
            factors[i] = rows[i] >= 0 && weights
                             ? weight_at(task, weights, view_offset(task.weights, token, first + i))
                             : 1;
        }
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++) {
            real_unit values = widen_unit(loaded[i]);
            UNROLL
            for (int e = 0; e < UNIT_ELEMENTS; e++)
                sums.at[e] = fma(factors[i], values.at[e], sums.at[e]);
        }
    }
    store_reals(y, view_offset(target, token, column), sums);
}
