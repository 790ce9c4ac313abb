// The products of the sweep. Each is one that the flags of `run` can describe.
#ifndef BENCH_SWEEP_CASES_H
#define BENCH_SWEEP_CASES_H

#include "commands/options.h"

typedef struct sweep_case {
    char name[64];
    options options; // The command's, with this product's shape, layouts and form.
} sweep_case;

// Those that the command's words name, or all.
bool list_cases(const options *chosen, preset size, sweep_case **out, int *count);

// The dense product that sets a device's peak in a dtype.
sweep_case peak_case(const options *chosen, preset size, blksp_dtype dtype);

// The flags with which `run` measures the same product.
void case_flags(const sweep_case *c, char *text, size_t size);

#endif
