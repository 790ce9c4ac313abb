// The forward or PASS_GRAD_Q on matrix units, where each token has a list of its own. Neighbouring
// tokens then share few keys, so a work-group keeps one key block in local memory instead, and the
// queries that chose it pass by, HEIGHT at a time. Each leaves a partial row in scratch, rounded to
// the dtype, and selection/combine.cl joins those.
//
// A work item is one of the `items` pieces that a slice may have (selection/arguments.h).
// `order_at` leads to those, and `positions_at` to the queries' places in the lists of the rows.
//
// Options: those of matrix.cl, where the STAGES hold the key block and nothing is HELD.
#define GATHERS 1

#include "kernels/attention/matrix/load.h"

#if PASS == PASS_FORWARD
#include "kernels/attention/matrix/forward.h"
#else
#include "kernels/attention/matrix/backward.h"
#endif

// One for each tile of the piece: NEEDS_MASK unless all its queries reach the whole block.
FUNCTION LOCAL int *tile_flags(const job *work) {
    return (LOCAL int *)work->pool + STAGES * SEGMENTS;
}

FUNCTION void list_piece(const job *work, sequence tokens, column_piece piece, int width) {
    attention_arguments shape = work->shape;
    int first_key = piece.column << shape.other_shift;
    for (int i = local_id(); i < STAGES * SEGMENTS; i += THREADS)
        list_granule(work, tokens, first_key + i * GRANULE, false, i);
    for (int i = local_id(); i < PIECE_QUERIES / HEIGHT; i += THREADS)
        tile_flags(work)[i] = 0;
    group_barrier();
    GLOBAL const int *places = (GLOBAL const int *)work->scratch + shape.positions_at + piece.first;
    _Pragma("unroll 4") for (int i = local_id(); i < PIECE_QUERIES; i += THREADS) {
        int place = i < piece.count ? places[i] : 0;
        listed_query query = {i < piece.count ? (int)((u32)place / (u32)width) : NO_TOKEN, place};
        listed_queries(work)[i] = query;
    }
    NO_UNROLL
    for (int i = local_id(); i < piece.count; i += THREADS) {
        reach r = reach_of(shape, tokens, listed_queries(work)[i].token);
        if (r.first > first_key || r.end - first_key < STAGES * WIDTH)
            atomic_or(tile_flags(work) + i / HEIGHT, NEEDS_MASK);
    }
    group_barrier();
}

MATRIX_KERNEL(THREADS, OCCUPANCY)
attention_matrix_gather(ATTENTION_PARAMETERS, const gather_round slices) {
    LOCAL_POOL(pool, POOL_BYTES);
    WAVE_EXCHANGE(exchange, THREADS, OWN_FRAGMENTS + 1);
    job work = OPEN_JOB;
    int turn = group_id() / shape.items, index = group_id() % shape.items;
    work.scoring.slice = work.item.slice = slices.first_slice + turn;
    work.gives_first = PASS != PASS_FORWARD;
    GLOBAL const column_totals *totals =
        (GLOBAL const column_totals *)(scratch + shape.order_at) +
        entry_of(shape.layout_map, work.item.slice) * (1 + shape.items);
    if (index >= totals->pieces)
        return;
    column_piece piece = ((GLOBAL const column_piece *)(totals + 1))[index];
    i64 earlier_rows = (i64)turn * shape.queries * slices.width;
    work.shape.partial_o_at += earlier_rows * ((features_of(PASS != PASS_FORWARD) + 7) / 8 * 16);
    work.shape.partial_sums_at += earlier_rows * 8;

    sequence tokens = sequence_of(&work, work.item.slice);
    list_piece(&work, tokens, piece, slices.width);
    leg block = open_leg(&work, tokens, STAGES);
    NO_UNROLL
    for (int stage = 0; stage < STAGES; stage++)
        copy_step(&work, &block, stage, stage);
    copy_own(&work);
    NO_UNROLL
    do {
        int flags = tile_flags(&work)[work.item.first_token / HEIGHT];
        if (flags || HAS_KEY_COUNTS || HAS_MASK)
            list_reaches(&work, sequence_of(&work, work.item.slice));
        WAIT_FOR_COPIES(0);
        group_barrier(); // The tile has arrived, and the other buffer has been stored.
        job next = work;
        next.item.first_token += HEIGHT;
        if (next.item.first_token < piece.count)
            copy_own(&next);
        pass_state state = {{0}};
        held_rows held;
        open_pass(&work, &state);
        for (int stage = 0; stage < STAGES; stage++) {
            step_data now = find_step(&work, stage, stage);
            now.flags = flags;
            take_step(&work, &held, now, &state);
        }
        close_pass(&work, &state);
    } while ((work.item.first_token += HEIGHT) < piece.count);
}
