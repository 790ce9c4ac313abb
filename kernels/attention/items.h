// The work items of a pass: see arguments.h.
#ifndef ATTENTION_ITEMS_H
#define ATTENTION_ITEMS_H

#include "kernels/attention/sequence.h"

// This needs the integer types of the above.
#include "kernels/attention/selection/arguments.h"

typedef struct work_item {
    int slice, first_token, split, part;
    int splits; // 0 if there is no such item.
    int slot;   // Of scratch, for a split of PASS_GRAD_KV. Otherwise -1.
} work_item;

FUNCTION bool is_void(work_item item) {
    return (HAS_SELECTION || HAS_PAGES) && item.splits == 0;
}

FUNCTION bool has_slot(work_item item) {
    return HAS_SELECTION && item.slot >= 0;
}

// NULL if there is none.
FUNCTION GLOBAL tile_order *order_of(attention_arguments shape, GLOBAL u8 *scratch) {
    return HAS_SELECTION && shape.order_at ? (GLOBAL tile_order *)(scratch + shape.order_at)
                                           : (GLOBAL tile_order *)0;
}

FUNCTION GLOBAL early_piece *early_pieces(GLOBAL tile_order *order) {
    return (GLOBAL early_piece *)((GLOBAL int *)(order + 1) + order->tiles);
}

// All later ones are void.
FUNCTION int item_count(attention_arguments shape, tables t) {
    GLOBAL tile_order *order = order_of(shape, t.scratch);
    return order ? (order->pieces + order->tiles) * shape.parts : shape.items;
}

// The first row of a document, or with one more than there are, the end of all rows.
FUNCTION int document_row(attention_arguments shape, GLOBAL const int *starts, int document) {
    int pack = (int)pack_of(shape);
    if (document > shape.documents)
        return shape.queries;
    return document ? clamp_between(starts[document], 0, shape.queries / pack) * pack : 0;
}

// The host does not know where the documents of varlen queries start, so it schedules one more tile
// for each. Document d then takes the tiles from d + its first row / height, which are enough.
FUNCTION work_item place_in_document(attention_arguments shape, tables t, work_item item) {
    GLOBAL const int *starts = bounds_row(shape.query_bounds, t.query_bounds, item.slice);
    int height = shape.height, tile = item.first_token / height, low = 0;
    for (int high = shape.documents + 1; high - low > 1;) {
        int middle = low + (high - low) / 2;
        if (middle + document_row(shape, starts, middle) / height <= tile)
            low = middle;
        else
            high = middle;
    }
    int start = document_row(shape, starts, low), aligned = (tile - low) * height;
    item.first_token = shape.layout_map.count ? max(start, aligned) : aligned + start % height;
    if (item.first_token >= document_row(shape, starts, low + 1))
        item.splits = 0;
    return item;
}

FUNCTION work_item find_item(attention_arguments shape, tables t, int index) {
    u32 whole = (u32)index / (u32)shape.parts;
    int tile = (int)(whole / (u32)shape.splits);
    work_item item = {
        0, 0, (int)(whole % (u32)shape.splits), (int)((u32)index % (u32)shape.parts), shape.splits,
        -1};
    GLOBAL tile_order *order = order_of(shape, t.scratch);
    if (order && tile < order->pieces) {
        early_piece piece = early_pieces(order)[tile];
        tile = piece.tile;
        item.split = piece.split;
        item.splits = piece.splits;
        item.slot = piece.slot;
    } else if (order) {
        // Without a branch, the schedule is read while the flag is.
        int late = tile - order->pieces;
        tile = min(late, order->tiles - 1);
        item.splits = ((GLOBAL const int *)(order + 1))[tile] == 0 && tile == late;
    }
    item.slice = t.schedule[2 * tile];
    item.first_token = t.schedule[2 * tile + 1];
    return is_varlen(shape) ? place_in_document(shape, t, item) : item;
}

// Where split `split` starts, among `count` steps.
FUNCTION int split_start(work_item item, int count, int split) {
    u32 splits = (u32)item.splits;
    return (int)((u32)count / splits * split + min((u32)count % splits, (u32)split));
}

#endif
