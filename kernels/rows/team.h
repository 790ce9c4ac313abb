// A team: the threads of a work-group that share a row, and reduce over it.
#ifndef ROWS_TEAM_H
#define ROWS_TEAM_H

#include "kernels/common/floats.h"

// A team has 2^shift threads. Their local ids differ in the bits of `mask`.
typedef struct row_team {
    i32 shift, mask;
    i32 number, lane; // The team within its work-group, and the thread within its team.
} row_team;

// Runs of 2^run_shift neighbouring threads go to 2^turn_shift teams in turn.
FUNCTION row_team make_team(i32 shift, i32 run_shift, i32 turn_shift) {
    i32 turns = (1 << turn_shift) - 1, turn = local_id() >> run_shift & turns;
    i32 rest =
        local_id() >> (run_shift + turn_shift) << run_shift | (local_id() & ((1 << run_shift) - 1));
    row_team team;
    team.shift = shift;
    team.mask = ((1 << (shift + turn_shift)) - 1) & ~(turns << run_shift);
    team.number = rest >> shift << turn_shift | turn;
    team.lane = rest & ((1 << shift) - 1);
    return team;
}

// NaN if either is.
FUNCTION real larger(real a, real b) {
#if NVIDIA_SM >= 80 && DTYPE != DTYPE_F64
    __asm__("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a > b || a != a ? a : b;
#endif
}

FUNCTION real combine(bool is_max, real a, real b) {
    return is_max ? larger(a, b) : a + b;
}

// reduce_in_team() replaces each of `count` values by its sum or maximum over the team, in a fixed
// order. The whole work-group calls it, with teams of one shape. `exchange` has EXCHANGE_REALS a
// value.
#if SERIAL

#define EXCHANGE_REALS 1

FUNCTION void reduce_in_team(row_team team, bool is_max, real *values, int count,
                             LOCAL real *exchange) {
}

#elif NVIDIA_SM

#define EXCHANGE_REALS THREADS
#define WARP 32

// The value of the thread whose local id differs in `bit`.
FUNCTION real swap_in_warp(real value, i32 bit) {
    union {
        real value;
        u32 words[sizeof(real) / 4];
    } parts = {value};
    UNROLL
    for (int i = 0; i < (int)sizeof(real) / 4; i++)
        __asm__ volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, 0xffffffff;"
                         : "+r"(parts.words[i])
                         : "r"(bit));
    return parts.value;
}

FUNCTION void reduce_in_team(row_team team, bool is_max, real *values, int count,
                             LOCAL real *exchange) {
    UNROLL
    for (i32 bit = 1; bit < WARP; bit *= 2) {
        UNROLL
        for (int i = 0; i < count; i++) {
            real both = combine(is_max, values[i], swap_in_warp(values[i], bit));
            values[i] = team.mask & bit ? both : values[i];
        }
    }
    // Teams take turns only within a warp, so a team's warps are neighbours.
    i32 last = team.mask & -WARP;
    if (last == 0)
        return;
    UNROLL
    for (int i = 0; i < count; i++)
        exchange[i * THREADS + local_id()] = values[i];
    group_barrier();
    UNROLL
    for (int i = 0; i < count; i++) {
        LOCAL const real *theirs = exchange + i * THREADS + (local_id() & ~last);
        values[i] = theirs[0];
        NO_UNROLL
        for (i32 thread = WARP; thread <= last; thread += WARP)
            values[i] = combine(is_max, values[i], theirs[thread]);
    }
    group_barrier();
}

#else

#define EXCHANGE_REALS (2 * THREADS)
#define FIRST_ROUND_LANES 16

FUNCTION real fold(bool is_max, LOCAL const real *values, i32 first, i32 end, i32 step) {
    real result = values[first];
    NO_UNROLL
    for (i32 i = first + step; i < end; i += step)
        result = combine(is_max, result, values[i]);
    return result;
}

// Each round has its own half of `exchange`, so the other round's barrier protects it from the
// next call.
FUNCTION void reduce_in_team(row_team team, bool is_max, real *values, int count,
                             LOCAL real *exchange) {
    i32 size = 1 << team.shift;
    LOCAL real *first = exchange + team.number * size;
    LOCAL real *second = first + THREADS;
    UNROLL
    for (int i = 0; i < count; i++)
        first[i * EXCHANGE_REALS + team.lane] = values[i];
    group_barrier();
    UNROLL
    for (int i = 0; i < count; i++)
        if (team.lane < FIRST_ROUND_LANES)
            second[i * EXCHANGE_REALS + team.lane] =
                fold(is_max, first + i * EXCHANGE_REALS, team.lane, size, FIRST_ROUND_LANES);
    group_barrier();
    UNROLL
    for (int i = 0; i < count; i++)
        values[i] = fold(is_max, second + i * EXCHANGE_REALS, 0, min(size, FIRST_ROUND_LANES), 1);
}

#endif

#endif
