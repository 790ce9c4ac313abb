// Copies each token's row of `source` to the rows of its slots, in scratch. A thread owns one unit
// of a token.
//
// Options:
//   DTYPE, UNIT_BYTES  As in floats.h.
//   THREADS            Threads in a work-group.
#include "kernels/experts/routing.h"

KERNEL(THREADS)
experts_copy_rows(const experts_task task, const experts_view view, i64 rows_at,
                  GLOBAL const u8 *RESTRICT source, GLOBAL u8 *RESTRICT scratch) {
    int units = task.width / UNIT_ELEMENTS;
    i64 own = (i64)group_id() * THREADS + local_id();
    int token = (int)(own / units), column = (int)(own - (i64)token * units) * UNIT_ELEMENTS;
    if (own >= (i64)task.tokens * units)
        return;
    unit_bits bits = load_unit(source, view_offset(view, token, column));
    for (int choice = 0; choice < task.top; choice++) {
        int row = row_of(task, scratch, token * task.top + choice);
        if (row >= 0)
            store_unit(scratch, rows_at + ((i64)row * task.width + column) * ELEMENT_BYTES, bits);
    }
}
