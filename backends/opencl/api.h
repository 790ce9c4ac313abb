// The part of OpenCL 1.2 that the backend uses, declared here so that building needs no OpenCL
// headers. A unit test holds these lists against the real ones.
#ifndef BSP_OPENCL_API_H
#define BSP_OPENCL_API_H

#include "blksp/status.h"

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): OpenCL's own names.
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

// The parameters that end every query, and every enqueuing call.
#define BSP_CL_QUERY uint32_t, size_t, void *, size_t *
#define BSP_CL_EVENTS uint32_t, const cl_event *, cl_event *

// X(result, name without "cl", parameters...)
#define BSP_CL_FUNCTIONS(X)                                                                       \
    X(int32_t, GetPlatformIDs, uint32_t, cl_platform_id *, uint32_t *)                            \
    X(int32_t, GetPlatformInfo, cl_platform_id, BSP_CL_QUERY)                                     \
    X(int32_t, GetDeviceIDs, cl_platform_id, uint64_t, uint32_t, cl_device_id *, uint32_t *)      \
    X(int32_t, GetDeviceInfo, cl_device_id, BSP_CL_QUERY)                                         \
    X(cl_context, CreateContext, const intptr_t *, uint32_t, const cl_device_id *,                \
      void (*)(const char *, const void *, size_t, void *), void *, int32_t *)                    \
    X(int32_t, RetainContext, cl_context)                                                         \
    X(int32_t, ReleaseContext, cl_context)                                                        \
    X(cl_command_queue, CreateCommandQueue, cl_context, cl_device_id, uint64_t, int32_t *)        \
    X(int32_t, RetainCommandQueue, cl_command_queue)                                              \
    X(int32_t, ReleaseCommandQueue, cl_command_queue)                                             \
    X(int32_t, GetCommandQueueInfo, cl_command_queue, BSP_CL_QUERY)                               \
    X(int32_t, Flush, cl_command_queue)                                                           \
    X(int32_t, Finish, cl_command_queue)                                                          \
    X(cl_mem, CreateBuffer, cl_context, uint64_t, size_t, void *, int32_t *)                      \
    X(int32_t, RetainMemObject, cl_mem)                                                           \
    X(int32_t, ReleaseMemObject, cl_mem)                                                          \
    X(int32_t, GetMemObjectInfo, cl_mem, BSP_CL_QUERY)                                            \
    X(int32_t, EnqueueWriteBuffer, cl_command_queue, cl_mem, uint32_t, size_t, size_t,            \
      const void *, BSP_CL_EVENTS)                                                                \
    X(int32_t, EnqueueReadBuffer, cl_command_queue, cl_mem, uint32_t, size_t, size_t, void *,     \
      BSP_CL_EVENTS)                                                                              \
    X(int32_t, EnqueueCopyBuffer, cl_command_queue, cl_mem, cl_mem, size_t, size_t, size_t,       \
      BSP_CL_EVENTS)                                                                              \
    X(int32_t, EnqueueFillBuffer, cl_command_queue, cl_mem, const void *, size_t, size_t, size_t, \
      BSP_CL_EVENTS)                                                                              \
    X(cl_program, CreateProgramWithSource, cl_context, uint32_t, const char **, const size_t *,   \
      int32_t *)                                                                                  \
    X(cl_program, CreateProgramWithBinary, cl_context, uint32_t, const cl_device_id *,            \
      const size_t *, const unsigned char **, int32_t *, int32_t *)                               \
    X(int32_t, BuildProgram, cl_program, uint32_t, const cl_device_id *, const char *,            \
      void (*)(cl_program, void *), void *)                                                       \
    X(int32_t, GetProgramInfo, cl_program, BSP_CL_QUERY)                                          \
    X(int32_t, GetProgramBuildInfo, cl_program, cl_device_id, BSP_CL_QUERY)                       \
    X(int32_t, ReleaseProgram, cl_program)                                                        \
    X(cl_kernel, CreateKernel, cl_program, const char *, int32_t *)                               \
    X(int32_t, ReleaseKernel, cl_kernel)                                                          \
    X(int32_t, SetKernelArg, cl_kernel, uint32_t, size_t, const void *)                           \
    X(int32_t, EnqueueNDRangeKernel, cl_command_queue, cl_kernel, uint32_t, const size_t *,       \
      const size_t *, const size_t *, BSP_CL_EVENTS)                                              \
    X(int32_t, EnqueueMarkerWithWaitList, cl_command_queue, BSP_CL_EVENTS)                        \
    X(int32_t, WaitForEvents, uint32_t, const cl_event *)                                         \
    X(int32_t, GetEventProfilingInfo, cl_event, BSP_CL_QUERY)                                     \
    X(int32_t, ReleaseEvent, cl_event)

