// Turns the lists of the rows into lists of the columns. A thread takes one entry of a row, or in
// PHASE_PLACE one column. Atomics decide where a list lies, but once it is sorted, not what it
// holds. The columns' ends start as 0.
//
// It has no options.
#include "kernels/attention/items.h"

// This needs the integer types of the above.
#include "kernels/attention/helpers.h"

FUNCTION GLOBAL column_totals *totals_of(transpose_arguments shape, GLOBAL int *words, int matrix) {
    return (GLOBAL column_totals *)(words + shape.totals_at) + matrix * (1 + shape.piece_room);
}

// Turns the column's count into an empty list with room for that many, and cuts it into pieces.
FUNCTION void place_column(transpose_arguments shape, GLOBAL int *words, int line) {
    int matrix = line / shape.columns.lines, count = words[shape.columns.ends_at + line];
    GLOBAL column_totals *totals = totals_of(shape, words, matrix);
    int start = matrix * shape.rows.lines * shape.width + atomic_add(&totals->entries, count);
    words[shape.columns.starts_at + line] = words[shape.columns.ends_at + line] = start;
    int pieces = shape.piece_room ? (count + PIECE_QUERIES - 1) / PIECE_QUERIES : 0;
    GLOBAL column_piece *first =
        (GLOBAL column_piece *)(totals + 1) + (pieces ? atomic_add(&totals->pieces, pieces) : 0);
    for (int i = 0; i < pieces; i++) {
        column_piece piece = {line % shape.columns.lines, start + i * PIECE_QUERIES,
                              min(count - i * PIECE_QUERIES, PIECE_QUERIES), 0};
        first[i] = piece;
    }
}

KERNEL(HELPER_THREADS) attention_transpose(const transpose_arguments shape, GLOBAL int *words) {
    i64 thread = (i64)group_id() * HELPER_THREADS + local_id();
    if (shape.phase == PHASE_PLACE) {
        if (thread < shape.matrices * shape.columns.lines)
            place_column(shape, words, (int)thread);
        return;
    }
    if (shape.phase == PHASE_COUNT && thread < shape.matrices) {
        GLOBAL column_totals *totals = totals_of(shape, words, (int)thread);
        totals->entries = totals->pieces = 0;
    }
    if (thread >= shape.matrices * shape.rows.lines * shape.width)
        return;
    int entry = (int)thread, row_line = entry / shape.width;
    if (entry >= words[shape.rows.ends_at + row_line])
        return;
    int matrix = row_line / shape.rows.lines, row = row_line % shape.rows.lines;
    int line = matrix * shape.columns.lines + words[shape.rows.positions_at + entry];
    if (shape.phase != PHASE_LOCATE) {
        int place = atomic_add(words + shape.columns.ends_at + line, 1);
        if (shape.phase == PHASE_SCATTER)
            words[shape.unsorted_at + place] = row;
        return;
    }
    int start = words[shape.columns.starts_at + line];
    int place = start + last_at_most(words + shape.columns.positions_at + start,
                                     words[shape.columns.ends_at + line] - start, row);
    words[shape.unsorted_at + place] = row * shape.width + entry % shape.width;
}
