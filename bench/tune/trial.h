// One round of a problem's search, on the device.
#ifndef BENCH_TUNE_TRIAL_H
#define BENCH_TUNE_TRIAL_H

#include "tune/problem.h"

// A candidate that is wrong or fails is rejected.
// False, with the reason, if the problem could not be set up.
bool run_trial(session *s, tuned_problem *p, double deadline_ms);

// Names a candidate's fault on stderr, and sets the session's `has_failure`.
void reject(session *s, const tuned_problem *p, const candidate *c, const char *reason);

#endif
