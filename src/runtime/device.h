// An open device, which the contexts on it share along with its compiled programs.
#ifndef BSP_DEVICE_H
#define BSP_DEVICE_H

#include "blksp/context.h"
#include "runtime/backend.h"

typedef struct bsp_device {
    const bsp_backend *backend;
    void *native; // The backend's `device`.
    const bsp_traits *traits;
    struct bsp_program_cache *programs;
    struct bsp_verdicts *verdicts;
    bsp_queue upload_queue; // For tables, which must not wait behind a context's work.
} bsp_device;

// The layers above keep state of their own in each device and context, which only they can read.
// Each defines one of these, as a backend defines its table. A `close_` function also gets an owner
// for which the `open_` function failed or never ran.
typedef struct bsp_layer_hooks {
    blksp_status (*open_device)(bsp_device *device);
    void (*close_device)(bsp_device *device);
    blksp_status (*open_context)(blksp_context *context); // This pair is the planner's alone.
    void (*close_context)(blksp_context *context);
} bsp_layer_hooks;

extern const bsp_layer_hooks bsp_jit_hooks, bsp_plan_hooks;

// The devices of one backend, which is loaded on first use.
typedef struct bsp_device_list {
    const bsp_backend *backend;
    bsp_traits *devices;
    int count;
    bool driver_failed; // There may be devices that could not be listed.
    char problem[512];  // Why none is usable, or "".
} bsp_device_list;

const bsp_device_list *bsp_list_devices(blksp_backend kind);

// `shared` is the caller's cl_context, or NULL. A device opened on one closes with its last
// reference. The others stay open, so that their programs outlive any one context.
blksp_status bsp_device_open(blksp_backend kind, int index, void *shared, bsp_device **out);

// Which preferred GPUs were passed over and why, or "".
typedef struct bsp_notice {
    char text[1024];
} bsp_notice;

// `selector` is the `device` of blksp_context_create().
blksp_status bsp_select_device(const char *selector, bsp_device **out, bsp_notice *notice);

bsp_device *bsp_device_retain(bsp_device *device);
void bsp_device_release(bsp_device *device);

// Fails if one buffer cannot be that large. `what` names the size in the message.
blksp_status bsp_device_check_size(const bsp_device *device, const char *what, size_t bytes);

// The backend's `allocate`, after checking the device's limit. `bytes` is not 0.
blksp_status bsp_device_allocate(bsp_device *device, size_t bytes, bsp_memory *out);

#endif
