// A producer warp takes a work item, walks it, and fills the two rings with TMA, ahead of the
// consumers. Finding a walk takes longer than the rings last, so two warps take turns: one prepares
// the next item while the other sends its last steps.
#ifndef ATTENTION_SM90_PRODUCER_CUH
#define ATTENTION_SM90_PRODUCER_CUH

#include "kernels/attention/sm90/rows.cuh"
#include "kernels/attention/sm90/shape.cuh"

// Biases mostly favour near keys. If those come first, the softmax seldom has to rescale its sums.
#define DESCENDS (PASS == PASS_FORWARD && (HAS_SCORE_FUNCTION || HAS_BIAS))

struct producer {
    const job &work;
    const tensor_maps &maps;
    int warp;
    ring<true> first;
    ring<false> second;
    int own_parity;
    int steps_to_call; // Until the other warp is to prepare the next item.
};

// Taking an item any earlier would keep it from a work-group that is free sooner.
#define STEPS_TO_PREPARE 4

FUNCTION void call_other_warp(const producer &self) {
    if (PRODUCERS > 1)
        named_barrier_arrive<64>(PREPARE_BARRIER + 1 - self.warp);
}

FUNCTION void take_baton(producer &self) {
    if (PRODUCERS == 1)
        return;
    named_barrier_sync<64>(BATON_BARRIER + self.warp);
    const baton &next = mail(self.work).next;
    self.first = {from_lane(next.first_stage, 0), next.first_parity};
    self.second = {from_lane(next.second_stage, 0), next.second_parity};
    self.own_parity = next.own_parity;
}

FUNCTION void pass_baton(const producer &self) {
    if (PRODUCERS == 1)
        return;
    __syncwarp();
    if (elect_one())
        mail(self.work).next = {(short)self.first.stage, (short)self.first.parity,
                                (short)self.second.stage, (short)self.second.parity,
                                (short)self.own_parity};
    named_barrier_arrive<64>(BATON_BARRIER + 1 - self.warp);
}

// The map of packed queries has one more dimension, for the heads of a pack.
FUNCTION tma_coordinates own_rows_at(const attention_arguments &shape, head_place place, int row) {
    if (!PACKED)
        return rows_at(place, row);
    return {{0, row % shape.pack, row / shape.pack, place.head, place.batch}};
}

FUNCTION void load_rows(u32 target, const tensor_map &map, int chunks, int chunk_rows,
                        tma_coordinates box, u32 barrier) {
    UNROLL
    for (int chunk = 0; chunk < chunks; chunk++) {
        box.at[0] = chunk * 64;
        tma_load(target + chunk * chunk_rows * ROW_BYTES, &map, box, barrier);
    }
}

FUNCTION void send_item(producer &self, const item_note &note) {
    if (SCATTERED && local_id() / 32 % 4 != 0)
        return;
    const job &work = self.work;
    u32 full = shared_address(&mail(work).own.full), pool = shared_address(work.pool);
    mbarrier_wait(shared_address(&mail(work).own.empty), self.own_parity ^= 1);
    int slice = note.item.slice * (OWNS_KEYS ? work.shape.tile_heads : 1);
    tma_coordinates box =
        own_rows_at(work.shape, place_head(work.shape, slice, OWNS_KEYS), note.item.first_token);
    if (!elect_one())
        return;
    mail(work).item = note;
    mbarrier_arrive_expect(full, note.steps > 0 ? OWN_CHUNKS * tile_rows(work) * ROW_BYTES : 0);
    if (note.steps <= 0)
        return;
    load_rows(pool, OWNS_KEYS ? self.maps.k : self.maps.q, FIRST_CHUNKS, OWN_ROWS, box, full);
    if (PASS != PASS_FORWARD)
        load_rows(pool + OWN_SECOND_AT, OWNS_KEYS ? self.maps.v : self.maps.grad_o, SECOND_CHUNKS,
                  OWN_ROWS, box, full);
}

template <bool is_first>
FUNCTION void send_tensor(producer &self, ring<is_first> &position, const tensor_map &map,
                          head_place place, const step_note &note, const int (&pages)[SEGMENTS]) {
    const job &work = self.work;
    u32 full = shared_address(&barriers(work, position).full), pool = shared_address(work.pool);
    mbarrier_wait(shared_address(&barriers(work, position).empty), position.parity ^ 1);
    if (elect_one()) {
        if (is_first)
            mail(work).steps[position.stage] = note;
        mbarrier_arrive_expect(full, is_first ? FIRST_BYTES + STATISTICS_BYTES : SECOND_BYTES);
        const float2 *statistics = (const float2 *)(work.scratch + work.shape.statistics_at) +
                                   (i64)note.slice * work.shape.padded_queries;
        UNROLL
        for (int s = 0; s < SEGMENTS; s++) {
            int token = note.tokens[s], slot = token & ((1 << work.shape.page_shift) - 1);
            load_rows(pool + stage_at(position) + s * GRANULE * ROW_BYTES, map,
                      is_first ? FIRST_CHUNKS : SECOND_CHUNKS, WIDTH,
                      HAS_PAGES ? rows_at({place.head, pages[s]}, token == NO_TOKEN ? token : slot)
                                : rows_at(place, token),
                      full);
            if (is_first && OWNS_KEYS)
                bulk_load(pool + STATISTICS_AT + position.stage * STATISTICS_BYTES +
                              s * GRANULE * 8,
                          statistics + (note.tokens[s] == NO_TOKEN ? 0 : note.tokens[s]),
                          GRANULE * 8, full);
        }
    }
    advance(position);
}

