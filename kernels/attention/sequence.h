// A slice's tokens: how many are real, and where their rows lie in memory.
//
// Options, each 0 if left out. What is compiled in may still be absent at run time.
//   HAS_SELECTION, HAS_KEY_COUNTS, HAS_PAGES  Compile each in.
//   HAS_FIRST_TOKENS                          The same for padding before the valid tokens.
//   PACKED                                    A tile may pack heads, or have fewer rows than it
//                                             could hold.
#ifndef ATTENTION_SEQUENCE_H
#define ATTENTION_SEQUENCE_H

#include "kernels/common/dialect.h"

// This needs the dialect's integer types.
#include "kernels/attention/operands.h"

#ifndef HAS_SELECTION
#define HAS_SELECTION 0
#endif
#ifndef HAS_KEY_COUNTS
#define HAS_KEY_COUNTS 0
#endif
#ifndef HAS_PAGES
#define HAS_PAGES 0
#endif
#ifndef HAS_FIRST_TOKENS
#define HAS_FIRST_TOKENS 0
#endif
#ifndef PACKED
#define PACKED 0
#endif

// The operands that say which tokens meet.
typedef struct tables {
    GLOBAL const int *schedule, *query_bounds, *key_bounds, *page_table;
    GLOBAL u8 *scratch;
} tables;

// For use in a kernel that has ATTENTION_PARAMETERS.
#define OPEN_TABLES \
    { schedule, query_bounds, key_bounds, page_table, scratch }

FUNCTION int clamp_between(int value, int least, int most) {
    return max(least, min(value, most));
}

FUNCTION int entry_of(slice_map map, int slice) {
    return map.count == 1 ? 0 : (int)((u32)slice / (u32)map.divisor % (u32)map.count);
}

FUNCTION u32 pack_of(attention_arguments shape) {
    return PACKED ? shape.pack : 1;
}

FUNCTION bool is_paged(attention_arguments shape) {
    return HAS_PAGES && shape.pages.map.count;
}

// Whether each document of the queries has a sequence of pages to itself.
FUNCTION bool is_varlen(attention_arguments shape) {
    return is_paged(shape) && shape.documents;
}

// Of token 0 of a slice, in a tensor that has `heads`.
FUNCTION i64 slice_offset(attention_view view, int heads, int slice) {
    return view.origin + (u32)slice / (u32)heads * view.batch + (u32)slice % (u32)heads * view.head;
}

// The same for a tensor whose heads may be packed.
FUNCTION i64 packed_offset(attention_view view, int heads, int slice, u32 pack) {
    view.head *= pack;
    return slice_offset(view, heads, slice);
}

// From there.
FUNCTION i64 row_offset(attention_view view, int row, u32 pack) {
    return PACKED ? (u32)row / pack * view.token + (u32)row % pack * view.head : row * view.token;
}

// Of k or v for a slice of the queries. With pages, that is within page 0.
FUNCTION i64 keys_offset(attention_arguments shape, attention_view view, int slice) {
    view.batch = is_paged(shape) ? 0 : view.batch;
    return slice_offset(view, (int)((u32)shape.heads / (u32)shape.group),
                        (int)((u32)slice / (u32)shape.group));
}

FUNCTION GLOBAL const int *bounds_row(attention_bounds bounds, GLOBAL const int *memory,
                                      int slice) {
    if (bounds.map.count == 0)
        return memory;
    return memory + bounds.origin + entry_of(bounds.map, slice) * bounds.stride;
}

// The index of the last of `count` ascending values that is at most `limit`, or else 0.
FUNCTION int last_at_most(GLOBAL const int *values, int count, int limit) {
    int low = 0;
    for (int high = count; high - low > 1;) {
        int middle = low + (high - low) / 2;
        if (values[middle] <= limit)
            low = middle;
        else
            high = middle;
    }
    return low;
}

// As one tile of a pass sees them.
typedef struct sequence {
    GLOBAL const int *own_starts, *other_starts; // Of documents.
    GLOBAL const int *pages, *key_ends;
    int owns_keys;
    int page_row;
    int own_count, other_count; // The tokens before the padding.
    int own_rows;               // The tile's rows are padding from here on,
    int stored_rows;            // and from here on they are not the tile's to write.
    int own_first, other_first; // The first valid tokens.
} sequence;

