// Attention on Hopper, warp-specialised, with one program for each pass. A persistent work-group
// takes one work item after another. In its last warpgroup, producer warps fill shared memory with
// TMA. That warpgroup gives its registers to the one or two consumer warpgroups, which each
// multiply 64 of the tile's own tokens with wgmma.
//
// Options: those of score.h and sequence.h, but for HAS_RELATIVE, and
//   PASS                      One of the PASS_ values of arguments.h.
//   DTYPE                     The dtype of q, k and v: f16 or bf16.
//   FEATURES, VALUE_FEATURES  Head dimensions of q and k, and of v, rounded up to 16.
//   SCALES_FIRST              1 if the forward must scale scores before it finds their maximum.
//   HAS_BOUNDS                0 if there are no lengths, documents or sink tokens.
//   HOLDS_QUERIES             1 if the forward keeps q in registers.
//   HEIGHT, WIDTH             Own tokens of a tile, and other tokens of a step.
//   GRANULE                   Tokens of a step that are neighbours.
//   STAGES                    Stages of the two rings together.
//   PING_PONG                 1 for ping-pong scheduling of two consumers.
//   FUSED                     1 if PASS_GRAD_KV also gives the gradient of q.
//   PRODUCER_REGISTERS        Registers of a thread of the producer, after setmaxnreg.
//   CONSUMER_REGISTERS        The same for a consumer.
//   POOL_BYTES                Local memory of a work-group.
//   OCCUPANCY                 Work-groups that must fit a compute unit.
#include "kernels/attention/sm90/producer.cuh"
#if PASS == PASS_FORWARD
#include "kernels/attention/sm90/forward.cuh"
#else
#include "kernels/attention/sm90/backward.cuh"
#endif

FUNCTION void consume(const job &work, int warpgroup) {
    consumer self = {work, warpgroup};
    if (warpgroup == 1)
        end_turn(self);
    for (item_note note = receive_item(self); note.steps >= 0; note = receive_item(self)) {
        if (note.steps == 0)
            release_item(self);
        consume_item(self, note);
    }
#if FUSED
    begin_staging(self, STAGED_NOTHING);
    end_staging(self);
#endif
}

// The outputs are also written by TMA and atomics.
#define ALIASED_PARAMETER(type, name) , type *name

// The inputs are reached through their maps, unless they are SCATTERED.
OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
attention_hopper(ATTENTION_OPERANDS(GRID_CONSTANT_PARAMETER, VALUE_PARAMETER, IN_PARAMETER,
                                    ALIASED_PARAMETER),
                 const __grid_constant__ tensor_maps maps) {
    LOCAL_POOL(pool, POOL_BYTES);
    job work = {shape,   OPEN_TABLES, sinks,      q,    grad_o,
                scratch, out,         second_out, pool, OPEN_SCORER(0)};
    // What a warp's other rows hold can change the rounding of its softmax.
    if (PACKED) {
        for (int unit = local_id(); unit < FIRST_AT / 16; unit += THREADS)
            ((uint4 *)pool)[unit] = make_uint4(0, 0, 0, 0);
        fence_async_proxy();
    }
    if (local_id() < 1 + STAGES) {
        barrier_pair *pair = (barrier_pair *)&mail(work) + local_id();
        mbarrier_init(shared_address(&pair->full), SCATTERED && local_id() > 0 ? 128 : 1);
        bool by_threads = local_id() <= FIRST_STAGES;
        mbarrier_init(shared_address(&pair->empty), (by_threads ? 128 : 4) * CONSUMERS);
        fence_async_proxy();
    }
#if FUSED
    if (local_id() == 0)
        mbarrier_init(shared_address(&mail(work).ds_full), 4 * CONSUMERS);
    if (local_id() < CONSUMERS) {
        mbarrier_init(shared_address(&mail(work).staging[local_id()].full), 128);
        mbarrier_init(shared_address(&mail(work).staging[local_id()].empty), 32);
    }
#endif
    group_barrier();
    int warp = from_lane(local_id() / 32, 0);
    if (warp >= 4 * CONSUMERS) {
        if (SHARES_REGISTERS)
            SHRINK_REGISTERS(PRODUCER_REGISTERS);
        if (SCATTERED || warp < 4 * CONSUMERS + PRODUCERS)
            produce(work, maps, PRODUCERS > 1 ? warp % 4 : 0);
#if FUSED
        else
            send_staged(work, maps, warp % 2);
#endif
    } else {
        if (SHARES_REGISTERS)
            GROW_REGISTERS(CONSUMER_REGISTERS);
        consume(work, CONSUMERS > 1 ? warp / 4 : 0);
    }
}
