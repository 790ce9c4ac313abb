// Which tokens of the other side a token, or a tile of them, may meet: the layout or selection,
// causality, the window, lengths and documents. Everything here is a pure function, so threads need
// not communicate.
#ifndef ATTENTION_REACH_H
#define ATTENTION_REACH_H

#include "kernels/attention/sequence.h"

// A row's reach: it meets the tokens from `first` up to `end`, and an extra range that comes from
// sink tokens.
typedef struct reach {
    int first, end, extra_first, extra_end;
    int own_start, other_end; // Of its document.
} reach;

FUNCTION bool reaches(reach r, int token) {
    return (token >= r.first && token < r.end) || (token >= r.extra_first && token < r.extra_end);
}

// Empty for padding. Neither `first` nor `end` ever falls from one valid row to the next.
FUNCTION reach reach_of(attention_arguments shape, sequence tokens, int row) {
    reach r = {0, 0, 0, 0, 0, 0};
    if (row >= tokens.own_rows)
        return r;
    int token = (int)((u32)row / pack_of(shape));
    int own_end = tokens.own_count, start = 0, end = tokens.other_count;
    if (HAS_FIRST_TOKENS) {
        if (token < tokens.own_first)
            return r;
        r.own_start = tokens.own_first;
        start = tokens.other_first;
    }
    if (shape.documents && !is_paged(shape)) {
        int low = last_at_most(tokens.own_starts, shape.documents, token), high = low + 1;
        r.own_start = low ? clamp_between(tokens.own_starts[low], 0, token) : 0;
        own_end = clamp_between(tokens.own_starts[high], token + 1, own_end);
        end = clamp_between(tokens.other_starts[high], 0, end);
        start = low ? clamp_between(tokens.other_starts[low], 0, end) : 0;
    }
    // The other side's token at distance 0, which may lie before its document.
    i64 level = (i64)token - own_end + end;
    i64 first = shape.window ? level - shape.window + 1 : start;
    i64 last = shape.window ? level + shape.window - 1 : end;
    if (shape.causal && tokens.owns_keys)
        first = level;
    else if (shape.causal)
        last = level;
    r.first = (int)max((i64)start, min(first, (i64)end));
    r.end = (int)max((i64)start, min(last + 1, (i64)end));
    r.other_end = end;
    if (!tokens.owns_keys) {
        r.extra_first = start;
        r.extra_end = start + min(shape.sink_tokens, r.first - start);
    } else if (token - r.own_start < shape.sink_tokens) {
        r.extra_first = r.end;
        r.extra_end = end;
    }
    return r;
}

// A walk: the granules of the other side that a tile may meet, in ascending order. A granule is a
// power of two of tokens, and at most a block or a page.
typedef struct walk {
    GLOBAL const int *positions; // Of the blocks in the tile's list, if there is one.
    int granule_shift, count;
    // Granules are numbered along that list. The walk has two stretches of them.
    int extra_first, extra_count, first;
    // Every row of the tile meets all of these tokens, but for the padding at its end.
    int whole_first, whole_end;
} walk;

// How many of the list's granules lie before granule `granule` of the whole sequence.
FUNCTION int granules_before(attention_arguments shape, walk path, int blocks, int granule) {
    if (shape.layout_map.count == 0 || granule == 0)
        return granule;
    int shift = shape.other_shift - path.granule_shift, block = granule >> shift;
    int low = 0, high = blocks;
    // Most lists end before the limit, which then takes no search.
    if (blocks > 0 && path.positions[blocks - 1] < block)
        low = blocks;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (path.positions[middle] < block)
            low = middle + 1;
        else
            high = middle;
    }
    bool within = low < blocks && path.positions[low] == block;
    return (low << shift) + (within ? granule - (block << shift) : 0);
}

// The blocks that a row's own block may meet.
typedef struct block_list {
    GLOBAL const int *positions;
    i64 count;
} block_list;

// `slice` is of the queries.
FUNCTION block_list list_of(attention_arguments shape, tables t, int slice, int row) {
    GLOBAL const int *words =
        HAS_SELECTION && shape.selected ? (GLOBAL const int *)t.scratch : t.schedule;
    int line = entry_of(shape.layout_map, slice) * shape.own_blocks +
               (int)((u32)row / pack_of(shape) >> shape.own_shift);
    int start = words[shape.starts_at + line];
    block_list list = {words + shape.positions_at + start, words[shape.ends_at + line] - start};
    return list;
}

// For the `rows` rows from `first_row`, which lie within one block. `slice` is of the queries.
FUNCTION walk open_walk(attention_arguments shape, tables t, sequence tokens, int slice,
                        int first_row, int rows, int granule_shift) {
    walk path = {t.schedule, granule_shift, 0, 0, 0, 0, 0, 0};
    int blocks = 0, round_up = (1 << granule_shift) - 1;
    int top_row =
        HAS_FIRST_TOKENS ? max(first_row, tokens.own_first * (int)pack_of(shape)) : first_row;
    if (top_row >= tokens.own_rows || (HAS_FIRST_TOKENS && top_row - first_row >= rows))
        return path;
    if (shape.layout_map.count) {
        block_list list = list_of(shape, t, slice, first_row);
        path.positions = list.positions;
        blocks = (int)list.count;
    }
    reach top = reach_of(shape, tokens, top_row);
    reach bottom = reach_of(shape, tokens, min(first_row + rows, tokens.own_rows) - 1);
    path.whole_first = bottom.first;
    path.whole_end = top_row > first_row ? 0 : top.end;
    bool has_sink_keys =
        tokens.owns_keys && shape.sink_tokens && first_row - bottom.own_start < shape.sink_tokens;
    int end = has_sink_keys ? bottom.other_end : bottom.end;
    if (top.first < end) {
        path.first = granules_before(shape, path, blocks, top.first >> granule_shift);
        path.count =
            granules_before(shape, path, blocks, (end + round_up) >> granule_shift) - path.first;
    }
    if (!tokens.owns_keys && top.extra_first < top.extra_end) {
        int extra_end =
            granules_before(shape, path, blocks, (top.extra_end + round_up) >> granule_shift);
        path.extra_first = granules_before(shape, path, blocks, top.extra_first >> granule_shift);
        path.extra_count = (path.count ? min(extra_end, path.first) : extra_end) - path.extra_first;
        path.count += path.extra_count;
    }
    return path;
}

// The first token of granule `index`, which is below `count`.
FUNCTION int walk_token(attention_arguments shape, walk path, int index) {
    int granule =
        index + (index < path.extra_count ? path.extra_first : path.first - path.extra_count);
    if (shape.layout_map.count == 0)
        return granule << path.granule_shift;
    int shift = shape.other_shift - path.granule_shift;
    return (path.positions[granule >> shift] << shape.other_shift) +
           ((granule & ((1 << shift) - 1)) << path.granule_shift);
}

// Whether that granule is a partial one, whose pairs need a check of each row's reach.
FUNCTION bool needs_mask(walk path, int token) {
    return token < path.whole_first || token + (1 << path.granule_shift) > path.whole_end;
}

#endif
