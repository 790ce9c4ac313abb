#include "runtime/context.h"

#include "base/error.h"
#include "base/host.h"
#include "runtime/matrix_unit.h"
#include "runtime/transfer.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    // The choice of the device, and each tier but auto and portable, which have no self-test.
    MOST_NOTICES = BSP_TIER_COUNT - 1
};

typedef struct full_context {
    blksp_context base;
    atomic_long references;
    // Kept after the caller has swapped it out, since the caller may swap it back in.
    bsp_queue own_queue;
    bool queue_is_retained; // `base.queue` is the caller's, and holds a reference of ours.
    // Each repeats the one before and adds to it, since the caller may still hold that one.
    char notices[MOST_NOTICES][2 * sizeof(bsp_notice)];
    int notice_count;
} full_context;

blksp_status bsp_context_around(bsp_device *device, bsp_queue queue, blksp_context **out) {
    static atomic_uint_fast64_t last_id;
    full_context *self = bsp_allocate(1, sizeof *self);
    if (self == NULL) {
        bsp_device_release(device);
        return BLKSP_ERROR_HOST_MEMORY;
    }
    self->base.device = device;
    self->base.queue = queue;
    self->base.traits = *device->traits;
    self->base.id = atomic_fetch_add(&last_id, 1) + 1;
    atomic_init(&self->references, 1);
    blksp_status status = bsp_plan_hooks.open_context(&self->base);
    if (status == BLKSP_OK)
        *out = &self->base;
    else
        blksp_context_release(&self->base);
    return status;
}

static blksp_status emulate(bsp_traits *traits, bsp_matrix_unit unit) {
    const bsp_matrix_unit_info *info = bsp_matrix_unit_get(unit);
    if (traits->nvidia_sm != 0)
        return BSP_UNSUPPORTED("options.emulate is \"%s\", but %s (%s) is an NVIDIA device; "
                               "emulation needs an OpenCL device of another vendor",
                               info->name, traits->info.selector, traits->info.name);
    if (traits->miscompiles_barriers)
        return BSP_UNSUPPORTED("options.emulate is \"%s\", but %s runs on PoCL 5 or 6, which "
                               "miscompile the barriers of a GPU's kernels; use PoCL 3 or 7",
                               info->name, traits->info.selector);
    traits->emulated = true;
    traits->matrix_unit = unit;
    traits->info.best_tier = BLKSP_TIER_MATRIX;
    traits->chip_local_bytes = (size_t)bsp_min((int64_t)traits->local_bytes, info->pool_bytes);
    traits->local_bytes = traits->chip_local_bytes;
    return BLKSP_OK;
}

static blksp_status set_up(full_context *self, bsp_matrix_unit emulated) {
    bsp_device *device = self->base.device;
    if (emulated != BSP_MATRIX_UNIT_NONE)
        BSP_TRY(emulate(&self->base.traits, emulated));
    BSP_TRY(device->backend->create_queue(device->native, &self->own_queue));
    self->base.queue = self->own_queue;
    return BLKSP_OK;
}

blksp_status blksp_context_create(const char *device, const blksp_context_options *options,
                                  blksp_context **out) {
    BSP_CLEAR_RESULT(out);
    blksp_context_options settings;
    BSP_TRY(bsp_read_struct("options", options, &settings, sizeof settings));
    bsp_matrix_unit emulated = BSP_MATRIX_UNIT_NONE;
    if (settings.emulate != NULL && settings.emulate[0] != '\0')
        BSP_TRY(bsp_matrix_unit_find("options.emulate", settings.emulate, &emulated));

    bsp_device *chosen;
    bsp_notice notice;
    BSP_TRY(bsp_select_device(device, &chosen, &notice));
    blksp_context *context;
    BSP_TRY(bsp_context_around(chosen, NULL, &context));
    if (notice.text[0] != '\0')
        bsp_context_add_notice(context, notice.text);
    blksp_status status = set_up((full_context *)context, emulated);
    if (status == BLKSP_OK)
        *out = context;
    else
        blksp_context_release(context);
    return status;
}

void bsp_context_set_queue(blksp_context *context, bsp_queue queue, bool retained) {
    full_context *self = (full_context *)context;
    if (self->queue_is_retained)
        context->device->backend->release_queue(context->device->native, context->queue);
    context->queue = queue;
    self->queue_is_retained = retained;
}

blksp_context *bsp_context_retain(blksp_context *context) {
    atomic_fetch_add(&((full_context *)context)->references, 1);
    return context;
}

// Nobody could wait for the queue afterwards, and a CPU runtime that is still at work when the
// process exits may crash it.
static void finish_and_release_queue(const bsp_device *device, bsp_queue queue) {
    bsp_message saved;
    bsp_save_error(&saved);
    (void)device->backend->synchronize(device->native, queue);
    bsp_restore_error(&saved);
    device->backend->release_queue(device->native, queue);
}

void blksp_context_release(blksp_context *context) {
    full_context *self = (full_context *)context;
    if (self == NULL || atomic_fetch_sub(&self->references, 1) != 1)
        return;
    bsp_plan_hooks.close_context(context);
    bsp_staging_release(context);
    bsp_context_set_queue(context, NULL, false);
    if (self->own_queue != NULL)
        finish_and_release_queue(context->device, self->own_queue);
    bsp_device_release(context->device);
    free(self);
}

const blksp_device_info *blksp_context_device(const blksp_context *context) {
    return context != NULL ? &context->traits.info : NULL;
}

void bsp_context_add_notice(blksp_context *context, const char *text) {
    full_context *self = (full_context *)context;
    int at = self->notice_count++;
    bsp_format(self->notices[at], sizeof self->notices[at], "%s%s%s",
               at > 0 ? self->notices[at - 1] : "", at > 0 ? "; " : "", text);
}

const char *blksp_context_notice(const blksp_context *context) {
    const full_context *self = (const full_context *)context;
    if (self == NULL)
        return NULL;
    if (self->notice_count > 0)
        return self->notices[self->notice_count - 1];
    return context->tuning_problem;
}

blksp_status blksp_context_synchronize(blksp_context *context) {
    BSP_REQUIRE(context);
    return context->device->backend->synchronize(context->device->native, context->queue);
}

blksp_status bsp_require_backend(const bsp_device *device, const char *name, blksp_backend kind) {
    if (device->backend->kind != kind)
        return BSP_INVALID("%s is on %s, but must be on a device of the %s backend", name,
                           device->traits->info.selector, blksp_backend_name(kind));
    return BLKSP_OK;
}
