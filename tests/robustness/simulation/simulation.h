// Simulated CUDA, NVRTC, OpenCL and CLBlast, and a counted heap, for the library to be linked with.
// They fail on demand, and abort when a call breaks a rule of their specification. Kernels do
// nothing and all device memory reads as 0, so nothing is compiled and no GPU is needed.
#ifndef SIMULATION_H
#define SIMULATION_H

#include "blksp/status.h"

// The machine. Set it before the library's first call.
typedef struct machine {
    int cuda_version, nvrtc_version; // As in 12040 for 12.4. 0 if it is not installed.
    int sm;
    bool has_icd_loader;
    const char *platforms; // A letter each: 'g' has a GPU, 'n' has no device, 'b' is broken.
    bool is_embedded;      // The OpenCL GPU's profile.
    size_t first_dimension_threads;
    int64_t memory_bytes;
    int loaded_nvrtc_version; // One of another major release that is in the process, or 0.
    bool reads_sources; // Otherwise a kernel's source is one line, which saves most of the time.
} machine;

extern machine simulated;

typedef enum fault_kind {
    HOST_MEMORY_FAULT,
    DRIVER_MEMORY_FAULT, // Any call gives its driver's code for exhausted memory,
    DRIVER_FAULT,        // or one that tells nothing.
    FAULT_KINDS
} fault_kind;

// Lets `calls` calls of this thread pass and fails the next, and all later ones if `lasts`.
// Releasing never fails.
void start_fault(fault_kind kind, int calls, bool lasts);

// The name of the first call that failed, or NULL.
const char *end_fault(void);

typedef struct usage {
    int64_t host_blocks, host_bytes, objects, device_bytes;
} usage;

usage present_usage(void);

// The most host bytes since the previous call. For one thread alone.
int64_t take_host_peak(void);

// The launches, copies and fills of this thread so far.
int64_t commands_enqueued(void);

// The calls of CLBlast's GEMM that have succeeded so far.
int64_t clblast_products(void);

// Whether this thread has its CUDA context and capture mode as it had them at the start.
bool cuda_thread_is_as_found(void);

#endif
