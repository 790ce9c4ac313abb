// The caller's OpenCL queues and buffer objects.
#include "blksp/opencl.h"

#include "backends/opencl/interop.h"
#include "base/error.h"
#include "runtime/buffer.h"
#include "runtime/context.h"

#include <inttypes.h>

static blksp_status require_opencl(const blksp_context *context) {
    BSP_REQUIRE(context);
    return bsp_require_backend(context->device, "context", BLKSP_BACKEND_OPENCL);
}

blksp_status blksp_opencl_set_queue(blksp_context *context, struct _cl_command_queue *queue) {
    BSP_TRY(require_opencl(context));
    BSP_REQUIRE(queue);
    BSP_TRY(bsp_opencl_retain_queue(context->device->native, queue));
    bsp_context_set_queue(context, queue, true);
    return BLKSP_OK;
}

blksp_status blksp_opencl_context_create(struct _cl_command_queue *queue, blksp_context **out) {
    BSP_CLEAR_RESULT(out);
    BSP_REQUIRE(queue);
    const bsp_device_list *list = bsp_list_devices(BLKSP_BACKEND_OPENCL);
    if (list->count == 0)
        return BSP_FAIL(BLKSP_ERROR_NO_DEVICE, "opencl cannot be used: %s", list->problem);
    int index;
    void *shared;
    BSP_TRY(bsp_opencl_locate_queue(queue, &index, &shared));
    bsp_device *device;
    BSP_TRY(bsp_device_open(BLKSP_BACKEND_OPENCL, index, shared, &device));
    blksp_context *context;
    BSP_TRY(bsp_context_around(device, NULL, &context));
    blksp_status status = blksp_opencl_set_queue(context, queue);
    if (status == BLKSP_OK)
        *out = context;
    else
        blksp_context_release(context);
    return status;
}

blksp_status blksp_opencl_get_queue(const blksp_context *context, struct _cl_command_queue **out) {
    BSP_CLEAR_RESULT(out);
    BSP_TRY(require_opencl(context));
    *out = context->queue;
    return BLKSP_OK;
}

blksp_status blksp_opencl_buffer_wrap(blksp_context *context, struct _cl_mem *memory,
                                      blksp_buffer **out) {
    BSP_CLEAR_RESULT(out);
    BSP_TRY(require_opencl(context));
    BSP_REQUIRE(memory);
    bsp_opencl_region region;
    BSP_TRY(bsp_opencl_retain_memory(context->device->native, memory, &region));
    blksp_buffer fields = {.memory = memory,
                           .bytes = region.bytes,
                           .space = region.outermost,
                           .start = region.origin,
                           .owns_memory = true,
                           .is_read_only = region.is_read_only};
    // Intel's driver makes such buffers on request, but our kernels would address them in 32 bits.
    uint64_t most = context->traits.info.max_buffer_bytes;
    if (context->traits.nvidia_sm == 0 && region.bytes > most) {
        context->device->backend->free(context->device->native, memory);
        return BSP_UNSUPPORTED("memory has %zu bytes, but a buffer on %s holds at most %" PRIu64,
                               region.bytes, context->traits.info.selector, most);
    }
    return bsp_buffer_adopt(context, fields, out);
}

blksp_status blksp_opencl_buffer_memory(const blksp_buffer *buffer, struct _cl_mem **out) {
    BSP_CLEAR_RESULT(out);
    BSP_REQUIRE(buffer);
    BSP_TRY(bsp_require_backend(buffer->device, "buffer", BLKSP_BACKEND_OPENCL));
    *out = buffer->memory;
    return BLKSP_OK;
}
