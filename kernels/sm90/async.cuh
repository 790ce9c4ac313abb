// Hopper's asynchronous machinery: mbarriers, named barriers, clusters and TMA. Shared addresses
// are u32. A "box" is the tile that one TMA instruction moves.
#ifndef SM90_ASYNC_CUH
#define SM90_ASYNC_CUH

#include "kernels/common/dialect.h"

FUNCTION u32 shared_address(const void *pointer) {
    return (u32)__cvta_generic_to_shared(pointer);
}

FUNCTION int from_lane(int value, int lane) {
    return __shfl_sync(0xffffffffu, value, lane);
}

// True in one lane of the warp, always the same. Unlike a test of the lane's number, it lets the
// assembler keep a TMA instruction's operands in uniform registers.
FUNCTION bool elect_one() {
    u32 chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }"
                 : "=r"(chosen));
    return chosen;
}

// A word of shared memory, for the whole warp. The elected lane alone reads it, so that its arrival
// at a barrier is enough to free the word.
FUNCTION int read_for_warp(const int &word) {
    int value = 0, lane;
    asm volatile("{ .reg .pred p; .reg .b32 l; elect.sync l|p, 0xffffffff;\n"
                 "@p ld.shared.b32 %0, [%2]; mov.b32 %1, l; }"
                 : "+r"(value), "=r"(lane)
                 : "r"(shared_address(&word))
                 : "memory");
    return from_lane(value, lane);
}

// Barrier 0 is the whole work-group's.
FUNCTION void warpgroup_barrier(int warpgroup) {
    asm volatile("bar.sync %0, 128;" ::"r"(warpgroup + 1) : "memory");
}

// A named barrier, by default between two warpgroups, at which one may arrive without waiting.
template <int threads = 256> FUNCTION void named_barrier_sync(int barrier) {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(threads) : "memory");
}

template <int threads = 256> FUNCTION void named_barrier_arrive(int barrier) {
    asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "n"(threads) : "memory");
}

// A warpgroup gives registers up, or takes those that others have given up.
#define SHRINK_REGISTERS(count) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count))
#define GROW_REGISTERS(count) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count))

FUNCTION void mbarrier_init(u32 barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

FUNCTION void mbarrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// At the same mbarrier in the cluster's work-group `rank`.
FUNCTION void mbarrier_arrive_in(int rank, u32 barrier) {
    asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;\n"
                 "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(barrier),
                 "r"(rank)
                 : "memory");
}

FUNCTION void cluster_barrier() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// The phase then also waits for `bytes` of TMA loads.
FUNCTION void mbarrier_arrive_expect(u32 barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

// Waits until the phase of this parity is over. On a new barrier, parity 1 is.
FUNCTION void mbarrier_wait(u32 barrier, int parity) {
    asm volatile("{ .reg .pred p;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n"
                 "@!p bra again; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

// The same for two, in the time of one.
FUNCTION void mbarrier_wait(u32 barrier, int parity, u32 other, int other_parity) {
    asm volatile("{ .reg .pred p, q;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n"
                 "mbarrier.try_wait.parity.shared::cta.b64 q, [%2], %3;\n"
                 "@!p bra again; @!q bra again; }" ::"r"(barrier),
                 "r"(parity), "r"(other), "r"(other_parity)
                 : "memory");
}

// Makes this thread's writes to shared memory visible to TMA and to wgmma.
FUNCTION void fence_async_proxy() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Starts to copy 16 or 8 bytes, or else to write zeros, without TMA.
FUNCTION void copy_or_clear(u32 target, const void *source, bool copies) {
    asm volatile("{ .reg .pred absent; setp.eq.u32 absent, %2, 0;\n"
                 "cp.async.cg.shared.global [%0], [%1], 16, absent; }" ::"r"(target),
                 "l"(source), "r"((u32)copies)
                 : "memory");
}

FUNCTION void copy_or_clear_pair(u32 target, const float2 *source, bool copies) {
    asm volatile("{ .reg .pred absent; setp.eq.u32 absent, %2, 0;\n"
                 "cp.async.ca.shared.global [%0], [%1], 8, absent; }" ::"r"(target),
                 "l"(source), "r"((u32)copies)
                 : "memory");
}

FUNCTION void wait_for_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

// The phase then also waits for the copies that this thread has started.
FUNCTION void mbarrier_arrive_after_copies(u32 barrier) {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
    mbarrier_arrive(barrier);
}

struct __align__(64) tensor_map {
    u64 words[16];
};

struct tma_coordinates {
    int at[5];
};

FUNCTION void tma_load(u32 target, const tensor_map *map, tma_coordinates box, u32 barrier) {
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(target),
                 "l"(map), "r"(box.at[0]), "r"(box.at[1]), "r"(box.at[2]), "r"(box.at[3]),
                 "r"(box.at[4]), "r"(barrier)
                 : "memory");
}

// Fills `target` in both work-groups of a cluster, and tells the barrier of each.
FUNCTION void tma_load_multicast(u32 target, const tensor_map *map, tma_coordinates box,
                                 u32 barrier) {
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3, %4, %5, %6}], [%7], %8;" ::"r"(target),
                 "l"(map), "r"(box.at[0]), "r"(box.at[1]), "r"(box.at[2]), "r"(box.at[3]),
                 "r"(box.at[4]), "r"(barrier), "h"((u16)3)
                 : "memory");
}

// Both addresses and `bytes` are multiples of 16.
FUNCTION void bulk_load(u32 target, const void *source, int bytes, u32 barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1], %2, [%3];" ::"r"(target),
                 "l"(source), "r"(bytes), "r"(barrier)
                 : "memory");
}

FUNCTION void tma_store(const tensor_map *map, tma_coordinates box, u32 source) {
    asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group "
                 "[%0, {%1, %2, %3, %4, %5}], [%6];" ::"l"(map),
                 "r"(box.at[0]), "r"(box.at[1]), "r"(box.at[2]), "r"(box.at[3]), "r"(box.at[4]),
                 "r"(source)
                 : "memory");
}

// Adds floats to memory, atomically. Both addresses and `bytes` are multiples of 16.
FUNCTION void bulk_reduce_add(void *target, u32 source, int bytes) {
    asm volatile(
        "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(target),
        "r"(source), "r"(bytes)
        : "memory");
}

FUNCTION void commit_bulk_stores() {
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Waits until all but this thread's latest `pending` commits have read their shared memory.
#define WAIT_FOR_BULK_STORES(pending) \
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory")

// Where TMA's swizzle puts byte `offset` of a box whose rows have `row_bytes`.
FUNCTION u32 swizzled(u32 offset, int row_bytes) {
    return offset ^ (offset >> 7 & (row_bytes / 16 - 1)) << 4;
}

#endif
