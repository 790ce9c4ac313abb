// A workload that is set up, and can be planned with any tier and tile.
#ifndef BENCH_SUBJECT_H
#define BENCH_SUBJECT_H

#include "measure/report.h"

typedef struct subject {
    void *self;
    // Replaces the plan, and notes what it says of itself. A tile that is refused is a skip.
    bool (*plan)(void *self, blksp_tier tier, const char *tile, measurement *m);
    // Times the plan and checks its result.
    bool (*measure)(void *self, measurement *m);
    call planned;                  // Runs the plan.
    const struct product *product; // What the plan computes. NULL for attention.
    measurement blank;             // What is known before there is a plan.
} subject;

// Plans, times and checks, from the blank measurement on.
bool subject_measure(const subject *what, blksp_tier tier, const char *tile, measurement *out);

// Reports a line for each --tile. One that is faster than `best` replaces it, unless that is NULL.
void subject_report(session *s, const subject *what, measurement *best);

#endif
