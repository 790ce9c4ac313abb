// What the consumers of the three passes share. A thread holds parts of two rows, 8 apart.
#ifndef ATTENTION_SM90_CONSUMER_CUH
#define ATTENTION_SM90_CONSUMER_CUH

#include "kernels/attention/sm90/pairs.cuh"

struct consumer {
    const job &work;
    int warpgroup;
    ring<true> first;
    ring<false> second;
    int own_parity, ds_buffer, ds_parity, staging_parity;
};

// The thread's number, read anew, so that nothing made from it holds a register through the loop.
FUNCTION int fresh_id() {
    int id;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(id));
    __builtin_assume(id >= 0 && id < THREADS);
    return id;
}

// In the tile. `half` is 0 or 1.
FUNCTION int own_row(int half) {
    return fresh_id() / 32 * 16 + local_id() % 32 / 4 + 8 * half;
}

FUNCTION item_note receive_item(consumer &self) {
    mbarrier_wait(shared_address(&mail(self.work).own.full), self.own_parity);
    self.own_parity ^= 1;
    item_note note = mail(self.work).item;
    // What is known to be the same in all lanes can live in uniform registers.
    note.steps = from_lane(note.steps, 0);
    note.item.slice = from_lane(note.item.slice, 0);
    note.item.first_token = from_lane(note.item.first_token, 0);
    return note;
}

template <bool is_first> FUNCTION void await(const consumer &self, ring<is_first> position) {
    mbarrier_wait(shared_address(&barriers(self.work, position).full), position.parity);
}

// ptxas hoists a wgmma wait above the arithmetic that should overlap the wgmma, but not above a
// loop. This is such a loop: a wait for a stage that has already arrived.
FUNCTION void keep_order(const consumer &self) {
    await(self, self.second);
}

// Every thread has read the note, and so every thread arrives.
FUNCTION void release_item(const consumer &self) {
    mbarrier_arrive(shared_address(&mail(self.work).own.empty));
}

// What thread `id` names to ldmatrix or stmatrix, for the k-th 16 columns of a tensor that has the
// tile's own rows.
FUNCTION u32 fragment_at(int id, int k) {
    u32 first = swizzled((id / 32 * 16 + id % 16) * ROW_BYTES + id / 16 % 2 * 16, ROW_BYTES);
    return k / 4 * OWN_ROWS * ROW_BYTES + (first ^ k % 4 * 32);
}

// Each thread has read the note of a first stage, and so each frees it. Each warp frees a second.
template <bool is_first> FUNCTION void release_stage(consumer &self, ring<is_first> &position) {
    __syncwarp();
    if (is_first || elect_one())
        mbarrier_arrive(shared_address(&barriers(self.work, position).empty));
    advance(position);
}

// Ping-pong scheduling: with PING_PONG, one warpgroup's softmax runs during the other's wgmma.
FUNCTION void begin_turn(const consumer &self) {
    if (PING_PONG)
        named_barrier_sync(TURN_BARRIER + self.warpgroup);
}

FUNCTION void end_turn(const consumer &self) {
    if (PING_PONG)
        named_barrier_arrive(TURN_BARRIER + 1 - self.warpgroup);
}

// Zeroes the rows from `first` up to `end` of a tensor in shared memory.
FUNCTION void clear_rows(u8 *tensor, int chunks, int chunk_rows, int first, int end) {
    NO_UNROLL
    for (int chunk = 0; chunk < chunks; chunk++) {
        NO_UNROLL
        for (int unit = first * 8 + fresh_id() % 128; unit < end * 8; unit += 128)
            ((uint4 *)tensor)[chunk * chunk_rows * 8 + unit] = make_uint4(0, 0, 0, 0);
    }
}

// A load from shared memory waits for the warp's earlier products, so this much of a step's note is
// read before they start.
struct step_head {
    int flags, slice, token;
    const int *tokens; // The note's.
};

FUNCTION int segment_token(const step_head &head, int segment) {
    return segment == 0 ? head.token : head.tokens[segment];
}

