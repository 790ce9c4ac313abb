// Writes 0 to the overhang of the listed blocks. An entry has the block's number in x, and then its
// block row and block column. A thread owns one unit.
//
// Options:
//   UNIT_BYTES  Bytes that one load or store moves.
//   THREADS     Threads in a work-group.
#include "kernels/common/edges.h"
#include "kernels/common/unit.h"

KERNEL(THREADS)
clear_overhang(GLOBAL u8 *RESTRICT memory, i64 offset, GLOBAL const int4 *RESTRICT blocks,
               i64 unit_count, matrix_edges edges, i32 block_units_shift) {
    i64 unit = (i64)group_id() * THREADS + local_id();
    if (unit >= unit_count)
        return;
    i32 area_shift = edges.block_shift + block_units_shift;
    int4 block = blocks[unit >> area_shift];
    i32 place = (i32)unit & ((1 << area_shift) - 1);
    i32 bytes = (columns_within(edges, block) << edges.element_shift) -
                (place & ((1 << block_units_shift) - 1)) * UNIT_BYTES;
    if (place >> block_units_shift >= rows_within(edges, block))
        bytes = 0;
    if (bytes >= UNIT_BYTES)
        return;
    offset += (((i64)block.x << area_shift) + place) * UNIT_BYTES;
    unit_bits bits = unit_from_pattern(0);
    if (bytes > 0)
        bits = first_bytes(load_unit(memory, offset), bytes);
    store_unit(memory, offset, bits);
}