// `row` is one of the tile's, and `slice` is of the queries.
FUNCTION sequence open_sequence(attention_arguments shape, tables t, int slice, int row,
                                bool owns_keys) {
    int pack = (int)pack_of(shape), queries = (int)((u32)shape.queries / (u32)pack);
    int keys = shape.keys, stored = owns_keys ? shape.keys : shape.queries;
    GLOBAL const int *query_bounds = bounds_row(shape.query_bounds, t.query_bounds, slice);
    if (is_varlen(shape)) {
        // The padding after the last document counts as one more.
        slice = last_at_most(query_bounds, shape.documents + 1, row / pack);
        bool is_padding = slice == shape.documents;
        queries = is_padding ? 0 : clamp_between(query_bounds[slice + 1], 0, queries);
        stored = is_padding ? stored : queries * pack;
        // Such a tile may begin within a query block, and must not pass its end.
        if (shape.layout_map.count)
            stored = min(stored - row, shape.height - row % shape.height) + row;
    } else if (shape.query_bounds.map.count) {
        queries = clamp_between(query_bounds[shape.documents], 0, queries);
    }
    GLOBAL const int *key_bounds = bounds_row(shape.key_bounds, t.key_bounds, slice);
    if (shape.key_bounds.map.count)
        keys = clamp_between(key_bounds[is_paged(shape) ? 0 : shape.documents], 0, keys);
    sequence tokens = {owns_keys ? key_bounds : query_bounds,
                       owns_keys ? query_bounds : key_bounds,
                       bounds_row(shape.pages, t.page_table, slice),
                       (GLOBAL const int *)t.scratch + shape.key_ends_at,
                       owns_keys,
                       is_paged(shape) ? entry_of(shape.pages.map, slice) : 0,
                       owns_keys ? keys : queries,
                       owns_keys ? queries : keys,
                       owns_keys ? keys : queries * pack,
                       stored};
    if (HAS_FIRST_TOKENS) {
        int query =
            shape.first_tokens & FIRST_QUERY ? clamp_between(query_bounds[-1], 0, queries) : 0;
        int key = shape.first_tokens & FIRST_KEY ? clamp_between(key_bounds[-1], 0, keys) : 0;
        tokens.own_first = owns_keys ? key : query;
        tokens.other_first = owns_keys ? query : key;
    }
    if (is_varlen(shape))
        tokens.own_rows = min(tokens.own_rows, stored);
    if (HAS_KEY_COUNTS && shape.key_ends_at && owns_keys)
        tokens.own_rows = min(keys, tokens.key_ends[row >> shape.own_shift]);
    return tokens;
}

// Where the other side's padding begins, as far as the block of `token` is concerned.
FUNCTION int other_end_near(attention_arguments shape, sequence tokens, int token) {
    if (!HAS_KEY_COUNTS || !shape.key_ends_at || tokens.owns_keys || token >= tokens.other_count)
        return tokens.other_count;
    return min(tokens.other_count, tokens.key_ends[token >> shape.other_shift]);
}

// Of a key that is no padding, or -1 if its entry is no page.
FUNCTION int find_page(attention_arguments shape, sequence tokens, int key) {
    int page = tokens.pages[key >> shape.page_shift];
    return (u32)page < (u32)shape.page_count ? page : -1;
}

// The page of a key that a tile is about to meet. An entry that is no page gives page 0, and is
// noted for bounds_check.cl.
FUNCTION int use_page(attention_arguments shape, tables t, sequence tokens, int key) {
    int page = is_paged(shape) && key < tokens.other_count ? find_page(shape, tokens, key) : 0;
    if (page >= 0)
        return page;
    int column = key >> shape.page_shift;
    atomic_max((GLOBAL int *)(t.scratch + shape.alarm_at) + ALARM_WORDS + tokens.page_row,
               column + 1);
    return 0;
}

#endif
