// The work items of a pass that gathers. Where each token has a list of its own, neighbouring
// tokens share few keys. So a work-group keeps one key block in local memory instead, and the
// queries that chose it pass by. Each leaves a partial row in scratch, rounded to the dtype, and
// combine.cl joins those. A row must not depend on its neighbours, whose order is not fixed.
// A page that is none reads as zeros, since only combine.cl knows whether it is used.
//
// A slice has room for `items` pieces, which `order_at` leads to. `positions_at` is that of the
// columns' unsorted lists.
#ifndef ATTENTION_SELECTION_PIECES_H
#define ATTENTION_SELECTION_PIECES_H

#include "kernels/attention/items.h"

typedef struct gathered_piece {
    GLOBAL const int *tokens;
    i64 partial_row; // That of its first query. The others follow.
    int slice, first_key;
    int some_token; // It says which sequence all of them are in.
    int count;      // 0 if the work-group has none.
} gathered_piece;

FUNCTION gathered_piece find_piece(attention_arguments shape, gather_round slices,
                                   GLOBAL const u8 *scratch) {
    int turn = group_id() / shape.items, index = group_id() % shape.items;
    gathered_piece found = {0, 0, slices.first_slice + turn, 0, 0, 0};
    GLOBAL const column_totals *totals =
        (GLOBAL const column_totals *)(scratch + shape.order_at) +
        entry_of(shape.layout_map, found.slice) * (1 + shape.items);
    if (index >= totals->pieces)
        return found;
    column_piece piece = ((GLOBAL const column_piece *)(totals + 1))[index];
    found.tokens = (GLOBAL const int *)scratch + shape.positions_at + piece.first;
    found.partial_row = (i64)turn * shape.queries * slices.width + piece.place;
    found.first_key = piece.column << shape.other_shift;
    found.some_token = is_varlen(shape) ? found.tokens[0] : 0;
    found.count = piece.count;
    return found;
}

// Of 16 bytes, to which a partial row is padded.
FUNCTION u32 partial_units(int features) {
    return ((u32)features + 7) / 8;
}

#endif
