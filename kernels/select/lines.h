// Where a line belongs, and which columns it may choose.
#ifndef SELECT_LINES_H
#define SELECT_LINES_H

#include "kernels/common/dialect.h"
#include "kernels/select/arguments.h"

typedef struct line_place {
    i32 batch, head, block;
} line_place;

// The work-group's slice within the part, and its number among that slice's work-groups.
FUNCTION i32 own_slice(select_part part) {
    return (i32)((u32)group_id() / (u32)part.groups);
}

FUNCTION i32 own_group(select_part part) {
    return (i32)((u32)group_id() % (u32)part.groups);
}

// Of a line of the work-group's slice, counted within the part.
FUNCTION line_place place_of(select_part part, i32 line) {
    u32 slice = part.first_slice + own_slice(part), number = part.first_line + line;
    line_place at;
    at.batch = slice / (u32)part.key_heads;
    at.head = slice % (u32)part.key_heads * part.members + number % (u32)part.members;
    at.block = number / (u32)part.members;
    return at;
}

FUNCTION i64 locate(select_view view, i32 batch, i32 head, i32 row) {
    return view.offset + batch * view.strides[0] + head * view.strides[1] + row * view.strides[2];
}

typedef struct token_range {
    i32 first, end;
} token_range;

// `lengths` may be NULL.
FUNCTION token_range valid_tokens(select_side side, GLOBAL const u8 *lengths, i32 batch) {
    token_range valid = {0, side.tokens};
    if (!lengths)
        return valid;
    GLOBAL const i32 *row =
        (GLOBAL const i32 *)(lengths + side.lengths_offset + batch * side.lengths_stride);
    valid.end = max(0, min(row[side.has_first], side.tokens));
    valid.first = side.has_first ? max(0, min(row[0], valid.end)) : 0;
    return valid;
}

// The candidates are `count` columns after the `skipped` ones, which hold padding alone. Ranks and
// `first_local` count from there.
typedef struct candidates {
    i32 count, first_local, skipped, unused;
} candidates;

FUNCTION candidates candidates_of(choice_task task, GLOBAL const u8 *lengths, i32 line) {
    line_place at = place_of(task.part, line);
    token_range valid = valid_tokens(task.keys, lengths, at.batch);
    i32 shift = task.keys.block_shift, skipped = valid.first >> shift;
    i32 keys = valid.end - (skipped << shift), padding = valid.first - (skipped << shift);
    i32 first = at.block << task.queries.block_shift;
    i32 queries = min(1 << task.queries.block_shift, task.queries.tokens - first);
    i32 own_key = first - task.queries.tokens + keys;
    i32 end = task.causal ? max(own_key + queries, 0) : keys;
    candidates found = {end > padding ? (end + (1 << shift) - 1) >> shift : 0, 0, skipped, 0};
    found.first_local = found.count - task.locals;
    if (!task.causal)
        found.first_local =
            min(found.first_local, (max(own_key + queries / 2, 0) >> shift) - task.locals / 2);
    found.first_local = max(found.first_local, 0);
    return found;
}

#endif
