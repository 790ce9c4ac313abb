// The interface that matrix-unit kernels are written against. MATRIX_UNIT picks a vendor's header,
// and EMULATED its software form. A kernel sees products of 16 x 16 fragments. Their sums are of
// type `accumulator`: float, or double with F64_SUMS, which only NVIDIA's takes. Each header has:
//
//   WAVE             Lanes that multiply together. All of them must make each call.
//   WAVE_ATTRIBUTE   What a kernel must declare to get such waves.
//   LANE_SUMS        A lane's share of a fragment of sums. Sums 2n and 2n + 1 are neighbours.
//   LANE_ROWS        The rows that those lie in, which a lane numbers as its "slots".
//   ROW_LANE_BITS    The bits in which the lanes of one row differ.
//   slot_row         (lane, slot): the row of the fragment.
//   sum_slot         (i): the slot of sum i.
//   sum_column       (lane, i): its column. This and slot_row are the sum of what the lane and the
//                    index give alone, and the two terms have no bit in common.
//   fragment         A lane's share of 16 lines by fragment_depth(panel) values of k.
//   load_left,       (memory, panel, fragment_place): a fragment of the left or right factor.
//   load_right
//   sums_as_left     (dtype, sums, exchange): a fragment of sums as a 16-bit left factor. Where an
//                    instruction's sums suit its right factor instead, the header swaps the two.
//   store_left       (memory, panel, fragment_place, fragment): only NVIDIA's has it.
//
// For the hardware it adds:
//
//   multiply_add     (dtype, left, right, sums)
//   swap_lanes       (value, bit, exchange): the value of the lane that differs in that bit.
//   maybe_in_wave    (condition): the same in lanes that swap, and true if the condition is in any.
//   ASYNC_COPY       With the copying functions below, if it can copy without using registers.
//
// and for emulation:
//
//   software_sum     (dtype, left, right, lane, i): what the instruction adds to a sum, given every
//                    lane's fragments. It follows the vendor's definition and uses nothing above,
//                    so that a wrong mapping of lanes gives a wrong result.
//
// `exchange` is local memory for what lanes cannot pass in registers. Every thread of the
// work-group must make a call that takes it.
#ifndef TILE_TILE_H
#define TILE_TILE_H

#include "kernels/tile/panel.h"

// The values of bsp_matrix_unit.
#define MATRIX_UNIT_NVIDIA 1
#define MATRIX_UNIT_CDNA 2
#define MATRIX_UNIT_RDNA3 3
#define MATRIX_UNIT_RDNA4 4
#define MATRIX_UNIT_INTEL8 5
#define MATRIX_UNIT_INTEL16 6

#if MATRIX_UNIT == MATRIX_UNIT_NVIDIA
#include "kernels/tile/nvidia.h"
#elif MATRIX_UNIT == MATRIX_UNIT_CDNA
#include "kernels/tile/cdna.h"
#elif MATRIX_UNIT == MATRIX_UNIT_RDNA3 || MATRIX_UNIT == MATRIX_UNIT_RDNA4
#include "kernels/tile/rdna.h"
#elif MATRIX_UNIT == MATRIX_UNIT_INTEL8 || MATRIX_UNIT == MATRIX_UNIT_INTEL16
#include "kernels/tile/intel.h"
#else
#error "MATRIX_UNIT names no matrix unit"
#endif

#define HOISTS_ADDRESSES (MATRIX_UNIT == MATRIX_UNIT_INTEL8 || MATRIX_UNIT == MATRIX_UNIT_INTEL16)
#define MATRIX_KERNEL(threads, groups) WAVE_ATTRIBUTE OCCUPANCY_KERNEL(threads, groups)

FUNCTION int sum_row(int lane, int i) {
    return slot_row(lane, sum_slot(i));
}

#ifndef ASYNC_COPY
// Starts to fill 16 aligned bytes: `bytes` of them from `source`, the rest with zeros.
FUNCTION void start_copy(LOCAL u8 *target, GLOBAL const u8 *source, int bytes) {
    if (bytes == 16) {
        *(LOCAL uint4 *)target = *(GLOBAL const uint4 *)source;
        return;
    }
    for (int i = 0; i < 16; i++)
        target[i] = i < bytes ? source[i] : 0;
}

// The same for all 16 bytes or none.
FUNCTION void start_copy_if(LOCAL u8 *target, GLOBAL const u8 *source, bool present) {
    *(LOCAL uint4 *)target = present ? *(GLOBAL const uint4 *)source : make_uint4(0, 0, 0, 0);
}

// The same as start_copy(). `streams` is 0 or 1, and not a constant. With 1, the cache may give
// the source up before other data.
FUNCTION void start_streaming_copy(LOCAL u8 *target, GLOBAL const u8 *source, int bytes,
                                   int streams) {
    start_copy(target, source, bytes);
}

// Closes a batch of this thread's copies.
FUNCTION void commit_copies(void) {
}

// Waits for all but the latest `pending` batches.
#define WAIT_FOR_COPIES(pending)
#endif

#if EMULATED

// Declares `exchange` for calls of multiply_fragments() with that many factors.
#define WAVE_EXCHANGE(name, threads, factors) LOCAL fragment name[(threads) * (factors)]

FUNCTION float swap_lanes(float value, int bit, LOCAL fragment *exchange) {
    LOCAL float *values = (LOCAL float *)exchange;
    values[local_id()] = value;
    group_barrier();
    value = values[local_id() ^ bit];
    group_barrier();
    return value;
}

// Always true, so that the work-group's waves meet at the same barriers.
FUNCTION bool maybe_in_wave(bool condition) {
    return true;
}

FUNCTION void multiply_fragments(panel p, const fragment *left, int down, const fragment *right,
                                 int across, accumulator *sums, LOCAL fragment *exchange) {
    int lane = local_id() % WAVE;
    LOCAL fragment *wave = exchange + (local_id() - lane) * (down + across);
    for (int i = 0; i < down + across; i++)
        wave[i * WAVE + lane] = i < down ? left[i] : right[i - down];
    group_barrier();
    NO_UNROLL
    for (int s = 0; s < down * across * LANE_SUMS; s++)
        sums[s] += software_sum(p.dtype, wave + s / LANE_SUMS / across * WAVE,
                                wave + (down + s / LANE_SUMS % across) * WAVE, lane, s % LANE_SUMS);
    group_barrier();
}

#else

#define WAVE_EXCHANGE(name, threads, factors) LOCAL fragment *name = 0

// sums[i][j] += left[i]·right[j], for a wave's `down` x `across` fragments.
FUNCTION void multiply_fragments(panel p, const fragment *left, int down, const fragment *right,
                                 int across, accumulator *sums, LOCAL fragment *exchange) {
    UNROLL
    for (int f = 0; f < down * across; f++)
        multiply_add(p.dtype, left[f / across], right[f % across], sums + f * LANE_SUMS);
}

#endif

// Reduces across lanes: the sum, or else the maximum, of the values of the lanes that share a row.
// They all get the same bits.
FUNCTION float reduce_row(float value, bool adds, LOCAL fragment *exchange) {
    UNROLL
    for (int bits = ROW_LANE_BITS; bits; bits &= bits - 1) {
        float other = swap_lanes(value, bits & -bits, exchange);
        value = adds ? value + other : fmax(value, other);
    }
    return value;
}

#endif
