// The CUDA backend: streams, memory and events.
#include "backends/cuda/device.h"
#include "backends/cuda/kernel.h"
#include "backends/cuda/nvrtc.h"
#include "base/error.h"

static blksp_status create_queue(void *device, bsp_queue *out) {
    CUstream stream;
    BSP_CUDA_ENTER_RELAXED(device);
    blksp_status status = BSP_CU(StreamCreate, &stream, BSP_CU_STREAM_NON_BLOCKING);
    *out = status == BLKSP_OK ? stream : NULL;
    return status;
}

static void release_queue(void *device, bsp_queue queue) {
    BSP_CUDA_ENTER_RELAXED(device);
    bsp_cu.StreamDestroy(queue);
}

static blksp_status synchronize(void *device, bsp_queue queue) {
    BSP_CUDA_ENTER_RELAXED(device);
    return BSP_CU(StreamSynchronize, queue);
}

static blksp_status allocate(void *device, size_t bytes, bsp_memory *out) {
    CUdeviceptr address;
    BSP_CUDA_ENTER_RELAXED(device);
    blksp_status status = BSP_CU(MemAlloc, &address, bytes);
    *out = status == BLKSP_OK ? bsp_cuda_memory(address) : NULL;
    return status;
}

// cuMemFree waits for queued work by itself. cuCtxSynchronize would also end any graph capture.
static void free_memory(void *device, bsp_memory memory) {
    BSP_CUDA_ENTER_RELAXED(device);
    bsp_cu.MemFree(bsp_cuda_address(memory, 0));
}

static blksp_status allocate_queued(void *device, bsp_queue queue, size_t bytes, bsp_memory *out) {
    const bsp_cuda_device *self = device;
    if (self->pool == NULL)
        return allocate(device, bytes, out);
    CUdeviceptr address;
    BSP_CUDA_ENTER_RELAXED(device);
    blksp_status status = BSP_CU(MemAllocFromPoolAsync, &address, bytes, self->pool, queue);
    *out = status == BLKSP_OK ? bsp_cuda_memory(address) : NULL;
    return status;
}

static void free_queued(void *device, bsp_queue queue, bsp_memory memory) {
    const bsp_cuda_device *self = device;
    if (self->pool == NULL) {
        free_memory(device, memory);
        return;
    }
    BSP_CUDA_ENTER_RELAXED(device);
    bsp_cu.MemFreeAsync(bsp_cuda_address(memory, 0), queue);
}

static blksp_status pin(void *device, void *host, size_t bytes, void **out) {
    BSP_CUDA_ENTER_RELAXED(device);
    *out = host;
    return BSP_CU(MemHostRegister, host, bytes, 0);
}

static void unpin(void *device, void *host) {
    BSP_CUDA_ENTER_RELAXED(device);
    bsp_cu.MemHostUnregister(host);
}

// The driver gives the type 0 for memory that it does not know.
static bool is_pinned(void *device, const void *host) {
    unsigned attribute = BSP_CU_POINTER_ATTRIBUTE_MEMORY_TYPE, type = 0;
    void *answer = &type;
    BSP_CUDA_ENTER_RELAXED(device);
    bsp_cu.PointerGetAttributes(1, &attribute, &answer, (CUdeviceptr)(uintptr_t)host);
    return type != 0;
}

static blksp_status start_transfer(void *device, bsp_queue queue, bsp_memory memory, size_t offset,
                                   void *host, size_t bytes, bool writes) {
    CUdeviceptr address = bsp_cuda_address(memory, offset);
    BSP_CUDA_ENTER_RELAXED(device);
    return writes ? BSP_CU(MemcpyHtoDAsync, address, host, bytes, queue)
                  : BSP_CU(MemcpyDtoHAsync, host, address, bytes, queue);
}

static blksp_status write_memory(void *device, bsp_queue queue, bsp_memory memory, size_t offset,
                                 const void *source, size_t bytes) {
    BSP_TRY(start_transfer(device, queue, memory, offset, (void *)source, bytes, true));
    return synchronize(device, queue);
}

static blksp_status read_memory(void *device, bsp_queue queue, bsp_memory memory, size_t offset,
                                void *target, size_t bytes) {
    BSP_TRY(start_transfer(device, queue, memory, offset, target, bytes, false));
    return synchronize(device, queue);
}

static blksp_status copy(void *device, bsp_queue queue, bsp_memory target, size_t target_offset,
                         bsp_memory source, size_t source_offset, size_t bytes) {
    BSP_CUDA_ENTER(device);
    return BSP_CU(MemcpyDtoDAsync, bsp_cuda_address(target, target_offset),
                  bsp_cuda_address(source, source_offset), bytes, queue);
}

static blksp_status fill(void *device, bsp_queue queue, bsp_memory memory, size_t offset,
                         uint8_t value, size_t bytes) {
    BSP_CUDA_ENTER(device);
    return BSP_CU(MemsetD8Async, bsp_cuda_address(memory, offset), value, bytes, queue);
}

static blksp_status record_event(void *device, bsp_queue queue, void **out) {
    BSP_CUDA_ENTER_RELAXED(device);
    CUevent event;
    BSP_TRY(BSP_CU(EventCreate, &event, BSP_CU_EVENT_DEFAULT));
    blksp_status status = BSP_CU(EventRecord, event, queue);
    if (status == BLKSP_OK)
        *out = event;
    else
        bsp_cu.EventDestroy(event);
    return status;
}

static blksp_status elapsed_ms(void *device, void *start, void *end, double *out) {
    BSP_CUDA_ENTER_RELAXED(device);
    BSP_TRY(BSP_CU(EventSynchronize, start));
    BSP_TRY(BSP_CU(EventSynchronize, end));
    float milliseconds;
    BSP_TRY(BSP_CU(EventElapsedTime, &milliseconds, start, end));
    *out = milliseconds;
    return BLKSP_OK;
}

static void release_event(void *device, void *event) {
    BSP_CUDA_ENTER_RELAXED(device);
    bsp_cu.EventDestroy(event);
}

const bsp_backend bsp_cuda_backend = {
    .kind = BLKSP_BACKEND_CUDA,
    .compiler_options = BSP_NVRTC_OPTIONS,
    .list_devices = bsp_cuda_list_devices,
    .open_device = bsp_cuda_open_device,
    .close_device = bsp_cuda_close_device,
    .create_queue = create_queue,
    .release_queue = release_queue,
    .synchronize = synchronize,
    .allocate = allocate,
    .free = free_memory,
    .allocate_queued = allocate_queued,
    .free_queued = free_queued,
    .write = write_memory,
    .read = read_memory,
    .copy = copy,
    .fill = fill,
    .pin = pin,
    .unpin = unpin,
    .is_pinned = is_pinned,
    .start_transfer = start_transfer,
    .compile = bsp_nvrtc_compile,
    .load_kernel = bsp_cuda_load_kernel,
    .unload_kernel = bsp_cuda_unload_kernel,
    .launch = bsp_cuda_launch,
    .record_event = record_event,
    .elapsed_ms = elapsed_ms,
    .release_event = release_event,
    .encode_tensor_map = bsp_cuda_encode_tensor_map,
};
