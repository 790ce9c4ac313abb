#include "backends/opencl/device.h"

#include "backends/opencl/clblast.h"
#include "backends/opencl/traits.h"
#include "base/error.h"
#include "base/host.h"

#include <stdlib.h>

#define MAX_PLATFORMS 32
#define DEVICE_TYPES \
    (BSP_CL_DEVICE_TYPE_CPU | BSP_CL_DEVICE_TYPE_GPU | BSP_CL_DEVICE_TYPE_ACCELERATOR)

static struct {
    int count;
    cl_device_id ids[BSP_OPENCL_MOST_DEVICES];
    cl_platform_id platforms[BSP_OPENCL_MOST_DEVICES];
    bsp_traits *traits;
} found;

// A platform that fails, as a driver without its card does, must not hide the others.
static void add_platform(cl_platform_id platform, int32_t *failure) {
    uint32_t room = (uint32_t)(BSP_OPENCL_MOST_DEVICES - found.count);
    uint32_t count = 0;
    int32_t result =
        bsp_cl.GetDeviceIDs(platform, DEVICE_TYPES, room, found.ids + found.count, &count);
    if (result != BSP_CL_SUCCESS && result != BSP_CL_DEVICE_NOT_FOUND)
        *failure = result;
    if (result != BSP_CL_SUCCESS)
        return;
    for (uint32_t i = 0; i < count && i < room; i++)
        found.platforms[found.count++] = platform;
}

blksp_status bsp_opencl_list_devices(const bsp_traits **devices, int *count) {
    BSP_TRY(bsp_cl_load());
    cl_platform_id platforms[MAX_PLATFORMS];
    uint32_t platform_count = 0;
    int32_t result = bsp_cl.GetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count);
    if (result != BSP_CL_PLATFORM_NOT_FOUND_KHR)
        BSP_TRY(bsp_cl_check(result, "GetPlatformIDs"));
    if (platform_count == 0)
        return BSP_FAIL(BLKSP_ERROR_NO_DEVICE,
                        "the OpenCL ICD loader finds no platform; install the GPU's OpenCL driver, "
                        "or PoCL (pocl-opencl-icd) to run on the CPU");
    int32_t failure = BSP_CL_SUCCESS;
    for (uint32_t i = 0; i < platform_count && i < MAX_PLATFORMS; i++)
        add_platform(platforms[i], &failure);
    if (found.count == 0)
        BSP_TRY(bsp_cl_check(failure, "GetDeviceIDs"));
    if (found.count == 0)
        return BSP_FAIL(BLKSP_ERROR_NO_DEVICE,
                        "the OpenCL ICD loader finds no device on its %u platform(s)",
                        (unsigned)platform_count);
    found.traits = bsp_allocate((size_t)found.count, sizeof *found.traits);
    if (found.traits == NULL)
        return BLKSP_ERROR_HOST_MEMORY;
    for (int i = 0; i < found.count; i++)
        bsp_opencl_describe(found.platforms[i], found.ids[i], &found.traits[i]);
    *devices = found.traits;
    *count = found.count;
    return BLKSP_OK;
}

int bsp_opencl_device_index(cl_device_id id) {
    for (int i = 0; i < found.count; i++)
        if (found.ids[i] == id)
            return i;
    return -1;
}

static blksp_status create_context(int index, cl_context *out) {
    const intptr_t properties[] = {BSP_CL_CONTEXT_PLATFORM, (intptr_t)found.platforms[index], 0};
    int32_t result;
    *out = bsp_cl.CreateContext(properties, 1, &found.ids[index], NULL, NULL, &result);
    return bsp_cl_check(result, "CreateContext");
}

blksp_status bsp_opencl_open_device(int index, void *shared, void **device) {
    bsp_opencl_device *self = bsp_allocate(1, sizeof *self);
    if (self == NULL)
        return BLKSP_ERROR_HOST_MEMORY;
    self->id = found.ids[index];
    self->context = shared;
    blksp_status status =
        shared != NULL ? BSP_CL(RetainContext, shared) : create_context(index, &self->context);
    if (status == BLKSP_OK)
        *device = self;
    else
        free(self);
    return status;
}

void bsp_opencl_close_device(void *device) {
    bsp_opencl_device *self = device;
    bsp_clblast_forget(self);
    bsp_cl.ReleaseContext(self->context);
    free(self);
}
