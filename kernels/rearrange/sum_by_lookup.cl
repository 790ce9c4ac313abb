// grad_x[b, i, j] = the sum of the copies of that element which grad_y stores.
//
// For copies that begin inside a block. A thread owns one element of grad_x, and searches the
// layout of grad_y for each copy.
//
// Options:
//   DTYPE       The floating dtype of the elements.
//   UNIT_BYTES  Bytes of an element.
//   THREADS     Threads in a work-group.
#include "kernels/common/floats.h"
#include "kernels/rearrange/lookup.h"

KERNEL(THREADS)
sum_by_lookup(GLOBAL const u8 *RESTRICT y_memory, block_storage y, GLOBAL u8 *RESTRICT x_memory,
              block_storage x, GLOBAL const i32 *RESTRICT y_rows,
              GLOBAL const int4 *RESTRICT x_coordinates, copy_counts copies) {
    i64 own = ((i64)group_id() * THREADS + local_id()) * ELEMENT_BYTES;
    if (own >= storage_bytes(x))
        return;
    element_place place = place_of(x, x_coordinates, own);
    i32 batches = is_within(x, place) ? copies.batches : 0;
    real sum = 0;
    for (i32 batch = 0; batch < batches; batch++)
        for (i32 down = 0; down < copies.rows; down++)
            for (i32 across = 0; across < copies.columns; across++) {
                element_place copy = {place.batch * copies.matrix_step + batch * copies.copy_step,
                                      place.row + down * x.rows, place.column + across * x.columns};
                i64 offset = find_element(y, y_rows, copy);
                if (offset >= 0)
                    sum += load_real(y_memory, offset);
            }
    store_real(x_memory, x.offset + own, sum);
}
