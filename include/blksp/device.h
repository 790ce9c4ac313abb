// The devices of this machine. Drivers are loaded on first use; every function is thread-safe.
#ifndef BLKSP_DEVICE_H
#define BLKSP_DEVICE_H

#include "blksp/status.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum blksp_backend {
    BLKSP_BACKEND_CUDA = 1,
    BLKSP_BACKEND_OPENCL = 2
} blksp_backend;

// Groups of kernel families, slowest first. The matrix unit of AMD's MI200 flushes subnormal f16,
// so there f16 gets that tier only when it is forced.
typedef enum blksp_tier {
    BLKSP_TIER_AUTO = 0,     // The fastest tier that accepts the problem.
    BLKSP_TIER_PORTABLE = 1, // Plain arithmetic: every device, every problem.
    BLKSP_TIER_MATRIX = 2,   // Matrix units: mma.sync on NVIDIA sm_80 and later.
    BLKSP_TIER_HOPPER = 3    // wgmma and TMA: sm_90 through CUDA.
} blksp_tier;

// Owned by the library.
typedef struct blksp_device_info {
    blksp_backend backend;
    char selector[24]; // "cuda:0", "opencl:1".
    char name[128];
    char vendor[64];
    char driver[128];      // Platform and versions, for people.
    char architecture[32]; // "sm_90" or "gfx942", or "" if unknown.
    char pci_address[16];  // "0000:3b:00.0", or "" if unknown.
    char problem[256];     // Why the device cannot be used, or "" if it can.
    bool is_gpu;
    bool has_f64;
    blksp_tier best_tier; // The device has this tier and those below it.
    int compute_units;
    uint64_t memory_bytes;
    uint64_t max_buffer_bytes;
    uint64_t cache_bytes; // The last-level cache.
} blksp_device_info;

// CUDA devices come first, then OpenCL's. Devices that have a `problem` are listed too.
BLKSP_API int blksp_device_count(void);

// Valid for the life of the process. NULL if `index` is out of range.
BLKSP_API const blksp_device_info *blksp_device_get(int index);

// Why a backend has no usable device, or NULL if it has one.
BLKSP_API const char *blksp_backend_problem(blksp_backend backend);

// "cuda" or "opencl".
BLKSP_API const char *blksp_backend_name(blksp_backend backend);

// "auto", "portable", "matrix" or "hopper".
BLKSP_API const char *blksp_tier_name(blksp_tier tier);

#ifdef __cplusplus
}
#endif

#endif
