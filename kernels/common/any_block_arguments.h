// A tensor as the kernels for blocks of any shape see it. The host includes this too, after
// defining i32 and i64.
#ifndef COMMON_ANY_BLOCK_ARGUMENTS_H
#define COMMON_ANY_BLOCK_ARGUMENTS_H

// Offset and strides are in bytes. Those of a compressed tensor lead to the next block, and to the
// next row and column within one.
typedef struct any_view {
    i64 offset, batch_stride, row_stride, column_stride;
    i64 elements; // With the overhang.
    i32 rows, columns;
    i32 height, width; // Of a block. A dense matrix counts as one.
    i32 block_rows, total_block_rows;
    i32 is_compressed, is_column_major;
} any_view;

#endif
