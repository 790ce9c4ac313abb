// The one-call forms.
#include "base/error.h"
#include "base/host.h"
#include "ops/attention/plan.h"
#include "plan/plan_cache.h"

#include <stdlib.h>
#include <string.h>

// It has no padding. The layouts of compressed tensors are no part of it: each run looks them up.
typedef struct plan_key {
    int64_t roles, flags, window, sink_tokens, relative_terms;
    double scale, soft_cap, dropout;
    int32_t relative_bounds[BLKSP_MAX_RELATIVE_TERMS][2];
    bsp_pair_sharing sharing;
    bsp_attention_signature tensors[BSP_ROLES]; // Those that are given.
} plan_key;

// Returns the bytes that are in use.
static size_t make_key(const bsp_attention_call *call, plan_key *key) {
    const blksp_attention_options *options = &call->options;
    *key = (plan_key){
        .flags = options->has_scale | options->causal << 1 | options->deterministic << 2 |
                 options->tier << 3,
        .window = options->window,
        .sink_tokens = options->sink_tokens,
        .relative_terms = options->relative_terms,
        .scale = options->has_scale ? options->scale : 0,
        .soft_cap = options->soft_cap,
        .dropout = options->dropout,
        .sharing = call->sharing,
    };
    memcpy(key->relative_bounds, options->relative_bounds,
           (size_t)options->relative_terms * sizeof key->relative_bounds[0]);
    size_t count = 0;
    for (bsp_role role = 0; role < BSP_ROLES; role++) {
        if (!call->given[role])
            continue;
        key->roles |= INT64_C(1) << role;
        key->tensors[count++] = bsp_attention_signature_of(call, role);
    }
    return offsetof(plan_key, tensors) + count * sizeof key->tensors[0];
}

static void destroy_plan(void *plan) {
    bsp_attention_plan_release(plan);
    free(plan);
}

static blksp_status build_plan(blksp_context *context, const void *call, void **out,
                               size_t *bytes) {
    bsp_attention_plan *plan = bsp_allocate(1, sizeof *plan);
    if (!plan)
        return BLKSP_ERROR_HOST_MEMORY;
    blksp_status status = bsp_attention_plan_build(context, call, plan);
    if (status != BLKSP_OK) {
        destroy_plan(plan);
        return status;
    }
    *out = plan;
    *bytes = plan->table_bytes;
    return BLKSP_OK;
}

static blksp_status plan_and_run(blksp_context *context, const blksp_attention_tensors *tensors,
                                 const blksp_attention_gradients *gradients,
                                 const blksp_attention_options *options) {
    bsp_attention_call call;
    BSP_TRY(bsp_attention_read_tensors(context, tensors, gradients, 0, &call));
    BSP_TRY(bsp_attention_check(options, &call));
    plan_key key;
    const bsp_plan_recipe recipe = {
        .build = build_plan,
        .destroy = destroy_plan,
        .user = &call,
        .key = &key,
        .key_bytes = make_key(&call, &key),
        .text = call.options.tile,
        .layouts = {call.layout},
    };
    void *found = NULL;
    BSP_TRY(bsp_plan_cache_get(context, &recipe, &found));
    const bsp_attention_plan *plan = found;
    bsp_scratch scratch;
    BSP_TRY(bsp_scratch_acquire(context, plan->info.scratch_bytes, false, &scratch));
    blksp_status status = bsp_attention_plan_launch(context, plan, &call, scratch.memory);
    bsp_scratch_release(context, &scratch);
    return status;
}

blksp_status blksp_attention(blksp_context *context, const blksp_attention_tensors *tensors,
                             const blksp_attention_options *options) {
    return plan_and_run(context, tensors, NULL, options);
}

blksp_status blksp_attention_backward(blksp_context *context,
                                      const blksp_attention_tensors *tensors,
                                      const blksp_attention_gradients *gradients,
                                      const blksp_attention_options *options) {
    BSP_REQUIRE(gradients);
    return plan_and_run(context, tensors, gradients, options);
}
