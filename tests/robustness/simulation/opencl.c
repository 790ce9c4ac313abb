// OpenCL, with a GPU of no known vendor that offers little more than the specification demands.
#include "backends/opencl/api.h"
#include "simulation/driver.h"

#include <string.h>

#define MAY_FAIL MAY_FAIL_WITH(BSP_CL_MEM_OBJECT_ALLOCATION_FAILURE, BSP_CL_INVALID_OPERATION)
#define CREATION_MAY_FAIL                                                 \
    *result = 0;                                                          \
    MAY_FAIL_WITH((*result = BSP_CL_MEM_OBJECT_ALLOCATION_FAILURE, NULL), \
                  (*result = BSP_CL_INVALID_OPERATION, NULL))

// The parameters that end a query and an enqueuing call, and what is done with them.
#define QUERY uint32_t name, size_t room, void *out, size_t *used
#define ANSWER(type, ...) answer(&(type){__VA_ARGS__}, sizeof(type), room, out, used)
#define ANSWER_TEXT(text) answer(text, strlen(text) + 1, room, out, used)
#define EVENTS uint32_t wait_count, const cl_event *waits, cl_event *event
#define WITHOUT_EVENTS RULE(wait_count == 0 && waits == NULL && event == NULL)

enum {
    MOST_THREADS = 256,
    MOST_ARGUMENT_BYTES = 1024
};

static char the_device;
static const char binary[] = "simulated";

static int32_t answer(const void *value, size_t size, size_t room, void *out, size_t *used) {
    if (out != NULL && room < size)
        return BSP_CL_INVALID_VALUE;
    if (out != NULL)
        memcpy(out, value, size);
    if (used != NULL)
        *used = size;
    return 0;
}

static int32_t GetPlatformIDs(uint32_t room, cl_platform_id *out, uint32_t *count) {
    MAY_FAIL;
    *count = (uint32_t)strlen(simulated.platforms);
    for (uint32_t i = 0; i < *count && i < room; i++)
        out[i] = (cl_platform_id)&simulated.platforms[i];
    return *count ? 0 : BSP_CL_PLATFORM_NOT_FOUND_KHR;
}

static int32_t GetPlatformInfo(cl_platform_id platform, QUERY) {
    MAY_FAIL;
    RULE(platform != NULL);
    return name == BSP_CL_PLATFORM_NAME ? ANSWER_TEXT("Simulation") : ANSWER_TEXT("OpenCL 1.2");
}

static int32_t GetDeviceIDs(cl_platform_id platform, uint64_t types, uint32_t room,
                            cl_device_id *out, uint32_t *count) {
    MAY_FAIL;
    RULE(room > 0 && (types & BSP_CL_DEVICE_TYPE_GPU) != 0);
    char kind = *(const char *)platform;
    if (kind != 'g')
        return kind == 'n' ? BSP_CL_DEVICE_NOT_FOUND : BSP_CL_OUT_OF_RESOURCES;
    *out = (cl_device_id)&the_device;
    *count = 1;
    return 0;
}

static int32_t GetDeviceInfo(cl_device_id device, QUERY) {
    typedef size_t sizes[3];
    MAY_FAIL;
    RULE((char *)device == &the_device);
    switch (name) {
    case BSP_CL_DEVICE_NAME:
        return ANSWER_TEXT("Simulated GPU");
    case BSP_CL_DEVICE_OPENCL_C_VERSION:
        return ANSWER_TEXT("OpenCL C 1.2 ");
    case BSP_CL_DEVICE_PROFILE:
        return simulated.is_embedded ? ANSWER_TEXT("EMBEDDED_PROFILE")
                                     : ANSWER_TEXT("FULL_PROFILE");
    case BSP_CL_DEVICE_TYPE:
        return ANSWER(uint64_t, BSP_CL_DEVICE_TYPE_GPU);
    case BSP_CL_DEVICE_AVAILABLE:
    case BSP_CL_DEVICE_COMPILER_AVAILABLE:
    case BSP_CL_DEVICE_ENDIAN_LITTLE:
        return ANSWER(uint32_t, 1);
    case BSP_CL_DEVICE_MAX_COMPUTE_UNITS:
        return ANSWER(uint32_t, 40);
    case BSP_CL_DEVICE_MAX_WORK_GROUP_SIZE:
        return ANSWER(size_t, MOST_THREADS);
    case BSP_CL_DEVICE_MAX_WORK_ITEM_SIZES:
        return ANSWER(sizes, simulated.first_dimension_threads, 1, 1);
    case BSP_CL_DEVICE_GLOBAL_MEM_SIZE:
    case BSP_CL_DEVICE_MAX_MEM_ALLOC_SIZE:
        return ANSWER(int64_t, simulated.memory_bytes);
    case BSP_CL_DEVICE_LOCAL_MEM_SIZE:
        return ANSWER(uint64_t, 32 << 10);
    default:
        return BSP_CL_INVALID_VALUE;
    }
}