// Padding has no weight, but 0 times its NaN would still be NaN. Each warpgroup clears all of it.
FUNCTION void clear_padding(const consumer &self, ring<false> second, const step_head &head,
                            int first_token) {
    if (SCATTERED || !(HAS_BOUNDS || HAS_KEY_COUNTS) || !(head.flags & STEP_PADDED))
        return;
    sequence tokens = sequence_of(self.work, head.slice, first_token);
    await(self, second);
    NO_UNROLL
    for (int s = 0; s < SEGMENTS; s++) {
        int token = segment_token(head, s);
        int valid = other_end_near(self.work.shape, tokens, token);
        int first = s * GRANULE + clamp_between(valid - token, 0, GRANULE);
        int end = (s + 1) * GRANULE;
        clear_rows(self.work.pool + stage_at(self.first), FIRST_CHUNKS, WIDTH, first, end);
        clear_rows(self.work.pool + stage_at(second), SECOND_CHUNKS, WIDTH, first, end);
    }
    fence_async_proxy();
    warpgroup_barrier(self.warpgroup);
}

// This thread's columns of a granule that lie before `column`, as bits.
FUNCTION u32 columns_before(int column) {
    int own = clamp_between(column - fresh_id() % 4 * 2, 0, GRANULE);
    return (u32)((1ull << (own / 8 * 2 + min(own % 8, 2))) - 1);
}

FUNCTION u32 reached_columns(const job &work, const step_head &head, sequence tokens, int row) {
    reach r = reach_of(reach_arguments(work), tokens, row);
    const int *scattered = head.tokens + fresh_id() % 4 * 2;
    u32 bits = 0;
    UNROLL
    for (int bit = 0; bit < SCATTERED * WIDTH / 4; bit++)
        bits |= (u32)reaches(r, scattered[bit / 2 * 8 + bit % 2]) << bit;
    UNROLL
    for (int s = 0; s < !SCATTERED * SEGMENTS; s++) {
        int token = segment_token(head, s);
        u32 own = columns_before(r.end - token) & ~columns_before(r.first - token) |
                  columns_before(r.extra_end - token) & ~columns_before(r.extra_first - token);
        if (HAS_KEY_COUNTS && !OWNS_KEYS)
            own &= columns_before(other_end_near(work.shape, tokens, token) - token);
        bits |= own << s * (GRANULE / 4);
    }
    return bits;
}

// Waits for a step's first tensor, and for the second tensor at `second`. In the forward, that is
// of the step before.
FUNCTION step_head await_step(const consumer &self, ring<false> second, const work_item &item) {
    mbarrier_wait(shared_address(&barriers(self.work, self.first).full), self.first.parity,
                  shared_address(&barriers(self.work, second).full), second.parity);
    const step_note &note = mail(self.work).steps[self.first.stage];
    int flags = SCATTERED && note.flags ? STEP_NEEDS_MASK : note.flags;
    return {flags, OWNS_KEYS ? note.slice : item.slice, note.tokens[0], note.tokens};
}

// For a step whose two tensors are the next in their rings.
FUNCTION step_head receive_step(const consumer &self, const work_item &item) {
    step_head head = await_step(self, self.second, item);
    clear_padding(self, self.second, head, item.first_token);
    return head;
}

// Adds what the masks and dropout do, and where the pairs are.
FUNCTION void find_terms(const consumer &self, const step_head &head, int first_token,
                         pairs &step) {
    step.slice = head.slice;
    step.first_token = first_token;
    step.own = first_token + own_row(0);
    UNROLL
    for (int s = 0; s < HAS_PAIR_TERMS * SEGMENTS; s++)
        step.others[s] = segment_token(head, s) + fresh_id() % 4 * 2;
    int partial = MASKS_PAIRS ? head.flags / STEP_PARTIAL : 0;
    if (partial && !step.masked)
        step.bits[0] = step.bits[1] = ~0u;
    step.masked |= partial != 0;
    UNROLL
    for (int s = 0; s < MASKS_PAIRS * SEGMENTS; s++)
        if (partial >> s & 1)
            apply_masks(self.work, s, step);
    if (HAS_DROPOUT)
        find_undropped(self.work, step);
}

FUNCTION pairs find_pairs(const consumer &self, const step_head &head, const work_item &item) {
    pairs allowed = {(head.flags & STEP_NEEDS_MASK) != 0, {0, 0}};
    if (allowed.masked) {
        sequence tokens = sequence_of(self.work, head.slice, item.first_token);
        UNROLL
        for (int half = 0; half < 2; half++)
            allowed.bits[half] =
                reached_columns(self.work, head, tokens, item.first_token + own_row(half));
    }
    if (HAS_PAIR_TERMS)
        find_terms(self, head, item.first_token, allowed);
    return allowed;
}

