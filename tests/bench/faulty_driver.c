// Preloaded, makes a CPU's OpenCL driver claim NVIDIA's matrix unit. DRIVER_FAULT says what becomes
// of the kernels that use it: with "build" the compiler refuses them, with "later-builds" all but
// the first two, with "wrong" they are emulated and get twice their alpha, and otherwise they are
// emulated.
#define _GNU_SOURCE // For RTLD_NEXT.

#include "backends/opencl/api.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    ALPHA_ARGUMENT = 2,
    SOUND_KERNELS = 2 // The self-test's and the default tile's.
};

static bsp_cl_api real;
static cl_kernel matrix_kernel;
static int matrix_kernels;

#define REAL(name) (*(void **)&real.name = dlsym(RTLD_NEXT, "cl" #name), real.name)

static bool has_fault(const char *name) {
    const char *fault = getenv("DRIVER_FAULT");
    return fault && strcmp(fault, name) == 0;
}

int32_t clGetDeviceInfo(cl_device_id id, uint32_t name, size_t size, void *value, size_t *used) {
    if (name == BSP_CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV ||
        name == BSP_CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV) {
        *(uint32_t *)value = name == BSP_CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV ? 8 : 1;
        return BSP_CL_SUCCESS;
    }
    int32_t result = REAL(GetDeviceInfo)(id, name, size, value, used);
    if (name == BSP_CL_DEVICE_EXTENSIONS && result == BSP_CL_SUCCESS && value) {
        size_t length = strlen(value);
        snprintf((char *)value + length, size - length,
                 " cl_nv_device_attribute_query cl_nv_compiler_options");
    }
    return result;
}

// Both texts have the same length.
static void overwrite(char *options, const char *old, const char *new) {
    char *place = strstr(options, old);
    for (size_t i = 0; place && new[i]; i++)
        place[i] = new[i];
}

int32_t clBuildProgram(cl_program program, uint32_t count, const cl_device_id *devices,
                       const char *options, void (*notify)(cl_program, void *), void *user) {
    char changed[2048];
    snprintf(changed, sizeof changed, "%s", options ? options : "");
    overwrite(changed, "-DNVIDIA_SM=81", "-DNVIDIA_SM=0 ");
    bool refuses =
        has_fault("build") || (has_fault("later-builds") && matrix_kernels >= SOUND_KERNELS);
    if (!refuses && strstr(changed, "-DMATRIX_UNIT="))
        overwrite(changed, "-DEMULATED=0", "-DEMULATED=1");
    return REAL(BuildProgram)(program, count, devices, changed, notify, user);
}

cl_kernel clCreateKernel(cl_program program, const char *name, int32_t *result) {
    cl_kernel kernel = REAL(CreateKernel)(program, name, result);
    if (strcmp(name, "matmul_matrix") == 0) {
        matrix_kernel = kernel;
        matrix_kernels++;
    }
    return kernel;
}

int32_t clSetKernelArg(cl_kernel kernel, uint32_t index, size_t size, const void *value) {
    static const float twice = 2;
    bool is_spoilt = kernel == matrix_kernel && index == ALPHA_ARGUMENT && has_fault("wrong");
    return REAL(SetKernelArg)(kernel, index, size, is_spoilt ? &twice : value);
}