#define COUNTING(function, action, type, kind) \
    static int32_t function(type handle) {     \
        action##_object(handle, kind);         \
        return 0;                              \
    }

COUNTING(RetainContext, retain, cl_context, CONTEXT)
COUNTING(ReleaseContext, release, cl_context, CONTEXT)
COUNTING(RetainCommandQueue, retain, cl_command_queue, QUEUE)
COUNTING(ReleaseCommandQueue, release, cl_command_queue, QUEUE)
COUNTING(RetainMemObject, retain, cl_mem, MEMORY)
COUNTING(ReleaseMemObject, release, cl_mem, MEMORY)
COUNTING(ReleaseProgram, release, cl_program, PROGRAM)
COUNTING(ReleaseKernel, release, cl_kernel, KERNEL)
COUNTING(ReleaseEvent, release, cl_event, EVENT)

static cl_context CreateContext(const intptr_t *properties, uint32_t count,
                                const cl_device_id *devices,
                                void (*notify)(const char *, const void *, size_t, void *),
                                void *user, int32_t *result) {
    CREATION_MAY_FAIL;
    RULE(properties[0] == BSP_CL_CONTEXT_PLATFORM && count == 1 && devices && (notify || !user));
    return create_object(CONTEXT, 0, NULL);
}

static cl_command_queue CreateCommandQueue(cl_context context, cl_device_id device,
                                           uint64_t properties, int32_t *result) {
    CREATION_MAY_FAIL;
    RULE(find_object(context, CONTEXT) && device && properties == BSP_CL_QUEUE_PROFILING_ENABLE);
    return create_object(QUEUE, 0, context);
}

static int32_t GetCommandQueueInfo(cl_command_queue queue, QUERY) {
    MAY_FAIL;
    void *context = find_object(queue, QUEUE)->parent;
    if (name == BSP_CL_QUEUE_PROPERTIES)
        return ANSWER(uint64_t, BSP_CL_QUEUE_PROFILING_ENABLE);
    return ANSWER(void *, name == BSP_CL_QUEUE_CONTEXT ? context : &the_device);
}

static int32_t Flush(cl_command_queue queue) {
    MAY_FAIL;
    find_object(queue, QUEUE);
    return 0;
}

static cl_mem CreateBuffer(cl_context context, uint64_t flags, size_t bytes, void *host,
                           int32_t *result) {
    CREATION_MAY_FAIL;
    RULE(find_object(context, CONTEXT) && bytes > 0);
    RULE((host != NULL) == ((flags & BSP_CL_MEM_USE_HOST_PTR) != 0));
    cl_mem memory = create_object(MEMORY, bytes, context);
    *result = memory ? 0 : BSP_CL_OUT_OF_RESOURCES;
    return memory;
}

static int32_t GetMemObjectInfo(cl_mem memory, QUERY) {
    MAY_FAIL;
    const object *self = find_object(memory, MEMORY);
    if (name == BSP_CL_MEM_TYPE)
        return ANSWER(uint32_t, BSP_CL_MEM_OBJECT_BUFFER);
    if (name == BSP_CL_MEM_CONTEXT)
        return ANSWER(void *, self->parent);
    return ANSWER(size_t, name == BSP_CL_MEM_SIZE ? self->bytes : 0);
}

static void check_access(cl_command_queue queue, cl_mem memory, size_t offset, size_t bytes) {
    RULE(find_object(queue, QUEUE)->parent == find_object(memory, MEMORY)->parent);
    check_range(memory, offset, bytes);
}

static int32_t EnqueueWriteBuffer(cl_command_queue queue, cl_mem memory, uint32_t blocks,
                                  size_t offset, size_t bytes, const void *source, EVENTS) {
    MAY_FAIL;
    WITHOUT_EVENTS;
    RULE(blocks <= 1);
    check_access(queue, memory, offset, bytes);
    read_host(source, bytes);
    return 0;
}

static int32_t EnqueueReadBuffer(cl_command_queue queue, cl_mem memory, uint32_t blocks,
                                 size_t offset, size_t bytes, void *target, EVENTS) {
    MAY_FAIL;
    WITHOUT_EVENTS;
    RULE(blocks <= 1);
    check_access(queue, memory, offset, bytes);
    memset(target, 0, bytes);
    return 0;
}

static int32_t EnqueueCopyBuffer(cl_command_queue queue, cl_mem source, cl_mem target, size_t from,
                                 size_t to, size_t bytes, EVENTS) {
    MAY_FAIL;
    WITHOUT_EVENTS;
    RULE(source != target || from + bytes <= to || to + bytes <= from);
    check_access(queue, source, from, bytes);
    check_access(queue, target, to, bytes);
    count_command(queue);
    return 0;
}

