// means[slice, line] = the mean of x over the valid tokens of the line's block, and over its heads.
//
// 2^share_shift threads own one unit of a mean. They take its tokens in turn, or its heads if those
// are more, and their sums are then added in order. That order depends on neither the device nor
// the unit.
//
// Options:
//   DTYPE       The floating dtype of the elements.
//   UNIT_BYTES  Bytes that one load moves.
//   THREADS     Threads in a work-group.
//   IN_FLIGHT   Loads that a thread issues before it waits for any.
//   OCCUPANCY   Work-groups that must fit a compute unit.
#include "kernels/common/floats.h"
#include "kernels/select/lines.h"

// Adds every 2^shift-th of `count` units that lie `stride` apart, starting with number `first`.
FUNCTION real_unit add_units(real_unit sums, GLOBAL const u8 *x, i64 stride, i32 first, i32 count,
                             i32 shift) {
    x += first * stride;
    for (i32 left = (count - first + (1 << shift) - 1) >> shift; left > 0; left -= IN_FLIGHT) {
        unit_bits bits[IN_FLIGHT];
        UNROLL
        for (int k = 0; k < IN_FLIGHT; k++, x += stride << shift)
            bits[k] = k < left ? load_unit(x, 0) : unit_from_pattern(0);
        UNROLL
        for (int k = 0; k < IN_FLIGHT; k++) {
            real_unit values = widen_unit(bits[k]);
            UNROLL
            for (int i = 0; i < UNIT_ELEMENTS; i++)
                sums.at[i] += values.at[i];
        }
    }
    return sums;
}

FUNCTION real_unit sum_share(pool_task task, GLOBAL const u8 *x, i32 tokens, i32 share) {
    bool by_head = task.heads > 1 << task.side.block_shift;
    i64 head_stride = task.x.strides[1], token_stride = task.x.strides[2];
    real_unit sums = repeat_real(0);
    NO_UNROLL
    for (i32 i = 0; i < (by_head ? tokens : task.heads); i++)
        sums = add_units(sums, x + i * (by_head ? token_stride : head_stride),
                         by_head ? head_stride : token_stride, share, by_head ? task.heads : tokens,
                         task.share_shift);
    return sums;
}

// OpenCL lets each device round a division in its own way. This is exact if the quotient is.
FUNCTION real_unit divide(real_unit sums, u32 count) {
    float inverse = (float)(0xffffffffu / count) * 0x1p-32f;
    UNROLL
    for (int i = 0; i < UNIT_ELEMENTS; i++) {
        float guess = sums.at[i] * inverse;
        sums.at[i] = fma(fma(-guess, (float)count, sums.at[i]), inverse, guess);
    }
    return sums;
}

FUNCTION void store_mean(GLOBAL float *target, real_unit mean) {
#if UNIT_ELEMENTS == 1
    *target = mean.at[0];
#else
    UNROLL
    for (int i = 0; i < UNIT_ELEMENTS; i += 4)
        *(GLOBAL float4 *)(target + i) =
            make_float4(mean.at[i], mean.at[i + 1], mean.at[i + 2], mean.at[i + 3]);
#endif
}

OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
select_pool(const pool_task task, GLOBAL const u8 *RESTRICT x, GLOBAL const u8 *RESTRICT lengths,
            GLOBAL float *RESTRICT scratch) {
    LOCAL_ARRAY(float, shares, UNIT_ELEMENTS *THREADS);
    PER_THREAD(i32, tokens, THREADS);
    i32 lanes = THREADS >> task.share_shift, first_unit = own_group(task.part) * lanes;
    i32 line_units = task.width / UNIT_ELEMENTS, units = task.part.lines * line_units;
    EACH_THREAD (THREADS) {
        u32 unit = first_unit + (thread & (lanes - 1));
        i32 feature = unit % (u32)line_units * UNIT_ELEMENTS;
        real_unit sums = repeat_real(0);
        OWN(tokens) = 0;
        if (unit < (u32)units && feature < task.features) {
            line_place at = place_of(task.part, unit / (u32)line_units);
            token_range valid = valid_tokens(task.side, lengths, at.batch);
            i32 first = max(at.block << task.side.block_shift, valid.first);
            OWN(tokens) = min(valid.end, (at.block + 1) << task.side.block_shift) - first;
            i64 start =
                locate(task.x, at.batch, at.head * task.heads, first) + feature * task.x.strides[3];
            sums = sum_share(task, x + start, OWN(tokens), (thread << task.share_shift) / THREADS);
        }
        UNROLL
        for (int i = 0; i < UNIT_ELEMENTS; i++)
            shares[i * THREADS + thread] = sums.at[i];
    }
    group_barrier();

    EACH_THREAD (THREADS) {
        if (thread >= lanes || first_unit + thread >= units)
            continue;
        real_unit sums = repeat_real(0);
        NO_UNROLL
        for (int other = thread; other < THREADS; other += lanes) {
            UNROLL
            for (int i = 0; i < UNIT_ELEMENTS; i++)
                sums.at[i] += shares[i * THREADS + other];
        }
        i64 unit = (i64)own_slice(task.part) * units + first_unit + thread;
        store_mean(scratch + task.means_at + unit * UNIT_ELEMENTS,
                   divide(sums, max(OWN(tokens), 1) * task.heads));
    }
}
