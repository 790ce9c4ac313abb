// Finding an element by its position, in a tensor of any form.
#ifndef ELEMENTWISE_LOCATE_H
#define ELEMENTWISE_LOCATE_H

#include "kernels/common/block_search.h"
#include "kernels/common/floats.h"
#include "kernels/common/place.h"
#include "kernels/elementwise/arguments.h"

#define ABSENT ((i64)-1)

// The number of the block at that position, or -1.
FUNCTION i32 block_at(tensor_view view, GLOBAL const i32 *rows, matrix_extents extents,
                      element_place at) {
    i32 block_row = at.batch * extents.block_rows + (at.row >> extents.block_shift);
    i32 block_column = at.column >> extents.block_shift;
    if (view.form == FORM_FULL)
        return block_row * extents.block_columns + block_column;
    return find_block(rows, extents.batch * extents.block_rows, block_row, block_column);
}

FUNCTION i64 locate_dense(tensor_view view, element_place at) {
    return view.offset + at.batch * view.batch_stride + at.row * view.row_stride +
           at.column * view.column_stride;
}

// The element's offset in bytes, or ABSENT.
FUNCTION i64 locate(tensor_view view, GLOBAL const i32 *rows, matrix_extents extents,
                    element_place at) {
    if (view.form == FORM_DENSE)
        return locate_dense(view, at);
    i64 block = block_at(view, rows, extents, at);
    i32 shift = extents.block_shift, last = (1 << shift) - 1;
    i32 within = ((at.row & last) << shift) + (at.column & last);
    return block < 0 ? ABSENT : view.offset + ((block << 2 * shift) + within) * ELEMENT_BYTES;
}

#endif
