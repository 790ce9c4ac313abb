// Why the thread's latest step stopped. A function that returns false has called one of these.
#ifndef BENCH_OUTCOME_H
#define BENCH_OUTCOME_H

#include "blksp/status.h"

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

typedef enum outcome {
    OUTCOME_OK,
    OUTCOME_SKIPPED, // Beyond this device, tier or time cap. Nobody's fault.
    OUTCOME_WRONG,   // It ran, and the result missed the reference.
    OUTCOME_FAILED
} outcome;

// The arguments may include last_message().
PRINTF_LIKE(2) void set_outcome(outcome kind, const char *format, ...);

// Macros, so that a compiler sees the false and knows which results stay unset.
#define STOP(kind, ...) (set_outcome(kind, __VA_ARGS__), false)
#define SKIP(...) STOP(OUTCOME_SKIPPED, __VA_ARGS__)
#define FAIL(...) STOP(OUTCOME_FAILED, __VA_ARGS__)

// Whether a library call worked. Lack of a feature or of memory counts as a skip.
bool succeeded(blksp_status status);

outcome last_outcome(void);
const char *last_message(void);

// Prints the latest message to stderr, and returns the exit status of a failure.
int print_failure(void);

#endif
