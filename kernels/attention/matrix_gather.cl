// The forward or PASS_GRAD_Q on matrix units, gathering the queries of one key block: see
// selection/pieces.h. They pass by HEIGHT at a time, through two buffers.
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

FUNCTION void list_piece(const job *work, sequence tokens, gathered_piece piece) {
    attention_arguments shape = work->shape;
    int first_key = piece.first_key;
    for (int i = local_id(); i < STAGES * SEGMENTS; i += THREADS)
        list_granule(work, tokens, first_key + i * GRANULE, false, i);
    for (int i = local_id(); i < PIECE_QUERIES / HEIGHT; i += THREADS)
        tile_flags(work)[i] = 0;
    group_barrier();
    _Pragma("unroll 4") for (int i = local_id(); i < PIECE_QUERIES; i += THREADS)
        listed_queries(work)[i] = i < piece.count ? piece.tokens[i] : NO_TOKEN;
    NO_UNROLL
    for (int i = local_id(); i < piece.count; i += THREADS) {
        reach r = reach_of(shape, tokens, listed_queries(work)[i]);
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
    gathered_piece piece = find_piece(shape, slices, scratch);
    if (piece.count == 0)
        return;
    work.scoring.slice = work.item.slice = piece.slice;
    work.gives_first = PASS != PASS_FORWARD;
    work.shape.partial_o_at +=
        piece.partial_row * partial_units(features_of(work.gives_first)) * 16;
    work.shape.partial_sums_at += piece.partial_row * 8;

    sequence tokens = open_sequence(shape, work.t, piece.slice, piece.some_token, false);
    list_piece(&work, tokens, piece);
    leg block = open_leg(&work, tokens, STAGES);
    NO_UNROLL
    for (int stage = 0; stage < STAGES; stage++)
        copy_step(&work, &block, stage, stage);
    copy_own(&work);
    NO_UNROLL
    do {
        int flags = tile_flags(&work)[work.item.first_token / HEIGHT];
        if (flags || HAS_KEY_COUNTS || MASKS_PAIRS)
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
        NO_UNROLL
        for (int stage = 0; stage < STAGES; stage++) {
            // AMD's compiler would otherwise load the own rows once for all steps, and spill.
            if (!NVIDIA_SM)
                group_barrier();
            step_data now = find_step(&work, stage, stage);
            now.flags = flags;
            take_step(&work, &held, now, &state);
        }
        close_pass(&work, &state);
    } while ((work.item.first_token += HEIGHT) < piece.count);
}
