// Compiles a kernel on a thread of its own, while the caller compiles others.
#ifndef BSP_AHEAD_H
#define BSP_AHEAD_H

#include "base/error.h"
#include "jit/program.h"

#include <pthread.h>

// It starts as zeros.
typedef struct bsp_ahead {
    blksp_context *context; // NULL unless there is a thread.
    bsp_kernel_spec spec;
    pthread_t thread;
    blksp_status status;
    bsp_message message;
} bsp_ahead;

// A hint, for a kernel that bsp_kernel_get() will be asked for.
void bsp_ahead_start(blksp_context *context, const bsp_kernel_spec *spec, bsp_ahead *ahead);

// Waits for the thread, if there is one. The spec's texts must live until then. Gives the caller's
// own `status` if that is a failure, and otherwise the thread's.
blksp_status bsp_ahead_finish(bsp_ahead *ahead, blksp_status status);

#endif