FUNCTION walk walk_of(const job &work, work_item item, int slice) {
    return open_walk(reach_arguments(work), work.t, sequence_of(work, slice, item.first_token),
                     slice, item.first_token, tile_rows(work), 31 - __clz(GRANULE));
}

// Where the item's share of a walk begins, or with `after` of 1 ends. Only a selection can split
// the walk of a tile of keys.
FUNCTION int step_at(work_item item, walk path, int after) {
    int steps = (path.count + SEGMENTS - 1) / SEGMENTS;
    return OWNS_KEYS && !HAS_SELECTION ? after * steps
                                       : split_start(item, steps, item.split + after);
}

FUNCTION int steps_of(work_item item, walk path) {
    return step_at(item, path, 1) - step_at(item, path, 0);
}

#if SCATTERED

// Each of four warps copies a quarter of a step, and so there is a work-group for each item.
#define WARP_QUERIES (WIDTH / 4)

FUNCTION int own_column() {
    return local_id() / 32 % 4 * WARP_QUERIES + local_id() % WARP_QUERIES;
}

template <bool is_first>
FUNCTION void send_queries(producer &self, ring<is_first> &position, int slice, bool masked,
                           int token) {
    const job &work = self.work;
    const attention_arguments &shape = work.shape;
    const attention_view &view = is_first ? shape.q : shape.grad_o;
    const u16 *rows =
        (const u16 *)(is_first ? work.q : work.grad_o) + slice_offset(view, shape.heads, slice);
    u32 pool = shared_address(work.pool), warp = local_id() / 32 % 4;
    mbarrier_wait(shared_address(&barriers(work, position).empty), position.parity ^ 1);
    gather_queries<is_first ? FIRST_CHUNKS : SECOND_CHUNKS, WIDTH, WARP_QUERIES>(
        pool + stage_at(position) + warp * WARP_QUERIES * ROW_BYTES, rows, view.token,
        is_first ? shape.features : shape.value_features, token);
    step_note &note = mail(work).steps[position.stage];
    if (is_first && local_id() % 32 < WARP_QUERIES) {
        note.tokens[own_column()] = token;
        copy_or_clear_pair(pool + STATISTICS_AT + position.stage * STATISTICS_BYTES +
                               own_column() * 8,
                           statistics_at(shape, work.scratch, slice, token), token != NO_TOKEN);
    }
    if (is_first && local_id() % 32 == 0)
        ((u8 *)&note.flags)[warp] = masked;
    if (is_first && local_id() % 128 == 0)
        note.slice = slice;
    mbarrier_arrive_after_copies(shared_address(&barriers(work, position).full));
    advance(position);
}

FUNCTION void send_steps(producer &self, const item_note &note, int slice, walk path,
                         bool &item_sent) {
    if (!item_sent)
        send_item(self, note);
    item_sent = true;
    if (note.item.first_token + HEIGHT >
        sequence_of(self.work, slice, note.item.first_token).own_rows)
        path.whole_end = 0;
    int end = step_at(note.item, path, 1) * WIDTH;
    NO_UNROLL
    for (int index = step_at(note.item, path, 0) * WIDTH + own_column(); index < end;
         index += WIDTH) {
        int token = index < path.count ? walk_token(self.work.shape, path, index) : NO_TOKEN;
        bool masked = __any_sync(0xffffffffu, needs_mask(path, token));
        send_queries(self, self.first, slice, masked, token);
        send_queries(self, self.second, slice, masked, token);
    }
}

#else

