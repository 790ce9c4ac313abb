// Which tokens of the other side a token, or a tile of them, may meet: the layout, causality, the
// window, lengths and documents. Everything here is a pure function, so threads need not
// communicate.
#ifndef ATTENTION_REACH_H
#define ATTENTION_REACH_H

#include "kernels/attention/operands.h"
#include "kernels/common/dialect.h"

#define LOG2_E 1.44269504f
#define LN_2 0.693147181f

FUNCTION int clamp_between(int value, int least, int most) {
    return max(least, min(value, most));
}

FUNCTION int entry_of(slice_map map, int slice) {
    return map.count == 1 ? 0 : (int)((u32)slice / (u32)map.divisor % (u32)map.count);
}

// Of token 0 of a slice, in a tensor that has `heads`.
FUNCTION i64 slice_offset(attention_view view, int heads, int slice) {
    return view.origin + (u32)slice / (u32)heads * view.batch + (u32)slice % (u32)heads * view.head;
}

typedef struct work_item {
    int slice, first_token, split, part;
} work_item;

FUNCTION work_item find_item(attention_arguments shape, GLOBAL const int *schedule, int index) {
    u32 whole = (u32)index / (u32)shape.parts;
    GLOBAL const int *tile = schedule + shape.tiles_at + whole / (u32)shape.splits * 2;
    work_item item = {tile[0], tile[1], (int)(whole % (u32)shape.splits),
                      (int)((u32)index % (u32)shape.parts)};
    return item;
}

FUNCTION float sink_of(attention_arguments shape, GLOBAL const float *sinks, int slice, int row) {
    int entry = entry_of(shape.sinks_map, shape.packed ? slice * shape.queries + row : slice);
    return sinks[shape.sinks_origin + entry * shape.sinks_stride];
}

// A slice's tokens, as one pass sees them.
typedef struct sequence {
    bool owns_keys;
    GLOBAL const int *own_starts, *other_starts; // Of documents.
    int own_count, other_count;                  // The tokens before the padding.
    int own_rows; // The rows before the padding, which differ from the tokens if packed.
} sequence;

FUNCTION GLOBAL const int *bounds_row(attention_bounds bounds, GLOBAL const int *memory,
                                      int slice) {
    if (bounds.map.count == 0)
        return memory;
    return memory + bounds.origin + entry_of(bounds.map, slice) * bounds.stride;
}

FUNCTION sequence open_sequence(attention_arguments shape, GLOBAL const int *query_bounds,
                                GLOBAL const int *key_bounds, int slice, bool owns_keys) {
    query_bounds = bounds_row(shape.query_bounds, query_bounds, slice);
    key_bounds = bounds_row(shape.key_bounds, key_bounds, slice);
    int queries = shape.packed ? 1 : shape.queries, keys = shape.keys;
    if (shape.query_bounds.map.count)
        queries = clamp_between(query_bounds[shape.documents], 0, queries);
    if (shape.key_bounds.map.count)
        keys = clamp_between(key_bounds[shape.documents], 0, keys);
    sequence tokens = {owns_keys,
                       owns_keys ? key_bounds : query_bounds,
                       owns_keys ? query_bounds : key_bounds,
                       owns_keys ? keys : queries,
                       owns_keys ? queries : keys,
                       owns_keys      ? keys
                       : shape.packed ? queries * shape.queries
                                      : queries};
    return tokens;
}

// A row's reach: it meets the tokens from `first` up to `end`, and an extra range that comes from
// sink tokens.
typedef struct reach {
    int first, end, extra_first, extra_end;
    int own_start, other_end; // Of its document.
} reach;

FUNCTION bool reaches(reach r, int token) {
    return (token >= r.first && token < r.end) || (token >= r.extra_first && token < r.extra_end);
}

// Empty for padding. Neither `first` nor `end` ever falls from one row to the next.
FUNCTION reach reach_of(attention_arguments shape, sequence tokens, int row) {
    reach r = {0, 0, 0, 0, 0, 0};
    if (row >= tokens.own_rows)
        return r;
    int token = shape.packed ? 0 : row;
    int own_end = tokens.own_count, start = 0, end = tokens.other_count;
    if (shape.documents) {
        int low = 0, high = shape.documents;
        while (high - low > 1) {
            int middle = low + (high - low) / 2;
            if (tokens.own_starts[middle] <= token)
                low = middle;
            else
                high = middle;
        }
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
// power of two of tokens, and at most a block.
typedef struct walk {
    GLOBAL const int *positions; // Of the blocks in the tile's row of the layout, if there is one.
    int granule_shift, count;
    // Granules are numbered along that row. The walk has two stretches of them.
    int extra_first, extra_count, first;
    // Every row of the tile that is not padding meets all of these tokens.
    int whole_first, whole_end;
} walk;

// How many of the row's granules lie before granule `granule` of the whole sequence.
FUNCTION int granules_before(attention_arguments shape, walk path, int blocks, int granule) {
    if (shape.layout_map.count == 0 || granule == 0)
        return granule;
    int shift = shape.block_shift - path.granule_shift, block = granule >> shift;
    int low = 0, high = blocks;
    // Most rows end before the limit, which then takes no search.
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

// For the `rows` rows from `first_row`, which lie within one block. `slice` is of the queries.
FUNCTION walk open_walk(attention_arguments shape, GLOBAL const int *schedule, sequence tokens,
                        int slice, int first_row, int rows, int granule_shift) {
    walk path = {schedule, granule_shift, 0, 0, 0, 0, 0, 0};
    int blocks = 0, round_up = (1 << granule_shift) - 1;
    if (first_row >= tokens.own_rows)
        return path;
    if (shape.layout_map.count) {
        GLOBAL const int *offsets = schedule + shape.offsets_at +
                                    entry_of(shape.layout_map, slice) * shape.own_blocks +
                                    (shape.packed ? 0 : first_row >> shape.block_shift);
        path.positions = schedule + shape.positions_at + offsets[0];
        blocks = offsets[1] - offsets[0];
    }
    reach top = reach_of(shape, tokens, first_row);
    reach bottom = reach_of(shape, tokens, min(first_row + rows, tokens.own_rows) - 1);
    path.whole_first = bottom.first;
    path.whole_end = top.end;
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
    int shift = shape.block_shift - path.granule_shift;
    return (path.positions[granule >> shift] << shape.block_shift) +
           ((granule & ((1 << shift) - 1)) << path.granule_shift);
}

// Whether that granule is a partial one, whose pairs need a check of each row's reach.
FUNCTION bool needs_mask(walk path, int token) {
    return token < path.whole_first || token + (1 << path.granule_shift) > path.whole_end;
}

// Where split `split` starts, among `count` steps.
FUNCTION int split_start(attention_arguments shape, int count, int split) {
    u32 splits = (u32)shape.splits;
    return (int)((u32)count / splits * split + min((u32)count % splits, (u32)split));
}

#endif
