// Arguments of the kernels that work along rows. The host includes this too, after defining i32
// and i64.
#ifndef ROWS_ARGUMENTS_H
#define ROWS_ARGUMENTS_H

#include "kernels/common/movement_arguments.h"

// A row that is split over work-groups takes two launches.
#define SUMMARISE_PARTS 0
#define FINISH_ROWS 1

// The most sums in a summary, which also has a centre.
#define MOST_SUMS 4

// The matrices that a launch walks. A segment is one row of one block.
typedef struct row_geometry {
    i32 batch, rows, columns;
    i32 block_rows;       // Of one batch. 0 if dense.
    i32 total_block_rows; // So many offsets and one more precede the table's column indices.
    i32 block_shift;      // A block has 2^this rows,
    i32 segment_shift;    // and a segment 2^this units.
    i32 group_shift;      // A work-group has 2^this threads.
    i32 dense_team_shift, dense_parts; // Dense rows are all alike, and need no schedule.
} row_geometry;

// A work-group's share of a compressed tensor: some rows of a block row, or one part of a row.
typedef struct __attribute__((aligned(16))) scheduled_piece {
    i32 block, units; // The first block, and the units in each row.
    i32 batch, row;   // The first row.
    i32 row_length;   // The stored elements of a whole row, without overhang.
    i32 part, parts;
    i32 team_shift; // 2^this threads share a row.
} scheduled_piece;

// What selects the `outer_stride` and the `row_stride` of a row's value.
#define NO_VALUES 0
#define VALUES_BY_BATCH 1     // The batch, and the row.
#define VALUES_BY_BLOCK_ROW 2 // The block row over all batches, and the row within it.
#define VALUES_BY_RANK 3      // The same, counting only the block rows that a table gives a rank.

// One value for each row. Offset and strides are in bytes.
typedef struct row_values_view {
    i64 offset, outer_stride, row_stride;
    i32 form, unused;
} row_values_view;

// One value for each column. Offset and stride are in bytes.
typedef struct column_values_view {
    i64 offset, stride;
    i32 is_present;
    i32 is_f32; // Though the matrices are f16 or bf16.
} column_values_view;

// The strides of a compressed tensor's view step over a block, a segment and a unit.
typedef struct row_arguments {
    row_geometry geometry;
    dense_view first, second, output;
    row_values_view values;
    column_values_view weight, bias;
    i64 scalars[2]; // The bits of two reals, which each kernel explains.
    i32 has_first, has_output, phase, zero_masked_rows;
    i32 split_pieces;       // Those that are parts of split rows, which come first.
    i32 most_meeting_parts; // A row with more is read twice. Parts also prefetch so far ahead.
    i32 part_groups, group_parts; // The first so many work-groups take so many parts each.
} row_arguments;

// Of each part, for meeting.h. They start as 0.
typedef struct part_marks {
    i32 arrivals; // The summaries that have been stored. Only a row's first part counts them.
    i32 has_finished;
} part_marks;

// What the backward of a norm keeps of each row for the weight's gradient, in reals.
#define MOMENT_REALS 3

// Lays work-groups over tiles of 2^lane_shift units across, and parts of `part_bands` bands down.
// A band is 2^band_shift rows of one batch and one block row.
typedef struct column_grid {
    i64 total_bands, part_bands;
    i32 batch_bands, band_shift, tiles, lane_shift;
} column_grid;

#endif
