// Status codes, error messages and the version.
#ifndef BLKSP_STATUS_H
#define BLKSP_STATUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BLKSP_VERSION "0.2.0"

#define BLKSP_API __attribute__((visibility("default")))

typedef enum blksp_status {
    BLKSP_OK = 0,
    BLKSP_ERROR_INVALID_ARGUMENT = 1,
    BLKSP_ERROR_UNSUPPORTED = 2, // Valid, but beyond this device or the tier that was forced.
    BLKSP_ERROR_NO_DEVICE = 3,
    BLKSP_ERROR_HOST_MEMORY = 4,
    BLKSP_ERROR_DEVICE_MEMORY = 5,
    BLKSP_ERROR_COMPILE = 6, // The message holds the compiler's log.
    BLKSP_ERROR_DRIVER = 7
} blksp_status;

// The message of this thread's latest failure, or "". Valid until the thread's next failure.
BLKSP_API const char *blksp_last_error(void);

// A few words for a status, such as "invalid argument".
BLKSP_API const char *blksp_status_name(blksp_status status);

// The version of the library that is loaded, in the form of BLKSP_VERSION.
BLKSP_API const char *blksp_version(void);

#ifdef __cplusplus
}
#endif

#endif
