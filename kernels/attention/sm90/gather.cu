// The forward or PASS_GRAD_Q on Hopper, gathering the queries of one key block: see
// selection/pieces.h. Each warpgroup takes 64 of them at a time, and copies its next ones while it
// finishes these. Lanes l and l + 16 of a warp keep the token of its row l.
//
// Options: those of sequence.h; PASS, DTYPE, FEATURES, VALUE_FEATURES, HAS_SOFT_CAP, SCALES_FIRST,
// POOL_BYTES and OCCUPANCY as in attention.cu; and
//   HEIGHT  64 for each warpgroup.
//   KEYS    Of a block.
//   WIDTH   Keys of a step. The forward has only one.
#include "kernels/attention/selection/pieces.h"
#include "kernels/attention/sm90/rows.cuh"

#define THREADS (2 * HEIGHT)
#define IS_FORWARD (PASS == PASS_FORWARD)
#define OUT_CHUNKS (IS_FORWARD ? SECOND_CHUNKS : FIRST_CHUNKS)
#define CHUNK_BYTES (64 * ROW_BYTES)

// Shared memory has k, v, and for each warpgroup its own tensors and a chunk on its way out.
#define V_AT (FIRST_CHUNKS * KEYS * ROW_BYTES)
#define OWN_AT (V_AT + SECOND_CHUNKS * KEYS * ROW_BYTES)
#define OWN_BYTES ((OWN_CHUNKS + 1) * CHUNK_BYTES)
static_assert(OWN_AT + HEIGHT / 64 * OWN_BYTES <= POOL_BYTES, "the host reserves too little");

struct job {
    const attention_arguments &shape;
    tables t;
    gathered_piece piece;
    const u16 *q, *grad_o; // Of the slice.
    u8 *pool;
    int own_at;
};

FUNCTION int warp_row() {
    return local_id() / 32 % 4 * 16;
}

// Of the thread's row in its warp.
FUNCTION int lane_of_row(int half) {
    return local_id() % 32 / 4 + 8 * half;
}

FUNCTION sequence sequence_of(const job &work) {
    return open_sequence(work.shape, work.t, work.piece.slice, work.piece.some_token, false);
}

FUNCTION void copy_keys(const job &work, const u16 *k, const u16 *v, int key_end) {
    const attention_arguments &shape = work.shape;
    sequence tokens = sequence_of(work);
    k += keys_offset(shape, shape.k, work.piece.slice);
    v += keys_offset(shape, shape.v, work.piece.slice);
    for (int row = local_id() / 8; row < KEYS; row += THREADS / 8) {
        int key = work.piece.first_key + row;
        int page = key >= key_end ? -1 : HAS_PAGES ? find_page(shape, tokens, key) : 0;
        int slot = HAS_PAGES ? key & ((1 << shape.page_shift) - 1) : key;
        copy_row<FIRST_CHUNKS, KEYS>(shared_address(work.pool) + unit_offset(row),
                                     k + HAS_PAGES * page * shape.k.batch + slot * shape.k.token,
                                     page >= 0, shape.features);
        copy_row<SECOND_CHUNKS, KEYS>(shared_address(work.pool) + V_AT + unit_offset(row),
                                      v + HAS_PAGES * page * shape.v.batch + slot * shape.v.token,
                                      page >= 0, shape.value_features);
    }
}

// `first` is the warpgroup's first query in the piece.
FUNCTION int load_token(const job &work, int first) {
    int index = first + warp_row() + local_id() % 16;
    return index < work.piece.count ? __ldg(work.piece.tokens + index) : NO_TOKEN;
}

FUNCTION void copy_queries(const job &work, int token) {
    const attention_arguments &shape = work.shape;
    u32 own = shared_address(work.pool) + work.own_at + warp_row() * ROW_BYTES;
    gather_queries<FIRST_CHUNKS, 64, 16>(own, work.q, shape.q.token, shape.features, token);
    if (!IS_FORWARD)
        gather_queries<SECOND_CHUNKS, 64, 16>(own + FIRST_CHUNKS * CHUNK_BYTES, work.grad_o,
                                              shape.grad_o.token, shape.value_features, token);
}

