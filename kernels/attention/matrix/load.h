// Brings the tokens of both sides into local memory.
//
// The walk is taken in "legs" of at most LISTED granules. The work-group lists a leg's granules in
// local memory beforehand, so that a step follows no pointers, and the walk's state takes no
// registers from the sums.
#ifndef ATTENTION_MATRIX_LOAD_H
#define ATTENTION_MATRIX_LOAD_H

#include "kernels/attention/matrix/shape.h"

// One slice of an input, as this thread reads it.
typedef struct source {
    GLOBAL const u8 *memory;
    i64 start, token_bytes, feature_bytes;
    int features;
} source;

// The threads that copy one row's span, 16 bytes each.
FUNCTION u32 row_threads(int features) {
    return (u32)row_panel(16, features).span / 8;
}

// `slice` is of the queries.
FUNCTION source open_source(const job *work, bool of_keys, bool first, int slice) {
    attention_arguments shape = work->shape;
    attention_view view = of_keys ? first ? shape.k : shape.v : first ? shape.q : shape.grad_o;
    GLOBAL const u8 *memory = of_keys ? first ? work->k : work->v : first ? work->q : work->grad_o;
    u32 group = of_keys ? (u32)shape.group : 1, threads = row_threads(features_of(first));
    i64 start = slice_offset(view, (int)((u32)shape.heads / group), (int)((u32)slice / group));
    if (ALIGNED)
        start += own_id() / threads * view.token + own_id() % threads * 8;
    source from = {memory, (i64)opaque_wide((u64)start * 2), view.token * 2, view.feature * 2,
                   features_of(first)};
    return from;
}

FUNCTION void copy_elements(source from, int token, int end, int rows, LOCAL u8 *target, panel p,
                            int first_row) {
    NO_UNROLL
    for (u32 index = own_id(); index < rows * p.depth; index += THREADS) {
        int row = (int)(index / p.depth), feature = (int)(index % p.depth);
        u16 bits = 0;
        if (token + row < end && feature < from.features)
            bits =
                *(GLOBAL const u16 *)(from.memory + from.start + (token + row) * from.token_bytes +
                                      feature * from.feature_bytes);
        *(LOCAL u16 *)(target + panel_offset(p, first_row + row, feature)) = bits;
    }
}

// Starts to copy `rows` tokens to the rows from `first_row` of the panel at `at` in the pool. Those
// from `end` on become zeros, since a weight of 0 would not cancel a NaN in the padding.
FUNCTION void copy_rows(const job *work, source from, int token, int end, int rows, int at, panel p,
                        int first_row) {
    if (!ALIGNED) {
        copy_elements(from, token, end, rows, work->pool + at, p, first_row);
        return;
    }
    const int threads = (int)row_threads(from.features), sweep = THREADS / threads;
    int row = (int)(own_id() / threads), feature = (int)(own_id() % threads * 8);
    if (sweep > rows && row >= rows)
        return;
    int offset = (int)opaque((u32)(at + panel_offset(p, row, feature))), left = end - token - row;
    u32 stride = (u32)from.token_bytes;
    GLOBAL const u8 *first = from.memory + from.start + (u64)(u32)token * stride;
    UNROLL
    for (int r = 0; r < rows; r += sweep) {
        UNROLL
        for (int f = 0; f < p.depth; f += p.span)
            start_copy_if(work->pool + panel_beyond(p, offset, first_row + r, f),
                          first + (u64)r * stride + f * 2,
                          r < left && (f + p.span <= from.features || feature < from.features - f));
    }
}

FUNCTION int first_slice(const job *work) {
    return work->item.slice * (OWNS_KEYS ? work->shape.group : 1);
}

FUNCTION void copy_own(const job *work, bool first) {
    copy_rows(work, open_source(work, OWNS_KEYS, first, first_slice(work)), work->item.first_token,
              own_extent(work), HEIGHT, first ? OWN_FIRST_AT : OWN_AT,
              row_panel(HEIGHT, features_of(first)), 0);
}

FUNCTION GLOBAL const float2 *statistics_of(const job *work, int slice) {
    return statistics_at(work->shape, work->scratch, slice, 0);
}

// Where the next leg starts: the head of the head group, and the step of that head's walk.
typedef struct cursor {
    int head, step;
} cursor;

// What the work-group needs again after a leg. It waits in local memory, and so in no register.
typedef struct bookmark {
    work_item item;
    cursor next;
} bookmark;

FUNCTION LOCAL bookmark *bookmark_of(const job *work) {
    return (LOCAL bookmark *)(work->pool + BOOKMARK_AT);
}

typedef struct leg {
    source first, second;
    GLOBAL const float2 *statistics;
    int steps, other_count;
} leg;

