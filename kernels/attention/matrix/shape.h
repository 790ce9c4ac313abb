// The tile of kernels/attention/matrix.cl and matrix_gather.cl, its local memory, and what a lane
// holds.
//
// Each side has a "first" tensor, with the features of q and k, and a "second", with those of v.
// The keys' are k and v. The queries' are q and, in the backward, the gradient of o.
#ifndef ATTENTION_MATRIX_SHAPE_H
#define ATTENTION_MATRIX_SHAPE_H

#define FAST_SCORES 1
#ifndef GATHERS
#define GATHERS 0
#endif

#include "kernels/attention/dropout.h"
#include "kernels/attention/epilogue.h"
#include "kernels/attention/score.h"
#include "kernels/attention/selection/pieces.h"
#include "kernels/tile/tile.h"

#define OWNS_KEYS (PASS == PASS_GRAD_KV)
#define THREADS (WAVE * DOWN * ACROSS)

// For loops over a panel's rows whose addresses the compilers of AMD and Intel would otherwise find
// once for all tiles or steps, and spill.
#if NVIDIA_SM
#define UNROLL_ROWS UNROLL
#else
#define UNROLL_ROWS NO_UNROLL
#endif

// A step gathers SEGMENTS granules of the walk (reach.h).
#define GRANULE (1 << GRANULE_SHIFT)
#define SEGMENTS (WIDTH / GRANULE)
// Whether a fragment's columns come from several granules. Tokens are then listed times 2.
#define SCATTERED (GRANULE < 16)
// Of a segment after the walk's end. It lies beyond every extent.
#define NO_TOKEN (SCATTERED ? 0x3fff8000 : 0x7fff8000)
#define NEEDS_MASK 1 // Added to a listed token if some of the granule's pairs do not count.
// A step's "runs" each lie within one block of the mask and the bias.
#define RUNS (SCATTERED ? 1 : SEGMENTS)

// A wave has whole rows. Its sums lie strip by strip, each strip being a column of fragments.
#define FRAGMENTS_OF(columns) (((columns) + 15) / 16)
#define OWN_FRAGMENTS (HEIGHT / DOWN / 16)
#define SLOTS (OWN_FRAGMENTS * LANE_ROWS)
#define STRIP_SUMS (OWN_FRAGMENTS * LANE_SUMS)
#define SUMS_OF(columns) (FRAGMENTS_OF(columns) * STRIP_SUMS)
#define SCORES SUMS_OF(WIDTH)

// Local memory, in order: the list of a leg (load.h), the panels of sharing.h, the own tensors and
// the ring. The first HELD of the own tensors move to registers, and the ring then takes their
// place.
#define HAS_PAIR_BLOCKS (MASKS_PAIRS || HAS_BIAS)
#define BOOKMARK_AT (LISTED * 4)
#define REACHES_AT (BOOKMARK_AT + 32)
#define DETAILS_AT (REACHES_AT + HEIGHT * 16)
#define HAS_DETAILS (OWNS_KEYS ? SCATTERED : HAS_PAGES || HAS_KEY_COUNTS)
#define PAIR_BLOCKS_AT (DETAILS_AT + HAS_DETAILS * (LISTED + 8) * 8)
#define QUERIES_AT (PAIR_BLOCKS_AT + HAS_PAIR_BLOCKS * (SCATTERED ? 8 : LISTED) * 48)
#define GRADIENTS_AT (QUERIES_AT + GATHERS * PIECE_QUERIES * 4)
#define GRADIENTS_PITCH (WIDTH + 2)
#define GRADIENTS_BYTES (HAS_RELATIVE && PASS == PASS_GRAD_Q ? HEIGHT * GRADIENTS_PITCH * 4 : 0)
#define STORED(features) (((features) + 31) / 32 * 32)
#define PANEL_BYTES(rows, features) (STORED(features) * 2 * (rows))
#define SHARED_AT (GRADIENTS_AT + GRADIENTS_BYTES)
#define OWN_AT (SHARED_AT + (2 * (ACROSS - 1) + FUSED) * PANEL_BYTES(HEIGHT, WIDTH))
#define OWN_FIRST_AT (OWN_AT + (PASS == PASS_FORWARD ? 0 : PANEL_BYTES(HEIGHT, VALUE_FEATURES)))
#define OWN_END (OWN_FIRST_AT + PANEL_BYTES(HEIGHT, FEATURES))
// With GATHERS there are two buffers for the own tensors.
#define OWN_BYTES (GATHERS ? LARGER(OWN_END - OWN_AT, PANEL_BYTES(HEIGHT, VALUE_FEATURES)) : 0)
#define RING_AT \
    (GATHERS ? OWN_AT + 2 * OWN_BYTES : HELD == 0 ? OWN_END : HELD == 1 ? OWN_FIRST_AT : OWN_AT)
// Within a stage.
#define SECOND_AT PANEL_BYTES(WIDTH, FEATURES)
#define STATISTICS_AT (SECOND_AT + PANEL_BYTES(WIDTH, VALUE_FEATURES))
#define STAGE_BYTES (STATISTICS_AT + (OWNS_KEYS && !SCATTERED) * WIDTH * 8)

