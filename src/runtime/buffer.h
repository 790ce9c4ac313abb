// A buffer's state.
#ifndef BSP_BUFFER_H
#define BSP_BUFFER_H

#include "blksp/buffer.h"
#include "runtime/device.h"

struct blksp_buffer {
    bsp_device *device;
    uint64_t context_id;
    bsp_memory memory;
    size_t bytes;
    // Where the bytes lie, to tell overlap and alignment: a CUDA buffer has no `space` and starts
    // at its address; an OpenCL buffer starts at its origin within its outermost cl_mem.
    const void *space;
    uint64_t start;
    bool owns_memory;
    bool is_read_only; // To kernels.
};

// A buffer of `context` with the memory, size, place and ownership of `fields`. If this fails, the
// memory is released as the buffer would have released it.
blksp_status bsp_buffer_adopt(blksp_context *context, blksp_buffer fields, blksp_buffer **out);

// Fails unless the buffer is the context's and holds the range. The names are for the message.
blksp_status bsp_buffer_check_range(const blksp_context *context, const blksp_buffer *buffer,
                                    const char *name, size_t offset, const char *offset_name,
                                    size_t bytes);

#endif
