// Examining the caller's OpenCL objects. The backend's devices must have been listed.
#ifndef BSP_OPENCL_INTEROP_H
#define BSP_OPENCL_INTEROP_H

#include "runtime/backend.h"

// The arguments of `open_device` for the device and cl_context of `queue`.
blksp_status bsp_opencl_locate_queue(bsp_queue queue, int *index, void **shared);

// Fails unless `queue` is an in-order queue of `device`. Undone by `release_queue`.
blksp_status bsp_opencl_retain_queue(void *device, bsp_queue queue);

typedef struct bsp_opencl_region {
    bsp_memory outermost; // The parent of a sub-buffer, else the buffer itself.
    size_t origin, bytes;
    bool is_read_only;
} bsp_opencl_region;

// Fails unless `memory` is a buffer object of the device's cl_context. Undone by `free`.
blksp_status bsp_opencl_retain_memory(void *device, bsp_memory memory, bsp_opencl_region *out);

#endif
