// CUDA's driver, with one GPU.
#include "backends/cuda/driver.h"

#include "simulation/driver.h"

#include <stdio.h>
#include <string.h>

#define ERROR_UNKNOWN 999
#define MAY_FAIL MAY_FAIL_WITH(BSP_CUDA_ERROR_OUT_OF_MEMORY, ERROR_UNKNOWN)
#define IN_CONTEXT_MAY_FAIL \
    RULE(current != NULL);  \
    MAY_FAIL

enum {
    MOST_THREADS = 1024,
    MOST_SHARED_BYTES = 227 << 10
};

static CUcontext primary;
static _Thread_local CUcontext current;
static _Thread_local unsigned capture_mode;

bool cuda_thread_is_as_found(void) {
    return current == NULL && capture_mode == 0;
}

static unsigned Init(unsigned flags) {
    MAY_FAIL;
    RULE(flags == 0);
    return 0;
}

static unsigned DriverGetVersion(int *version) {
    *version = simulated.cuda_version;
    return 0;
}

static unsigned GetErrorString(unsigned result, const char **out) {
    *out = result ? "a simulated fault" : "success";
    return 0;
}

static unsigned DeviceGetCount(int *count) {
    MAY_FAIL;
    *count = 1;
    return 0;
}

static unsigned DeviceGet(CUdevice *out, int ordinal) {
    MAY_FAIL;
    RULE(ordinal == 0);
    *out = 0;
    return 0;
}

static unsigned DeviceGetName(char *out, int size, CUdevice device) {
    MAY_FAIL;
    snprintf(out, (size_t)size, "Simulated GPU %d", device);
    return 0;
}

