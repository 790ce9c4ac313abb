// What the library asks of CUDA and OpenCL. Backends receive only checked work.
#ifndef BSP_BACKEND_H
#define BSP_BACKEND_H

#include "blksp/device.h"

// As the headers that the host shares with kernels spell them.
typedef int32_t i32;
typedef int64_t i64;
typedef uint32_t u32;

typedef void *bsp_memory; // A CUdeviceptr or a cl_mem. Kernels receive it by value.
typedef void *bsp_queue;  // A CUstream or a cl_command_queue.

typedef enum bsp_matrix_unit {
    BSP_MATRIX_UNIT_NONE,
    BSP_MATRIX_UNIT_NVIDIA,
    BSP_MATRIX_UNIT_CDNA,
    BSP_MATRIX_UNIT_RDNA3,
    BSP_MATRIX_UNIT_RDNA4,
    BSP_MATRIX_UNIT_INTEL8, // By the size of the sub-groups that multiply.
    BSP_MATRIX_UNIT_INTEL16
} bsp_matrix_unit;

enum {
    BSP_TIER_COUNT = BLKSP_TIER_HOPPER + 1
};

// All that the choice of a kernel may depend on.
typedef struct bsp_traits {
    blksp_device_info info;
    bsp_matrix_unit matrix_unit;
    bool unit_flushes_f16;     // Its matrix unit takes subnormal f16 for 0, as MI200's does.
    bool has_tma;              // The backend can encode tensor maps, and the chip reads them.
    bool has_few_registers;    // 128 words for a lane, as on Intel's GPUs.
    bool is_before_ptx_8_1;    // NVIDIA's OpenCL before driver 530, which lacks vector atomics.
    bool miscompiles_barriers; // So it cannot emulate a GPU.
    bool emulated;             // A GPU's tile shapes and a software matrix unit, set per context.
    int nvidia_sm;             // 90 for sm_90, under either backend; 0 for other vendors.
    int max_threads;           // Of a work-group.
    size_t local_bytes;        // Of a work-group, as the driver promises.
    // What the chip has. NVIDIA's OpenCL builds more than it promises, but may refuse to.
    size_t chip_local_bytes;
    double launch_flops; // What one launch may do on the portable tier, or 0 for any amount.
    const char *tier_faults[BSP_TIER_COUNT]; // Why a tier failed its self-test, set per context.
} bsp_traits;

static inline bool bsp_takes_gpu_kernels(const bsp_traits *traits) {
    return traits->info.is_gpu || traits->emulated;
}

// Sets what follows from an NVIDIA chip under either backend.
void bsp_traits_set_nvidia(bsp_traits *traits, int sm);

// Drivers reset a GPU that one launch holds for long: Intel's after 640 ms if others are waiting.
// This gives the value for `launch_flops`, from what else the traits say.
double bsp_most_launch_flops(const bsp_traits *traits);

// The groups that one launch may have, if `groups` of them do `flops` on the tier.
int64_t bsp_groups_per_launch(const bsp_traits *traits, blksp_tier tier, int64_t groups,
                              double flops);

typedef struct bsp_argument {
    const void *data;
    size_t size;
} bsp_argument;

#define BSP_ARGUMENT(lvalue) ((bsp_argument){&(lvalue), sizeof(lvalue)})

#define BSP_MAX_ARGUMENTS 32

// A one-dimensional launch.
typedef struct bsp_launch {
    int64_t groups;
    int threads;
    const bsp_argument *arguments;
    int argument_count; // At most BSP_MAX_ARGUMENTS.
} bsp_launch;

// A view of up to five dimensions for TMA, innermost first.
typedef struct bsp_tensor_view {
    bsp_memory memory;
    size_t offset; // Bytes.
    int element_bytes;
    int swizzle_bytes; // 32, 64 or 128.
    uint64_t extents[5];
    uint64_t strides[5]; // Bytes. The first is ignored.
    uint32_t box[5];
} bsp_tensor_view;

typedef struct bsp_tensor_map {
    _Alignas(64) unsigned char opaque[128];
} bsp_tensor_map;

typedef struct bsp_gemm_matrix {
    bsp_memory memory;
    size_t offset, leading; // In elements.
    bool column_major;
} bsp_gemm_matrix;

// c = alpha·a·b + beta·c, where a is m x k and b is k x n.
typedef struct bsp_gemm {
    bool doubles;
    size_t m, n, k;
    double alpha, beta;
    bsp_gemm_matrix a, b, c;
} bsp_gemm;

