// What the producer and the consumers of attention agree on: the tile and shared memory.
#ifndef ATTENTION_SM90_SHAPE_CUH
#define ATTENTION_SM90_SHAPE_CUH

#include "kernels/attention/dropout.h"
#include "kernels/attention/sm90/products.cuh"

#define OWNS_KEYS (PASS == PASS_GRAD_KV)
// A warpgroup multiplies 64 rows. With fewer in the tile, the rest are garbage that nobody keeps.
#define CONSUMERS (HEIGHT > 64 ? 2 : 1)
#define OWN_ROWS (64 * CONSUMERS)
#define THREADS (128 * (CONSUMERS + 1))
// A step gathers this many granules of the walk.
#define SEGMENTS (WIDTH / GRANULE)
// Its queries may lie anywhere, one by one. Threads then copy them, and not TMA.
#define SCATTERED (GRANULE == 1)

// The warps that take turns at the work items, unless SCATTERED.
#define PRODUCERS (SCATTERED ? 1 : 2)
// A lone consumer on a multiprocessor has all the registers that it can address.
#define SHARES_REGISTERS (CONSUMERS * OCCUPANCY > 1)

#define FIRST_STAGES ((STAGES + 1) / 2)
#define SECOND_STAGES (STAGES / 2)
#define FIRST_BYTES (FIRST_CHUNKS * WIDTH * ROW_BYTES)
#define SECOND_BYTES (SECOND_CHUNKS * WIDTH * ROW_BYTES)

#define OWN_SECOND_AT (FIRST_CHUNKS * OWN_ROWS * ROW_BYTES)
#define FIRST_AT (OWN_CHUNKS * OWN_ROWS * ROW_BYTES)
#define SECOND_AT (FIRST_AT + FIRST_STAGES * FIRST_BYTES)
// With FUSED: buffers for ds, and a staging buffer for each consumer.
#define DS_BUFFERS 3
#define DS_AT (SECOND_AT + SECOND_STAGES * SECOND_BYTES)
#define DS_BYTES (OWN_ROWS * WIDTH * 2)
#define STAGING_AT (DS_AT + FUSED * DS_BUFFERS * DS_BYTES)
#define STATISTICS_AT (STAGING_AT + FUSED * 2 * 64 * 64 * 4)
#define STATISTICS_BYTES (OWNS_KEYS ? WIDTH * 8 : 0)
#define MAILBOX_AT (STATISTICS_AT + FIRST_STAGES * STATISTICS_BYTES)

// Named barriers, each the first of two. 1 and 2 are each warpgroup's own.
#define TURN_BARRIER 3
#define PREPARE_BARRIER 5
#define BATON_BARRIER 7

#define STEP_NEEDS_MASK 1 // Some pairs do not count.
#define STEP_PADDED 2     // Some rows are padding that TMA did not make 0.
#define STEP_PARTIAL 4    // Shifted by a segment: the masks apply to it.

struct step_note {
    int flags; // If SCATTERED, a byte from each warp, which is 1 if it needs a mask.
    int slice; // Of the queries.
    int tokens[SEGMENTS];
};

struct item_note {
    work_item item;
    int steps; // -1 after the last item.
    int own_rows, end_row;
};

struct barrier_pair {
    u64 full, empty;
};

// A position in the ring of the first or of the second tensor.
template <bool is_first> struct ring { int stage, parity; };

// What one producer warp hands to the other: where the next item's tensors go. It is aligned, so
// that no wide load of a neighbour takes in a part of it.
struct __align__(16) baton {
    short first_stage, first_parity, second_stage, second_parity;
    short own_parity; // -1 after the last item.
};

struct staging_note {
    int content;            // The number of a sum tile, or a STAGED_ value.
    int slice, first_token; // Of the rows of k or v.
};

// The mbarriers, and the producer's notes to the consumers. It writes each note before the data
// that goes with it arrives.
struct mailbox {
    barrier_pair own, first[FIRST_STAGES], second[SECOND_STAGES];
    baton next;
    item_note item;
    step_note steps[FIRST_STAGES];
#if FUSED
    u64 ds_full;
    barrier_pair staging[2];
    staging_note staged[2];
#endif
};
static_assert(MAILBOX_AT + sizeof(mailbox) <= POOL_BYTES, "the host reserves too little");

struct tensor_maps {
    tensor_map q, k, v, grad_o;
    tensor_map grad_k, grad_v; // With FUSED.
};

struct head_place {
    int head, batch;
};

// `slice` is of the queries.
FUNCTION head_place place_head(const attention_arguments &shape, int slice, bool of_keys) {
    u32 head = (u32)slice % (u32)shape.heads;
    return {(int)(of_keys ? head / (u32)shape.group : head), (int)((u32)slice / (u32)shape.heads)};
}

FUNCTION tma_coordinates rows_at(head_place place, int token) {
    return {{0, token, place.head, place.batch, 0}};
}

// The kernel's parameters, and its shared memory.
struct job {
    const attention_arguments &shape;
    tables t;
    const float *sinks;
    const u8 *q, *grad_o;
    u8 *scratch, *out, *second_out;
    u8 *pool;
    scorer scoring;
};

FUNCTION scorer scorer_of(const job &work, int slice) {
    scorer scoring = work.scoring;
    scoring.slice = slice;
    return scoring;
}

FUNCTION mailbox &mail(const job &work) {
    return *(mailbox *)(work.pool + MAILBOX_AT);
}

// Lets the compiler drop the searches and loads that a plain sequence does not need.
FUNCTION attention_arguments reach_arguments(const job &work) {
    attention_arguments shape = work.shape;
    if (!HAS_BOUNDS)
        shape.documents = shape.sink_tokens = shape.query_bounds.map.count =
            shape.key_bounds.map.count = 0;
    return shape;
}

FUNCTION sequence sequence_of(const job &work, int slice, int first_token) {
    return open_sequence(reach_arguments(work), work.t, slice, first_token, OWNS_KEYS);
}

FUNCTION int tile_rows(const job &work) {
    return PACKED ? work.shape.height : HEIGHT;
}

// Of the rows that the item writes. Where it is easily found again, it takes no register.
FUNCTION int end_row_of(const job &work, const item_note &note) {
    return HAS_PAGES ? note.end_row
                     : min(note.item.first_token + tile_rows(work),
                           OWNS_KEYS ? work.shape.keys : work.shape.queries);
}

template <bool is_first> FUNCTION void advance(ring<is_first> &position) {
    if (++position.stage == (is_first ? FIRST_STAGES : SECOND_STAGES)) {
        position.stage = 0;
        position.parity ^= 1;
    }
}

template <bool is_first> FUNCTION ring<is_first> after(ring<is_first> position) {
    advance(position);
    return position;
}

template <bool is_first> FUNCTION barrier_pair &barriers(const job &work, ring<is_first> position) {
    return is_first ? mail(work).first[position.stage] : mail(work).second[position.stage];
}

// In the pool.
template <bool is_first> FUNCTION int stage_at(ring<is_first> position) {
    return is_first ? FIRST_AT + position.stage * FIRST_BYTES
                    : SECOND_AT + position.stage * SECOND_BYTES;
}

#endif
