// CUDA's devices, each used through its primary context.
#ifndef BSP_CUDA_DEVICE_H
#define BSP_CUDA_DEVICE_H

#include "backends/cuda/driver.h"
#include "runtime/backend.h"

typedef struct bsp_cuda_device {
    int ordinal;
    CUdevice id;
    CUcontext context;
    CUmemoryPool pool; // NULL if the device has no stream-ordered allocator.
} bsp_cuda_device;

blksp_status bsp_cuda_list_devices(const bsp_traits **devices, int *count);
blksp_status bsp_cuda_open_device(int index, void *shared, void **device);
void bsp_cuda_close_device(void *device);

// What bsp_cuda_leave() must undo to hand the thread back as it was.
typedef struct bsp_cuda_scope {
    bool pushed, relaxed;
    unsigned capture_mode;
} bsp_cuda_scope;

// Makes the device's context current. Should that fail, so does the next call, which reports it.
bsp_cuda_scope bsp_cuda_enter(const bsp_cuda_device *device);

// Also permits calls, such as allocations, that would otherwise ruin a graph capture on this
// thread or any other.
bsp_cuda_scope bsp_cuda_enter_relaxed(const bsp_cuda_device *device);

void bsp_cuda_leave(bsp_cuda_scope *scope);

// The two above, until the end of the block.
#define BSP_CUDA_SCOPE __attribute__((cleanup(bsp_cuda_leave), unused)) bsp_cuda_scope
#define BSP_CUDA_ENTER(device) BSP_CUDA_SCOPE scope = bsp_cuda_enter(device)
#define BSP_CUDA_ENTER_RELAXED(device) BSP_CUDA_SCOPE scope = bsp_cuda_enter_relaxed(device)

static inline CUdeviceptr bsp_cuda_address(bsp_memory memory, size_t offset) {
    return (CUdeviceptr)(uintptr_t)memory + offset;
}

static inline bsp_memory bsp_cuda_memory(CUdeviceptr address) {
    return (bsp_memory)(uintptr_t)address;
}

#endif
