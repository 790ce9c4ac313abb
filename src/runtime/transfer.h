// Copies between the caller's memory and the device's. Long ones may pass through pinned staging
// memory on the device's NUMA node, in place of the driver's own, which lies wherever it was made.
#ifndef BSP_TRANSFER_H
#define BSP_TRANSFER_H

#include "runtime/context.h"

enum {
    BSP_STAGING_PIECE = 4 << 20 // Staging memory has two: one is copied while the other travels.
};

typedef struct bsp_staging {
    char *memory; // NULL if there is none to be had.
    void *pin;
    bool is_nearby;
} bsp_staging;

// Both wait.
blksp_status bsp_write(blksp_context *context, bsp_memory memory, size_t offset, const void *source,
                       size_t bytes);
blksp_status bsp_read(blksp_context *context, bsp_memory memory, size_t offset, void *target,
                      size_t bytes);

void bsp_staging_release(blksp_context *context);

#endif
