// block_mask.cl for blocks of any shape: mask[b, r, c] = 1 if an element of that `height` x `width`
// piece of matrix b has one of `value_bits` set. The matrices of a compressed tensor are its
// blocks, and their overhang does not count. A thread owns one element, and the mask starts as 0.
//
// Options:
//   UNIT_BYTES  The size of an element.
//   THREADS     Threads in a work-group.
#include "kernels/common/any_block.h"
#include "kernels/common/unit.h"

KERNEL(THREADS)
block_mask_any(GLOBAL const u8 *RESTRICT memory, any_view source,
               GLOBAL const int4 *RESTRICT coordinates, u64 value_bits, GLOBAL u8 *RESTRICT mask,
               i64 mask_offset, i32 height, i32 width) {
    i64 number = (i64)group_id() * THREADS + local_id();
    if (number >= source.elements)
        return;
    element_place stored = stored_place(source, number);
    if (!(load_unit(memory, stored_offset(source, stored)) & value_bits) ||
        !is_within(source, matrix_place(source, coordinates, stored)))
        return;
    i64 row = (i64)stored.batch * ((source.height + height - 1) / height) + stored.row / height;
    mask[mask_offset + row * ((source.width + width - 1) / width) + stored.column / width] = 1;
}
