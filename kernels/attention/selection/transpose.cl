// Turns the lists of the rows into unsorted lists of the columns. A thread takes one entry of a
// row, or in PHASE_PLACE one column. Atomics decide where a list lies and its order, but not what
// it holds. The counters start as 0.
//
// It has no options.
#include "kernels/attention/items.h"

// This needs the integer types of the above.
#include "kernels/attention/helpers/arguments.h"

FUNCTION GLOBAL column_totals *totals_of(transpose_arguments shape, GLOBAL int *words, int matrix) {
    return (GLOBAL column_totals *)(words + shape.totals_at) + matrix * (1 + shape.piece_room);
}

FUNCTION GLOBAL int *counter_of(transpose_arguments shape, GLOBAL int *words, int line) {
    return words + shape.counters_at + line * COUNTER_WORDS;
}

// Finds room for the column's list, and cuts it into pieces.
FUNCTION void place_column(transpose_arguments shape, GLOBAL int *words, int matrix, int column) {
    int line = matrix * shape.columns.lines + column, count = *counter_of(shape, words, line);
    GLOBAL column_totals *totals = totals_of(shape, words, matrix);
    int place = atomic_add(&totals->entries, count);
    int start = matrix * shape.rows.lines * shape.width + place;
    words[shape.columns.starts_at + line] = start;
    words[shape.columns.ends_at + line] = start + count;
    int pieces = shape.piece_room ? (count + PIECE_QUERIES - 1) / PIECE_QUERIES : 0;
    GLOBAL column_piece *first =
        (GLOBAL column_piece *)(totals + 1) + (pieces ? atomic_add(&totals->pieces, pieces) : 0);
    for (int done = 0; done < pieces * PIECE_QUERIES; done += PIECE_QUERIES) {
        column_piece piece = {column % shape.key_blocks, start + done, place + done,
                              min(count - done, PIECE_QUERIES)};
        first[done / PIECE_QUERIES] = piece;
    }
}

// Work-groups take the matrices in turn, which spreads the atomics further.
KERNEL(HELPER_THREADS)
attention_transpose(const transpose_arguments shape, GLOBAL const int *document_starts,
                    GLOBAL int *words) {
    int matrix = group_id() % shape.matrices, entries = shape.rows.lines * shape.width;
    int own = group_id() / shape.matrices * HELPER_THREADS + local_id();
    if (shape.phase == PHASE_PLACE) {
        if (own < shape.columns.lines)
            place_column(shape, words, matrix, own);
        return;
    }
    if (shape.phase == PHASE_COUNT && own == 0)
        totals_of(shape, words, matrix)->entries = totals_of(shape, words, matrix)->pieces = 0;
    if (own >= entries)
        return;
    int entry = matrix * entries + own, row = own / shape.width;
    if (entry >= words[shape.rows.ends_at + matrix * shape.rows.lines + row])
        return;
    int line = matrix * shape.columns.lines + words[shape.rows.positions_at + entry];
    if (shape.documents) {
        int document =
            last_at_most(document_starts + shape.documents_origin, shape.documents + 1, row);
        if (document == shape.documents)
            return;
        line += document * shape.key_blocks;
    }
    if (shape.phase == PHASE_COUNT) {
        words[shape.places_at + entry] = atomic_add(counter_of(shape, words, line), 1);
        return;
    }
    int place = words[shape.columns.starts_at + line] + words[shape.places_at + entry];
    words[shape.unsorted_at + place] = row;
    words[shape.places_at + entry] = place - matrix * entries;
}