FUNCTION void list_granule(const job *work, walk path, int index, bool always_masked, int place) {
    int token = index < path.count ? walk_token(work->shape, path, index) : NO_TOKEN;
    pair_blocks blocks = {{0, false}, {0, false}, {0, false}};
    if (HAS_PAIR_BLOCKS && token != NO_TOKEN)
        blocks = find_pair_blocks(work->scoring, OWNS_KEYS ? token : work->item.first_token,
                                  OWNS_KEYS ? work->item.first_token : token);
    if (HAS_PAIR_BLOCKS)
        ((LOCAL pair_blocks *)(work->pool + PAIR_BLOCKS_AT))[place] = blocks;
    bool masked = always_masked || needs_mask(path, token) || blocks.mask.present;
    ((LOCAL int *)work->pool)[place] = token + (masked ? NEEDS_MASK : 0);
}

// Lists the leg that starts `at`, and leaves a bookmark for the next.
FUNCTION leg list_leg(job *work, cursor at) {
    attention_arguments shape = work->shape;
    int slice = first_slice(work) + (OWNS_KEYS ? at.head : 0), first_token = work->item.first_token;
    work->scoring.slice = slice;
    sequence tokens = sequence_of(work, slice);
    walk path = open_walk(shape, work->schedule, tokens, slice, first_token, HEIGHT, GRANULE_SHIFT);
    int begin = at.step, end = (path.count + SEGMENTS - 1) / SEGMENTS;
    if (PASS == PASS_FORWARD && shape.splits > 1) {
        begin += split_start(shape, end, work->item.split);
        end = split_start(shape, end, work->item.split + 1);
    }
    // An empty walk takes one step without tokens, so that no barrier depends on a condition.
    int steps = clamp_between(end - begin, 1, LISTED / SEGMENTS);
    path.count = min(path.count, end * SEGMENTS);
    bool ends_head = begin + steps >= end;
    bookmark mark = {work->item, {at.head + ends_head, ends_head ? 0 : at.step + steps}};
    if (local_id() == 0)
        *bookmark_of(work) = mark;

    // Own rows that are padding hold whatever the tensor does. The forward just drops their sums.
    bool always_masked = PASS != PASS_FORWARD && first_token + HEIGHT > tokens.own_rows;
    NO_UNROLL
    for (int i = local_id(); i < steps * SEGMENTS; i += THREADS)
        list_granule(work, path, begin * SEGMENTS + i, always_masked, i);
    NO_UNROLL
    for (int row = local_id(); row < HEIGHT; row += THREADS) {
        reach r = reach_of(shape, tokens, first_token + row);
        ((LOCAL int4 *)(work->pool + REACHES_AT))[row] =
            make_int4(r.first, r.end, r.extra_first, r.extra_end);
    }
    leg listed = {open_source(work, !OWNS_KEYS, true, slice),
                  open_source(work, !OWNS_KEYS, false, slice), statistics_of(work, slice), steps,
                  tokens.other_count};
    return listed;
}

FUNCTION step_data find_step(const job *work, int index, int stage) {
    step_data found = {work->pool + RING_AT + stage * STAGE_BYTES,
                       (LOCAL const int *)work->pool + index * SEGMENTS,
                       (LOCAL const pair_blocks *)(work->pool + PAIR_BLOCKS_AT) + index * SEGMENTS};
    return found;
}

FUNCTION void copy_statistics(const leg *from, step_data to, LOCAL u8 *target) {
    UNROLL
    for (int first = 0; first < WIDTH; first += 2 * THREADS) {
        u32 column = first + 2 * own_id();
        if (column >= WIDTH)
            continue;
        int token = segment_token(to, (int)(column / GRANULE));
        start_copy_if(target + column * 8,
                      (GLOBAL const u8 *)(from->statistics + token + column % GRANULE),
                      token != NO_TOKEN);
    }
}

// Starts the copies of a step, if the leg has it, as one batch.
FUNCTION void copy_step(const job *work, const leg *from, int index, int stage) {
    if (index < from->steps) {
        step_data to = find_step(work, index, stage);
        int at = RING_AT + stage * STAGE_BYTES;
        UNROLL
        for (int s = 0; s < SEGMENTS; s++) {
            int token = segment_token(to, s);
            copy_rows(work, from->first, token, from->other_count, GRANULE, at,
                      row_panel(WIDTH, FEATURES), s * GRANULE);
            copy_rows(work, from->second, token, from->other_count, GRANULE, at + SECOND_AT,
                      row_panel(WIDTH, VALUE_FEATURES), s * GRANULE);
        }
        if (OWNS_KEYS)
            copy_statistics(from, to, work->pool + at + STATISTICS_AT);
    }
    commit_copies();
}

#endif
