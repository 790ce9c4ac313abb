// Where a tile finds its steps, and their elements in X and Y.
#ifndef MATMUL_INPUTS_H
#define MATMUL_INPUTS_H

#include "kernels/matmul/output.h"

// A grouped product is launched with as many tiles as any groups could need.
FUNCTION bool is_spare_tile(matmul_arguments shape, GLOBAL const int *schedule) {
    return GROUPING && group_id() >= schedule[shape.tiles_at + HEADER_TILES];
}

// To a tile of a grouped product, the matrix ends where its group does.
FUNCTION matmul_arguments shape_of_group(matmul_arguments shape, output out) {
    int end = out.tile[TILE_GROUP_END(out.width >> out.segment_shift)];
    if (GROUPING == GROUPED_ROWS)
        shape.rows = shape.stored_rows = end;
    else
        shape.depth = end;
    shape.bias.origin += out.batch * shape.bias.batch;
    return shape;
}

FUNCTION int4 tile_step(matmul_arguments shape, output out, GLOBAL const int *schedule, int index) {
    int first = out.tile[TILE_FIRST_STEP];
    if (GROUPING)
        return make_int4(first + index * shape.step_depth, 0, 0, 0);
    return ((GLOBAL const int4 *)schedule + first)[index];
}

FUNCTION bool gathers_depth(matmul_arguments shape, bool is_x) {
    return is_x && GATHERS && GROUPING == GROUPED_DEPTH;
}

// The row of X's storage at that position of the grouped axis. Past the group, its last.
FUNCTION int gathered_row(matmul_arguments shape, output out, int position) {
    int end = GROUPING == GROUPED_ROWS ? shape.rows : shape.depth;
    return out.x_rows[shape.x_rows_origin + min(position, end - 1)];
}

// The offset of an element is the sum of the next three.

FUNCTION i64 step_start(matmul_arguments shape, output out, bool is_x, int4 step) {
    return step_offset(is_x ? shape.x : shape.y, out.batch + step.y, is_x ? step.w : step.z,
                       gathers_depth(shape, is_x) ? 0 : step.x, shape.block_shift);
}

// `line` is the one that row or column `place` of the tile reads.
FUNCTION i64 line_part(matmul_arguments shape, output out, bool is_x, int line, int place) {
    if (!is_x)
        return line_offset(shape.y, line, shape.block_shift) +
               (GATED && place >= out.width / 2 ? shape.y.up : 0);
    if (GATHERS && GROUPING == GROUPED_ROWS)
        line = gathered_row(shape, out, line);
    return line_offset(shape.x, line, shape.block_shift);
}

// Of the value `k` within the step from `first_k`.
FUNCTION i64 depth_part(matmul_arguments shape, output out, bool is_x, int first_k, int k) {
    if (gathers_depth(shape, is_x))
        k = gathered_row(shape, out, first_k + min(k, shape.depth - first_k));
    return depth_offset(is_x ? shape.x : shape.y, k, shape.block_shift);
}

#endif
