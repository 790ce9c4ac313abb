// How much of a block lies within the matrix. `at` has its block row in y and its block column in
// z, as in a layout's BSP_TABLE_COORDINATES.
#ifndef COMMON_EDGES_H
#define COMMON_EDGES_H

#include "kernels/common/dialect.h"
#include "kernels/common/movement_arguments.h"

FUNCTION i32 rows_within(matrix_edges edges, int4 at) {
    return min(edges.rows - (at.y << edges.block_shift), 1 << edges.block_shift);
}

FUNCTION i32 columns_within(matrix_edges edges, int4 at) {
    return min(edges.columns - (at.z << edges.block_shift), 1 << edges.block_shift);
}

#endif