// `device` is the backend's own state for a device and its driver context. Every function may be
// called from several threads at once, and sets the error message when it fails.
typedef struct bsp_backend {
    blksp_backend kind;
    const char *compiler_options; // What `compile` adds to the defines: part of a binary's key.

    // Loads the driver and lists its devices. Called once; the list lives as long as the process.
    // Fails, with the reason, if there are none: with BLKSP_ERROR_NO_DEVICE unless a driver that
    // is there has failed. Leaves each `selector` empty.
    blksp_status (*list_devices)(const bsp_traits **devices, int *count);
    // `shared` is the caller's cl_context, or NULL for the library's own.
    blksp_status (*open_device)(int index, void *shared, void **device);
    void (*close_device)(void *device);

    blksp_status (*create_queue)(void *device, bsp_queue *out);
    void (*release_queue)(void *device, bsp_queue queue);
    blksp_status (*synchronize)(void *device, bsp_queue queue);

    // Freeing is safe while queued work uses the memory. It may wait.
    blksp_status (*allocate)(void *device, size_t bytes, bsp_memory *out);
    void (*free)(void *device, bsp_memory memory);
    // The same in queue order, without waiting, for scratch that one call uses. NULL where the
    // two above never wait.
    blksp_status (*allocate_queued)(void *device, bsp_queue queue, size_t bytes, bsp_memory *out);
    void (*free_queued)(void *device, bsp_queue queue, bsp_memory memory);

    // `write` and `read` wait; `copy` and `fill` only enqueue.
    blksp_status (*write)(void *device, bsp_queue queue, bsp_memory memory, size_t offset,
                          const void *source, size_t bytes);
    blksp_status (*read)(void *device, bsp_queue queue, bsp_memory memory, size_t offset,
                         void *target, size_t bytes);
    blksp_status (*copy)(void *device, bsp_queue queue, bsp_memory target, size_t target_offset,
                         bsp_memory source, size_t source_offset, size_t bytes);
    blksp_status (*fill)(void *device, bsp_queue queue, bsp_memory memory, size_t offset,
                         uint8_t value, size_t bytes);

    // Lets the device reach host memory directly. `is_pinned` is NULL if the driver cannot tell.
    blksp_status (*pin)(void *device, void *host, size_t bytes, void **pin);
    void (*unpin)(void *device, void *pin);
    bool (*is_pinned)(void *device, const void *host);
    // A write to the device or a read from it that only enqueues.
    blksp_status (*start_transfer)(void *device, bsp_queue queue, bsp_memory memory, size_t offset,
                                   void *host, size_t bytes, bool writes);

    // Gives a binary, to be released with free(). `defines` is "-DA=1 -DB=2". CUDA's needs only
    // `traits->nvidia_sm` and no device, so that kernels can be compiled without a GPU.
    blksp_status (*compile)(void *device, const bsp_traits *traits, const char *source,
                            const char *defines, void **binary, size_t *bytes);
    // `pool_bytes` is the size of the kernel's LOCAL_POOL, or 0. `registers` is 0, or on NVIDIA's
    // devices a limit for each thread.
    blksp_status (*load_kernel)(void *device, const void *binary, size_t bytes, const char *entry,
                                size_t pool_bytes, int registers, void **kernel);
    void (*unload_kernel)(void *device, void *kernel);
    // Numbers the groups from `first_group`, which is always 0 on NVIDIA's devices.
    blksp_status (*launch)(void *device, bsp_queue queue, void *kernel, const bsp_launch *launch,
                           int64_t first_group);

    blksp_status (*record_event)(void *device, bsp_queue queue, void **event);
    blksp_status (*elapsed_ms)(void *device, void *start, void *end, double *out);
    void (*release_event)(void *device, void *event);

    // A BLAS library's product; NULL in a backend without one. `prepare_gemm` comes first: it loads
    // and compiles, and declines if the library is absent or unsound.
    blksp_status (*prepare_gemm)(void *device, const bsp_traits *traits, bsp_queue queue,
                                 bool doubles);
    blksp_status (*gemm)(void *device, bsp_queue queue, const bsp_gemm *gemm);

    // NULL in a backend without TMA.
    blksp_status (*encode_tensor_map)(void *device, const bsp_tensor_view *view,
                                      bsp_tensor_map *out);
} bsp_backend;

extern const bsp_backend bsp_cuda_backend;
extern const bsp_backend bsp_opencl_backend;

#endif
