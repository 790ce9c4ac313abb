// target[b, i, j] = source[b, i, j], or source[b, j, i] if `transposed`, between tensors that are
// dense or have blocks of any shape. What the source does not store becomes `fill`, and the
// overhang 0. A thread owns one element of the target, so the source may be the target itself.
//
// Options:
//   UNIT_BYTES  The size of an element.
//   THREADS     Threads in a work-group.
#include "kernels/common/any_block.h"
#include "kernels/common/unit.h"

KERNEL(THREADS)
copy_any(GLOBAL const u8 *source_memory, any_view source, GLOBAL const i32 *RESTRICT source_rows,
         GLOBAL u8 *target_memory, any_view target, GLOBAL const int4 *RESTRICT coordinates,
         u64 fill, i32 transposed) {
    i64 number = (i64)group_id() * THREADS + local_id();
    if (number >= target.elements)
        return;
    element_place stored = stored_place(target, number);
    element_place at = matrix_place(target, coordinates, stored);
    element_place from = {at.batch, transposed ? at.column : at.row,
                          transposed ? at.row : at.column};
    unit_bits bits = 0;
    if (is_within(target, at) && is_within(source, from)) {
        i64 offset = find_element(source, source_rows, from);
        bits = offset < 0 ? unit_from_pattern(fill) : load_unit(source_memory, offset);
    }
    store_unit(target_memory, stored_offset(target, stored), bits);
}
