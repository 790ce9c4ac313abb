#include "backends/cuda/interop.h"

#include "backends/cuda/device.h"
#include "base/error.h"
#include "base/host.h"

// The one query that is documented as safe on a capturing stream.
static bool is_capturing(CUstream stream) {
    unsigned state;
    return bsp_cu.StreamIsCapturing(stream, &state) == BSP_CUDA_SUCCESS &&
           state != BSP_CU_STREAM_CAPTURE_STATUS_NONE;
}

blksp_status bsp_cuda_check_stream(void *device, bsp_queue stream) {
    const bsp_cuda_device *self = device;
    BSP_CUDA_ENTER_RELAXED(device);
    if (stream == NULL || is_capturing(stream))
        return BLKSP_OK;
    CUcontext owner;
    BSP_TRY(BSP_CU(StreamGetCtx, stream, &owner));
    if (owner != self->context)
        return BSP_INVALID("stream %p belongs to another CUDA context, but must belong to the "
                           "primary context of device %d",
                           stream, self->ordinal);
    return BLKSP_OK;
}

// All zero for memory that the driver does not know.
typedef struct allocation {
    CUcontext context;
    unsigned memory_type, is_managed;
    int ordinal;
    CUdeviceptr start;
    size_t bytes;
} allocation;

static bool find_allocation(CUdeviceptr address, allocation *out) {
    *out = (allocation){0};
    unsigned names[] = {
        BSP_CU_POINTER_ATTRIBUTE_CONTEXT,          BSP_CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        BSP_CU_POINTER_ATTRIBUTE_IS_MANAGED,       BSP_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        BSP_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, BSP_CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *values[] = {&out->context, &out->memory_type, &out->is_managed,
                      &out->ordinal, &out->start,       &out->bytes};
    return bsp_cu.PointerGetAttributes(BSP_COUNT(names), names, values, address) ==
           BSP_CUDA_SUCCESS;
}

blksp_status bsp_cuda_check_pointer(void *device, bsp_queue stream, void *pointer, size_t bytes) {
    const bsp_cuda_device *self = device;
    BSP_CUDA_ENTER_RELAXED(device);
    CUdeviceptr address = bsp_cuda_address(pointer, 0);
    if (bytes > UINT64_MAX - address)
        return BSP_INVALID("bytes is %zu, which from pointer %p passes the last address", bytes,
                           pointer);
    allocation found;
    if (!find_allocation(address, &found))
        return BLKSP_OK; // The driver cannot tell, and the memory may be sound.
    // What is allocated during a capture has no memory until its graph runs.
    if (found.memory_type == 0 && !is_capturing(stream))
        return BSP_INVALID("pointer %p is not memory that CUDA knows, but must be device memory",
                           pointer);
    if (found.memory_type == BSP_CU_MEMORYTYPE_DEVICE && !found.is_managed &&
        found.ordinal != self->ordinal)
        return BSP_INVALID("pointer %p is on device %d, but must be on the context's device %d",
                           pointer, found.ordinal, self->ordinal);
    // Mapped and pooled memory has no context, and may go on past the range that is reported.
    size_t into = address - found.start;
    if (found.context != NULL && into < found.bytes && bytes > found.bytes - into)
        return BSP_INVALID("bytes is %zu, but the allocation ends %zu bytes after pointer %p",
                           bytes, found.bytes - into, pointer);
    return BLKSP_OK;
}