// The item's own tensors are sent after its first step, since that step need not wait for the
// consumers to finish the item before.
FUNCTION void send_steps(producer &self, const item_note &note, int slice, walk path,
                         bool &item_sent) {
    const attention_arguments &shape = self.work.shape;
    sequence tokens = sequence_of(self.work, slice, note.item.first_token);
    int begin = step_at(note.item, path, 0), end = step_at(note.item, path, 1);
    head_place place = place_head(shape, slice, !OWNS_KEYS);
    // Keys that are padding must add nothing: another head may want their sums.
    bool always_masked = OWNS_KEYS && note.item.first_token + HEIGHT > tokens.own_rows;
    bool has_padding = (HAS_KEY_COUNTS && !OWNS_KEYS) ||
                       tokens.other_count < (OWNS_KEYS ? shape.queries : shape.keys);
    for (int from = begin; from < end; from += 32 / SEGMENTS) {
        // Each lane looks up one granule.
        int index = from * SEGMENTS + local_id() % 32;
        if (DESCENDS)
            index = (begin + end - 1 - index / SEGMENTS) * SEGMENTS + index % SEGMENTS;
        int token = (u32)index < (u32)path.count ? walk_token(shape, path, index) : NO_TOKEN;
        int page = use_page(shape, self.work.t, tokens, token);
        u32 padded =
            __ballot_sync(0xffffffffu, has_padding && token != NO_TOKEN &&
                                           token + GRANULE > other_end_near(shape, tokens, token));
        u32 masked = __ballot_sync(0xffffffffu, always_masked || needs_mask(path, token)) |
                     (HAS_KEY_COUNTS ? padded : 0);
        int own = note.item.first_token;
        u32 partial =
            MASKS_PAIRS ? __ballot_sync(0xffffffffu, token != NO_TOKEN &&
                                                         !is_full_block(scorer_of(self.work, slice),
                                                                        OWNS_KEYS ? token : own,
                                                                        OWNS_KEYS ? own : token))
                        : 0;
        if (!item_sent)
            take_baton(self);
        NO_UNROLL
        for (int i = 0; i < min(32 / SEGMENTS, end - from); i++) {
            if (--self.steps_to_call == 0)
                call_other_warp(self);
            u32 lanes = ((1u << SEGMENTS) - 1) << i * SEGMENTS;
            step_note step = {
                (masked & lanes ? STEP_NEEDS_MASK : 0) | (padded & lanes ? STEP_PADDED : 0), slice};
            step.flags |= ((partial & lanes) >> i * SEGMENTS) * STEP_PARTIAL;
            int pages[SEGMENTS];
            UNROLL
            for (int s = 0; s < SEGMENTS; s++) {
                step.tokens[s] = from_lane(token, i * SEGMENTS + s);
                pages[s] = HAS_PAGES ? from_lane(page, i * SEGMENTS + s) : 0;
            }
            send_tensor(self, self.first, OWNS_KEYS ? self.maps.q : self.maps.k, place, step,
                        pages);
            send_tensor(self, self.second, OWNS_KEYS ? self.maps.grad_o : self.maps.v, place, step,
                        pages);
            if (!item_sent)
                send_item(self, note);
            item_sent = true;
        }
    }
}

#endif

FUNCTION void produce_item(producer &self, work_item item) {
    const job &work = self.work;
    item_note note = {item, 0, 0, 0};
    bool item_sent = false;
#if OWNS_KEYS
    int heads = work.shape.tile_heads;
    for (int head = local_id() % 32; head < heads; head += 32)
        note.steps += steps_of(item, walk_of(work, item, item.slice * heads + head));
    note.steps = __reduce_add_sync(0xffffffffu, note.steps);
    self.steps_to_call = max(note.steps - STEPS_TO_PREPARE, 1);
    note.own_rows = sequence_of(work, item.slice * heads, item.first_token).own_rows;
    for (int slice = item.slice * heads; slice < (item.slice + 1) * heads; slice++)
        send_steps(self, note, slice, walk_of(work, item, slice), item_sent);
#else
    walk path = walk_of(work, item, item.slice);
    sequence tokens = sequence_of(work, item.slice, item.first_token);
    note.steps = steps_of(item, path);
    self.steps_to_call = max(note.steps - STEPS_TO_PREPARE, 1);
    note.own_rows = tokens.own_rows;
    note.end_row = min(item.first_token + tile_rows(work), tokens.stored_rows);
    send_steps(self, note, item.slice, path, item_sent);
#endif
    if (item_sent)
        return;
    call_other_warp(self);
    take_baton(self);
    send_item(self, note);
}

FUNCTION int take_item(const job &work) {
    if (SCATTERED || (int)gridDim.x >= work.shape.items)
        return work.shape.items;
    int taken = 0;
    if (local_id() % 32 == 0)
        taken = atomicAdd((int *)(work.scratch + work.shape.counter_at), 1);
    return (int)gridDim.x + from_lane(taken, 0);
}

FUNCTION int next_item(const producer &self) {
    if (PRODUCERS > 1)
        named_barrier_sync<64>(PREPARE_BARRIER + self.warp);
    return take_item(self.work);
}

FUNCTION void produce(const job &work, const tensor_maps &maps, int warp) {
    producer self = {work, maps, warp};
    if (warp == 1)
        pass_baton(self);
    int index = warp == 0 ? group_id() : next_item(self);
    while (index < item_count(work.shape, work.t)) {
        work_item item = find_item(work.shape, work.t, index);
        if (is_void(item)) {
            index = take_item(work);
            continue;
        }
        produce_item(self, item);
        pass_baton(self);
        index = next_item(self);
    }
    take_baton(self);
    if (self.own_parity < 0)
        return;
    send_item(self, {{}, -1, 0, 0});
    self.own_parity = -1;
    call_other_warp(self);
    pass_baton(self);
    if (SCATTERED)
        wait_for_copies();
}

#endif
