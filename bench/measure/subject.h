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
} subject;

// Hands the subject to the session's examiner. Without one, reports a line for each --tile.
void examine(session *s, const subject *what, const measurement *blank);

#endif
