// Opening devices and sharing them between contexts.
#include "runtime/device.h"

#include "base/error.h"
#include "base/host.h"
#include "base/os.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct open_device {
    bsp_device base;
    void *shared;
    int64_t references; // Counted only if `shared`.
    struct open_device *next;
} open_device;

// Guards the list and the reference counts.
static pthread_mutex_t registry_mutex = PTHREAD_MUTEX_INITIALIZER;
static open_device *registry;

static void close_device(open_device *device) {
    bsp_device *base = &device->base;
    bsp_plan_hooks.close_device(base);
    bsp_jit_hooks.close_device(base);
    if (base->upload_queue != NULL)
        base->backend->release_queue(base->native, base->upload_queue);
    if (base->native != NULL)
        base->backend->close_device(base->native);
    free(device);
}

static blksp_status connect_device(bsp_device *device, int index, void *shared) {
    BSP_TRY(device->backend->open_device(index, shared, &device->native));
    BSP_TRY(device->backend->create_queue(device->native, &device->upload_queue));
    BSP_TRY(bsp_jit_hooks.open_device(device));
    return bsp_plan_hooks.open_device(device);
}

static blksp_status find_or_open(const bsp_device_list *list, int index, void *shared,
                                 bsp_device **out) {
    open_device *device = registry;
    while (device != NULL &&
           (device->base.traits != &list->devices[index] || device->shared != shared))
        device = device->next;
    if (device == NULL) {
        device = bsp_allocate(1, sizeof *device);
        if (device == NULL)
            return BLKSP_ERROR_HOST_MEMORY;
        device->base.backend = list->backend;
        device->base.traits = &list->devices[index];
        device->shared = shared;
        blksp_status status = connect_device(&device->base, index, shared);
        if (status != BLKSP_OK) {
            close_device(device);
            return status;
        }
        device->next = registry;
        registry = device;
    }
    device->references += shared != NULL;
    *out = &device->base;
    return BLKSP_OK;
}

blksp_status bsp_device_open(blksp_backend kind, int index, void *shared, bsp_device **out) {
    const bsp_device_list *list = bsp_list_devices(kind);
    const char *backend = blksp_backend_name(kind);
    if (list->count == 0)
        return BSP_FAIL(BLKSP_ERROR_NO_DEVICE, "there is no device %s:%d: %s", backend, index,
                        list->problem);
    if (index >= list->count)
        return BSP_FAIL(BLKSP_ERROR_NO_DEVICE, "there is no device %s:%d: the last is %s:%d",
                        backend, index, backend, list->count - 1);
    const blksp_device_info *info = &list->devices[index].info;
    if (info->problem[0] != '\0')
        return BSP_FAIL(BLKSP_ERROR_NO_DEVICE, "%s (%s) cannot be used: %s", info->selector,
                        info->name, info->problem);
    pthread_mutex_lock(&registry_mutex);
    blksp_status status = find_or_open(list, index, shared, out);
    pthread_mutex_unlock(&registry_mutex);
    if (status != BLKSP_OK)
        bsp_set_error("%s (%s) could not be opened: %s", info->selector, info->name,
                      blksp_last_error());
    return status;
}

bsp_device *bsp_device_retain(bsp_device *device) {
    open_device *self = (open_device *)device;
    if (self->shared != NULL) {
        pthread_mutex_lock(&registry_mutex);
        self->references++;
        pthread_mutex_unlock(&registry_mutex);
    }
    return device;
}

void bsp_device_release(bsp_device *device) {
    open_device *self = (open_device *)device;
    if (self == NULL || self->shared == NULL)
        return;
    pthread_mutex_lock(&registry_mutex);
    bool last = --self->references == 0;
    if (last) {
        open_device **link = &registry;
        while (*link != self)
            link = &(*link)->next;
        *link = self->next;
    }
    pthread_mutex_unlock(&registry_mutex);
    if (last)
        close_device(self);
}

blksp_status bsp_device_check_size(const bsp_device *device, const char *what, size_t bytes) {
    const blksp_device_info *info = &device->traits->info;
    if (bytes > info->max_buffer_bytes)
        return BSP_FAIL(BLKSP_ERROR_DEVICE_MEMORY,
                        "%s is %zu, but a buffer on %s holds at most %" PRIu64, what, bytes,
                        info->selector, info->max_buffer_bytes);
    return BLKSP_OK;
}

blksp_status bsp_device_allocate(bsp_device *device, size_t bytes, bsp_memory *out) {
    const blksp_device_info *info = &device->traits->info;
    BSP_TRY(bsp_device_check_size(device, "bytes", bytes));
    blksp_status status = device->backend->allocate(device->native, bytes, out);
    if (status != BLKSP_OK)
        bsp_set_error("allocating %zu bytes on %s: %s", bytes, info->selector, blksp_last_error());
    return status;
}
