// Dealing rows to work-groups. Each block row gets the smallest teams of threads that hold its rows
// in registers, and a row that a whole group cannot hold is split into parts. On a CPU a group
// has one thread.
#ifndef BSP_ROWS_SCHEDULE_H
#define BSP_ROWS_SCHEDULE_H

#include "ops/common/movement.h"

#include "kernels/rows/arguments.h"

typedef struct bsp_row_schedule {
    row_geometry geometry;
    int64_t pieces;   // One for each work-group.
    int64_t parts;    // The pieces that are parts of split rows, which come first.
    bsp_memory table; // Of scheduled_piece, which lives as long as the layout. NULL if dense.
} bsp_row_schedule;

// For a matrix that has elements, and threads that hold `held_units`, a power of two from 4 up.
blksp_status bsp_schedule_rows(blksp_context *context, const bsp_matrix *matrix, int unit_bytes,
                               int held_units, bsp_row_schedule *out);

// The part of the geometry that does not depend on the schedule.
row_geometry bsp_row_geometry(const bsp_matrix *matrix, int unit_bytes);

// How many block rows hold a block, over all batches.
int64_t bsp_occupied_block_rows(const blksp_layout *layout);

#endif
