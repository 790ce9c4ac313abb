#include "base/outcome.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local outcome latest;
static _Thread_local char message[4096];

void set_outcome(outcome kind, const char *format, ...) {
    char text[sizeof message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(message, text, strlen(text) + 1);
    latest = kind;
}

bool succeeded(blksp_status status) {
    if (status == BLKSP_OK)
        return true;
    bool beyond_device = status == BLKSP_ERROR_UNSUPPORTED || status == BLKSP_ERROR_HOST_MEMORY ||
                         status == BLKSP_ERROR_DEVICE_MEMORY;
    return STOP(beyond_device ? OUTCOME_SKIPPED : OUTCOME_FAILED, "%s", blksp_last_error());
}

outcome last_outcome(void) {
    return latest;
}

const char *last_message(void) {
    return message;
}

int print_failure(void) {
    fflush(stdout);
    fprintf(stderr, "blksp-bench: %s\n", message);
    return EXIT_FAILURE;
}
