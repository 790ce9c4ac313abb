// The plans that callers hold.
#include "base/error.h"
#include "ops/attention/plan.h"
#include "plan/reuse.h"

#include <stdlib.h>
#include <string.h>

struct blksp_attention_plan {
    bsp_held_plan held;
    blksp_attention_plan_info info;
    blksp_attention_options options; // Without the tile.
    bsp_pair_sharing sharing;
    int query_block, key_block;
    char bodies[]; // Of the functions, one after the other, each with its null character.
};

enum {
    BODIES = 4
};

// Empty if the call does not use it.
static const char *body_of(const bsp_attention_call *call, int index) {
    const blksp_attention_functions *functions = &call->functions;
    bool derives = call->is_backward && functions->score;
    const char *const bodies[BODIES] = {functions->mask, functions->score,
                                        derives ? functions->derivative : NULL,
                                        derives ? functions->gradients : NULL};
    return bsp_or_empty(bodies[index]);
}

static blksp_status hold(blksp_context *context, bsp_attention_call *checked,
                         blksp_attention_plan **out) {
    bsp_call call;
    bsp_attention_as_call(checked, &call);
    size_t bytes = sizeof **out;
    for (int i = 0; i < BODIES; i++)
        bytes += strlen(body_of(checked, i)) + 1;
    bsp_held_plan *held;
    BSP_TRY(bsp_held_plan_create(context, &call, bytes, &held));
    *out = (blksp_attention_plan *)held;
    char *copy = (*out)->bodies;
    for (int i = 0; i < BODIES; i++, copy += strlen(copy) + 1)
        memcpy(copy, body_of(checked, i), strlen(body_of(checked, i)) + 1);
    return BLKSP_OK;
}

static blksp_status check_bodies(const blksp_attention_plan *plan, const bsp_attention_call *call) {
    const char *planned = plan->bodies;
    for (int i = 0; i < BODIES; i++, planned += strlen(planned) + 1)
        if (strcmp(body_of(call, i), planned) != 0)
            return BSP_INVALID("functions differs from the planned one in its text");
    return BLKSP_OK;
}

blksp_status blksp_attention_plan_create(blksp_context *context,
                                         const blksp_attention_tensors *tensors,
                                         const blksp_attention_gradients *gradients,
                                         const blksp_attention_options *options,
                                         blksp_attention_plan **out) {
    BSP_CLEAR_RESULT(out);
    bsp_attention_call checked;
    BSP_TRY(bsp_attention_read_tensors(context, tensors, gradients, BSP_BUFFER_OPTIONAL, &checked));
    BSP_TRY(bsp_attention_check(options, &checked));
    blksp_attention_plan *plan = NULL;
    bsp_text source = {0};
    blksp_status status = bsp_attention_add_source(&checked, &source);
    if (status == BLKSP_OK)
        status = hold(context, &checked, &plan);
    free(source.data);
    BSP_TRY(status);
    const bsp_plan *made = plan->held.plan;
    plan->info = (blksp_attention_plan_info){.tier = made->family->tier,
                                             .kernel = made->kernel_name,
                                             .tile = made->tile_text,
                                             .scratch_bytes = made->scratch_bytes,
                                             .problem_class = made->tuning.problem_class,
                                             .rule = made->tuning.rule};
    plan->options = checked.options;
    plan->options.tile = NULL;
    plan->sharing = checked.sharing;
    plan->query_block = checked.query_block;
    plan->key_block = checked.key_block;
    *out = plan;
    return BLKSP_OK;
}

void blksp_attention_plan_destroy(blksp_attention_plan *plan) {
    bsp_held_plan_destroy((bsp_held_plan *)plan);
}

blksp_status blksp_attention_plan_run(blksp_attention_plan *plan,
                                      const blksp_attention_tensors *tensors,
                                      const blksp_attention_gradients *gradients) {
    BSP_REQUIRE(plan);
    const bsp_held_plan *held = &plan->held;
    if ((held->plan->operation == &bsp_attention_backward_operation) != (gradients != NULL))
        return BSP_INVALID("gradients is %s, but the plan is of the %s",
                           gradients ? "given" : "NULL", gradients ? "forward" : "backward");
    bsp_attention_call checked;
    BSP_TRY(bsp_attention_read_tensors(held->context, tensors, gradients, 0, &checked));
    if (!bsp_layout_equal(checked.layout, held->patterns[0]))
        return BSP_INVALID("layout differs from the planned one");
    if (checked.query_block != plan->query_block || checked.key_block != plan->key_block)
        return BSP_INVALID(
            "selection differs from the planned one in its query_block or key_block");
    bsp_call call;
    bsp_attention_as_call(&checked, &call);
    BSP_TRY(bsp_held_plan_check(held, &call));
    BSP_TRY(bsp_attention_check(&plan->options, &checked));
    BSP_TRY(check_bodies(plan, &checked));
    if (memcmp(&checked.sharing, &plan->sharing, sizeof checked.sharing) != 0)
        return BSP_INVALID("a layout differs from the planned one in its heads");
    // The tables of the planned layouts are on the device, and live as long as the plan.
    for (bsp_role role = 0; role < BSP_ROLES; role++)
        checked.arrays[role].matrix.layout = held->operands[role].layout;
    return bsp_plan_run(held->context, held->plan, &call, held->scratch.memory);
}

const blksp_attention_plan_info *blksp_attention_plan_get_info(const blksp_attention_plan *plan) {
    return plan ? &plan->info : NULL;
}
