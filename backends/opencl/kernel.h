// Building and launching OpenCL kernels.
#ifndef BSP_OPENCL_KERNEL_H
#define BSP_OPENCL_KERNEL_H

#include "runtime/backend.h"

// Without -w, PoCL prints warnings to stderr.
#define BSP_OPENCL_OPTIONS "-cl-std=CL1.2 -w"

blksp_status bsp_opencl_compile(void *device, const bsp_traits *traits, const char *source,
                                const char *defines, void **binary, size_t *bytes);
blksp_status bsp_opencl_load_kernel(void *device, const void *binary, size_t bytes,
                                    const char *entry, size_t pool_bytes, int registers,
                                    void **kernel);
void bsp_opencl_unload_kernel(void *device, void *kernel);
blksp_status bsp_opencl_launch(void *device, bsp_queue queue, void *kernel,
                               const bsp_launch *launch, int64_t first_group);

#endif
