// Comparing an output on the device with a reference.
#ifndef BENCH_VERIFY_H
#define BENCH_VERIFY_H

#include "data/operand.h"

typedef struct expectation {
    double value, tolerance;
} expectation;

// A result that is rounded once to `dtype`, after arithmetic that may be off by `error`.
expectation rounded_once(blksp_dtype dtype, double value, double error);

// Asks tests/reference for one element of an output.
typedef struct reference {
    expectation (*at)(const void *user, position where);
    const void *user;
    int64_t samples; // Spread evenly over the output. With as many as it has elements, all of it.
    bool read_all;   // Even an output that is too large to be read quickly.
    bool by_rows;    // Samples fill whole rows of a dense output, among them the first and last.
} reference;

typedef struct accuracy {
    double error; // ‖output − reference‖ / ‖reference‖ over the samples.
    int64_t samples;
} accuracy;

// Compares the samples, and looks through all that it reads for elements that are not finite,
// which finds those left unwritten. Stops with OUTCOME_WRONG at the first miss.
bool verify(const session *s, const operand *output, reference expected, accuracy *out);

#endif
