// Checks for the operations that have tiers and plans.
#ifndef CONFORMANCE_PLANNING_H
#define CONFORMANCE_PLANNING_H

#include "harness/trial.h"

// Returns if `status` is BLKSP_OK. Skips the trial if the call was rightly declined, else fails it.
void expect_accepted(test_trial *trial, blksp_status status, blksp_dtype dtype, bool must_accept);

// The plan is on the target's tier, or on one that the device has. A failure will show the rest.
void expect_planned_tier(test_trial *trial, blksp_tier tier, const char *kernel, const char *tile,
                         size_t scratch_bytes);

// The automatic choice of a problem that `least` must accept is no slower tier, if the device has
// that one. A tuning rule or a caller's tile may choose otherwise, so then do not ask.
void expect_no_slower(test_trial *trial, blksp_tier tier, blksp_tier least, blksp_dtype dtype);

// Until the trial's arena is cleared, scratch comes poisoned, so that a plan cannot count on what
// it holds. Returns the count of the bytes that are out.
const size_t *use_poisoned_scratch(test_trial *trial);

#endif
