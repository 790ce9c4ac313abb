// From the reference's bounded sums to the bounds of an output.
#ifndef CONFORMANCE_TOTALS_H
#define CONFORMANCE_TOTALS_H

#include "harness/compare.h"
#include "reference/bounded.h"

// Zeros, one for each element at the logical size.
ref_total *totals_for(arena *owner, const host_tensor *output);

// Adds beta times what `output` holds to the totals, unless beta is 0.
void add_old_values(const host_tensor *output, double beta, ref_total *totals);

// `activation` may be 0.
value_bounds bounds_of_totals(arena *owner, const host_tensor *output, const ref_total *totals,
                              const ref_arithmetic *arithmetic, blksp_activation activation);

// The outputs are within their bounds, and the other tensors unchanged. Unless the target runs
// everything once, `run` must then repeat their bits. An absent tensor has no `host`.
void expect_repeatable(test_trial *trial, void (*run)(test_trial *, const void *), const void *call,
                       const device_tensor *tensors, const value_bounds *bounds, int count);

#endif
