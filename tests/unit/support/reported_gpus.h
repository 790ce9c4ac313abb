// AMD and Intel GPUs as an OpenCL driver would report them, written from the vendors' documents.
#ifndef TESTS_REPORTED_GPUS_H
#define TESTS_REPORTED_GPUS_H

#include <string.h>

#include "backends/opencl/traits.h"

#define AMD_EXTENSIONS "cl_khr_fp64 cl_amd_device_attribute_query"
#define INTEL_MATRIX "cl_intel_subgroups cl_intel_subgroup_matrix_multiply_accumulate"

typedef struct reported_gpu {
    const char *target; // As the offline compilers name it.
    const char *name, *extensions;
    uint32_t compute_units, wave;
    uint64_t local_kilobytes;
    size_t max_threads, sub_groups[3];
} reported_gpu;

static const reported_gpu reported_gpus[] = {
    {"gfx90a", "gfx90a:sramecc+:xnack-", AMD_EXTENSIONS, 104, 64, 64, .max_threads = 256},
    {"gfx942", "gfx942:sramecc+:xnack-", AMD_EXTENSIONS, 304, 64, 64, .max_threads = 256},
    {"gfx1100", "gfx1100", AMD_EXTENSIONS, 48, 32, 64, .max_threads = 256},
    {"gfx1201", "gfx1201", AMD_EXTENSIONS, 32, 32, 64, .max_threads = 256},
    {"tgllp", "Iris Xe", "cl_intel_subgroups", 96, 0, 64, 256, {8, 16, 32}},
    {"dg2", "Arc A770", INTEL_MATRIX, 512, 0, 64, 1024, {8, 16, 32}},
    {"pvc", "Max 1100", "cl_khr_fp64 " INTEL_MATRIX, 448, 0, 128, 1024, {16, 32}},
};

static inline int32_t answer_for_gpu(cl_device_id id, uint32_t name, size_t size, void *value,
                                     size_t *size_out) {
    const reported_gpu *gpu = (const reported_gpu *)id;
    const uint32_t yes = 1;
    const uint64_t type = BSP_CL_DEVICE_TYPE_GPU, local_bytes = gpu->local_kilobytes * 1024;
    const uint64_t memory_bytes = (uint64_t)4 << 30;
    const struct {
        uint32_t name;
        const void *value;
        size_t size;
    } answers[] = {
        {BSP_CL_DEVICE_NAME, gpu->name, strlen(gpu->name) + 1},
        {BSP_CL_DEVICE_EXTENSIONS, gpu->extensions, strlen(gpu->extensions) + 1},
        {BSP_CL_DEVICE_OPENCL_C_VERSION, "OpenCL C 1.2", sizeof "OpenCL C 1.2"},
        {BSP_CL_DEVICE_AVAILABLE, &yes, sizeof yes},
        {BSP_CL_DEVICE_COMPILER_AVAILABLE, &yes, sizeof yes},
        {BSP_CL_DEVICE_ENDIAN_LITTLE, &yes, sizeof yes},
        {BSP_CL_DEVICE_TYPE, &type, sizeof type},
        {BSP_CL_DEVICE_MAX_COMPUTE_UNITS, &gpu->compute_units, sizeof gpu->compute_units},
        {BSP_CL_DEVICE_LOCAL_MEM_SIZE, &local_bytes, sizeof local_bytes},
        {BSP_CL_DEVICE_MAX_WORK_GROUP_SIZE, &gpu->max_threads, sizeof gpu->max_threads},
        {BSP_CL_DEVICE_MAX_WORK_ITEM_SIZES, &gpu->max_threads, sizeof gpu->max_threads},
        {BSP_CL_DEVICE_GLOBAL_MEM_SIZE, &memory_bytes, sizeof memory_bytes},
        {BSP_CL_DEVICE_MAX_MEM_ALLOC_SIZE, &memory_bytes, sizeof memory_bytes},
        {BSP_CL_DEVICE_WAVEFRONT_WIDTH_AMD, &gpu->wave, sizeof gpu->wave},
        {BSP_CL_DEVICE_SUB_GROUP_SIZES_INTEL, gpu->sub_groups, sizeof gpu->sub_groups},
    };
    for (size_t i = 0; i < sizeof answers / sizeof answers[0]; i++)
        if (answers[i].name == name && answers[i].size <= size) {
            memcpy(value, answers[i].value, answers[i].size);
            if (size_out)
                *size_out = answers[i].size;
            return BSP_CL_SUCCESS;
        }
    return BSP_CL_INVALID_VALUE;
}

static inline int32_t answer_for_platform(cl_platform_id platform, uint32_t name, size_t size,
                                          void *value, size_t *size_out) {
    return answer_for_gpu((cl_device_id)platform, name, size, value, size_out);
}

// What the backend makes of those answers.
static inline bsp_traits reported_traits(const reported_gpu *gpu) {
    const bsp_cl_api real = bsp_cl;
    bsp_cl.GetDeviceInfo = answer_for_gpu;
    bsp_cl.GetPlatformInfo = answer_for_platform;
    bsp_traits traits = {0};
    bsp_opencl_describe((cl_platform_id)gpu, (cl_device_id)gpu, &traits);
    bsp_cl = real;
    return traits;
}

#endif