#if OWN_AT % 128
#error "the panels would not start at the first bank"
#endif
#if RING_AT + STAGES * ACROSS * STAGE_BYTES > POOL_BYTES || OWN_END > POOL_BYTES || \
    OWN_AT + PANEL_BYTES(HEIGHT, VALUE_FEATURES) > POOL_BYTES
#error "the host reserves too little local memory"
#endif

// The kernel's parameters, and what the work-group makes of them.
typedef struct job {
    attention_arguments shape;
    tables t;
    GLOBAL const float *sinks;
    GLOBAL u8 *scratch, *out, *second_out;
    GLOBAL const u8 *q, *k, *v, *grad_o;
    scorer scoring;
    LOCAL u8 *pool;
    LOCAL fragment *exchange;
    work_item item;                 // With GATHERS, `first_token` counts the listed queries.
    bool gives_first, gives_second; // Which of the own tensors' gradients, in the backward.
} job;

// For use in a kernel that has ATTENTION_PARAMETERS.
#define OPEN_JOB                                                                              \
    {                                                                                         \
        shape, OPEN_TABLES, sinks, scratch, out, second_out, q, k, v, grad_o, OPEN_SCORER(0), \
            pool, exchange                                                                    \
    }

// What else is listed of a granule of keys.
typedef struct key_details {
    int page, end; // Its padding begins at `end`.
} key_details;

// One step's share of local memory.
typedef struct step_data {
    LOCAL const u8 *stage;
    LOCAL const int *tokens;
    LOCAL const pair_blocks *blocks;  // For each run.
    LOCAL const key_details *details; // In PASS_GRAD_KV, the queries' statistics instead.
    int flags;                        // NEEDS_MASK if the own rows do.
} step_data;

FUNCTION int features_of(bool first) {
    return first ? FEATURES : VALUE_FEATURES;
}

FUNCTION int own_extent(const job *work) {
    return OWNS_KEYS ? work->shape.keys : work->shape.queries;
}

FUNCTION int other_extent(const job *work) {
    return OWNS_KEYS ? work->shape.queries : work->shape.keys;
}

FUNCTION LOCAL int *listed_queries(const job *work) {
    return (LOCAL int *)(work->pool + QUERIES_AT) + work->item.first_token;
}

FUNCTION int token_of_row(const job *work, int row) {
    return GATHERS ? listed_queries(work)[row] : work->item.first_token + row;
}

// `slice` is of the queries.
FUNCTION sequence sequence_of(const job *work, int slice) {
    return open_sequence(work->shape, work->t, slice, token_of_row(work, 0), OWNS_KEYS);
}

FUNCTION int tile_rows(const job *work) {
    return PACKED ? work->shape.height : HEIGHT;
}

// Of the rows that the item writes.
FUNCTION int end_row_of(const job *work) {
    if (GATHERS)
        return own_extent(work);
    return min(work->item.first_token + tile_rows(work),
               HAS_PAGES ? sequence_of(work, work->item.slice).stored_rows : own_extent(work));
}

// Add this to where the own tensors are.
FUNCTION int own_buffer(const job *work) {
    return (int)((u32)work->item.first_token / HEIGHT % 2 * OWN_BYTES);
}

// Rows of a tensor, as the factor of a sum over their features.
FUNCTION panel row_panel(int rows, int features) {
    panel p = {DTYPE, rows, STORED(features), STORED(features) % 64 ? 32 : 64, true};
    return p;
}

// The same memory, as the factor of a sum over the rows.
FUNCTION panel feature_panel(int rows, int features) {
    panel p = {DTYPE, STORED(features), rows, row_panel(rows, features).span, false};
    return p;
}

FUNCTION u32 own_id(void) {
    return (u32)local_id() % THREADS;
}

FUNCTION int wave_row(void) {
    return (int)(own_id() / WAVE % DOWN * (HEIGHT / DOWN));
}

// Which of the ACROSS steps that are taken at once is the wave's.
FUNCTION int wave_column(void) {
    return (int)(own_id() / WAVE / DOWN);
}

// Sum i of a lane lies in row lane_row() + row_of(slot_of(i)) of the tile, and in column
// lane_column() + column_of(i).
FUNCTION int lane_row(void) {
    return wave_row() + slot_row((int)(own_id() % WAVE), 0);
}

FUNCTION int lane_column(void) {
    return sum_column((int)(own_id() % WAVE), 0);
}

FUNCTION int slot_of(int i) {
    return i % STRIP_SUMS / LANE_SUMS * LANE_ROWS + sum_slot(i % LANE_SUMS);
}

FUNCTION int row_of(int slot) {
    return slot / LANE_ROWS * 16 + slot_row(0, slot % LANE_ROWS);
}

FUNCTION int column_of(int i) {
    return i / STRIP_SUMS * 16 + sum_column(0, i % LANE_SUMS);
}

FUNCTION int own_token(const job *work, int slot) {
    return token_of_row(work, lane_row() + row_of(slot));
}

FUNCTION int segment_token(step_data now, int segment) {
    return SCATTERED ? now.tokens[segment] >> 1 : now.tokens[segment] & -GRANULE;
}

FUNCTION int column_token(step_data now, u32 column) {
    return segment_token(now, (int)(column / GRANULE)) + (int)(column % GRANULE);
}

#endif