static int32_t EnqueueFillBuffer(cl_command_queue queue, cl_mem memory, const void *pattern,
                                 size_t size, size_t offset, size_t bytes, EVENTS) {
    MAY_FAIL;
    WITHOUT_EVENTS;
    RULE(size > 0 && 128 % size == 0 && offset % size == 0 && bytes % size == 0);
    read_host(pattern, size);
    check_access(queue, memory, offset, bytes);
    count_command(queue);
    return 0;
}

static cl_program CreateProgramWithSource(cl_context context, uint32_t count, const char **sources,
                                          const size_t *lengths, int32_t *result) {
    CREATION_MAY_FAIL;
    RULE(find_object(context, CONTEXT) && count == 1 && sources[0] && !lengths);
    return create_object(PROGRAM, 0, context);
}

static cl_program CreateProgramWithBinary(cl_context context, uint32_t count,
                                          const cl_device_id *devices, const size_t *sizes,
                                          const unsigned char **binaries, int32_t *statuses,
                                          int32_t *result) {
    CREATION_MAY_FAIL;
    RULE(find_object(context, CONTEXT) && count == 1 && devices);
    RULE(sizes[0] == sizeof binary && memcmp(binaries[0], binary, sizeof binary) == 0);
    if (statuses != NULL)
        *statuses = 0;
    return create_object(PROGRAM, 0, context);
}

static int32_t BuildProgram(cl_program program, uint32_t count, const cl_device_id *devices,
                            const char *options, void (*notify)(cl_program, void *), void *user) {
    MAY_FAIL;
    RULE(find_object(program, PROGRAM) && count == 1 && devices && options && (notify || !user));
    return 0;
}

static int32_t GetProgramInfo(cl_program program, QUERY) {
    MAY_FAIL;
    find_object(program, PROGRAM);
    if (name == BSP_CL_PROGRAM_NUM_DEVICES)
        return ANSWER(uint32_t, 1);
    if (name == BSP_CL_PROGRAM_DEVICES)
        return ANSWER(void *, &the_device);
    if (name == BSP_CL_PROGRAM_BINARY_SIZES)
        return ANSWER(size_t, sizeof binary);
    RULE(name == BSP_CL_PROGRAM_BINARIES && room >= sizeof(void *));
    memcpy(*(void **)out, binary, sizeof binary);
    return 0;
}

static int32_t GetProgramBuildInfo(cl_program program, cl_device_id device, QUERY) {
    MAY_FAIL;
    RULE(find_object(program, PROGRAM) && device && name == BSP_CL_PROGRAM_BUILD_LOG);
    return ANSWER_TEXT("a simulated fault");
}

static cl_kernel CreateKernel(cl_program program, const char *name, int32_t *result) {
    CREATION_MAY_FAIL;
    RULE(name[0]);
    return create_object(KERNEL, 0, find_object(program, PROGRAM)->parent);
}

// As in a real driver, this changes the kernel without a lock.
static int32_t SetKernelArg(cl_kernel kernel, uint32_t index, size_t size, const void *value) {
    MAY_FAIL;
    object *self = find_object(kernel, KERNEL);
    self->argument_bytes = (index > 0 ? self->argument_bytes : 0) + size;
    RULE(self->argument_bytes <= MOST_ARGUMENT_BYTES);
    read_host(value, size);
    return 0;
}

static int32_t EnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, uint32_t rank,
                                    const size_t *offset, const size_t *global, const size_t *local,
                                    EVENTS) {
    MAY_FAIL;
    WITHOUT_EVENTS;
    const object *self = find_object(kernel, KERNEL);
    RULE(self->argument_bytes > 0 && self->parent == find_object(queue, QUEUE)->parent);
    RULE(global[0] > 0 && local[0] - 1 < MOST_THREADS && global[0] % local[0] == 0);
    RULE(global[0] <= UINT32_MAX); // As under ROCm.
    RULE(rank == 1 || (rank == 2 && offset && global[1] == 1 && local[1] == 1));
    count_command(queue);
    return 0;
}

static int32_t EnqueueMarkerWithWaitList(cl_command_queue queue, EVENTS) {
    MAY_FAIL;
    RULE(find_object(queue, QUEUE) && wait_count == 0 && waits == NULL);
    *event = create_object(EVENT, 0, NULL);
    return 0;
}

static int32_t WaitForEvents(uint32_t count, const cl_event *events) {
    MAY_FAIL;
    RULE(count == 1 && find_object(*events, EVENT));
    return 0;
}

static int32_t GetEventProfilingInfo(cl_event event, QUERY) {
    MAY_FAIL;
    RULE(find_object(event, EVENT) && name == BSP_CL_PROFILING_COMMAND_END);
    return ANSWER(uint64_t, 0);
}

#define Finish Flush
#define MATCH(result, function, ...) OFFER(result, "cl" #function, function, __VA_ARGS__)

simulated_function *find_in_opencl(const char *name) {
    BSP_CL_FUNCTIONS(MATCH)
    return NULL;
}
