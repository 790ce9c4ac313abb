#include "plan/self_test.h"

#include "base/error.h"
#include "base/host.h"
#include "base/os.h"
#include "runtime/matrix_unit.h"

#include <stdlib.h>
#include <string.h>

struct bsp_verdicts {
    pthread_mutex_t mutex;              // Held throughout a test.
    unsigned passed[BSP_TIER_COUNT][2]; // Without and with small blocks, a bit for each dtype.
    char faults[BSP_TIER_COUNT][384];   // Written once.
};

blksp_status bsp_verdicts_create(bsp_device *device) {
    device->verdicts = bsp_allocate(1, sizeof *device->verdicts);
    if (device->verdicts == NULL)
        return BLKSP_ERROR_HOST_MEMORY;
    pthread_mutex_init(&device->verdicts->mutex, NULL);
    return BLKSP_OK;
}

void bsp_verdicts_destroy(bsp_device *device) {
    if (device->verdicts != NULL)
        pthread_mutex_destroy(&device->verdicts->mutex);
    free(device->verdicts);
}

// On a context of its own, which leaves the caller's queue, allocator and plans alone.
static blksp_status run_test(const blksp_context *caller, bsp_tested_kernel tested) {
    bsp_device *device = caller->device;
    blksp_context *context;
    BSP_TRY(bsp_context_around(bsp_device_retain(device), device->upload_queue, &context));
    context->traits = caller->traits;
    context->is_self_test = true;
    blksp_status status = BLKSP_OK;
    for (const bsp_operation *const *row = bsp_operations; *row && status == BLKSP_OK; row++)
        if ((*row)->self_test)
            status = (*row)->self_test(context, tested);
    blksp_context_release(context);
    return status;
}

// Of a compiler's log, which may run to pages, the first error says the most.
static void describe_fault(blksp_status status, bsp_tested_kernel tested, char *out, size_t size) {
    const char *cause = blksp_last_error();
    if (status == BLKSP_ERROR_COMPILE && strstr(cause, "error"))
        cause = strstr(cause, "error");
    bsp_format(out, size, "the %s tier failed its self-test in %s%s and is not used: %s%.*s",
               blksp_tier_name(tested.tier),
               tested.dtype == BLKSP_F32 ? "TF32" : blksp_dtype_name(tested.dtype),
               tested.has_small_blocks ? " with blocks of 8" : "",
               status == BLKSP_ERROR_COMPILE ? "it does not build: " : "",
               (int)strcspn(cause, "\n"), cause);
}

static blksp_status test_once(bsp_verdicts *verdicts, const blksp_context *context,
                              bsp_tested_kernel tested) {
    char *fault = verdicts->faults[tested.tier];
    unsigned *passed = &verdicts->passed[tested.tier][tested.has_small_blocks];
    if (fault[0] || *passed >> tested.dtype & 1)
        return BLKSP_OK;
    bsp_message earlier;
    bsp_save_error(&earlier);
    blksp_status status = run_test(context, tested);
    if (status == BLKSP_ERROR_HOST_MEMORY || status == BLKSP_ERROR_DEVICE_MEMORY)
        return status;
    if (status == BLKSP_OK)
        *passed |= 1U << tested.dtype;
    else
        describe_fault(status, tested, fault, sizeof verdicts->faults[0]);
    bsp_restore_error(&earlier);
    return BLKSP_OK;
}

blksp_status bsp_vet_tier(blksp_context *context, bsp_tested_kernel tested) {
    blksp_tier tier = tested.tier;
    // An emulation is there to show faults, which falling back would hide.
    if (tier == BLKSP_TIER_PORTABLE || context->is_self_test || context->traits.emulated)
        return BLKSP_OK;
    bsp_verdicts *verdicts = context->device->verdicts;
    pthread_mutex_lock(&verdicts->mutex);
    blksp_status status = test_once(verdicts, context, tested);
    if (verdicts->faults[tier][0] && !context->traits.tier_faults[tier]) {
        context->traits.tier_faults[tier] = verdicts->faults[tier];
        bsp_context_add_notice(context, verdicts->faults[tier]);
    }
    pthread_mutex_unlock(&verdicts->mutex);
    return status;
}

blksp_status blksp_context_self_test(blksp_context *context, blksp_tier tier) {
    BSP_REQUIRE(context);
    if (tier != BLKSP_TIER_MATRIX && tier != BLKSP_TIER_HOPPER)
        return BSP_INVALID("tier is %s, but must be matrix or hopper", blksp_tier_name(tier));
    const bsp_traits *traits = &context->traits;
    BSP_TRY(bsp_require_tier(traits, tier));
    static const blksp_dtype dtypes[] = {BLKSP_F16, BLKSP_BF16, BLKSP_F32, BLKSP_F64};
    for (size_t i = 0; i < 2 * BSP_COUNT(dtypes); i++) {
        const bsp_tested_kernel tested = {tier, dtypes[i / 2], .has_small_blocks = i % 2};
        bool exists = tier == BLKSP_TIER_MATRIX
                          ? bsp_matrix_unit_takes(traits, tested.dtype)
                          : bsp_is_half(tested.dtype) && !tested.has_small_blocks;
        if (exists)
            BSP_TRY(traits->emulated ? run_test(context, tested) : bsp_vet_tier(context, tested));
    }
    return bsp_require_tier(traits, tier);
}
