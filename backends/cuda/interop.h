// Examining the caller's CUDA streams and pointers.
#ifndef BSP_CUDA_INTEROP_H
#define BSP_CUDA_INTEROP_H

#include "runtime/backend.h"

// Fails if `stream` belongs to a context other than the device's primary one.
blksp_status bsp_cuda_check_stream(void *device, bsp_queue stream);

// Fails where the driver can tell that the range is not memory of `device`. `bytes` is not 0.
blksp_status bsp_cuda_check_pointer(void *device, bsp_queue stream, void *pointer, size_t bytes);

#endif
