// Writes 0 to the overhang of the listed blocks, each of which is `lines` lines of `line_units`
// units. An entry has the block's number in x. Its y is 1 if only `edge_lines` of the lines lie
// within the matrix, and its z is 1 if only `edge_bytes` of each do. A thread owns one unit.
//
// Options:
//   UNIT_BYTES  Bytes that one load or store moves.
//   THREADS     Threads in a work-group.
#include "kernels/common/unit.h"

KERNEL(THREADS)
clear_overhang(GLOBAL u8 *RESTRICT memory, i64 offset, GLOBAL const int4 *RESTRICT blocks,
               i64 unit_count, i32 lines, i32 line_units, i32 edge_lines, i32 edge_bytes) {
    i64 unit = (i64)group_id() * THREADS + local_id(), area = lines * line_units;
    if (unit >= unit_count)
        return;
    int4 block = blocks[unit / area];
    i32 place = (i32)(unit % area);
    i32 bytes = block.z ? edge_bytes - place % line_units * UNIT_BYTES : UNIT_BYTES;
    if (block.y && place / line_units >= edge_lines)
        bytes = 0;
    if (bytes >= UNIT_BYTES)
        return;
    offset += (block.x * area + place) * UNIT_BYTES;
    unit_bits bits = unit_from_pattern(0);
    if (bytes > 0)
        bits = first_bytes(load_unit(memory, offset), bytes);
    store_unit(memory, offset, bits);
}
