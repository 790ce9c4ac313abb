// Preloaded, plants the fault that TIER_FAULT names: with "absent" every device has the portable
// tier alone, with "declines" a forced matrix tier takes no problem, and with "slower" the
// automatic choice is the portable tier.
#define _GNU_SOURCE // For RTLD_NEXT.

#include "blksp/blksp.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static bool has_fault(const char *name) {
    const char *fault = getenv("TIER_FAULT");
    return fault && strcmp(fault, name) == 0;
}

const blksp_device_info *blksp_context_device(const blksp_context *context) {
    static blksp_device_info lesser;
    const blksp_device_info *device = REAL(blksp_context_device)(context);
    lesser = *device;
    lesser.best_tier = BLKSP_TIER_PORTABLE;
    return has_fault("absent") ? &lesser : device;
}

// The emulator has no Hopper tier, so the library itself declines, and gives a reason.
static blksp_tier spoil(blksp_tier tier) {
    if (tier == BLKSP_TIER_MATRIX && has_fault("declines"))
        return BLKSP_TIER_HOPPER;
    return tier == BLKSP_TIER_AUTO && has_fault("slower") ? BLKSP_TIER_PORTABLE : tier;
}

blksp_status blksp_matmul_plan_create(blksp_context *context, const blksp_tensor *a,
                                      const blksp_tensor *b, const blksp_tensor *c,
                                      const blksp_matmul_options *options,
                                      blksp_matmul_plan **out) {
    blksp_matmul_options changed = options ? *options : (blksp_matmul_options){0};
    changed.tier = spoil(changed.tier);
    return REAL(blksp_matmul_plan_create)(context, a, b, c, &changed, out);
}

blksp_status blksp_attention_plan_create(blksp_context *context,
                                         const blksp_attention_tensors *tensors,
                                         const blksp_attention_gradients *gradients,
                                         const blksp_attention_options *options,
                                         blksp_attention_plan **out) {
    blksp_attention_options changed = *options;
    changed.tier = spoil(changed.tier);
    return REAL(blksp_attention_plan_create)(context, tensors, gradients, &changed, out);
}
