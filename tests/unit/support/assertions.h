// cmocka, assertions on a status and its message, and seeded random numbers.
#ifndef TESTS_ASSERTIONS_H
#define TESTS_ASSERTIONS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "blksp/status.h"

#define assert_ok(call) check_outcome(call, BLKSP_OK, "", __FILE__, __LINE__)
#define assert_fails(call, status, fragment) \
    check_outcome(call, status, fragment, __FILE__, __LINE__)
#define assert_invalid(call, fragment) assert_fails(call, BLKSP_ERROR_INVALID_ARGUMENT, fragment)

static inline void check_outcome(blksp_status status, blksp_status expected, const char *fragment,
                                 const char *file, int line) {
    if (status == expected && strstr(blksp_last_error(), fragment))
        return;
    fail_msg("%s:%d: expected %s \"%s\", but got %s \"%s\"", file, line,
             blksp_status_name(expected), fragment, blksp_status_name(status),
             status == BLKSP_OK ? "" : blksp_last_error());
    __builtin_trap(); // fail_msg() does not return, but static analysis cannot tell.
}

// xorshift64*: the same numbers on every machine. `state` must not be 0.
static inline uint32_t random_below(uint64_t *state, uint32_t limit) {
    *state ^= *state >> 12;
    *state ^= *state << 25;
    *state ^= *state >> 27;
    return (uint32_t)(*state * UINT64_C(0x2545f4914f6cdd1d) >> 32) % limit;
}

#endif
