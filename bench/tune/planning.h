// Planning candidates on many threads, which leaves their kernels in the device's cache.
#ifndef BENCH_TUNE_PLANNING_H
#define BENCH_TUNE_PLANNING_H

#include "tune/search.h"
#include "workloads/workload.h"

typedef struct planning_task {
    const workload *workload;
    const options *options;
    candidate *candidate; // Gets its tier and tile, if it can be planned.
    const char *tuning;   // As for blksp_context_set_tuning().
    // Results.
    bool was_reached, has_failed; // Failed is more than declined.
    char problem_class[TILE_TEXT], rule[TILE_TEXT], reason[TILE_TEXT];
} planning_task;

// --jobs, or else the processors that this thread may use, up to a sensible number of compilers.
int thread_count(const options *chosen);

// Begins no task after `deadline_ms` on the host's clock.
void plan_all(const char *selector, planning_task *tasks, int count, int threads,
              double deadline_ms);

#endif
