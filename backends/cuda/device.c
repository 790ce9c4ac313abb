#include "backends/cuda/device.h"

#include "backends/cuda/nvrtc.h"
#include "base/error.h"
#include "base/host.h"

#include <stdlib.h>

// The idle scratch that a pool keeps. With the default of 0, every synchronisation would return it
// to the system and the next call would pay to map it again.
#define POOL_KEPT_BYTES (UINT64_C(256) << 20)

static bsp_traits *listed;

static int attribute(CUdevice id, unsigned name) {
    int value;
    return bsp_cu.DeviceGetAttribute(&value, name, id) == BSP_CUDA_SUCCESS ? value : 0;
}

static blksp_status describe_hardware(CUdevice id, bsp_traits *traits) {
    blksp_device_info *info = &traits->info;
    BSP_TRY(BSP_CU(DeviceGetName, info->name, (int)sizeof info->name - 1, id));
    size_t memory_bytes;
    BSP_TRY(BSP_CU(DeviceTotalMem, &memory_bytes, id));
    bsp_format(info->pci_address, sizeof info->pci_address, "%04x:%02x:%02x.0",
               (unsigned)attribute(id, BSP_CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
               (unsigned)attribute(id, BSP_CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
               (unsigned)attribute(id, BSP_CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID));
    info->compute_units = attribute(id, BSP_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    info->memory_bytes = memory_bytes;
    info->max_buffer_bytes = memory_bytes;
    info->cache_bytes = (uint64_t)attribute(id, BSP_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
    traits->max_threads = attribute(id, BSP_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    traits->local_bytes =
        (size_t)attribute(id, BSP_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    traits->chip_local_bytes = traits->local_bytes;
    int major, minor;
    BSP_TRY(
        BSP_CU(DeviceGetAttribute, &major, BSP_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, id));
    BSP_TRY(
        BSP_CU(DeviceGetAttribute, &minor, BSP_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, id));
    int sm = major * 10 + minor;
    if (info->compute_units == 0 || traits->max_threads == 0 || traits->local_bytes == 0)
        return BSP_FAIL(BLKSP_ERROR_DRIVER, "the driver does not tell its size");
    bsp_traits_set_nvidia(traits, sm);
    traits->has_tma = sm >= 90 && bsp_cu.TensorMapEncodeTiled != NULL;
    if (sm == 90 && traits->has_tma)
        info->best_tier = BLKSP_TIER_HOPPER;
    return BLKSP_OK;
}

static blksp_status describe_software(bsp_traits *traits) {
    blksp_device_info *info = &traits->info;
    int major = bsp_cu_version() / 1000;
    int minor = bsp_cu_version() % 1000 / 10;
    bsp_format(info->driver, sizeof info->driver, "CUDA %d.%d", major, minor);
    bsp_nvrtc_target target;
    BSP_TRY(bsp_nvrtc_find_target(traits->nvidia_sm, &target));
    bsp_format(info->driver, sizeof info->driver, "CUDA %d.%d, NVRTC %d.%d", major, minor,
               target.major, target.minor);
    return BLKSP_OK;
}

// Fails if the device cannot be used.
static blksp_status describe(int ordinal, bsp_traits *traits) {
    traits->info = (blksp_device_info){.backend = BLKSP_BACKEND_CUDA,
                                       .vendor = "NVIDIA Corporation",
                                       .is_gpu = true,
                                       .has_f64 = true,
                                       .best_tier = BLKSP_TIER_PORTABLE};
    CUdevice id;
    BSP_TRY(BSP_CU(DeviceGet, &id, ordinal));
    BSP_TRY(describe_hardware(id, traits));
    BSP_TRY(describe_software(traits));
    if (attribute(id, BSP_CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) == BSP_CU_COMPUTEMODE_PROHIBITED)
        return BSP_UNSUPPORTED("its compute mode is set to prohibited");
    return BLKSP_OK;
}

blksp_status bsp_cuda_list_devices(const bsp_traits **devices, int *count) {
    *count = 0;
    BSP_TRY(bsp_cu_load());
    unsigned result = bsp_cu.Init(0);
    if (result == BSP_CUDA_ERROR_STUB_LIBRARY)
        return BSP_FAIL(BLKSP_ERROR_NO_DEVICE,
                        "libcuda.so.1 is the toolkit's stub, not the NVIDIA driver");
    if (result != BSP_CUDA_ERROR_NO_DEVICE) {
        BSP_TRY(bsp_cu_check(result, "Init"));
        BSP_TRY(BSP_CU(DeviceGetCount, count));
    }
    if (*count == 0)
        return BSP_FAIL(BLKSP_ERROR_NO_DEVICE,
                        "the NVIDIA driver finds no GPU, or CUDA_VISIBLE_DEVICES hides them all");
    listed = bsp_allocate((size_t)*count, sizeof *listed);
    if (listed == NULL)
        return BLKSP_ERROR_HOST_MEMORY;
    for (int i = 0; i < *count; i++) {
        blksp_device_info *info = &listed[i].info;
        if (describe(i, &listed[i]) != BLKSP_OK)
            bsp_format(info->problem, sizeof info->problem, "%s", blksp_last_error());
    }
    *devices = listed;
    return BLKSP_OK;
}

// A pool of our own, because the settings of the device's default pool are the caller's.
static CUmemoryPool create_pool(const bsp_cuda_device *device) {
    if (!attribute(device->id, BSP_CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED))
        return NULL;
    const bsp_cu_pool_properties properties = {.allocation_type = BSP_CU_MEM_ALLOCATION_TYPE_PINNED,
                                               .location_type = BSP_CU_MEM_LOCATION_TYPE_DEVICE,
                                               .location_id = device->ordinal};
    CUmemoryPool pool;
    uint64_t kept = POOL_KEPT_BYTES;
    BSP_CUDA_ENTER_RELAXED(device);
    if (bsp_cu.MemPoolCreate(&pool, (const struct CUmemPoolProps_st *)&properties) ==
        BSP_CUDA_SUCCESS)
        bsp_cu.MemPoolSetAttribute(pool, BSP_CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept);
    else
        pool = NULL;
    return pool;
}

blksp_status bsp_cuda_open_device(int index, void *shared, void **device) {
    (void)shared;
    CUdevice id;
    BSP_TRY(BSP_CU(DeviceGet, &id, index));
    bsp_cuda_device *self = bsp_allocate(1, sizeof *self);
    if (self == NULL)
        return BLKSP_ERROR_HOST_MEMORY;
    *self = (bsp_cuda_device){.ordinal = index, .id = id};
    blksp_status status = BSP_CU(DevicePrimaryCtxRetain, &self->context, id);
    if (status != BLKSP_OK) {
        free(self);
        return status;
    }
    self->pool = create_pool(self);
    *device = self;
    return BLKSP_OK;
}

void bsp_cuda_close_device(void *device) {
    bsp_cuda_device *self = device;
    if (self->pool != NULL)
        bsp_cu.MemPoolDestroy(self->pool);
    bsp_cu.DevicePrimaryCtxRelease(self->id);
    free(self);
}

bsp_cuda_scope bsp_cuda_enter(const bsp_cuda_device *device) {
    bsp_cuda_scope scope = {0};
    CUcontext current = NULL;
    bsp_cu.CtxGetCurrent(&current);
    if (current != device->context)
        scope.pushed = bsp_cu.CtxPushCurrent(device->context) == BSP_CUDA_SUCCESS;
    return scope;
}

bsp_cuda_scope bsp_cuda_enter_relaxed(const bsp_cuda_device *device) {
    bsp_cuda_scope scope = bsp_cuda_enter(device);
    scope.capture_mode = BSP_CU_STREAM_CAPTURE_MODE_RELAXED;
    scope.relaxed = bsp_cu.ThreadExchangeStreamCaptureMode(&scope.capture_mode) == BSP_CUDA_SUCCESS;
    return scope;
}

void bsp_cuda_leave(bsp_cuda_scope *scope) {
    CUcontext popped;
    if (scope->relaxed)
        bsp_cu.ThreadExchangeStreamCaptureMode(&scope->capture_mode);
    if (scope->pushed)
        bsp_cu.CtxPopCurrent(&popped);
}
