// Going between an element's position and its address, in a tensor that is dense or has blocks of
// any shape. It takes divisions where the other kernels shift.
#ifndef COMMON_ANY_BLOCK_H
#define COMMON_ANY_BLOCK_H

#include "kernels/common/dialect.h"

#include "kernels/common/any_block_arguments.h"
#include "kernels/common/block_search.h"
#include "kernels/common/place.h"
#include "kernels/convert/cast_lines.h"

// The element of that number in storage order: its block, or its matrix if the tensor is dense, and
// its row and column there.
FUNCTION element_place stored_place(any_view view, i64 number) {
    i32 length = view.is_column_major ? view.height : view.width;
    i32 lines = view.is_column_major ? view.width : view.height;
    i64 line = quotient(number, length), block = quotient(line, lines);
    i32 along = (i32)(number - line * length), across = (i32)(line - block * lines);
    element_place stored = {(i32)block, view.is_column_major ? along : across,
                            view.is_column_major ? across : along};
    return stored;
}

FUNCTION i64 stored_offset(any_view view, element_place stored) {
    return view.offset + stored.batch * view.batch_stride + stored.row * view.row_stride +
           stored.column * view.column_stride;
}

// `coordinates` is the layout's BSP_TABLE_COORDINATES.
FUNCTION element_place matrix_place(any_view view, GLOBAL const int4 *coordinates,
                                    element_place stored) {
    if (!view.is_compressed)
        return stored;
    int4 block = coordinates[stored.batch];
    element_place at = {block.x, block.y * view.height + stored.row,
                        block.z * view.width + stored.column};
    return at;
}

FUNCTION bool is_within(any_view view, element_place at) {
    return at.row < view.rows && at.column < view.columns;
}

// The offset of an element within the matrix, or -1 if its block is absent. `rows` is the layout's
// BSP_TABLE_ROWS.
FUNCTION i64 find_element(any_view view, GLOBAL const i32 *rows, element_place at) {
    if (!view.is_compressed)
        return stored_offset(view, at);
    i32 block_row = (i32)((u32)at.row / (u32)view.height);
    i32 block_column = (i32)((u32)at.column / (u32)view.width);
    element_place stored = {find_block(rows, view.total_block_rows,
                                       at.batch * view.block_rows + block_row, block_column),
                            at.row - block_row * view.height,
                            at.column - block_column * view.width};
    return stored.batch < 0 ? -1 : stored_offset(view, stored);
}

#endif