static unsigned DeviceGetAttribute(int *out, unsigned name, CUdevice device) {
    MAY_FAIL;
    const int values[] = {[BSP_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = MOST_THREADS,
                          [BSP_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 132,
                          [BSP_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 50 << 20,
                          [BSP_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] = simulated.sm / 10,
                          [BSP_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR] = simulated.sm % 10,
                          [BSP_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] =
                              MOST_SHARED_BYTES,
                          [BSP_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED] = 1};
    RULE(device == 0);
    *out = name < sizeof values / sizeof *values ? values[name] : 0;
    return 0;
}

static unsigned DeviceTotalMem(size_t *out, CUdevice device) {
    MAY_FAIL;
    RULE(device == 0);
    *out = (size_t)simulated.memory_bytes;
    return 0;
}

static unsigned DevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
    MAY_FAIL;
    RULE(device == 0 && primary == NULL);
    *out = primary = create_object(CONTEXT, 0, NULL);
    return 0;
}

static unsigned DevicePrimaryCtxRelease(CUdevice device) {
    RULE(device == 0);
    release_object(primary, CONTEXT);
    primary = NULL;
    return 0;
}

static unsigned CtxGetCurrent(CUcontext *out) {
    *out = current;
    return 0;
}

static unsigned CtxPushCurrent(CUcontext context) {
    RULE(current == NULL && find_object(context, CONTEXT));
    current = context;
    return 0;
}

static unsigned CtxPopCurrent(CUcontext *out) {
    RULE(current != NULL);
    *out = current;
    current = NULL;
    return 0;
}

static unsigned ThreadExchangeStreamCaptureMode(unsigned *mode) {
    unsigned before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return 0;
}

static unsigned release_in_context(const void *handle, object_kind kind) {
    RULE(current != NULL);
    release_object(handle, kind);
    return 0;
}

static unsigned StreamCreate(CUstream *out, unsigned flags) {
    IN_CONTEXT_MAY_FAIL;
    RULE(flags <= BSP_CU_STREAM_NON_BLOCKING);
    *out = create_object(QUEUE, 0, NULL);
    return 0;
}

static unsigned StreamDestroy(CUstream stream) {
    return release_in_context(stream, QUEUE);
}

static unsigned StreamSynchronize(CUstream stream) {
    IN_CONTEXT_MAY_FAIL;
    find_object(stream, QUEUE);
    return 0;
}

static unsigned StreamIsCapturing(CUstream stream, unsigned *out) {
    find_object(stream, QUEUE);
    *out = BSP_CU_STREAM_CAPTURE_STATUS_NONE;
    return 0;
}

static unsigned StreamGetCtx(CUstream stream, CUcontext *out) {
    IN_CONTEXT_MAY_FAIL;
    find_object(stream, QUEUE);
    *out = primary;
    return 0;
}

static unsigned MemAlloc(CUdeviceptr *out, size_t bytes) {
    IN_CONTEXT_MAY_FAIL;
    RULE(bytes > 0);
    *out = (uintptr_t)create_object(MEMORY, bytes, NULL);
    return *out ? 0 : BSP_CUDA_ERROR_OUT_OF_MEMORY;
}

static unsigned MemFree(CUdeviceptr address) {
    return release_in_context((void *)address, MEMORY);
}

static unsigned MemPoolCreate(CUmemoryPool *out, const struct CUmemPoolProps_st *properties) {
    IN_CONTEXT_MAY_FAIL;
    read_host(properties, sizeof(bsp_cu_pool_properties));
    *out = create_object(POOL, 0, NULL);
    return 0;
}

static unsigned MemPoolSetAttribute(CUmemoryPool pool, unsigned name, void *value) {
    MAY_FAIL;
    RULE(find_object(pool, POOL) && name == BSP_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
    read_host(value, sizeof(uint64_t));
    return 0;
}

static unsigned MemPoolDestroy(CUmemoryPool pool) {
    release_object(pool, POOL);
    return 0;
}

static unsigned MemAllocFromPoolAsync(CUdeviceptr *out, size_t bytes, CUmemoryPool pool,
                                      CUstream stream) {
    RULE(find_object(pool, POOL) && find_object(stream, QUEUE));
    return MemAlloc(out, bytes);
}

static unsigned MemFreeAsync(CUdeviceptr address, CUstream stream) {
    find_object(stream, QUEUE);
    return MemFree(address);
}

static _Thread_local void *pinned;

static unsigned MemHostRegister(void *host, size_t bytes, unsigned flags) {
    IN_CONTEXT_MAY_FAIL;
    RULE(host != NULL && flags == 0);
    pinned = create_object(PINNED, bytes, host);
    return 0;
}

static unsigned MemHostUnregister(void *host) {
    RULE(find_object(pinned, PINNED)->parent == host);
    return release_in_context(pinned, PINNED);
}

static unsigned MemcpyHtoDAsync(CUdeviceptr target, const void *source, size_t bytes,
                                CUstream stream) {
    IN_CONTEXT_MAY_FAIL;
    find_object(stream, QUEUE);
    check_range((void *)target, 0, bytes);
    read_host(source, bytes);
    return 0;
}

static unsigned MemcpyDtoHAsync(void *target, CUdeviceptr source, size_t bytes, CUstream stream) {
    IN_CONTEXT_MAY_FAIL;
    find_object(stream, QUEUE);
    check_range((void *)source, 0, bytes);
    memset(target, 0, bytes);
    return 0;
}

static unsigned MemsetD8Async(CUdeviceptr target, unsigned char value, size_t bytes,
                              CUstream stream) {
    (void)value;
    IN_CONTEXT_MAY_FAIL;
    check_range((void *)target, 0, bytes);
    count_command(stream);
    return 0;
}

static unsigned MemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes,
                                CUstream stream) {
    check_range((void *)source, 0, bytes);
    return MemsetD8Async(target, 0, bytes, stream);
}

// The library must do without the answers.
// NOLINTNEXTLINE(readability-non-const-parameter): the driver's own signature.
static unsigned PointerGetAttributes(unsigned count, unsigned *names, void **out, CUdeviceptr at) {
    RULE(count > 0 && names && out && at);
    return ERROR_UNKNOWN;
}

// A module stands for its one function too.
static unsigned ModuleLoadData(CUmodule *out, const void *image) {
    IN_CONTEXT_MAY_FAIL;
    RULE(strcmp(image, "simulated") == 0);
    *out = create_object(KERNEL, 48 << 10, NULL);
    return 0;
}

static unsigned ModuleUnload(CUmodule module) {
    return release_in_context(module, KERNEL);
}

static unsigned ModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
    IN_CONTEXT_MAY_FAIL;
    RULE(find_object(module, KERNEL) && name[0]);
    *out = (CUfunction)module;
    return 0;
}

static unsigned FuncSetAttribute(CUfunction function, unsigned name, int value) {
    IN_CONTEXT_MAY_FAIL;
    RULE(name == BSP_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES && value <= MOST_SHARED_BYTES);
    find_object(function, KERNEL)->bytes = (size_t)value;
    return 0;
}

static unsigned LaunchKernel(CUfunction function, unsigned groups_x, unsigned groups_y,
                             unsigned groups_z, unsigned x, unsigned y, unsigned z, unsigned shared,
                             CUstream stream, void **arguments, void **extra) {
    IN_CONTEXT_MAY_FAIL;
    RULE(groups_x - 1 < INT32_MAX && groups_y - 1 < 65535 && groups_z - 1 < 65535);
    RULE(x * y * z - 1 < MOST_THREADS && shared <= find_object(function, KERNEL)->bytes);
    RULE(arguments == NULL || extra == NULL);
    count_command(stream);
    return 0;
}

static unsigned EventCreate(CUevent *out, unsigned flags) {
    IN_CONTEXT_MAY_FAIL;
    RULE(flags == BSP_CU_EVENT_DEFAULT);
    *out = create_object(EVENT, 0, NULL);
    return 0;
}

static unsigned EventSynchronize(CUevent event) {
    IN_CONTEXT_MAY_FAIL;
    find_object(event, EVENT);
    return 0;
}

static unsigned EventRecord(CUevent event, CUstream stream) {
    find_object(stream, QUEUE);
    return EventSynchronize(event);
}

static unsigned EventElapsedTime(float *out, CUevent start, CUevent end) {
    find_object(start, EVENT);
    *out = 0;
    return EventSynchronize(end);
}

static unsigned EventDestroy(CUevent event) {
    return release_in_context(event, EVENT);
}

static unsigned TensorMapEncodeTiled(struct CUtensorMap_st *map, unsigned type, uint32_t rank,
                                     void *address, const uint64_t *extents,
                                     const uint64_t *strides, const uint32_t *box,
                                     const uint32_t *steps, unsigned interleave, unsigned swizzle,
                                     unsigned promotion, unsigned fill) {
    IN_CONTEXT_MAY_FAIL;
    RULE((uintptr_t)map % 64 == 0 && (uintptr_t)address % 16 == 0 && rank - 1 < 5);
    RULE(interleave == 0 && promotion <= 3 && fill == 0);
    uint32_t size = type == BSP_CU_TENSOR_MAP_DATA_TYPE_UINT64 ? 8 : 1U << type;
    RULE(box[0] * size % 16 == 0 && (swizzle == 0 || box[0] * size <= 16U << swizzle));
    uint64_t span = extents[0] * size;
    for (uint32_t i = 0; i < rank; i++) {
        RULE(extents[i] - 1 < UINT64_C(1) << 32 && box[i] - 1 < 256 && steps[i] - 1 < 8);
        RULE(i == 0 || (strides[i - 1] % 16 == 0 && strides[i - 1] < UINT64_C(1) << 40));
        span += i > 0 ? (extents[i] - 1) * strides[i - 1] : 0;
    }
    // A window that slides over a matrix starts before it, and only the matrix is ever asked for.
    bool has_window = rank > 2 && extents[2] > 1 && strides[0] == strides[1];
    uint64_t lead = has_window ? extents[1] * strides[0] : 0;
    if (has_window)
        span -= lead;
    check_range((char *)address + lead, 0, span);
    memset(map, 0, 128);
    return 0;
}

#define GetErrorName GetErrorString
#define MATCH(function, suffix, ...) OFFER(unsigned, "cu" #function suffix, function, __VA_ARGS__)

simulated_function *find_in_cuda(const char *name) {
    BSP_CU_FUNCTIONS(MATCH)
    BSP_CU_OPTIONAL_FUNCTIONS(MATCH)
    return NULL;
}