// The errors that messages call by name.
#define BSP_CL_ERRORS(X)                                 \
    X(CL_DEVICE_NOT_FOUND, -1)                           \
    X(CL_DEVICE_NOT_AVAILABLE, -2)                       \
    X(CL_COMPILER_NOT_AVAILABLE, -3)                     \
    X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4)              \
    X(CL_OUT_OF_RESOURCES, -5)                           \
    X(CL_OUT_OF_HOST_MEMORY, -6)                         \
    X(CL_PROFILING_INFO_NOT_AVAILABLE, -7)               \
    X(CL_MEM_COPY_OVERLAP, -8)                           \
    X(CL_BUILD_PROGRAM_FAILURE, -11)                     \
    X(CL_MISALIGNED_SUB_BUFFER_OFFSET, -13)              \
    X(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, -14) \
    X(CL_INVALID_VALUE, -30)                             \
    X(CL_INVALID_DEVICE, -33)                            \
    X(CL_INVALID_CONTEXT, -34)                           \
    X(CL_INVALID_COMMAND_QUEUE, -36)                     \
    X(CL_INVALID_MEM_OBJECT, -38)                        \
    X(CL_INVALID_BINARY, -42)                            \
    X(CL_INVALID_BUILD_OPTIONS, -43)                     \
    X(CL_INVALID_KERNEL_NAME, -46)                       \
    X(CL_INVALID_ARG_INDEX, -49)                         \
    X(CL_INVALID_ARG_VALUE, -50)                         \
    X(CL_INVALID_ARG_SIZE, -51)                          \
    X(CL_INVALID_KERNEL_ARGS, -52)                       \
    X(CL_INVALID_WORK_GROUP_SIZE, -54)                   \
    X(CL_INVALID_OPERATION, -59)                         \
    X(CL_INVALID_BUFFER_SIZE, -61)                       \
    X(CL_INVALID_GLOBAL_WORK_SIZE, -63)                  \
    X(CL_PLATFORM_NOT_FOUND_KHR, -1001)

