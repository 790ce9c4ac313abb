#include "backends/cuda/kernel.h"

#include "backends/cuda/device.h"
#include "base/error.h"
#include "base/host.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct cuda_kernel {
    CUmodule module;
    CUfunction function;
    unsigned pool_bytes;
} cuda_kernel;

static blksp_status load(void *device, cuda_kernel *self, const void *binary, const char *entry) {
    BSP_CUDA_ENTER_RELAXED(device);
    CUmodule module;
    BSP_TRY(BSP_CU(ModuleLoadData, &module, binary));
    self->module = module;
    BSP_TRY(BSP_CU(ModuleGetFunction, &self->function, module, entry));
    if (self->pool_bytes == 0)
        return BLKSP_OK;
    return BSP_CU(FuncSetAttribute, self->function,
                  BSP_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)self->pool_bytes);
}

blksp_status bsp_cuda_load_kernel(void *device, const void *binary, size_t bytes, const char *entry,
                                  size_t pool_bytes, int registers, void **kernel) {
    (void)bytes;     // A cubin states its own size, and PTX has a terminator.
    (void)registers; // Launch bounds have limited them.
    cuda_kernel *self = bsp_allocate(1, sizeof *self);
    if (self == NULL)
        return BLKSP_ERROR_HOST_MEMORY;
    self->pool_bytes = (unsigned)pool_bytes;
    blksp_status status = load(device, self, binary, entry);
    if (status == BLKSP_OK)
        *kernel = self;
    else
        bsp_cuda_unload_kernel(device, self);
    return status;
}

void bsp_cuda_unload_kernel(void *device, void *kernel) {
    cuda_kernel *self = kernel;
    if (self->module != NULL) {
        BSP_CUDA_ENTER_RELAXED(device);
        bsp_cu.ModuleUnload(self->module);
    }
    free(self);
}

blksp_status bsp_cuda_launch(void *device, bsp_queue queue, void *kernel, const bsp_launch *launch,
                             int64_t first_group) {
    (void)first_group;
    const cuda_kernel *self = kernel;
    // The driver copies each argument, with the size and alignment that the kernel declares.
    void *arguments[BSP_MAX_ARGUMENTS];
    for (int i = 0; i < launch->argument_count; i++)
        arguments[i] = (void *)launch->arguments[i].data;
    BSP_CUDA_ENTER(device);
    return BSP_CU(LaunchKernel, self->function, (unsigned)launch->groups, 1, 1,
                  (unsigned)launch->threads, 1, 1, self->pool_bytes, queue, arguments, NULL);
}

// Copies move bits, so an integer type of the right size serves every dtype.
static unsigned element_type(int bytes) {
    switch (bytes) {
    case 1:
        return BSP_CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2:
        return BSP_CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4:
        return BSP_CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default:
        return BSP_CU_TENSOR_MAP_DATA_TYPE_UINT64;
    }
}

static unsigned swizzle_mode(int bytes) {
    switch (bytes) {
    case 32:
        return BSP_CU_TENSOR_MAP_SWIZZLE_32B;
    case 64:
        return BSP_CU_TENSOR_MAP_SWIZZLE_64B;
    case 128:
        return BSP_CU_TENSOR_MAP_SWIZZLE_128B;
    default:
        return BSP_CU_TENSOR_MAP_SWIZZLE_NONE;
    }
}

// The driver says only "invalid value".
static void add_view_to_error(const bsp_tensor_view *view) {
    bsp_set_error("%s, for %d-byte elements at 0x%llx with swizzle %d; extent/stride/box:",
                  blksp_last_error(), view->element_bytes,
                  bsp_cuda_address(view->memory, view->offset), view->swizzle_bytes);
    for (size_t i = 0; i < BSP_COUNT(view->extents); i++)
        bsp_set_error("%s %" PRIu64 "/%" PRIu64 "/%" PRIu32, blksp_last_error(), view->extents[i],
                      view->strides[i], view->box[i]);
}

blksp_status bsp_cuda_encode_tensor_map(void *device, const bsp_tensor_view *view,
                                        bsp_tensor_map *out) {
    static const uint32_t element_steps[] = {1, 1, 1, 1, 1};
    if (bsp_cu.TensorMapEncodeTiled == NULL)
        return BSP_UNSUPPORTED("the NVIDIA driver is too old for tensor maps");
    // CUDA 13 declares the map with a stricter alignment than the 64 bytes that it documents.
    _Alignas(128) bsp_tensor_map map;
    BSP_CUDA_ENTER(device);
    // The driver's strides start with the second dimension. FILL_NONE reads zeros out of bounds.
    blksp_status status = BSP_CU(
        TensorMapEncodeTiled, (struct CUtensorMap_st *)&map, element_type(view->element_bytes),
        BSP_COUNT(view->extents), bsp_cuda_memory(bsp_cuda_address(view->memory, view->offset)),
        view->extents, view->strides + 1, view->box, element_steps,
        BSP_CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_mode(view->swizzle_bytes),
        BSP_CU_TENSOR_MAP_L2_PROMOTION_L2_128B, BSP_CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    if (status == BLKSP_OK)
        *out = map;
    else
        add_view_to_error(view);
    return status;
}
