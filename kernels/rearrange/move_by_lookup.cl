// y[place] = x[source_of(map, place)], and 0 where x stores nothing.
//
// For rearrangements that moves.h cannot express. A thread owns one unit of y, whose elements are
// neighbours in x too, and searches the layout of x for it. The host clears what a unit brings from
// beyond the last column.
//
// Options:
//   UNIT_BYTES  Bytes that one load or store moves.
//   THREADS     Threads in a work-group.
#include "kernels/common/unit.h"
#include "kernels/rearrange/lookup.h"

KERNEL(THREADS)
move_by_lookup(GLOBAL const u8 *RESTRICT x_memory, block_storage x, GLOBAL u8 *RESTRICT y_memory,
               block_storage y, GLOBAL const i32 *RESTRICT x_rows,
               GLOBAL const int4 *RESTRICT y_coordinates, element_map map) {
    i64 own = ((i64)group_id() * THREADS + local_id()) * UNIT_BYTES;
    if (own >= storage_bytes(y))
        return;
    element_place target = place_of(y, y_coordinates, own);
    i64 offset = -1;
    if (is_within(y, target)) {
        element_place source = source_of(map, target);
        if (is_within(x, source))
            offset = find_element(x, x_rows, source);
    }
    unit_bits value = unit_from_pattern(0);
    if (offset >= 0)
        value = load_unit(x_memory, offset);
    store_unit(y_memory, y.offset + own, value);
}
