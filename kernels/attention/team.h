// Votes and sums among the THREADS of a group. A CPU's groups have one thread, and so no barrier.
#ifndef ATTENTION_TEAM_H
#define ATTENTION_TEAM_H

#include "kernels/attention/alarm.h"

FUNCTION void team_barrier(void) {
#if THREADS > 1
    group_barrier();
#endif
}

FUNCTION bool any_in_team(LOCAL int *vote, bool condition) {
    if (local_id() == 0)
        *vote = 0;
    team_barrier();
    if (condition)
        atomic_max(vote, 1);
    team_barrier();
    bool any = *vote;
    team_barrier();
    return any;
}

// The sum or the largest of the threads' values. `shares` has room for one from each.
FUNCTION float join_team(LOCAL float *shares, float value, bool adds) {
    shares[local_id()] = value;
    team_barrier();
    value = shares[0];
#pragma unroll 4
    for (int i = 1; i < THREADS; i++)
        value = adds ? value + shares[i] : fmax(value, shares[i]);
    team_barrier();
    return value;
}

#endif
