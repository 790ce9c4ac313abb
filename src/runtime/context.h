// A context's state, and the services that operations get from it.
#ifndef BSP_CONTEXT_H
#define BSP_CONTEXT_H

#include "blksp/context.h"
#include "runtime/device.h"

struct blksp_context {
    bsp_device *device;
    bsp_queue queue;
    bsp_traits traits; // The device's, changed by emulation.
    uint64_t id;       // Never reused.
    struct bsp_cached_plan *plans;
    bool holds_plans, is_self_test;
    struct bsp_tuning *tuning;
    const char *tuning_problem;  // What is wrong with the tuning file, or NULL.
    struct bsp_staging *staging; // NULL until a copy is long enough.
    size_t refused_pool_bytes;   // The smallest pool that the driver has refused, or 0.
    blksp_allocator allocator;   // Zeroed for the default.
};

// A context on the caller's queue. Takes over one reference to `device`, even if it fails.
blksp_status bsp_context_around(bsp_device *device, bsp_queue queue, blksp_context **out);

// Sends later work to the caller's queue. If `retained`, releases it once it is out of use.
void bsp_context_set_queue(blksp_context *context, bsp_queue queue, bool retained);

// Adds to what blksp_context_notice() says: once for the choice of the device, and once for each
// tier that fails its self-test.
void bsp_context_add_notice(blksp_context *context, const char *text);

// Fails unless `device`, which is that of the argument `name`, belongs to that backend.
blksp_status bsp_require_backend(const bsp_device *device, const char *name, blksp_backend kind);

blksp_context *bsp_context_retain(blksp_context *context);

// Read-only words on the device, such as a lookup table. A zeroed table is empty.
typedef struct bsp_table {
    bsp_device *device;
    bsp_memory memory;
} bsp_table;

// On return the words are visible to every queue of the device. Does not wait for the context's
// queue. `count` may be 0.
blksp_status bsp_table_upload(blksp_context *context, const int32_t *words, size_t count,
                              bsp_table *out);
void bsp_table_release(bsp_table *table);

// Memory from the context's allocator. A zeroed scratch is empty.
typedef struct bsp_scratch {
    bsp_memory memory;
    blksp_buffer *buffer; // If the caller's allocator gave it.
    blksp_allocator allocator;
    bool lasting;
} bsp_scratch;

// `lasting` scratch may outlive the present queue; other scratch is released within the same call.
blksp_status bsp_scratch_acquire(blksp_context *context, size_t bytes, bool lasting,
                                 bsp_scratch *out);
void bsp_scratch_release(blksp_context *context, bsp_scratch *scratch);

#endif
