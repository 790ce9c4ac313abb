// A piece: what a work-group holds in registers, at most IN_FLIGHT units a thread. It is some whole
// rows, each with a team of threads, or one part of a longer row. The parts of a row are
// neighbouring work-groups. On a CPU a work-group is one thread, which holds many units.
#ifndef ROWS_PIECE_H
#define ROWS_PIECE_H

#include "kernels/rows/call.h"
#include "kernels/rows/team.h"

#define LINE_SHIFT 3 // A cache line has 2^this of the widest units.

// A piece, as one thread sees it.
typedef struct row_piece {
    i32 number;
    row_team team;
    i32 batch, row;
    i32 outer, inner; // What multiplies a view's batch and row stride.
    i32 part, parts;
    i32 row_length;  // The whole row's stored elements, without overhang.
    i32 held_units;  // How many the thread holds.
    i32 valid_units; // Those of them that are not all overhang.
} row_piece;

// A part has at most 2^this units.
FUNCTION i32 part_shift(row_geometry geometry) {
    return geometry.group_shift + IN_FLIGHT_SHIFT;
}

// The elements of the row in one of its parts.
FUNCTION i32 part_length(row_geometry geometry, const row_piece *piece, i32 part) {
    i32 most = UNIT_ELEMENTS << part_shift(geometry);
    return max(0, min(most, piece->row_length - part * most));
}

FUNCTION row_summary part_summary(const row_call *call, const row_piece *piece, i32 part) {
    return call->parts[piece->number - piece->part + part];
}

// Where the thread's unit lies within the part.
FUNCTION i32 held_unit(const row_piece *piece, int index) {
    return piece->team.lane + (index << piece->team.shift);
}

FUNCTION i32 thread_share(row_team team, i32 units) {
    return (units - team.lane + (1 << team.shift) - 1) >> team.shift;
}

// Returns the units of the part.
FUNCTION i32 find_dense_piece(row_geometry geometry, row_piece *piece) {
    u32 band = (u32)piece->number;
    piece->parts = geometry.dense_parts;
    if (piece->parts > 1)
        band /= (u32)piece->parts;
    piece->part = piece->number - (i32)band * piece->parts;
    piece->team = make_team(geometry.dense_team_shift, 0, 0);
    u32 row = (band << (geometry.group_shift - piece->team.shift)) + piece->team.number;
    piece->outer = piece->batch = (i32)(row / (u32)geometry.rows);
    piece->inner = piece->row = (i32)(row % (u32)geometry.rows);
    piece->row_length = piece->batch < geometry.batch ? geometry.columns : 0;
    return part_length(geometry, piece, piece->part) / UNIT_ELEMENTS;
}

FUNCTION i32 find_compressed_piece(row_geometry geometry, scheduled_piece entry, row_piece *piece) {
    // Teams whose segments share a cache line take turns, so that a warp moves whole lines.
    i32 run_shift = min(geometry.segment_shift, LINE_SHIFT);
    i32 turn_shift = min(LINE_SHIFT - run_shift, geometry.group_shift - entry.team_shift);
    piece->team = make_team(entry.team_shift, run_shift, turn_shift);
    piece->batch = entry.batch;
    piece->row = entry.row + piece->team.number;
    piece->outer = entry.block;
    piece->inner = piece->row & ((1 << geometry.block_shift) - 1);
    piece->part = entry.part;
    piece->parts = entry.parts;
    piece->row_length = piece->row < geometry.rows ? entry.row_length : 0;
    return entry.units;
}

FUNCTION row_piece find_piece(const row_call *call, i32 number) {
    row_geometry geometry = call->is.geometry;
    row_piece piece;
    piece.number = number;
    i32 units = geometry.block_rows
                    ? find_compressed_piece(geometry, call->schedule[number], &piece)
                    : find_dense_piece(geometry, &piece);
    u32 length = (u32)part_length(geometry, &piece, piece.part);
    piece.held_units = (i32)opaque(thread_share(piece.team, units));
    piece.valid_units =
        (i32)opaque(thread_share(piece.team, (length + UNIT_ELEMENTS - 1) / UNIT_ELEMENTS));
    return piece;
}

// Whether an element of a valid unit is not overhang. Only with RAGGED_UNITS can it be.
FUNCTION bool counts(const row_call *call, const row_piece *piece, int index, int element) {
    i32 length = part_length(call->is.geometry, piece, piece->part);
    return !RAGGED_UNITS || element < length - held_unit(piece, index) * UNIT_ELEMENTS;
}

// The column of a held unit.
FUNCTION i32 unit_column(const row_call *call, const row_piece *piece, int index) {
    row_geometry geometry = call->is.geometry;
    i32 unit = held_unit(piece, index);
    if (piece->row_length == geometry.columns)
        return ((piece->part << part_shift(geometry)) + unit) * UNIT_ELEMENTS;
    GLOBAL const i32 *block_columns = call->row_offsets + geometry.total_block_rows + 1;
    i32 block_column = block_columns[piece->outer + (unit >> geometry.segment_shift)];
    return (block_column << geometry.block_shift) +
           (unit & ((1 << geometry.segment_shift) - 1)) * UNIT_ELEMENTS;
}

// How many units lie between a part's first and another, counting the other rows of each block.
FUNCTION i32 distance_to_unit(row_geometry geometry, i32 unit) {
    i32 within = unit & ((1 << geometry.segment_shift) - 1);
    return ((unit - within) << geometry.block_shift) + within;
}

// The offsets of the held units in a tensor. The lane and each bit of a unit's index stand for
// separate bits of its place in the part, so their distances add up.
FUNCTION void find_units(row_geometry geometry, const row_piece *piece, dense_view view,
                         i64 *offsets) {
    i32 earlier_units = geometry.block_rows ? 0 : piece->part << part_shift(geometry);
    i32 first = earlier_units + distance_to_unit(geometry, piece->team.lane);
    offsets[0] = (i64)opaque_wide(view_offset(view, piece->outer, piece->inner, first));
    UNROLL
    for (int index = 1; index < IN_FLIGHT; index++) {
        u32 step = distance_to_unit(geometry, (index & -index) << piece->team.shift);
        offsets[index] = offsets[index & (index - 1)] + step * unit_stride(view);
    }
}

#endif
