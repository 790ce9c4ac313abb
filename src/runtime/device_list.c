// Listing the devices of each backend.
#include "base/error.h"
#include "base/host.h"
#include "base/os.h"
#include "runtime/device.h"

#include <string.h>

static bsp_device_list cuda_list = {.backend = &bsp_cuda_backend};
static bsp_device_list opencl_list = {.backend = &bsp_opencl_backend};

static blksp_status copy_devices(bsp_device_list *list) {
    const bsp_traits *devices;
    int count;
    BSP_TRY(list->backend->list_devices(&devices, &count));
    list->devices = bsp_allocate((size_t)count, sizeof *devices);
    if (list->devices == NULL)
        return BLKSP_ERROR_HOST_MEMORY;
    list->count = count;
    bool any_usable = false;
    for (int i = 0; i < count; i++) {
        list->devices[i] = devices[i];
        blksp_device_info *info = &list->devices[i].info;
        bsp_format(info->selector, sizeof info->selector, "%s:%d",
                   blksp_backend_name(list->backend->kind), i);
        list->devices[i].launch_flops = bsp_most_launch_flops(&devices[i]);
        any_usable |= info->problem[0] == '\0';
    }
    const blksp_device_info *first = &list->devices[0].info;
    if (!any_usable)
        return BSP_FAIL(BLKSP_ERROR_NO_DEVICE, "%s (%s): %s", first->selector, first->name,
                        first->problem);
    return BLKSP_OK;
}

static void fill_list(bsp_device_list *list) {
    bsp_message saved;
    bsp_save_error(&saved);
    blksp_status status = copy_devices(list);
    if (status != BLKSP_OK) {
        list->driver_failed = status != BLKSP_ERROR_NO_DEVICE;
        bsp_format(list->problem, sizeof list->problem, "%s", blksp_last_error());
    }
    bsp_restore_error(&saved);
}

static void fill_cuda_list(void) {
    fill_list(&cuda_list);
}

static const bsp_device_list *cuda_devices(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_cuda_list);
    return &cuda_list;
}

// NVIDIA's OpenCL reports the first-level caches, so take the last level from the card's CUDA twin.
static void correct_cache_size(blksp_device_info *info) {
    const bsp_device_list *cuda = cuda_devices();
    for (int i = 0; i < cuda->count; i++)
        if (strcmp(cuda->devices[i].info.pci_address, info->pci_address) == 0)
            info->cache_bytes = cuda->devices[i].info.cache_bytes;
}

static void fill_opencl_list(void) {
    fill_list(&opencl_list);
    for (int i = 0; i < opencl_list.count; i++)
        if (opencl_list.devices[i].nvidia_sm != 0)
            correct_cache_size(&opencl_list.devices[i].info);
}

static const bsp_device_list *opencl_devices(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_opencl_list);
    return &opencl_list;
}

const bsp_device_list *bsp_list_devices(blksp_backend kind) {
    return kind == BLKSP_BACKEND_CUDA ? cuda_devices() : opencl_devices();
}

int blksp_device_count(void) {
    return cuda_devices()->count + opencl_devices()->count;
}

const blksp_device_info *blksp_device_get(int index) {
    if (index < 0)
        return NULL;
    const bsp_device_list *list = cuda_devices();
    if (index >= list->count) {
        index -= list->count;
        list = opencl_devices();
    }
    return index < list->count ? &list->devices[index].info : NULL;
}

const char *blksp_backend_problem(blksp_backend backend) {
    if (backend != BLKSP_BACKEND_CUDA && backend != BLKSP_BACKEND_OPENCL)
        return "there is no such backend";
    const char *problem = bsp_list_devices(backend)->problem;
    return problem[0] != '\0' ? problem : NULL;
}

const char *blksp_backend_name(blksp_backend backend) {
    switch (backend) {
    case BLKSP_BACKEND_CUDA:
        return "cuda";
    case BLKSP_BACKEND_OPENCL:
        return "opencl";
    }
    return "invalid";
}

const char *blksp_tier_name(blksp_tier tier) {
    static const char *const names[] = {"auto", "portable", "matrix", "hopper"};
    return (size_t)tier < BSP_COUNT(names) ? names[tier] : "invalid";
}
