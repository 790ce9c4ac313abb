// How the cast kernels walk their tensors: as lines along the innermost axis, cut into items.
#ifndef CONVERT_CAST_LINES_H
#define CONVERT_CAST_LINES_H

#include "kernels/common/grid.h"

// The first of a thread's IN_FLIGHT items. The others follow at steps of 2^lane_shift.
FUNCTION i64 first_item(line_grid grid) {
    return ((i64)grid_tile(grid) * IN_FLIGHT << grid.lane_shift) + grid_lane(grid);
}

// Only a tensor of more than 2^32 lines pays for a 64-bit division.
FUNCTION i64 quotient(i64 dividend, i64 divisor) {
    return (dividend | divisor) >> 32 ? dividend / divisor : (i64)((u32)dividend / (u32)divisor);
}

typedef struct line_offsets {
    i64 source, target; // In bytes.
} line_offsets;

FUNCTION line_offsets find_line(i64 line, cast_shape shape, cast_view source, cast_view target) {
    i64 inner = line, middle = 0, outer = 0;
    if (line >= shape.inner_lines) {
        middle = quotient(line, shape.inner_lines);
        inner -= middle * shape.inner_lines;
        outer = quotient(middle, shape.middle_lines);
        middle -= outer * shape.middle_lines;
    }
    line_offsets offsets;
    offsets.source = source.offset + inner * source.strides[1] + middle * source.strides[2] +
                     outer * source.strides[3];
    offsets.target = target.offset + inner * target.strides[1] + middle * target.strides[2] +
                     outer * target.strides[3];
    return offsets;
}

#endif