// For the step from `first_key`. `r` is the reach of the lane's token.
FUNCTION void replace_hidden(float (&values)[SCORES], reach r, int first_key, int key_end,
                             float replacement) {
    if (__all_sync(0xffffffffu, r.first <= first_key && min(r.end, key_end) - first_key >= WIDTH))
        return;
    UNROLL
    for (int half = 0; half < 2; half++) {
        int lane = lane_of_row(half);
        reach own = {from_lane(r.first, lane), from_lane(r.end, lane),
                     from_lane(r.extra_first, lane), from_lane(r.extra_end, lane)};
        UNROLL
        for (int i = 0; i < SCORES; i++) {
            int key = first_key + i / 4 * 8 + local_id() % 4 * 2 + i % 2;
            if (half_of(i) == half && !(reaches(own, key) && key < key_end))
                values[i] = replacement;
        }
    }
}

// Turns products into unnormalised probabilities, stores the rows' ends, and gives their factors.
FUNCTION void softmax(const job &work, int first, float (&scores)[SCORES], reach r, int key_end,
                      float (&factors)[2]) {
    const attention_arguments &shape = work.shape;
    const bool modifies = MODIFIES_SCORES || SCALES_FIRST;
    UNROLL
    for (int i = 0; i < modifies * SCORES; i++)
        scores[i] = modify_score(shape, scores[i]).score;
    replace_hidden(scores, r, work.piece.first_key, key_end, MINUS_INFINITY);
    float scale = modifies ? 1 : shape.scale;
    UNROLL
    for (int half = 0; half < 2; half++) {
        float most = MINUS_INFINITY, total = 0;
        UNROLL
        for (int i = 2 * half; i < SCORES; i += 4)
            most = fmaxf(most, fmaxf(scores[i], scores[i + 1]));
        most = quad_max(most);
        UNROLL
        for (int i = 0; i < SCORES; i++) {
            if (half_of(i) != half)
                continue;
            scores[i] = power_of_two((scores[i] - shift_for(most)) * (scale * LOG2_E));
            total += scores[i];
        }
        row_end end = end_split(most * scale, quad_sum(total));
        int index = first + warp_row() + lane_of_row(half);
        if (local_id() % 4 == 0 && index < work.piece.count)
            ((float2 *)(work.t.scratch + shape.partial_sums_at))[work.piece.partial_row + index] =
                make_float2(end.most, end.total);
        factors[half] = end.factor;
    }
}

// Each warp passes its rows through shared memory, so that they leave as whole cache lines.
FUNCTION void store_rows(const job &work, int first, const float (&sums)[OUT_CHUNKS * 32],
                         const float (&factors)[2]) {
    int lane = local_id() % 32;
    int units = partial_units(IS_FORWARD ? work.shape.value_features : work.shape.features);
    int left = work.piece.count - first - warp_row() - lane / 8;
    u8 *buffer = work.pool + work.own_at + OWN_CHUNKS * CHUNK_BYTES + warp_row() * ROW_BYTES;
    uint4 *rows = (uint4 *)(work.t.scratch + work.shape.partial_o_at) +
                  (work.piece.partial_row + first + warp_row() + lane / 8) * units + lane % 8;
    u32 place = swizzled(lane % 16 * ROW_BYTES + lane / 16 * 16, ROW_BYTES);
    UNROLL
    for (int chunk = 0; chunk < OUT_CHUNKS; chunk++) {
        UNROLL
        for (int k = 0; k < 4; k++) {
            u32 pairs[4];
            UNROLL
            for (int j = 0; j < 4; j++) {
                int i = chunk * 32 + k * 8 + j * 2;
                float factor = factors[half_of(i)];
                pairs[j] =
                    factor == 0 ? 0 : narrow_pair(DTYPE, sums[i] * factor, sums[i + 1] * factor);
            }
            stmatrix(shared_address(buffer) + (place ^ k * 32), false, pairs);
        }
        __syncwarp();
        UNROLL
        for (int row = 0; row < 16; row += 4) {
            uint4 unit =
                *(const uint4 *)(buffer + swizzled(row * ROW_BYTES + lane * 16, ROW_BYTES));
            // The cache is better spent on the queries, which come again.
            if (row < left && chunk * 8 + lane % 8 < units)
                __stcs(rows + row * units + chunk * 8, unit);
        }
        __syncwarp();
    }
}

