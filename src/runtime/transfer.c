#include "runtime/transfer.h"

#include "backends/hwloc/nearby.h"
#include "base/error.h"
#include "base/host.h"
#include "base/os.h"

#include <stdlib.h>
#include <string.h>

enum {
    STAGING_BYTES = 2 * BSP_STAGING_PIECE,
    SHORTEST_STAGED = 4 * BSP_STAGING_PIECE, // Below this, too little of the two copies overlaps.
    PAGE_BYTES = 1 << 16
};

static void free_memory(bsp_staging *staging) {
    if (staging->is_nearby)
        bsp_nearby_free(staging->memory, STAGING_BYTES);
    else
        free(staging->memory);
    *staging = (bsp_staging){0};
}

// Only CUDA can tell whether the caller's memory is pinned already, and needs no staging.
static void set_up(const bsp_device *device, const blksp_device_info *info, bsp_staging *out) {
    bsp_switch setting = bsp_environment_switch("BLKSP_STAGING");
    bool is_forced = setting == BSP_SWITCH_ON;
    if (!is_forced && (setting != BSP_SWITCH_UNSET || device->backend->is_pinned == NULL ||
                       !bsp_has_nearby_memory(info->pci_address)))
        return;
    out->memory = bsp_nearby_allocate(info->pci_address, STAGING_BYTES);
    out->is_nearby = out->memory != NULL;
    if (!out->is_nearby && is_forced)
        out->memory = aligned_alloc(PAGE_BYTES, STAGING_BYTES);
    if (out->memory != NULL &&
        device->backend->pin(device->native, out->memory, STAGING_BYTES, &out->pin) != BLKSP_OK)
        free_memory(out);
}

// NULL for a direct copy. Lacking staging memory is no failure.
static char *staging_for(blksp_context *context, const void *host, size_t bytes) {
    const bsp_device *device = context->device;
    if (bytes < SHORTEST_STAGED ||
        (device->backend->is_pinned != NULL && device->backend->is_pinned(device->native, host)))
        return NULL;
    if (context->staging == NULL) {
        bsp_message earlier;
        bsp_save_error(&earlier);
        context->staging = bsp_allocate(1, sizeof *context->staging);
        if (context->staging != NULL)
            set_up(device, &context->traits.info, context->staging);
        bsp_restore_error(&earlier);
    }
    return context->staging != NULL ? context->staging->memory : NULL;
}

void bsp_staging_release(blksp_context *context) {
    bsp_staging *staging = context->staging;
    if (staging != NULL && staging->memory != NULL) {
        context->device->backend->unpin(context->device->native, staging->pin);
        free_memory(staging);
    }
    free(staging);
}

static char *piece_at(char *staging, size_t done) {
    return staging + done % STAGING_BYTES;
}

static size_t piece_bytes(size_t done, size_t bytes) {
    return bytes - done < BSP_STAGING_PIECE ? bytes - done : BSP_STAGING_PIECE;
}

// A failure may come after the piece was enqueued, and it must not outlive the staging memory.
static blksp_status start_piece(const blksp_context *context, bsp_memory memory, size_t offset,
                                void *piece, size_t bytes, bool writes) {
    const bsp_device *device = context->device;
    blksp_status status = device->backend->start_transfer(device->native, context->queue, memory,
                                                          offset, piece, bytes, writes);
    if (status != BLKSP_OK)
        (void)device->backend->synchronize(device->native, context->queue);
    return status;
}

blksp_status bsp_write(blksp_context *context, bsp_memory memory, size_t offset, const void *source,
                       size_t bytes) {
    const bsp_backend *backend = context->device->backend;
    void *native = context->device->native;
    char *staging = staging_for(context, source, bytes);
    if (staging == NULL)
        return backend->write(native, context->queue, memory, offset, source, bytes);
    // Earlier work may still be writing the source.
    BSP_TRY(backend->synchronize(native, context->queue));
    for (size_t done = 0; done < bytes; done += BSP_STAGING_PIECE) {
        memcpy(piece_at(staging, done), (const char *)source + done, piece_bytes(done, bytes));
        BSP_TRY(backend->synchronize(native, context->queue));
        BSP_TRY(start_piece(context, memory, offset + done, piece_at(staging, done),
                            piece_bytes(done, bytes), true));
    }
    return backend->synchronize(native, context->queue);
}

blksp_status bsp_read(blksp_context *context, bsp_memory memory, size_t offset, void *target,
                      size_t bytes) {
    const bsp_backend *backend = context->device->backend;
    void *native = context->device->native;
    char *staging = staging_for(context, target, bytes);
    if (staging == NULL)
        return backend->read(native, context->queue, memory, offset, target, bytes);
    BSP_TRY(start_piece(context, memory, offset, staging, BSP_STAGING_PIECE, false));
    for (size_t done = 0; done < bytes; done += BSP_STAGING_PIECE) {
        size_t next = done + BSP_STAGING_PIECE;
        BSP_TRY(backend->synchronize(native, context->queue));
        if (next < bytes)
            BSP_TRY(start_piece(context, memory, offset + next, piece_at(staging, next),
                                piece_bytes(next, bytes), false));
        memcpy((char *)target + done, piece_at(staging, done), piece_bytes(done, bytes));
    }
    return BLKSP_OK;
}
