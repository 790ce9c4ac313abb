// OpenCL's devices.
#ifndef BSP_OPENCL_DEVICE_H
#define BSP_OPENCL_DEVICE_H

#include "backends/opencl/api.h"
#include "runtime/backend.h"

#include <stdatomic.h>

#define BSP_OPENCL_MOST_DEVICES 256

typedef struct bsp_opencl_device {
    cl_device_id id;
    cl_context context;
    atomic_bool has_used_clblast;
} bsp_opencl_device;

blksp_status bsp_opencl_list_devices(const bsp_traits **devices, int *count);
blksp_status bsp_opencl_open_device(int index, void *shared, void **device);
void bsp_opencl_close_device(void *device);

// The device's place in the list, or -1.
int bsp_opencl_device_index(cl_device_id id);

#endif