// Starts to copy the queries of `next_token` as soon as the warpgroup is done with these.
FUNCTION void take_tile(const job &work, int first, int token, int next_token, int key_end) {
    const attention_arguments &shape = work.shape;
    u32 keys = shared_address(work.pool), own = keys + work.own_at;
    float sums[OUT_CHUNKS * 32] = {}, factors[2];
    float2 statistics[2];
    UNROLL
    for (int half = 0; half < 2 * !IS_FORWARD; half++) {
        int query = min(from_lane(token, lane_of_row(half)), shape.queries - 1);
        statistics[half] = __ldg(statistics_at(shape, work.t.scratch, work.piece.slice, query));
        factors[half] = statistics[half].x == PLUS_INFINITY ? 0 : shape.scale;
    }
    reach r = reach_of(shape, sequence_of(work), token);
    UNROLL
    for (int step = 0; step < KEYS; step += WIDTH) {
        float scores[SCORES], dp[SCORES];
        u32 weights[SCORES / 2], rows = keys + step * ROW_BYTES;
        start_products<FEATURES, 64, KEYS>(own, rows, scores);
        if (!IS_FORWARD)
            start_products<VALUE_FEATURES, 64, KEYS>(own + FIRST_CHUNKS * CHUNK_BYTES, rows + V_AT,
                                                     dp);
        WGMMA_WAIT(0);
        pin(scores);
        if (!IS_FORWARD)
            pin(dp);
        if (step + WIDTH == KEYS) {
            warpgroup_barrier(local_id() / 128);
            copy_queries(work, next_token);
        }
        if (IS_FORWARD) {
            softmax(work, first, scores, r, key_end, factors);
        } else {
            UNROLL
            for (int i = 0; i < SCORES; i++) {
                probability(shape, scores[i], statistics[half_of(i)].x);
                scores[i] *= dp[i] - statistics[half_of(i)].y;
            }
            replace_hidden(scores, r, work.piece.first_key + step, key_end, 0);
        }
        narrow_scores(scores, weights);
        start_weighing<KEYS>(rows + (IS_FORWARD ? V_AT : 0), weights, sums);
        WGMMA_WAIT(0);
        pin(sums);
    }
    store_rows(work, first, sums, factors);
}

OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
attention_hopper_gather(ATTENTION_OPERANDS(GRID_CONSTANT_PARAMETER, VALUE_PARAMETER, IN_PARAMETER,
                                           OUT_PARAMETER),
                        const gather_round slices) {
    LOCAL_POOL(pool, POOL_BYTES);
    gathered_piece piece = find_piece(shape, slices, scratch);
    if (piece.count == 0)
        return;
    int warpgroup = from_lane(local_id() / 128, 0), first = warpgroup * 64;
    const job work = {shape,
                      OPEN_TABLES,
                      piece,
                      (const u16 *)q + slice_offset(shape.q, shape.heads, piece.slice),
                      (const u16 *)grad_o + slice_offset(shape.grad_o, shape.heads, piece.slice),
                      pool,
                      OWN_AT + warpgroup * OWN_BYTES};
    int token = load_token(work, first), next_token = load_token(work, first + HEIGHT);
    int key_end = other_end_near(shape, sequence_of(work), piece.first_key);
    copy_keys(work, (const u16 *)k, (const u16 *)v, key_end);
    copy_queries(work, token);
    wait_for_copies();
    fence_async_proxy();
    group_barrier();
    NO_UNROLL
    for (; first < piece.count; first += HEIGHT) {
        int later_token = load_token(work, first + 2 * HEIGHT);
        take_tile(work, first, token, next_token, key_end);
        token = next_token;
        next_token = later_token;
        wait_for_copies();
        fence_async_proxy();
        warpgroup_barrier(warpgroup);
    }
}
