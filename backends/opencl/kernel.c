#include "backends/opencl/kernel.h"

#include "backends/opencl/device.h"
#include "base/error.h"
#include "base/host.h"
#include "base/os.h"

#include <stdlib.h>

typedef struct opencl_kernel {
    cl_kernel handle;
    pthread_mutex_t mutex; // A kernel's arguments are shared state until it has been enqueued.
} opencl_kernel;

static blksp_status fail_with_log(cl_program program, cl_device_id id) {
    size_t size = 0;
    bsp_cl.GetProgramBuildInfo(program, id, BSP_CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = bsp_allocate(size + 1, 1);
    if (log == NULL)
        return BLKSP_ERROR_HOST_MEMORY;
    bsp_cl.GetProgramBuildInfo(program, id, BSP_CL_PROGRAM_BUILD_LOG, size, log, NULL);
    bsp_set_error("%s\n%s", blksp_last_error(), log);
    free(log);
    return BLKSP_ERROR_COMPILE;
}

static blksp_status build(cl_program program, cl_device_id id, const char *options) {
    blksp_status status = BSP_CL(BuildProgram, program, 1, &id, options, NULL, NULL);
    // Drivers differ in the code they give: NVIDIA's assembler fails with CL_INVALID_BINARY.
    return status == BLKSP_ERROR_DRIVER ? fail_with_log(program, id) : status;
}

// A program lists a binary for every device of its context, which may be the caller's.
static blksp_status read_binary(cl_program program, cl_device_id id, void **binary, size_t *bytes) {
    cl_device_id devices[BSP_OPENCL_MOST_DEVICES];
    size_t sizes[BSP_OPENCL_MOST_DEVICES];
    void *binaries[BSP_OPENCL_MOST_DEVICES] = {0};
    uint32_t count, at = 0;
    BSP_TRY(
        BSP_CL(GetProgramInfo, program, BSP_CL_PROGRAM_NUM_DEVICES, sizeof count, &count, NULL));
    count = (uint32_t)bsp_min(count, BSP_OPENCL_MOST_DEVICES); // With more, the queries fail.
    BSP_TRY(BSP_CL(GetProgramInfo, program, BSP_CL_PROGRAM_DEVICES, count * sizeof(cl_device_id),
                   devices, NULL));
    BSP_TRY(BSP_CL(GetProgramInfo, program, BSP_CL_PROGRAM_BINARY_SIZES, count * sizeof(size_t),
                   sizes, NULL));
    while (at < count && devices[at] != id)
        at++;
    if (at == count || sizes[at] == 0)
        return BSP_FAIL(BLKSP_ERROR_DRIVER, "the driver built the program, but gives no binary");
    binaries[at] = bsp_allocate(sizes[at], 1);
    if (binaries[at] == NULL)
        return BLKSP_ERROR_HOST_MEMORY;
    blksp_status status = BSP_CL(GetProgramInfo, program, BSP_CL_PROGRAM_BINARIES,
                                 count * sizeof(void *), binaries, NULL);
    if (status != BLKSP_OK) {
        free(binaries[at]);
        return status;
    }
    *binary = binaries[at];
    *bytes = sizes[at];
    return BLKSP_OK;
}

blksp_status bsp_opencl_compile(void *device, const bsp_traits *traits, const char *source,
                                const char *defines, void **binary, size_t *bytes) {
    (void)traits;
    const bsp_opencl_device *self = device;
    int32_t result;
    cl_program program = bsp_cl.CreateProgramWithSource(self->context, 1, &source, NULL, &result);
    BSP_TRY(bsp_cl_check(result, "CreateProgramWithSource"));
    bsp_text options = {0};
    bsp_text_format(&options, BSP_OPENCL_OPTIONS " %s", defines);
    blksp_status status = options.status;
    if (status == BLKSP_OK)
        status = build(program, self->id, options.data);
    if (status == BLKSP_OK)
        status = read_binary(program, self->id, binary, bytes);
    free(options.data);
    bsp_cl.ReleaseProgram(program);
    return status;
}

static blksp_status create_kernel(const bsp_opencl_device *device, const unsigned char *binary,
                                  size_t bytes, const char *entry, int registers, cl_kernel *out) {
    // NVIDIA's binary is PTX, whose registers are given out only now.
    char options[64] = BSP_OPENCL_OPTIONS;
    if (registers > 0)
        bsp_append(options, sizeof options, " -cl-nv-maxrregcount=%d", registers);
    int32_t result;
    cl_program program = bsp_cl.CreateProgramWithBinary(device->context, 1, &device->id, &bytes,
                                                        &binary, NULL, &result);
    BSP_TRY(bsp_cl_check(result, "CreateProgramWithBinary"));
    blksp_status status = build(program, device->id, options);
    if (status == BLKSP_OK) {
        *out = bsp_cl.CreateKernel(program, entry, &result);
        status = bsp_cl_check(result, "CreateKernel");
    }
    bsp_cl.ReleaseProgram(program); // The kernel keeps it alive.
    return status;
}

blksp_status bsp_opencl_load_kernel(void *device, const void *binary, size_t bytes,
                                    const char *entry, size_t pool_bytes, int registers,
                                    void **kernel) {
    (void)pool_bytes; // The pool is a static array.
    opencl_kernel *self = bsp_allocate(1, sizeof *self);
    if (self == NULL)
        return BLKSP_ERROR_HOST_MEMORY;
    blksp_status status = create_kernel(device, binary, bytes, entry, registers, &self->handle);
    if (status != BLKSP_OK) {
        free(self);
        return status;
    }
    pthread_mutex_init(&self->mutex, NULL);
    *kernel = self;
    return BLKSP_OK;
}

void bsp_opencl_unload_kernel(void *device, void *kernel) {
    (void)device;
    opencl_kernel *self = kernel;
    bsp_cl.ReleaseKernel(self->handle);
    pthread_mutex_destroy(&self->mutex);
    free(self);
}

static blksp_status enqueue(cl_command_queue queue, cl_kernel kernel, const bsp_launch *launch,
                            int64_t first_group) {
    for (int i = 0; i < launch->argument_count; i++) {
        const bsp_argument *argument = &launch->arguments[i];
        blksp_status status =
            BSP_CL(SetKernelArg, kernel, (uint32_t)i, argument->size, argument->data);
        if (status != BLKSP_OK)
            return BSP_FAIL(status, "argument %d: %s", i, blksp_last_error());
    }
    const size_t local[] = {(size_t)launch->threads, 1};
    const size_t global[] = {(size_t)launch->groups * local[0], 1};
    // get_group_id() ignores an offset, so group_id() adds that of a second dimension.
    const size_t offset[] = {0, (size_t)first_group};
    return BSP_CL(EnqueueNDRangeKernel, queue, kernel, first_group ? 2 : 1,
                  first_group ? offset : NULL, global, local, 0, NULL, NULL);
}

blksp_status bsp_opencl_launch(void *device, bsp_queue queue, void *kernel,
                               const bsp_launch *launch, int64_t first_group) {
    (void)device;
    opencl_kernel *self = kernel;
    pthread_mutex_lock(&self->mutex);
    blksp_status status = enqueue(queue, self->handle, launch, first_group);
    pthread_mutex_unlock(&self->mutex);
    return status == BLKSP_OK ? BSP_CL(Flush, queue) : status;
}
