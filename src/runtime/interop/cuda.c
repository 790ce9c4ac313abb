// The caller's CUDA streams and pointers.
#include "blksp/cuda.h"

#include "backends/cuda/interop.h"
#include "base/error.h"
#include "runtime/buffer.h"
#include "runtime/context.h"

static blksp_status require_cuda(const blksp_context *context) {
    BSP_REQUIRE(context);
    return bsp_require_backend(context->device, "context", BLKSP_BACKEND_CUDA);
}

blksp_status blksp_cuda_context_create(int ordinal, struct CUstream_st *stream,
                                       blksp_context **out) {
    BSP_CLEAR_RESULT(out);
    if (ordinal < 0)
        return BSP_INVALID("ordinal is %d, but must not be negative", ordinal);
    bsp_device *device;
    BSP_TRY(bsp_device_open(BLKSP_BACKEND_CUDA, ordinal, NULL, &device));
    blksp_status status = bsp_cuda_check_stream(device->native, stream);
    if (status != BLKSP_OK) {
        bsp_device_release(device);
        return status;
    }
    return bsp_context_around(device, stream, out);
}

blksp_status blksp_cuda_set_stream(blksp_context *context, struct CUstream_st *stream) {
    BSP_TRY(require_cuda(context));
    if (stream != context->queue) {
        BSP_TRY(bsp_cuda_check_stream(context->device->native, stream));
        bsp_context_set_queue(context, stream, false);
    }
    return BLKSP_OK;
}

blksp_status blksp_cuda_get_stream(const blksp_context *context, struct CUstream_st **out) {
    BSP_CLEAR_RESULT(out);
    BSP_TRY(require_cuda(context));
    *out = context->queue;
    return BLKSP_OK;
}

blksp_status blksp_cuda_buffer_wrap(blksp_context *context, void *pointer, size_t bytes,
                                    blksp_buffer **out) {
    BSP_CLEAR_RESULT(out);
    BSP_TRY(require_cuda(context));
    if (bytes > 0) {
        BSP_REQUIRE(pointer);
        BSP_TRY(bsp_cuda_check_pointer(context->device->native, context->queue, pointer, bytes));
    }
    blksp_buffer fields = {.memory = pointer, .bytes = bytes, .start = (uintptr_t)pointer};
    return bsp_buffer_adopt(context, fields, out);
}

blksp_status blksp_cuda_buffer_pointer(const blksp_buffer *buffer, void **out) {
    BSP_CLEAR_RESULT(out);
    BSP_REQUIRE(buffer);
    BSP_TRY(bsp_require_backend(buffer->device, "buffer", BLKSP_BACKEND_CUDA));
    *out = buffer->memory;
    return BLKSP_OK;
}
