// Setting the thread's error message.
#ifndef BSP_ERROR_H
#define BSP_ERROR_H

#include "blksp/status.h"

// The arguments may include blksp_last_error(), to add context to an earlier message.
__attribute__((format(printf, 1, 2))) void bsp_set_error(const char *format, ...);

// A copy of the message, for a call that recovers from a failure and so must leave no trace of it.
typedef struct bsp_message {
    char text[8192];
} bsp_message;

void bsp_save_error(bsp_message *out);
void bsp_restore_error(const bsp_message *saved);

// A macro, so that static analysis sees which status is returned.
#define BSP_FAIL(status, ...) (bsp_set_error(__VA_ARGS__), (status))
#define BSP_INVALID(...) BSP_FAIL(BLKSP_ERROR_INVALID_ARGUMENT, __VA_ARGS__)
#define BSP_UNSUPPORTED(...) BSP_FAIL(BLKSP_ERROR_UNSUPPORTED, __VA_ARGS__)

// Returns a failure to the caller. Only for use while the function holds nothing to release.
#define BSP_TRY(call)                     \
    do {                                  \
        blksp_status try_status = (call); \
        if (try_status != BLKSP_OK)       \
            return try_status;            \
    } while (0)

#define BSP_REQUIRE(pointer)                            \
    do {                                                \
        if ((pointer) == NULL)                          \
            return BSP_INVALID("%s is NULL", #pointer); \
    } while (0)

// For a call that gives a handle, which is NULL after any failure.
#define BSP_CLEAR_RESULT(out) \
    do {                      \
        BSP_REQUIRE(out);     \
        *(out) = NULL;        \
    } while (0)

#endif
