// Arguments of the gather and scatter kernels. The host includes this too, after defining i32 and
// i64.
#ifndef INDEX_ARGUMENTS_H
#define INDEX_ARGUMENTS_H

typedef struct blocked_shape {
    i32 batch, rows, columns;
    i32 block_rows, block_columns, block_count;
} blocked_shape;

// The indexed tensor is a gather's source or a scatter's output. Offsets are in bytes.
typedef struct index_call {
    i64 index_offset, source_offset, output_offset, cells_offset;
    blocked_shape index, indexed;
    i32 axis, extent, block_shift;
    i32 lines_shift; // A strip has 2^this rows or columns.
    i32 pass;        // Of a scatter through global memory.
    i32 has_bitmap;  // The indexed layout's table is the bitmap of bands.h, not its rows.
} index_call;

// How a scatter combines the elements that have one target. See cells.h.
#define KEEP_LAST 0
#define ADD_INTEGERS 1
#define ADD_FLOATS 2
#define ADD_FIXED_POINT 3

// These follow the cells in local memory. They take the elements that have no target, which spares
// a branch.
#define SPARE_CELLS 32

// The most blocks along the axis that a strip's map covers. A line then has at most 2^21 elements.
#define MAP_BLOCKS 2048

// After the passes over the source, which count from 0.
#define FINISHING_PASS (-1)

#endif
