// The planner's state in devices and contexts.
#include "plan/cache.h"
#include "plan/self_test.h"
#include "plan/tuning/tuning.h"

static blksp_status open_context(blksp_context *context) {
    return blksp_context_set_tuning(context, NULL);
}

static void close_context(blksp_context *context) {
    bsp_plan_cache_destroy(context);
    bsp_tuning_destroy(context->tuning);
}

const bsp_layer_hooks bsp_plan_hooks = {bsp_verdicts_create, bsp_verdicts_destroy, open_context,
                                        close_context};
