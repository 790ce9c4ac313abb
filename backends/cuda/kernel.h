// Loading and launching CUDA kernels, and encoding their tensor maps.
#ifndef BSP_CUDA_KERNEL_H
#define BSP_CUDA_KERNEL_H

#include "runtime/backend.h"

blksp_status bsp_cuda_load_kernel(void *device, const void *binary, size_t bytes, const char *entry,
                                  size_t pool_bytes, int registers, void **kernel);
void bsp_cuda_unload_kernel(void *device, void *kernel);
blksp_status bsp_cuda_launch(void *device, bsp_queue queue, void *kernel, const bsp_launch *launch,
                             int64_t first_group);
blksp_status bsp_cuda_encode_tensor_map(void *device, const bsp_tensor_view *view,
                                        bsp_tensor_map *out);

#endif
