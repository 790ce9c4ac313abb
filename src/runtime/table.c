// Read-only words on the device.
#include "base/error.h"
#include "runtime/context.h"

blksp_status bsp_table_upload(blksp_context *context, const int32_t *words, size_t count,
                              bsp_table *out) {
    *out = (bsp_table){0};
    if (count == 0)
        return BLKSP_OK;
    bsp_device *device = context->device;
    size_t bytes = count * sizeof *words;
    bsp_memory memory;
    BSP_TRY(bsp_device_allocate(device, bytes, &memory));
    *out = (bsp_table){bsp_device_retain(device), memory};
    blksp_status status =
        device->backend->write(device->native, device->upload_queue, memory, 0, words, bytes);
    if (status != BLKSP_OK)
        bsp_table_release(out);
    return status;
}

void bsp_table_release(bsp_table *table) {
    if (table->device != NULL) {
        table->device->backend->free(table->device->native, table->memory);
        bsp_device_release(table->device);
    }
    *table = (bsp_table){0};
}
