// Arguments of the data-movement kernels. The host includes this too, after defining i32 and i64.
#ifndef COMMON_MOVEMENT_ARGUMENTS_H
#define COMMON_MOVEMENT_ARGUMENTS_H

// A batch of dense matrices whose rows are cut into units. Offset and strides are in bytes.
typedef struct dense_view {
    i64 offset, batch_stride, row_stride, unit_stride;
    i32 rows, row_units;
} dense_view;

// Lays work-groups over lines of items. A work-group covers 2^lane_shift items of a line, which is
// one of that line's `tiles`, and as many lines as it has threads for.
typedef struct line_grid {
    i32 tiles, lane_shift;
} line_grid;

// A grid whose lines are strips: runs of 2^height_shift rows within one block row.
typedef struct strip_grid {
    line_grid lines;
    i32 block_rows, total_block_rows;   // Of one batch, and of all.
    i32 block_shift, block_units_shift; // A block has 2^these rows, and units in a row.
    i32 height_shift;
} strip_grid;

// Where a compressed tensor's matrices end. A block has 2^block_shift rows, and an element
// 2^element_shift bytes.
typedef struct matrix_edges {
    i32 rows, columns, block_shift, element_shift;
} matrix_edges;

// Which blocks a launch of to_dense writes.
#define ABSENT_BLOCKS 1
#define PRESENT_BLOCKS 2

// One side of a cast. Offset and strides are in bytes, the innermost axis first.
typedef struct cast_view {
    i64 offset, strides[4];
    i32 dtype, element_bytes;
} cast_view;

// The extent of the innermost axis, the next two, and the product of all but the innermost.
typedef struct cast_shape {
    i64 columns, inner_lines, middle_lines, lines;
} cast_shape;

#endif
