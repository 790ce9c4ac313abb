// A thread's place in a line_grid or strip_grid, in work-groups of THREADS. Neighbouring threads
// get neighbouring items, and no division is wider than 32 bits.
#ifndef COMMON_GRID_H
#define COMMON_GRID_H

#include "kernels/common/dialect.h"
#include "kernels/common/movement_arguments.h"

FUNCTION i64 grid_line(line_grid grid) {
    u32 band = (u32)group_id() / (u32)grid.tiles;
    return ((i64)band * THREADS + local_id()) >> grid.lane_shift;
}

FUNCTION i32 grid_tile(line_grid grid) {
    return (i32)((u32)group_id() % (u32)grid.tiles);
}

FUNCTION i32 grid_lane(line_grid grid) {
    return local_id() & ((1 << grid.lane_shift) - 1);
}

// One unit of each row of a strip.
typedef struct strip_column {
    i32 rows;                    // Those within the matrix. At most 0 if the thread has no work.
    i32 block_row, block_column; // The row is counted over all batches.
    i32 row_in_block, unit_in_block;
    i64 dense_offset; // Of the first unit, in bytes.
} strip_column;

FUNCTION strip_column find_strip_column(strip_grid grid, dense_view dense) {
    i64 strip = grid_line(grid.lines);
    i32 unit = (grid_tile(grid.lines) << grid.lines.lane_shift) + grid_lane(grid.lines);
    i64 block_row = strip >> (grid.block_shift - grid.height_shift);
    bool has_work = block_row < grid.total_block_rows && unit < dense.row_units;

    strip_column own;
    own.block_row = has_work ? (i32)block_row : 0;
    own.block_column = unit >> grid.block_units_shift;
    own.row_in_block = (i32)((strip << grid.height_shift) & ((1 << grid.block_shift) - 1));
    own.unit_in_block = unit & ((1 << grid.block_units_shift) - 1);
    i32 batch = (i32)((u32)own.block_row / (u32)grid.block_rows);
    i32 row = ((own.block_row - batch * grid.block_rows) << grid.block_shift) + own.row_in_block;
    own.rows = has_work ? min(1 << grid.height_shift, dense.rows - row) : 0;
    own.dense_offset = dense.offset + batch * dense.batch_stride + row * dense.row_stride +
                       unit * dense.unit_stride;
    return own;
}

#endif
