// The OpenCL backend: queues, memory and events. A call that only enqueues also flushes, since a
// driver may otherwise hold the work back until someone waits for it.
#include "backends/opencl/clblast.h"
#include "backends/opencl/device.h"
#include "backends/opencl/kernel.h"
#include "base/error.h"

static blksp_status create_queue(void *device, bsp_queue *out) {
    const bsp_opencl_device *self = device;
    int32_t result;
    *out =
        bsp_cl.CreateCommandQueue(self->context, self->id, BSP_CL_QUEUE_PROFILING_ENABLE, &result);
    return bsp_cl_check(result, "CreateCommandQueue");
}

static void release_queue(void *device, bsp_queue queue) {
    (void)device;
    bsp_cl.ReleaseCommandQueue(queue);
}

static blksp_status synchronize(void *device, bsp_queue queue) {
    (void)device;
    return BSP_CL(Finish, queue);
}

static blksp_status allocate(void *device, size_t bytes, bsp_memory *out) {
    const bsp_opencl_device *self = device;
    int32_t result;
    *out = bsp_cl.CreateBuffer(self->context, BSP_CL_MEM_READ_WRITE, bytes, NULL, &result);
    blksp_status status = bsp_cl_check(result, "CreateBuffer");
    // The specification allows either code for a device that is full.
    return result == BSP_CL_OUT_OF_RESOURCES ? BLKSP_ERROR_DEVICE_MEMORY : status;
}

// The driver keeps a buffer object until the commands that use it have finished.
static void free_memory(void *device, bsp_memory memory) {
    (void)device;
    bsp_cl.ReleaseMemObject(memory);
}

static blksp_status write_memory(void *device, bsp_queue queue, bsp_memory memory, size_t offset,
                                 const void *source, size_t bytes) {
    BSP_TRY(BSP_CL(EnqueueWriteBuffer, queue, memory, BSP_CL_TRUE, offset, bytes, source, 0, NULL,
                   NULL));
    // A blocking write promises only that `source` has been read, not that other queues see it.
    return synchronize(device, queue);
}

static blksp_status read_memory(void *device, bsp_queue queue, bsp_memory memory, size_t offset,
                                void *target, size_t bytes) {
    (void)device;
    return BSP_CL(EnqueueReadBuffer, queue, memory, BSP_CL_TRUE, offset, bytes, target, 0, NULL,
                  NULL);
}

// A driver pins the memory behind such a buffer for as long as the buffer lives.
static blksp_status pin(void *device, void *host, size_t bytes, void **out) {
    const bsp_opencl_device *self = device;
    int32_t result;
    *out = bsp_cl.CreateBuffer(self->context, BSP_CL_MEM_USE_HOST_PTR, bytes, host, &result);
    return bsp_cl_check(result, "CreateBuffer");
}

static blksp_status start_transfer(void *device, bsp_queue queue, bsp_memory memory, size_t offset,
                                   void *host, size_t bytes, bool writes) {
    (void)device;
    BSP_TRY(writes
                ? BSP_CL(EnqueueWriteBuffer, queue, memory, 0, offset, bytes, host, 0, NULL, NULL)
                : BSP_CL(EnqueueReadBuffer, queue, memory, 0, offset, bytes, host, 0, NULL, NULL));
    return BSP_CL(Flush, queue);
}

static blksp_status copy(void *device, bsp_queue queue, bsp_memory target, size_t target_offset,
                         bsp_memory source, size_t source_offset, size_t bytes) {
    (void)device;
    BSP_TRY(BSP_CL(EnqueueCopyBuffer, queue, source, target, source_offset, target_offset, bytes, 0,
                   NULL, NULL));
    return BSP_CL(Flush, queue);
}

static blksp_status fill(void *device, bsp_queue queue, bsp_memory memory, size_t offset,
                         uint8_t value, size_t bytes) {
    (void)device;
    // Drivers store one pattern at a time, so use a whole word where the range allows.
    uint32_t word = value * UINT32_C(0x01010101);
    size_t pattern_bytes = (offset | bytes) % sizeof word == 0 ? sizeof word : 1;
    BSP_TRY(BSP_CL(EnqueueFillBuffer, queue, memory, &word, pattern_bytes, offset, bytes, 0, NULL,
                   NULL));
    return BSP_CL(Flush, queue);
}

static blksp_status record_event(void *device, bsp_queue queue, void **event) {
    (void)device;
    uint64_t properties;
    BSP_TRY(BSP_CL(GetCommandQueueInfo, queue, BSP_CL_QUEUE_PROPERTIES, sizeof properties,
                   &properties, NULL));
    if ((properties & BSP_CL_QUEUE_PROFILING_ENABLE) == 0)
        return BSP_INVALID("the queue of context has no profiling, but events need one created "
                           "with CL_QUEUE_PROFILING_ENABLE");
    cl_event marker;
    BSP_TRY(BSP_CL(EnqueueMarkerWithWaitList, queue, 0, NULL, &marker));
    blksp_status status = BSP_CL(Flush, queue);
    if (status == BLKSP_OK)
        *event = marker;
    else
        bsp_cl.ReleaseEvent(marker);
    return status;
}

static blksp_status wait_for_time(cl_event event, uint64_t *nanoseconds) {
    BSP_TRY(BSP_CL(WaitForEvents, 1, &event));
    return BSP_CL(GetEventProfilingInfo, event, BSP_CL_PROFILING_COMMAND_END, sizeof *nanoseconds,
                  nanoseconds, NULL);
}

static blksp_status elapsed_ms(void *device, void *start, void *end, double *out) {
    (void)device;
    uint64_t from, to;
    BSP_TRY(wait_for_time(start, &from));
    BSP_TRY(wait_for_time(end, &to));
    *out = (double)(int64_t)(to - from) / 1e6;
    return BLKSP_OK;
}

static void release_event(void *device, void *event) {
    (void)device;
    bsp_cl.ReleaseEvent(event);
}

const bsp_backend bsp_opencl_backend = {
    .kind = BLKSP_BACKEND_OPENCL,
    .compiler_options = BSP_OPENCL_OPTIONS,
    .list_devices = bsp_opencl_list_devices,
    .open_device = bsp_opencl_open_device,
    .close_device = bsp_opencl_close_device,
    .create_queue = create_queue,
    .release_queue = release_queue,
    .synchronize = synchronize,
    .allocate = allocate,
    .free = free_memory,
    .write = write_memory,
    .read = read_memory,
    .copy = copy,
    .fill = fill,
    .pin = pin,
    .unpin = free_memory,
    .start_transfer = start_transfer,
    .compile = bsp_opencl_compile,
    .load_kernel = bsp_opencl_load_kernel,
    .unload_kernel = bsp_opencl_unload_kernel,
    .launch = bsp_opencl_launch,
    .record_event = record_event,
    .elapsed_ms = elapsed_ms,
    .release_event = release_event,
    .prepare_gemm = bsp_clblast_prepare,
    .gemm = bsp_clblast_gemm,
};
