#include "harness/planning.h"

#include "harness/host_tensor.h"

#include <stdio.h>
#include <string.h>

void expect_accepted(test_trial *trial, blksp_status status, blksp_dtype dtype, bool must_accept) {
    skip_if_device_lacks(trial, dtype, status);
    if (status == BLKSP_ERROR_UNSUPPORTED) {
        // A tile given by the user need not suit every problem.
        EXPECT(trial, !must_accept || trial->target->tile,
               "the tier declined a problem that it must accept: %s", blksp_last_error());
        EXPECT(trial, blksp_last_error()[0], "the tier declined without a reason");
        trial_skip(trial, "%s", blksp_last_error());
    }
    expect_ok(trial, status, "the call");
}

void expect_planned_tier(test_trial *trial, blksp_tier tier, const char *kernel, const char *tile,
                         size_t scratch_bytes) {
    snprintf(trial->kernel, sizeof trial->kernel, "%s", kernel);
    trial_note(trial, "tile %s, %zu bytes of scratch", tile, scratch_bytes);
    blksp_tier forced = trial->target->tier;
    EXPECT(trial,
           forced ? tier == forced
                  : tier != BLKSP_TIER_AUTO && tier <= trial->target->device->best_tier,
           "the plan's tier is %s", blksp_tier_name(tier));
}

void expect_no_slower(test_trial *trial, blksp_tier tier, blksp_tier least, blksp_dtype dtype) {
    const blksp_device_info *device = trial->target->device;
    bool unit_flushes = dtype == BLKSP_F16 && strcmp(device->architecture, "gfx90a") == 0;
    if (trial->target->tier != BLKSP_TIER_AUTO || least > device->best_tier || unit_flushes)
        return;
    const char *notice = blksp_context_notice(trial->context);
    EXPECT(trial, tier >= least,
           "the automatic choice fell to the %s tier, but the %s tier must accept this. %s",
           blksp_tier_name(tier), blksp_tier_name(least), notice ? notice : "");
}

static blksp_status allocate_scratch(void *user, blksp_context *context, size_t bytes,
                                     blksp_buffer **out) {
    blksp_status status = blksp_buffer_create(context, bytes, out);
    if (status != BLKSP_OK)
        return status;
    *(size_t *)user += bytes;
    return blksp_buffer_fill(context, *out, 0, POISON_BYTE, bytes);
}

static void release_scratch(void *user, blksp_buffer *buffer) {
    *(size_t *)user -= blksp_buffer_size(buffer);
    blksp_buffer_release(buffer);
}

static void restore_allocator(void *context) {
    blksp_context_set_allocator(context, NULL);
}

const size_t *use_poisoned_scratch(test_trial *trial) {
    // Static, since the plans that hold scratch may be released after the check has been left.
    static size_t bytes_held;
    bytes_held = 0;
    blksp_allocator allocator = {&bytes_held, allocate_scratch, release_scratch};
    arena_adopt(&trial->arena, trial->context, restore_allocator);
    EXPECT_OK(trial, blksp_context_set_allocator(trial->context, &allocator));
    return &bytes_held;
}
