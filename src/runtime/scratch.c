// Scratch memory, from the caller's allocator or the backend's.
#include "base/error.h"
#include "runtime/buffer.h"
#include "runtime/context.h"

#define SCRATCH_ALIGNMENT 16

blksp_status blksp_context_set_allocator(blksp_context *context, const blksp_allocator *allocator) {
    BSP_REQUIRE(context);
    if (allocator == NULL) {
        context->allocator = (blksp_allocator){0};
        return BLKSP_OK;
    }
    BSP_REQUIRE(allocator->allocate);
    BSP_REQUIRE(allocator->release);
    context->allocator = *allocator;
    return BLKSP_OK;
}

static blksp_status check_given(const blksp_context *context, const blksp_buffer *buffer,
                                size_t bytes) {
    if (buffer->context_id != context->id)
        return BSP_INVALID("the allocator gave a buffer of another context");
    if (buffer->bytes < bytes)
        return BSP_INVALID("the allocator gave %zu bytes, but was asked for %zu", buffer->bytes,
                           bytes);
    if (buffer->start % SCRATCH_ALIGNMENT != 0)
        return BSP_INVALID("the allocator gave a buffer that starts %d bytes past a multiple of "
                           "%d, but it must be aligned",
                           (int)(buffer->start % SCRATCH_ALIGNMENT), SCRATCH_ALIGNMENT);
    return BLKSP_OK;
}

static blksp_status acquire_from_caller(blksp_context *context, size_t bytes, bsp_scratch *out) {
    blksp_allocator allocator = context->allocator;
    blksp_buffer *buffer = NULL;
    blksp_status status = allocator.allocate(allocator.user, context, bytes, &buffer);
    if (status != BLKSP_OK)
        return BSP_FAIL(status, "the allocator failed to give %zu bytes: %s", bytes,
                        blksp_status_name(status));
    if (buffer == NULL)
        return BSP_INVALID("the allocator gave NULL for %zu bytes, but reported success", bytes);
    status = check_given(context, buffer, bytes);
    if (status == BLKSP_OK)
        *out = (bsp_scratch){.memory = buffer->memory, .buffer = buffer, .allocator = allocator};
    else
        allocator.release(allocator.user, buffer);
    return status;
}

blksp_status bsp_scratch_acquire(blksp_context *context, size_t bytes, bool lasting,
                                 bsp_scratch *out) {
    *out = (bsp_scratch){0};
    if (bytes == 0)
        return BLKSP_OK;
    bsp_device *device = context->device;
    BSP_TRY(bsp_device_check_size(device, "the size of the call's scratch", bytes));
    lasting |= device->backend->allocate_queued == NULL;
    if (context->allocator.allocate != NULL)
        BSP_TRY(acquire_from_caller(context, bytes, out));
    else if (lasting)
        BSP_TRY(bsp_device_allocate(device, bytes, &out->memory));
    else
        BSP_TRY(
            device->backend->allocate_queued(device->native, context->queue, bytes, &out->memory));
    out->lasting = lasting;
    return BLKSP_OK;
}

void bsp_scratch_release(blksp_context *context, bsp_scratch *scratch) {
    if (scratch->memory == NULL)
        return;
    const bsp_device *device = context->device;
    if (scratch->buffer != NULL)
        scratch->allocator.release(scratch->allocator.user, scratch->buffer);
    else if (scratch->lasting)
        device->backend->free(device->native, scratch->memory);
    else
        device->backend->free_queued(device->native, context->queue, scratch->memory);
    *scratch = (bsp_scratch){0};
}
