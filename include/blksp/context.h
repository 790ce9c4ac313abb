// A device and an in-order queue.
#ifndef BLKSP_CONTEXT_H
#define BLKSP_CONTEXT_H

#include "blksp/device.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct blksp_context blksp_context;
typedef struct blksp_buffer blksp_buffer;

typedef struct blksp_context_options {
    size_t struct_size;
    // For testing GPU kernels on a CPU device. "nvidia", "cdna", "rdna3", "rdna4", "intel8" or
    // "intel16" selects the tile shapes and local memory of such a GPU, and a software form of its
    // matrix unit. Far slower than the default. PoCL 5 and 6 are refused: they miscompile barriers.
    const char *emulate;
} blksp_context_options;

// `device` is "auto", "cuda", "opencl", or a selector such as "cuda:0" or "opencl:1". NULL or ""
// stands for the environment variable BLKSP_DEVICE, else "auto". "auto" prefers a CUDA GPU, then an
// OpenCL GPU, then any OpenCL device; a backend's name alone chooses likewise within that backend.
// If nothing fits, the message says what each backend lacks.
BLKSP_API blksp_status blksp_context_create(const char *device,
                                            const blksp_context_options *options,
                                            blksp_context **out);
BLKSP_API void blksp_context_release(blksp_context *context);

// Valid while the context lives. `best_tier` takes emulation into account.
BLKSP_API const blksp_device_info *blksp_context_device(const blksp_context *context);

// Why the context may be slower than it could be, or NULL. It names each preferred GPU that "auto"
// passed over and each tier that has failed its self-test, joined by "; ", or else a fault in the
// tuning file. A tier may fail in any first plan, so ask again after planning.
BLKSP_API const char *blksp_context_notice(const blksp_context *context);

// Checks small known products on the matrix or Hopper tier, in each of its dtypes, and waits for
// them. BLKSP_ERROR_UNSUPPORTED, with the reason, if the device lacks the tier or the tier fails.
// Nobody need call this: the first plan for each tier and dtype on a device does the same, and
// plans pass over a tier that has failed.
BLKSP_API blksp_status blksp_context_self_test(blksp_context *context, blksp_tier tier);

// Waits for everything enqueued.
BLKSP_API blksp_status blksp_context_synchronize(blksp_context *context);

// While `hold` is set, each plan that a one-call operation uses is kept until one of its layouts or
// the context is released, whatever the limits of the plan cache. Set it during the capture of a
// CUDA graph, which then stays valid as long as those do.
BLKSP_API blksp_status blksp_context_hold_plans(blksp_context *context, bool hold);

// The source of scratch memory. `allocate` gives a buffer of this context, aligned to 16 bytes.
// `release` may be called while work that uses the buffer is still queued, so the memory may be
// reused only in queue order, as PyTorch's allocator and cudaFreeAsync do.
typedef struct blksp_allocator {
    void *user;
    blksp_status (*allocate)(void *user, blksp_context *context, size_t bytes, blksp_buffer **out);
    void (*release)(void *user, blksp_buffer *buffer);
} blksp_allocator;

// Copies `allocator`; NULL restores the default. Scratch returns to the allocator it came from.
BLKSP_API blksp_status blksp_context_set_allocator(blksp_context *context,
                                                   const blksp_allocator *allocator);

#ifdef __cplusplus
}
#endif

#endif
