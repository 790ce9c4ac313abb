#include "jit/fill.h"

#include "base/error.h"
#include "base/host.h"
#include "runtime/buffer.h"

enum {
    THREADS = 256,
    THREAD_BYTES = 16,
    LARGE_BYTES = 1 << 24,
};

bsp_kernel_spec bsp_fill_spec(void) {
    bsp_kernel_spec spec = {.file = "kernels/common/fill.cl", .entry = "fill"};
    bsp_define(&spec, "THREADS", THREADS);
    return spec;
}

static blksp_status fill_by_kernel(blksp_context *context, bsp_memory memory, int64_t first,
                                   int64_t end, uint8_t value) {
    bsp_kernel_spec spec = bsp_fill_spec();
    const bsp_kernel *kernel;
    BSP_TRY(bsp_kernel_get(context, &spec, &kernel));
    uint32_t word = value * UINT32_C(0x01010101);
    const bsp_argument arguments[] = {BSP_ARGUMENT(memory), BSP_ARGUMENT(first), BSP_ARGUMENT(end),
                                      BSP_ARGUMENT(word)};
    int64_t threads = bsp_ceil_div(end, THREAD_BYTES) - first / THREAD_BYTES;
    bsp_launch launch = {bsp_ceil_div(threads, THREADS), THREADS, arguments,
                         (int)BSP_COUNT(arguments)};
    return bsp_kernel_launch(context, kernel, &launch);
}

// NVIDIA's clEnqueueFillBuffer hangs or faults on a range that reaches past 2^31, and is half as
// fast as a kernel on a large one.
static bool needs_kernel(const bsp_traits *traits, size_t offset, size_t bytes) {
    return traits->info.backend == BLKSP_BACKEND_OPENCL &&
           (offset + bytes > INT32_MAX || (traits->nvidia_sm && bytes >= LARGE_BYTES));
}

blksp_status bsp_fill_prepare(blksp_context *context, size_t offset, size_t bytes) {
    if (!needs_kernel(&context->traits, offset, bytes))
        return BLKSP_OK;
    bsp_kernel_spec spec = bsp_fill_spec();
    const bsp_kernel *kernel;
    return bsp_kernel_get(context, &spec, &kernel);
}

blksp_status bsp_fill(blksp_context *context, bsp_memory memory, size_t offset, uint8_t value,
                      size_t bytes) {
    if (bytes == 0)
        return BLKSP_OK;
    if (needs_kernel(&context->traits, offset, bytes))
        return fill_by_kernel(context, memory, (int64_t)offset, (int64_t)(offset + bytes), value);
    const bsp_device *device = context->device;
    return device->backend->fill(device->native, context->queue, memory, offset, value, bytes);
}

blksp_status blksp_buffer_fill(blksp_context *context, blksp_buffer *buffer, size_t offset,
                               uint8_t value, size_t bytes) {
    BSP_TRY(bsp_buffer_check_range(context, buffer, "buffer", offset, "offset", bytes));
    if (buffer->is_read_only)
        return BSP_INVALID("buffer is CL_MEM_READ_ONLY, but a fill may need a kernel to write it");
    return bsp_fill(context, buffer->memory, offset, value, bytes);
}
