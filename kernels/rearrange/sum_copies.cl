// grad_x[p] = the sum of grad_y[q] over the blocks q in the list of block p.
//
// A thread owns the unit at one place of each half of a block. Where there are few blocks and many
// copies, a work-group is cut into 2^slice_shift slices that take turns along the same lists, and
// the first slice adds up their sums.
//
// Options:
//   DTYPE       The floating dtype of the elements.
//   UNIT_BYTES  Bytes that one load or store moves.
//   IN_FLIGHT   Units that a thread loads before it uses any.
//   THREADS     Threads in a work-group.
//   OCCUPANCY   Work-groups that must fit a compute unit.
#include "kernels/common/floats.h"
#include "kernels/rearrange/arguments.h"

// The smallest block has two units.
#define HALVES 2
#define COPIES_IN_FLIGHT (IN_FLIGHT / HALVES)

typedef struct own_place {
    bool writes;
    i64 block;
    i32 place;
} own_place;

typedef real_unit half_sums[HALVES];

OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
sum_copies(GLOBAL const u8 *RESTRICT y_memory, i64 y_offset, GLOBAL u8 *RESTRICT x_memory,
           block_storage x, GLOBAL const i32 *RESTRICT list_offsets, i32 slice_shift) {
    LOCAL_ARRAY(real, partial, (HALVES * UNIT_ELEMENTS * THREADS));
    PER_THREAD(own_place, owned, THREADS);
    PER_THREAD(half_sums, sums, THREADS);
    GLOBAL const i32 *lists = list_offsets + x.block_count + 1;
    i32 slices = 1 << slice_shift, lanes = THREADS >> slice_shift;
    i32 half_shift = 2 * x.block_shift + x.element_shift - 1; // Of its bytes.
    EACH_THREAD (THREADS) {
        i32 slice = (thread << slice_shift) / THREADS;
        i64 byte = ((i64)group_id() * lanes + (thread & (lanes - 1))) * UNIT_BYTES;
        i64 block = byte >> half_shift;
        i32 place = (i32)byte & ((1 << half_shift) - 1);
        bool has_block = block < x.block_count;

        OWN(sums)[0] = OWN(sums)[1] = repeat_real(0);
        u32 start = has_block ? list_offsets[block] : 0,
            end = has_block ? list_offsets[block + 1] : 0;
        NO_UNROLL
        for (u32 next = start + slice; next < end; next += COPIES_IN_FLIGHT * slices) {
            i32 copies[COPIES_IN_FLIGHT];
            UNROLL
            for (int i = 0; i < COPIES_IN_FLIGHT; i++)
                copies[i] = lists[min(next + i * slices, end - 1)];
            unit_bits loaded[IN_FLIGHT];
            UNROLL
            for (int i = 0; i < IN_FLIGHT; i++) {
                i64 halves = (i64)copies[i / HALVES] * HALVES + i % HALVES;
                loaded[i] = unit_from_pattern(0);
                if (i < HALVES || next + i / HALVES * slices < end)
                    loaded[i] = load_unit(y_memory, y_offset + (halves << half_shift) + place);
            }
            UNROLL
            for (int i = 0; i < IN_FLIGHT; i++) {
                real_unit values = widen_unit(loaded[i]);
                UNROLL
                for (int k = 0; k < UNIT_ELEMENTS; k++)
                    OWN(sums)[i % HALVES].at[k] += values.at[k];
            }
        }

        if (slice > 0) {
            UNROLL
            for (int k = 0; k < HALVES * UNIT_ELEMENTS; k++)
                partial[k * THREADS + thread] = OWN(sums)[k / UNIT_ELEMENTS].at[k % UNIT_ELEMENTS];
        }
        own_place own = {slice <= 0 && has_block, block, place};
        OWN(owned) = own;
    }
    group_barrier();
    EACH_THREAD (THREADS) {
        own_place own = OWN(owned);
        if (!own.writes)
            continue;
        NO_UNROLL
        for (i32 other = thread + lanes; other < THREADS; other += lanes) {
            UNROLL
            for (int k = 0; k < HALVES * UNIT_ELEMENTS; k++)
                OWN(sums)[k / UNIT_ELEMENTS].at[k % UNIT_ELEMENTS] += partial[k * THREADS + other];
        }
        UNROLL
        for (int i = 0; i < HALVES; i++)
            store_reals(x_memory, x.offset + ((own.block * HALVES + i) << half_shift) + own.place,
                        OWN(sums)[i]);
    }
}
