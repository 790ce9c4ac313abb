// The plans that callers hold.
#include "base/error.h"
#include "base/host.h"
#include "ops/attention/plan.h"

#include <stdlib.h>
#include <string.h>

struct blksp_attention_plan {
    bsp_attention_plan plan;
    blksp_context *context;
    blksp_attention_options options; // Without the tile.
    bool is_backward;
    bsp_pair_sharing sharing;
    blksp_layout *layout, *tensor_layouts[BSP_ROLES];
    bsp_attention_signature signatures[BSP_ROLES];
    bsp_scratch scratch;
};

blksp_status blksp_attention_plan_create(blksp_context *context,
                                         const blksp_attention_tensors *tensors,
                                         const blksp_attention_gradients *gradients,
                                         const blksp_attention_options *options,
                                         blksp_attention_plan **out) {
    BSP_REQUIRE(out);
    *out = NULL;
    bsp_attention_call call;
    BSP_TRY(bsp_attention_read_tensors(context, tensors, gradients, BSP_BUFFER_OPTIONAL, &call));
    BSP_TRY(bsp_attention_check(options, &call));
    blksp_attention_plan *plan = bsp_allocate(1, sizeof *plan);
    if (!plan)
        return BLKSP_ERROR_HOST_MEMORY;
    plan->context = bsp_context_retain(context);
    plan->options = call.options;
    plan->options.tile = NULL;
    plan->is_backward = call.is_backward;
    plan->sharing = call.sharing;
    plan->layout = blksp_layout_retain((blksp_layout *)call.layout);
    for (bsp_role role = 0; role < BSP_ROLES; role++) {
        plan->tensor_layouts[role] =
            blksp_layout_retain((blksp_layout *)call.arrays[role].matrix.layout);
        plan->signatures[role] = bsp_attention_signature_of(&call, role);
    }
    blksp_status status = bsp_attention_plan_build(context, &call, &plan->plan);
    if (status == BLKSP_OK)
        status = bsp_scratch_acquire(context, plan->plan.info.scratch_bytes, true, &plan->scratch);
    if (status == BLKSP_OK)
        *out = plan;
    else
        blksp_attention_plan_destroy(plan);
    return status;
}

void blksp_attention_plan_destroy(blksp_attention_plan *plan) {
    if (!plan)
        return;
    bsp_scratch_release(plan->context, &plan->scratch);
    bsp_attention_plan_release(&plan->plan);
    for (bsp_role role = 0; role < BSP_ROLES; role++)
        blksp_layout_release(plan->tensor_layouts[role]);
    blksp_layout_release(plan->layout);
    blksp_context_release(plan->context);
    free(plan);
}

static bool same_layout(const blksp_layout *a, const blksp_layout *b) {
    return a == b || (a && b && bsp_layout_equal(a, b));
}

static const char *find_difference(const blksp_attention_plan *plan, const bsp_attention_call *call,
                                   bsp_role role) {
    const bsp_attention_signature *planned = &plan->signatures[role];
    bsp_attention_signature given = bsp_attention_signature_of(call, role);
    if (given.dtype != planned->dtype)
        return "dtype";
    if (!same_layout(call->arrays[role].matrix.layout, plan->tensor_layouts[role]))
        return "layout";
    if (given.rank != planned->rank || memcmp(given.shape, planned->shape, sizeof given.shape) != 0)
        return "shape";
    if (memcmp(given.strides, planned->strides, sizeof given.strides) != 0)
        return "strides";
    return planned->aligned && !given.aligned ? "alignment, which was 16 bytes" : NULL;
}

static blksp_status check_as_planned(const blksp_attention_plan *plan,
                                     const bsp_attention_call *call) {
    if (!same_layout(call->layout, plan->layout))
        return BSP_INVALID("layout differs from the planned one");
    for (bsp_role role = 0; role < BSP_ROLES; role++) {
        bool is_planned = plan->signatures[role].dtype != 0;
        if (is_planned != (call->given[role] != NULL))
            return BSP_INVALID("%s is %s, but the plan was made %s it", bsp_role_name(role),
                               is_planned ? "NULL" : "given", is_planned ? "with" : "without");
        const char *difference = is_planned ? find_difference(plan, call, role) : NULL;
        if (difference)
            return BSP_INVALID("%s differs from the planned tensor in its %s", bsp_role_name(role),
                               difference);
    }
    return BLKSP_OK;
}

blksp_status blksp_attention_plan_run(blksp_attention_plan *plan,
                                      const blksp_attention_tensors *tensors,
                                      const blksp_attention_gradients *gradients) {
    BSP_REQUIRE(plan);
    if (plan->is_backward != (gradients != NULL))
        return BSP_INVALID("gradients is %s, but the plan is of the %s",
                           gradients ? "given" : "NULL", gradients ? "forward" : "backward");
    bsp_attention_call call;
    BSP_TRY(bsp_attention_read_tensors(plan->context, tensors, gradients, 0, &call));
    BSP_TRY(check_as_planned(plan, &call));
    BSP_TRY(bsp_attention_check(&plan->options, &call));
    if (memcmp(&call.sharing, &plan->sharing, sizeof call.sharing) != 0)
        return BSP_INVALID("a layout differs from the planned one in its heads");
    // The tables of the planned layouts are on the device, and live as long as the plan.
    for (bsp_role role = 0; role < BSP_ROLES; role++)
        call.arrays[role].matrix.layout = plan->tensor_layouts[role];
    return bsp_attention_plan_launch(plan->context, &plan->plan, &call, plan->scratch.memory);
}

const blksp_attention_plan_info *blksp_attention_plan_get_info(const blksp_attention_plan *plan) {
    return plan ? &plan->plan.info : NULL;
}
