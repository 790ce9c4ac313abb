// Brings the steps of a walk into local memory.
//
// The walk is taken in "legs" of at most LISTED granules. The work-group lists a leg's granules in
// local memory beforehand, so that a step follows no pointers, and the walk's state takes no
// registers from the sums.
#ifndef ATTENTION_MATRIX_LOAD_H
#define ATTENTION_MATRIX_LOAD_H

#include "kernels/attention/matrix/copy.h"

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

// Intel's compiler would copy a whole struct by way of private memory.
FUNCTION void list_block(LOCAL pair_block *listed, pair_block block) {
    listed->origin = block.origin;
    listed->present = block.present;
}

FUNCTION void list_granule(const job *work, sequence tokens, int token, bool masked, int place) {
    attention_arguments shape = work->shape;
    int slice = work->scoring.slice, own = GATHERS ? 0 : work->item.first_token;
    pair_blocks blocks = {{0, false}, {0, false}, {0, false}};
    if (HAS_PAIR_BLOCKS && token != NO_TOKEN)
        blocks = find_pair_blocks(work->scoring, OWNS_KEYS ? token : own, OWNS_KEYS ? own : token);
    if (HAS_PAIR_BLOCKS && (!SCATTERED || place == 0)) {
        LOCAL pair_blocks *listed = (LOCAL pair_blocks *)(work->pool + PAIR_BLOCKS_AT) + place;
        list_block(&listed->mask, blocks.mask);
        list_block(&listed->bias, blocks.bias);
        list_block(&listed->grad_bias, blocks.grad_bias);
    }
    if (HAS_DETAILS && OWNS_KEYS) {
        ((LOCAL float2 *)(work->pool + DETAILS_AT))[place] = token < shape.queries
                                                                 ? statistics_of(work, slice)[token]
                                                                 : make_float2(PLUS_INFINITY, 0.0f);
    } else if (HAS_DETAILS) {
        key_details details = {0, other_end_near(shape, tokens, token)};
        if (HAS_PAGES && token < details.end)
            details.page =
                GATHERS ? find_page(shape, tokens, token) : use_page(shape, work->t, tokens, token);
        details.end = details.page < 0 ? token : details.end;
        ((LOCAL key_details *)(work->pool + DETAILS_AT))[place] = details;
        masked |= HAS_KEY_COUNTS && (SCATTERED || token + GRANULE > details.end);
    }
    ((LOCAL int *)work->pool)[place] =
        (SCATTERED ? 2 * token : token) + (masked || blocks.mask.present ? NEEDS_MASK : 0);
}

FUNCTION void list_reaches(const job *work, sequence tokens) {
    NO_UNROLL
    for (int row = local_id(); row < HEIGHT; row += THREADS) {
        reach r = reach_of(work->shape, tokens,
                           row < tile_rows(work) ? token_of_row(work, row) : tokens.own_rows);
        ((LOCAL int4 *)(work->pool + REACHES_AT))[row] =
            make_int4(r.first, r.end, r.extra_first, r.extra_end);
    }
}

FUNCTION leg open_leg(const job *work, sequence tokens, int steps) {
    int slice = work->scoring.slice;
    leg listed = {open_source(work, false, true, slice), open_source(work, false, false, slice),
                  statistics_of(work, slice), steps, tokens.other_count};
    return listed;
}

// Lists the leg that starts `at`, and leaves a bookmark for the next.
FUNCTION leg list_leg(job *work, cursor at) {
    attention_arguments shape = work->shape;
    int slice = first_slice(work) + (OWNS_KEYS ? at.head : 0), first_token = work->item.first_token;
    work->scoring.slice = slice;
    sequence tokens = sequence_of(work, slice);
    walk path =
        open_walk(shape, work->t, tokens, slice, first_token, tile_rows(work), GRANULE_SHIFT);
    int begin = at.step, end = (path.count + SEGMENTS - 1) / SEGMENTS;
    if ((PASS == PASS_FORWARD || (OWNS_KEYS && HAS_SELECTION)) && work->item.splits > 1) {
        begin += split_start(work->item, end, work->item.split);
        end = split_start(work->item, end, work->item.split + 1);
    }
    // An empty walk takes one step without tokens, so that no barrier depends on a condition.
    int steps =
        ACROSS * clamp_between((end - begin + ACROSS - 1) / ACROSS, 1, LISTED / SEGMENTS / ACROSS);
    path.count = min(path.count, end * SEGMENTS);
    bool ends_head = begin + steps >= end;
    bookmark mark = {work->item, {at.head + ends_head, ends_head ? 0 : at.step + steps}};
    if (local_id() == 0)
        *bookmark_of(work) = mark;

    // Own rows that are padding hold whatever the tensor does. The forward just drops their sums.
    bool always_masked = PASS != PASS_FORWARD && (PACKED || first_token + HEIGHT > tokens.own_rows);
    NO_UNROLL
    for (int i = local_id(); i < steps * SEGMENTS; i += THREADS) {
        int index = begin * SEGMENTS + i;
        int token = index < path.count ? walk_token(shape, path, index) : NO_TOKEN;
        list_granule(work, tokens, token, always_masked || needs_mask(path, token), i);
    }
    list_reaches(work, tokens);
    return open_leg(work, tokens, steps);
}

FUNCTION step_data find_step(const job *work, int index, int stage) {
    step_data found = {work->pool + RING_AT + stage * STAGE_BYTES,
                       (LOCAL const int *)work->pool + index * SEGMENTS,
                       (LOCAL const pair_blocks *)(work->pool + PAIR_BLOCKS_AT) +
                           (SCATTERED ? 0 : index * SEGMENTS),
                       (LOCAL const key_details *)(work->pool + DETAILS_AT) + index * SEGMENTS, 0};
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

// A large tile has too few waves to hide their copies, so those overlap the step's first product.
// That allows no branch: beyond the leg's end, its last step is copied again.
#define COPIES_BEHIND_SCORES \
    (NVIDIA_SM && PASS == PASS_FORWARD && HELD == 0 && SEGMENTS == 1 && !GATHERS)

// Starts the copies of a step, if the leg has it, as one batch.
FUNCTION void copy_step(const job *work, const leg *from, int index, int stage) {
    if (COPIES_BEHIND_SCORES)
        index = min(index, from->steps - 1);
    if (COPIES_BEHIND_SCORES || index < from->steps) {
        step_data to = find_step(work, index, stage);
        int at = RING_AT + stage * STAGE_BYTES;
        if (SCATTERED) {
            gather_rows(work, from->first, &to, from->other_count, at, row_panel(WIDTH, FEATURES));
            gather_rows(work, from->second, &to, from->other_count, at + SECOND_AT,
                        row_panel(WIDTH, VALUE_FEATURES));
        }
        UNROLL
        for (int s = 0; s < (SCATTERED ? 0 : SEGMENTS); s++) {
            row_place first = other_row(work, to, from->other_count, s * GRANULE);
            copy_rows(work, from->first, first, GRANULE, at, row_panel(WIDTH, FEATURES),
                      s * GRANULE);
            copy_rows(work, from->second, first, GRANULE, at + SECOND_AT,
                      row_panel(WIDTH, VALUE_FEATURES), s * GRANULE);
        }
        if (OWNS_KEYS && !SCATTERED)
            copy_statistics(from, to, work->pool + at + STATISTICS_AT);
    }
    commit_copies();
}

#endif
