// Attention on matrix units, for any PASS. A work-group owns HEIGHT tokens, and each of its DOWN
// waves some of them. The other side's tokens pass through a ring of STAGES in steps of WIDTH. A
// step's scores stay in the registers where one product leaves them, and feed the next from there.
//
// Options: those of score.h and sequence.h, and
//   PASS                      One of the PASS_ values of arguments.h.
//   DTYPE                     The dtype of q, k and v: f16 or bf16.
//   FEATURES, VALUE_FEATURES  Head dimensions: of q and k, and of v.
//   ALIGNED                   1 if all tensors can be moved 16 bytes at a time.
//   POSITIVE_SCALE            1 if the scale is above 0.
//   MATRIX_UNIT               The vendor's instructions: see tile/tile.h.
//   HEIGHT, WIDTH             Own tokens of a tile, and other tokens of a step.
//   GRANULE_SHIFT             2^this tokens of a step are neighbours.
//   LISTED                    Granules of the walk that local memory lists at once.
//   DOWN, ACROSS              Waves that share the own tokens, and steps that are taken at once.
//                             ACROSS is 1, or in PASS_GRAD_KV 2: see matrix/sharing.h.
//   FUSED                     1 if PASS_GRAD_KV also gives the gradient of q.
//   BEFORE_PTX_8_1            1 under an OpenCL driver of NVIDIA's that is so old.
//   HELD                      How many of the own tensors stay in registers, from 0 to 2.
//   PARTS                     2 if separate work-groups give the gradients of k and v, else 1.
//   STAGES                    The ring in local memory holds so many times ACROSS steps.
//   POOL_BYTES                Local memory of a work-group.
//   OCCUPANCY                 Work-groups that must fit a compute unit.
#include "kernels/attention/matrix/load.h"

#if PASS == PASS_FORWARD
#include "kernels/attention/matrix/forward.h"
#else
#include "kernels/attention/matrix/backward.h"
#endif

FUNCTION void copy_steps(const job *work, const leg *listed, int index, int stage) {
    UNROLL
    for (int c = 0; c < ACROSS; c++)
        copy_step(work, listed, index + c, stage + c);
}

FUNCTION void take_leg(const job *work, const held_rows *held, const leg *listed,
                       pass_state *state) {
    NO_UNROLL
    for (int ahead = 0; ahead < (STAGES - 1) * ACROSS; ahead++)
        copy_step(work, listed, ahead, ahead);
    const int last = (STAGES - 1) * ACROSS;
    int i = 0, stage = 0;
    NO_UNROLL
    do {
        WAIT_FOR_COPIES((STAGES - 2) * ACROSS);
        group_barrier(); // These stages have arrived, and those before them have been read.
        int free_stage = stage == 0 ? last : stage - ACROSS;
#if COPIES_BEHIND_SCORES
        step_data now = find_step(work, i, stage);
        float scores[SCORES] = {0};
        multiply_rows(work, held, now, true, scores);
        copy_steps(work, listed, i + last, free_stage);
        use_scores(work, now, state, scores);
#elif FUSED || ACROSS == 2
        // Each has its copies where they measured fastest, by up to 5%.
        step_data now = find_step(work, i + wave_column(), stage + wave_column());
        float p[SCORES] = {0}, gradients[SCORES] = {0};
        if (FUSED && ACROSS == 2)
            copy_steps(work, listed, i + last, free_stage);
        find_weights(work, held, now, state, p, gradients);
        if (!FUSED || ACROSS == 1)
            copy_steps(work, listed, i + last, free_stage);
        use_weights(work, now, state, p, gradients);
#else
        // In the other order, PoCL takes minutes to compile this.
        copy_steps(work, listed, i + last, free_stage);
        take_step(work, held, find_step(work, i, stage), state);
#endif
        stage = stage == last ? 0 : stage + ACROSS;
        i += ACROSS;
    } while (i < listed->steps);
#if COPIES_BEHIND_SCORES
    WAIT_FOR_COPIES(0);
#endif
}

FUNCTION void run_pass(job *work, bool gives_first, bool gives_second) {
    work->gives_first = gives_first;
    work->gives_second = gives_second;
    copy_own(work);
    pass_state state = {{0}};
    open_pass(work, &state);

    held_rows held;
    cursor next = {0, 0};
    do {
        bool is_first_leg = next.head == 0 && next.step == 0;
        leg listed = list_leg(work, next);
        if (HELD) {
            WAIT_FOR_COPIES(0);
            group_barrier();
            if (is_first_leg)
                hold_rows(work, true, held.first);
            if (is_first_leg && gives_first)
                hold_rows(work, false, held.second);
        }
        group_barrier(); // The list is complete, and the ring is free.
        take_leg(work, &held, &listed, &state);
        work->item = bookmark_of(work)->item;
        next = bookmark_of(work)->next;
        group_barrier(); // The list and the ring have been read.
    } while (next.head < (OWNS_KEYS ? work->shape.group : 1));
    close_pass(work, &state);
}

MATRIX_KERNEL(THREADS, OCCUPANCY) attention_matrix(ATTENTION_PARAMETERS) {
    LOCAL_POOL(pool, POOL_BYTES);
    WAVE_EXCHANGE(exchange, THREADS, LARGER(OWN_FRAGMENTS, 2 * FUSED) + 1);
    job work = OPEN_JOB;
    work.item = find_item(shape, work.t, group_id());
    if (is_void(work.item))
        return;
    // With two PARTS, one gives the gradient of k and the other that of v.
    if (PARTS == 1)
        run_pass(&work, PASS != PASS_FORWARD, OWNS_KEYS);
    else if (work.item.part == 0 && shape.out.present)
        run_pass(&work, true, false);
    else if (work.item.part == 1 && shape.second_out.present)
        run_pass(&work, false, true);
}