#define BSP_CL_CONSTANTS(X)                          \
    X(CL_SUCCESS, 0)                                 \
    X(CL_TRUE, 1)                                    \
    X(CL_PLATFORM_VERSION, 0x0901)                   \
    X(CL_PLATFORM_NAME, 0x0902)                      \
    X(CL_DEVICE_TYPE_CPU, 2)                         \
    X(CL_DEVICE_TYPE_GPU, 4)                         \
    X(CL_DEVICE_TYPE_ACCELERATOR, 8)                 \
    X(CL_DEVICE_TYPE, 0x1000)                        \
    X(CL_DEVICE_MAX_COMPUTE_UNITS, 0x1002)           \
    X(CL_DEVICE_MAX_WORK_GROUP_SIZE, 0x1004)         \
    X(CL_DEVICE_MAX_WORK_ITEM_SIZES, 0x1005)         \
    X(CL_DEVICE_MAX_MEM_ALLOC_SIZE, 0x1010)          \
    X(CL_DEVICE_GLOBAL_MEM_CACHE_SIZE, 0x101E)       \
    X(CL_DEVICE_GLOBAL_MEM_SIZE, 0x101F)             \
    X(CL_DEVICE_LOCAL_MEM_SIZE, 0x1023)              \
    X(CL_DEVICE_ENDIAN_LITTLE, 0x1026)               \
    X(CL_DEVICE_AVAILABLE, 0x1027)                   \
    X(CL_DEVICE_COMPILER_AVAILABLE, 0x1028)          \
    X(CL_DEVICE_NAME, 0x102B)                        \
    X(CL_DEVICE_VENDOR, 0x102C)                      \
    X(CL_DRIVER_VERSION, 0x102D)                     \
    X(CL_DEVICE_PROFILE, 0x102E)                     \
    X(CL_DEVICE_EXTENSIONS, 0x1030)                  \
    X(CL_DEVICE_PLATFORM, 0x1031)                    \
    X(CL_DEVICE_OPENCL_C_VERSION, 0x103D)            \
    X(CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV, 0x4000) \
    X(CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV, 0x4001) \
    X(CL_DEVICE_TOPOLOGY_AMD, 0x4037)                \
    X(CL_DEVICE_TOPOLOGY_TYPE_PCIE_AMD, 1)           \
    X(CL_DEVICE_WAVEFRONT_WIDTH_AMD, 0x4043)         \
    X(CL_DEVICE_SUB_GROUP_SIZES_INTEL, 0x4108)       \
    X(CL_DEVICE_PCI_BUS_INFO_KHR, 0x410F)            \
    X(CL_CONTEXT_PLATFORM, 0x1084)                   \
    X(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 1)     \
    X(CL_QUEUE_PROFILING_ENABLE, 2)                  \
    X(CL_QUEUE_CONTEXT, 0x1090)                      \
    X(CL_QUEUE_DEVICE, 0x1091)                       \
    X(CL_QUEUE_PROPERTIES, 0x1093)                   \
    X(CL_MEM_READ_WRITE, 1)                          \
    X(CL_MEM_WRITE_ONLY, 2)                          \
    X(CL_MEM_READ_ONLY, 4)                           \
    X(CL_MEM_USE_HOST_PTR, 8)                        \
    X(CL_MEM_OBJECT_BUFFER, 0x10F0)                  \
    X(CL_MEM_TYPE, 0x1100)                           \
    X(CL_MEM_FLAGS, 0x1101)                          \
    X(CL_MEM_SIZE, 0x1102)                           \
    X(CL_MEM_CONTEXT, 0x1106)                        \
    X(CL_MEM_ASSOCIATED_MEMOBJECT, 0x1107)           \
    X(CL_MEM_OFFSET, 0x1108)                         \
    X(CL_PROGRAM_NUM_DEVICES, 0x1162)                \
    X(CL_PROGRAM_DEVICES, 0x1163)                    \
    X(CL_PROGRAM_BINARY_SIZES, 0x1165)               \
    X(CL_PROGRAM_BINARIES, 0x1166)                   \
    X(CL_PROGRAM_BUILD_LOG, 0x1183)                  \
    X(CL_PROFILING_COMMAND_END, 0x1283)

#define BSP_CL_ENUMERATOR(name, value) BSP_##name = (value),
enum {
    BSP_CL_ERRORS(BSP_CL_ENUMERATOR) BSP_CL_CONSTANTS(BSP_CL_ENUMERATOR)
};

// NVIDIA's driver answers these, though the Khronos headers lack them.
enum {
    BSP_CL_DEVICE_PCI_BUS_ID_NV = 0x4008,
    BSP_CL_DEVICE_PCI_SLOT_ID_NV = 0x4009,
    BSP_CL_DEVICE_PCI_DOMAIN_ID_NV = 0x400A
};

typedef struct bsp_cl_pci_bus_info {
    uint32_t domain, bus, device, function;
} bsp_cl_pci_bus_info;

typedef struct bsp_cl_amd_topology {
    uint32_t type;
    uint8_t unused[17];
    uint8_t bus, device, function;
} bsp_cl_amd_topology;

#define BSP_CL_POINTER(result, name, ...) result (*name)(__VA_ARGS__);
typedef struct bsp_cl_api {
    BSP_CL_FUNCTIONS(BSP_CL_POINTER)
} bsp_cl_api;

// Filled by bsp_cl_load(), which must not run on two threads at once.
extern bsp_cl_api bsp_cl;
blksp_status bsp_cl_load(void);

// The status for a code other than CL_SUCCESS.
blksp_status bsp_cl_status(int32_t error);

// Turns the result of cl<name> into a status and a message.
blksp_status bsp_cl_check(int32_t result, const char *name);

#define BSP_CL(name, ...) bsp_cl_check(bsp_cl.name(__VA_ARGS__), #name)

#endif
