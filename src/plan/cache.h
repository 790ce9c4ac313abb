// The latest plans of a context's one-call operations.
#ifndef BSP_PLAN_CACHE_H
#define BSP_PLAN_CACHE_H

#include "layout/layout.h"

enum {
    BSP_PLAN_LAYOUTS = 4,
    BSP_CACHED_PLANS = 256,
    BSP_PLAN_MEMORY_SHARE = 32, // Together they hold at most 1/32 of the device's memory.
    BSP_PLANS_IN_USE = 2        // The latest stay whatever their size, since a call may need both.
};

// Two recipes name the same plan if `build`, `key`, `text`, `source` and `layouts` agree.
typedef struct bsp_plan_recipe {
    // Gives the plan and the bytes that it holds. After a failure it leaves nothing to destroy.
    blksp_status (*build)(blksp_context *context, const void *user, void **plan, size_t *bytes);
    void (*destroy)(void *plan);
    const void *user;
    const void *key; // Without padding.
    size_t key_bytes;
    const char *text, *source; // Such as options.tile, and a kernel's code. NULL is "".
    // Any may be NULL. The plan must retain neither these nor the context, and `destroy` must not
    // read these: they may be gone by then.
    const blksp_layout *layouts[BSP_PLAN_LAYOUTS];
} bsp_plan_recipe;

// The context's plan, valid while it is among the latest BSP_PLANS_IN_USE, or among the latest
// BSP_CACHED_PLANS while none of those since holds bytes. Finding one touches no device. Building
// one destroys those that have lost a layout, and the oldest beyond the limits. One that is given
// while the context holds plans is exempt from the limits for good.
blksp_status bsp_plan_cache_get(blksp_context *context, const bsp_plan_recipe *recipe, void **plan);

void bsp_plan_cache_drop_unheld(blksp_context *context);
void bsp_plan_cache_destroy(blksp_context *context);

#endif
