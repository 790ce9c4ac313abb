// Votes and reductions among the THREADS of a work-group. On a CPU, that is one thread.
#ifndef ATTENTION_HELPERS_REDUCE_H
#define ATTENTION_HELPERS_REDUCE_H

#include "kernels/attention/alarm.h"

// This needs the dialect's integer types.
#include "kernels/attention/helpers/arguments.h"

#ifndef THREADS
#define THREADS WORK_ITEMS(HELPER_THREADS)
#endif

FUNCTION bool any_in_work_group(LOCAL int *vote, bool condition) {
    if (local_id() == 0)
        *vote = 0;
    group_barrier();
    if (condition)
        atomic_max(vote, 1);
    group_barrier();
    bool any = *vote;
    group_barrier();
    return any;
}

// The sum or the largest of the threads' values. `shares` has room for one from each.
FUNCTION float reduce_in_work_group(LOCAL float *shares, float value, bool adds) {
    shares[local_id()] = value;
    group_barrier();
    value = shares[0];
#pragma unroll 4
    for (int i = 1; i < THREADS; i++)
        value = adds ? value + shares[i] : fmax(value, shares[i]);
    group_barrier();
    return value;
}

#endif
