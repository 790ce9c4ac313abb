// What the host hands to the kernels that turn a selection into lists and work items, and what they
// leave in scratch. Both sides include this file.
//
// A selection has a "matrix" for each entry of `layout_map`. A "line" is one of its rows, or in the
// transposed lists one of its columns.
#ifndef ATTENTION_SELECTION_ARGUMENTS_H
#define ATTENTION_SELECTION_ARGUMENTS_H

#include "kernels/attention/arguments.h"

// The positions that one thread of list.cl sorts at a time.
#define THREAD_POSITIONS 256

// In words of scratch, as attention_arguments describes them.
typedef struct list_places {
    i32 starts_at, ends_at, positions_at;
    i32 lines; // Of each matrix.
} list_places;

// A tensor of the caller's: the view's tokens are lines, and its features their entries.
typedef struct selection_view {
    attention_view view;
    i32 heads, element_bytes;
} selection_view;

typedef struct list_arguments {
    selection_view source, counts, key_counts;
    list_places lists;
    i32 unsorted_at; // Unless 0, the source: words of scratch in the order of `lists.positions_at`.
    i32 entries;     // Of a line of the source.
    i32 width;       // The room of each list.
    i32 range;       // Positions lie below it.
    i32 line_count;  // Of all matrices.
    i32 key_ends_at, key_shift, unused;
} list_arguments;

// The launches of transpose.cl.
#define PHASE_COUNT 0
#define PHASE_PLACE 1
#define PHASE_SCATTER 2

// Atomics on one cache line take turns, so each column's counter has a line to itself.
#define COUNTER_WORDS 32

// A work item of a pass that gathers has at most so many of a key block's queries.
#define PIECE_QUERIES 1024

// Each matrix has one of these, and then room for `piece_room` of the next.
typedef struct column_totals {
    i32 entries, pieces, unused[2];
} column_totals;

// The `count` unsorted positions from `first`. `place` counts them within the matrix alone.
typedef struct column_piece {
    i32 column, first, place, count;
} column_piece;

// With the `documents` of varlen queries, a matrix has `key_blocks` columns for each of them.
typedef struct transpose_arguments {
    i64 documents_origin;
    list_places rows, columns;
    i32 matrices, width, key_blocks, documents;
    i32 counters_at, totals_at, piece_room;
    i32 unsorted_at; // The columns' positions, before list.cl sorts them.
    i32 places_at;   // For each position of the rows, its place among its matrix's unsorted ones.
    i32 phase;
} transpose_arguments;

// After it come a word for each tile of the schedule, which is 1 if the tile runs early, and then
// the early pieces. Those are the first work items.
typedef struct tile_order {
    i32 pieces, slots, tiles, unused;
} tile_order;

typedef struct early_piece {
    i32 tile, split, splits, slot;
} early_piece;

// A tile is early if it is twice the mean, and longer than this fraction of a worker's share.
#define EARLY_FRACTION 8
// A piece is at least this fraction of a worker's share, and so many tokens.
#define PIECE_FRACTION 4
#define LEAST_PIECE 512

typedef struct order_arguments {
    i64 totals_at; // Bytes of scratch: an i64 for each work-group.
    i32 tiles, groups, workers;
    i32 owns_keys;
    i32 is_summing; // The first of the two launches.
    i32 unused;
} order_arguments;

// A pass that gathers, and combine.cl, take some of the slices at a time.
typedef struct gather_round {
    i32 first_slice, end_slice;
    i32 width, places_at;
} gather_round;

#endif
