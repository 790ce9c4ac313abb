#include "runtime/buffer.h"

#include "base/error.h"
#include "base/host.h"
#include "runtime/context.h"
#include "runtime/transfer.h"

#include <stdlib.h>

blksp_status bsp_buffer_adopt(blksp_context *context, blksp_buffer fields, blksp_buffer **out) {
    bsp_device *device = context->device;
    blksp_buffer *buffer = bsp_allocate(1, sizeof *buffer);
    if (buffer == NULL) {
        if (fields.owns_memory)
            device->backend->free(device->native, fields.memory);
        return BLKSP_ERROR_HOST_MEMORY;
    }
    *buffer = fields;
    buffer->device = bsp_device_retain(device);
    buffer->context_id = context->id;
    *out = buffer;
    return BLKSP_OK;
}

blksp_status blksp_buffer_create(blksp_context *context, size_t bytes, blksp_buffer **out) {
    BSP_CLEAR_RESULT(out);
    BSP_REQUIRE(context);
    blksp_buffer fields = {.bytes = bytes, .owns_memory = bytes > 0};
    if (bytes > 0)
        BSP_TRY(bsp_device_allocate(context->device, bytes, &fields.memory));
    if (context->device->backend->kind == BLKSP_BACKEND_CUDA)
        fields.start = (uintptr_t)fields.memory;
    else
        fields.space = fields.memory;
    return bsp_buffer_adopt(context, fields, out);
}

void blksp_buffer_release(blksp_buffer *buffer) {
    if (buffer == NULL)
        return;
    if (buffer->owns_memory)
        buffer->device->backend->free(buffer->device->native, buffer->memory);
    bsp_device_release(buffer->device);
    free(buffer);
}

size_t blksp_buffer_size(const blksp_buffer *buffer) {
    return buffer != NULL ? buffer->bytes : 0;
}

blksp_status bsp_buffer_check_range(const blksp_context *context, const blksp_buffer *buffer,
                                    const char *name, size_t offset, const char *offset_name,
                                    size_t bytes) {
    BSP_REQUIRE(context);
    if (buffer == NULL)
        return BSP_INVALID("%s is NULL", name);
    if (buffer->context_id != context->id)
        return BSP_INVALID("%s belongs to another context", name);
    if (offset > buffer->bytes || bytes > buffer->bytes - offset)
        return BSP_INVALID("%s is %zu and bytes is %zu, but the range must lie within the %zu "
                           "bytes of %s",
                           offset_name, offset, bytes, buffer->bytes, name);
    return BLKSP_OK;
}

blksp_status blksp_buffer_write(blksp_context *context, blksp_buffer *buffer, size_t offset,
                                const void *source, size_t bytes) {
    BSP_TRY(bsp_buffer_check_range(context, buffer, "buffer", offset, "offset", bytes));
    if (bytes == 0)
        return BLKSP_OK;
    BSP_REQUIRE(source);
    return bsp_write(context, buffer->memory, offset, source, bytes);
}

blksp_status blksp_buffer_read(blksp_context *context, const blksp_buffer *buffer, size_t offset,
                               void *target, size_t bytes) {
    BSP_TRY(bsp_buffer_check_range(context, buffer, "buffer", offset, "offset", bytes));
    if (bytes == 0)
        return BLKSP_OK;
    BSP_REQUIRE(target);
    return bsp_read(context, buffer->memory, offset, target, bytes);
}

blksp_status blksp_buffer_copy(blksp_context *context, blksp_buffer *target, size_t target_offset,
                               const blksp_buffer *source, size_t source_offset, size_t bytes) {
    BSP_TRY(
        bsp_buffer_check_range(context, target, "target", target_offset, "target_offset", bytes));
    BSP_TRY(
        bsp_buffer_check_range(context, source, "source", source_offset, "source_offset", bytes));
    if (bytes == 0)
        return BLKSP_OK;
    uint64_t to = target->start + target_offset;
    uint64_t from = source->start + source_offset;
    if (target->space == source->space && to < from + bytes && from < to + bytes)
        return BSP_INVALID("the %zu bytes at target_offset %zu and those at source_offset %zu "
                           "share memory, but must not overlap",
                           bytes, target_offset, source_offset);
    const bsp_device *device = context->device;
    return device->backend->copy(device->native, context->queue, target->memory, target_offset,
                                 source->memory, source_offset, bytes);
}
