// Attention on Hopper, one pass for each program. A persistent group takes one work item after
// another. A warp of its last warpgroup feeds shared memory, and gives up its registers to the one
// or two warpgroups that multiply, each for 64 of the tile's own tokens.
#include "kernels/attention/sm90/producer.cuh"
#if PASS == PASS_FORWARD
#include "kernels/attention/sm90/forward.cuh"
#else
#include "kernels/attention/sm90/backward.cuh"
#endif

// A lone consumer on a multiprocessor has all the registers that it can address.
#define SHARES_REGISTERS (CONSUMERS * RESIDENTS > 1)

FUNCTION void consume(const job &work, int warpgroup) {
    consumer self = {work, warpgroup, {0, 0}, {0, 0}, 0, 0};
    if (warpgroup == 1)
        end_turn(self);
    for (item_note note = receive_item(self); note.steps >= 0; note = receive_item(self)) {
        if (note.steps == 0)
            release_item(self);
        consume_item(self, note);
    }
    if (FUSED && elected())
        WAIT_FOR_STORES(0);
}

// Functions take the shape by reference, and the outputs are also written by TMA and atomics.
#define GRID_CONSTANT_PARAMETER(type, name) const __grid_constant__ type name
#define ALIASED_PARAMETER(type, name) , type *name

// The inputs are reached through their maps.
RESIDENT_KERNEL(THREADS, RESIDENTS)
attention_hopper(ATTENTION_OPERANDS(GRID_CONSTANT_PARAMETER, VALUE_PARAMETER, IN_PARAMETER,
                                    ALIASED_PARAMETER),
                 const __grid_constant__ input_maps maps) {
    LOCAL_POOL(pool, POOL_BYTES);
    job work = {shape, schedule, query_bounds, key_bounds, sinks, lse, scratch, out, out_v, pool};
    if (local_id() < 1 + STAGES) {
        barrier_pair *pair = (barrier_pair *)&mail(work) + local_id();
        barrier_init(shared_address(&pair->full), 1);
        bool by_threads = local_id() == 0 || is_read_by_threads(local_id() <= FIRST_STAGES);
        barrier_init(shared_address(&pair->empty), (by_threads ? 128 : 4) * CONSUMERS);
        fence_for_transfers();
    }
    group_barrier();
    int warp = from_lane(local_id() / 32, 0);
    if (warp >= 4 * CONSUMERS) {
        if (SHARES_REGISTERS)
            SHRINK_REGISTERS(PRODUCER_REGISTERS);
        if (warp == 4 * CONSUMERS)
            produce(work, maps);
    } else {
        if (SHARES_REGISTERS)
            GROW_REGISTERS(CONSUMER_REGISTERS);
        consume(work, CONSUMERS > 1 ? warp / 4 : 0);
    }
}
