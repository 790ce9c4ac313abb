// What is tuned: a workload in one form and storage.
#ifndef BENCH_TUNE_PROBLEM_H
#define BENCH_TUNE_PROBLEM_H

#include "tune/search.h"
#include "workloads/workload.h"

typedef struct tuned_problem {
    const workload *workload;
    options options; // The command's, narrowed to this problem.
    char label[96];
    bool is_left_out; // For another reason than time.
    // What planning the default tells.
    bool is_opened, has_own_rule;
    char problem_class[TILE_TEXT];
    search search;
    bool is_saved;
} tuned_problem;

// Those that the command line names, or else the usual ones.
bool list_problems(const options *chosen, tuned_problem **out, int *count);

#endif
