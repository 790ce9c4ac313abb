// Setting device memory to one byte value.
#ifndef BSP_FILL_H
#define BSP_FILL_H

#include "jit/program.h"
#include "runtime/context.h"

bsp_kernel_spec bsp_fill_spec(void);

blksp_status bsp_fill(blksp_context *context, bsp_memory memory, size_t offset, uint8_t value,
                      size_t bytes);

// Compiles what such a fill would need, so that it only enqueues.
blksp_status bsp_fill_prepare(blksp_context *context, size_t offset, size_t bytes);

#endif