FUNCTION void replace_hidden(float (&values)[SCORES], const pairs &allowed, float replacement) {
    if (!allowed.masked)
        return;
    UNROLL
    for (int i = 0; i < SCORES; i++)
        values[i] = is_visible(allowed, i) ? values[i] : replacement;
}

// Starts scores = (the warpgroup's own rows)·(the stage's rows)ᵀ, plus the old if `adds`.
template <bool adds = false, bool is_first>
FUNCTION void start_scores(const consumer &self, ring<is_first> position, float (&scores)[SCORES]) {
    u32 pool = shared_address(self.work.pool);
    start_products<is_first ? FEATURES : VALUE_FEATURES, OWN_ROWS, WIDTH, adds>(
        pool + (is_first ? 0 : OWN_SECOND_AT) + self.warpgroup * 64 * ROW_BYTES,
        pool + stage_at(position), scores);
}

// Starts sums += weights·(the stage's rows), for the features from chunk `chunk`.
template <bool is_first, int count>
FUNCTION void start_weighted_sum(const consumer &self, ring<is_first> position, int chunk,
                                 const u32 (&weights)[SCORES / 2], float (&sums)[count]) {
    start_weighing<WIDTH>(shared_address(self.work.pool) + stage_at(position) +
                              chunk * WIDTH * ROW_BYTES,
                          weights, sums);
}

// Writes both of the thread's rows, times their factors, or zeros where that is 0. Neighbouring
// lanes trade pairs, so that four lanes fill a whole sector.
template <int count>
FUNCTION void store_rows(const job &work, const item_note &note, const float (&sums)[count],
                         const float (&factors)[2], u8 *memory, const attention_view &view,
                         int first_feature, int features) {
    const attention_arguments &shape = work.shape;
    i64 slice_at = packed_offset(view, OWNS_KEYS ? shape.heads / shape.group : shape.heads,
                                 note.item.slice, pack_of(shape));
    bool odd = fresh_id() % 2;
    int feature = first_feature + odd * 8 + fresh_id() % 4 / 2 * 4;
    UNROLL
    for (int half = 0; half < 2; half++) {
        int token = note.item.first_token + own_row(half);
        bool stored = token < end_row_of(work, note);
        u16 *row = (u16 *)memory + slice_at + row_offset(view, token, pack_of(shape)) + feature;
        float probe = 0;
        UNROLL
        for (int i = 2 * half; i < count; i += 8) {
            float factor = factors[half];
            probe = fmaf(sums[i], sums[i + 1], fmaf(sums[i + 4], sums[i + 5], probe));
            u32 low = narrow_pair(DTYPE, sums[i] * factor, sums[i + 1] * factor);
            u32 high = narrow_pair(DTYPE, sums[i + 4] * factor, sums[i + 5] * factor);
            u32 traded = __shfl_xor_sync(0xffffffffu, odd ? low : high, 1);
            uint2 run = odd ? make_uint2(traded, high) : make_uint2(low, traded);
            if (stored && feature + i / 8 * 16 < features)
                *(uint2 *)(row + i / 8 * 16) = factor == 0 ? make_uint2(0, 0) : run;
        }
        if (stored && factors[half] != 0)
            alarm_unless_finite(alarm_of(work.shape, work.scratch), probe);
    }
}

// The same in f32, for one split of a walk.
template <int count>
FUNCTION void store_partial(const job &work, const item_note &note, const float (&sums)[count],
                            const float (&factors)[2], row_target target, int first_feature,
                            int features) {
    UNROLL
    for (int half = 0; half < 2; half++) {
        int token = note.item.first_token + own_row(half);
        if (token >= end_row_of(work, note))
            continue;
        float *first = (float *)target.memory +
                       target_offset(target, token, first_feature + fresh_id() % 4 * 2);
        float factor = factors[half];
        UNROLL
        for (int i = 2 * half; i < count; i += 4)
            if (first_feature + i / 4 * 8 < features)
                *(float2 *)(first + i / 4 * 8) =
                    factor == 0 ? make_float2(0, 0)
                                : make_float2(sums[i] * factor, sums[i + 1] * factor);
    }
}

#endif
