#include "blksp/event.h"

#include "base/error.h"
#include "base/host.h"
#include "runtime/context.h"

#include <stdlib.h>

struct blksp_event {
    bsp_device *device;
    uint64_t context_id;
    void *native;
};

blksp_status blksp_event_record(blksp_context *context, blksp_event **out) {
    BSP_CLEAR_RESULT(out);
    BSP_REQUIRE(context);
    blksp_event *event = bsp_allocate(1, sizeof *event);
    if (event == NULL)
        return BLKSP_ERROR_HOST_MEMORY;
    bsp_device *device = context->device;
    blksp_status status =
        device->backend->record_event(device->native, context->queue, &event->native);
    if (status != BLKSP_OK) {
        free(event);
        return status;
    }
    event->device = bsp_device_retain(device);
    event->context_id = context->id;
    *out = event;
    return BLKSP_OK;
}

void blksp_event_release(blksp_event *event) {
    if (event == NULL)
        return;
    event->device->backend->release_event(event->device->native, event->native);
    bsp_device_release(event->device);
    free(event);
}

blksp_status blksp_event_elapsed_ms(const blksp_event *start, const blksp_event *end, double *out) {
    BSP_REQUIRE(start);
    BSP_REQUIRE(end);
    BSP_REQUIRE(out);
    if (start->context_id != end->context_id)
        return BSP_INVALID("start and end come from two contexts, but must come from one");
    const bsp_device *device = start->device;
    return device->backend->elapsed_ms(device->native, start->native, end->native, out);
}
