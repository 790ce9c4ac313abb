#include "base/error.h"
#include "base/host.h"
#include "ops/attention/choose.h"
#include "ops/attention/properties.h"
#include "ops/attention/steps.h"
#include "plan/self_test.h"

#include <string.h>

// A bit for each pass that has something to write.
static unsigned needed_passes(const bsp_attention_call *call) {
    const blksp_tensor *const *given = call->given;
    if (!call->is_backward)
        return 1u << PASS_FORWARD;
    bool by_queries = given[BSP_GRAD_Q] || given[BSP_GRAD_BIAS] || given[BSP_GRAD_EMBEDDINGS];
    bool by_keys = given[BSP_GRAD_K] || given[BSP_GRAD_V];
    return (unsigned)by_queries << PASS_GRAD_Q | (unsigned)by_keys << PASS_GRAD_KV;
}

static blksp_status plan_backward(bsp_attention_planner *planner, unsigned passes) {
    const bsp_attention_call *call = planner->call;
    BSP_TRY(bsp_plan_clearing(planner));
    BSP_TRY(bsp_plan_statistics(planner));
    if (call->given[BSP_GRAD_BIAS])
        BSP_TRY(bsp_plan_sum(planner, BSP_GRAD_BIAS, 0, 0));
    if (passes >> PASS_GRAD_KV & 1)
        BSP_TRY(bsp_plan_pass(planner, PASS_GRAD_KV));
    if (passes >> PASS_GRAD_Q & 1 && !planner->is_fused)
        BSP_TRY(bsp_plan_pass(planner, PASS_GRAD_Q));
    // Every gradient needs the softmax of the extreme queries, which this finds.
    BSP_TRY(bsp_plan_repair(planner, PASS_GRAD_Q));
    if (passes >> PASS_GRAD_KV & 1)
        BSP_TRY(bsp_plan_repair(planner, PASS_GRAD_KV));
    BSP_TRY(bsp_plan_sink_gradient(planner));
    return bsp_plan_relative_gradients(planner);
}

static blksp_status plan_forward(bsp_attention_planner *planner) {
    BSP_TRY(bsp_plan_pass(planner, PASS_FORWARD));
    return bsp_plan_repair(planner, PASS_FORWARD);
}

static blksp_status build(blksp_context *context, const bsp_attention_call *call,
                          const bsp_attention_problem *problem, bsp_attention_plan *out) {
    memset(out, 0, sizeof *out);
    out->info = (blksp_attention_plan_info){.kernel = out->kernel_name,
                                            .tile = out->tile_text,
                                            .problem_class = out->tuning.problem_class,
                                            .rule = out->tuning.rule};
    out->features = bsp_attention_features(call);
    bsp_attention_planner planner = {
        .context = context, .call = call, .problem = *problem, .plan = out};
    unsigned passes = needed_passes(call);
    BSP_TRY(bsp_attention_check_tile(call->options.tile));
    do {
        BSP_TRY(bsp_attention_choose_tier(&context->traits, &planner.problem, &call->options,
                                          passes, &out->info.tier));
        BSP_TRY(bsp_vet_tier(context, out->info.tier, planner.problem.dtype));
    } while (context->traits.tier_faults[out->info.tier]);
    BSP_TRY(bsp_plan_staged_inputs(&planner));
    BSP_TRY(bsp_plan_relative_table(&planner));
    BSP_TRY(bsp_reserve_alarm(&planner));
    BSP_TRY(call->is_backward ? plan_backward(&planner, passes) : plan_forward(&planner));
    BSP_TRY(bsp_plan_bounds_check(&planner));
    return bsp_plan_staged_outputs(&planner);
}

typedef struct builder {
    blksp_context *context;
    const bsp_attention_call *call;
    bsp_attention_problem problem; // The same for every tier and tile.
    bsp_attention_plan *plan;
} builder;

static blksp_status attempt(void *user, blksp_tier tier, const char *tile, bool is_rule) {
    (void)is_rule;
    const builder *self = user;
    bsp_attention_call call = *self->call;
    call.options.tier = tier;
    call.options.tile = tile;
    bsp_attention_plan_release(self->plan);
    return build(self->context, &call, &self->problem, self->plan);
}

blksp_status bsp_attention_plan_build(blksp_context *context, const bsp_attention_call *call,
                                      bsp_attention_plan *out) {
    memset(out, 0, sizeof *out);
    builder self = {.context = context, .call = call, .plan = out};
    bsp_attention_describe(call, &self.problem);
    const bsp_tuned_request request = {bsp_attention_class(&self.problem, call->is_backward),
                                       call->options.tier,
                                       call->options.tile,
                                       attempt,
                                       &self,
                                       self.problem.dtype};
    return bsp_plan_tuned(context, &request, &out->tuning);
}

void bsp_attention_plan_release(bsp_attention_plan *plan) {
    for (size_t pass = 0; pass < BSP_COUNT(plan->passes); pass++)
        bsp_table_release(&plan->passes[pass].schedule);
    bsp_table_release(&plan->terms);
}

blksp_status bsp_attention_plan_launch(blksp_context *context, const bsp_attention_plan *plan,
                                       const bsp_attention_call *call, bsp_memory scratch) {
    bsp_attention_run run = {.context = context, .plan = plan, .call = call, .scratch = scratch};
    for (bsp_role role = 0; role < BSP_ROLES; role++) {
        if (!call->given[role])
            continue;
        const bsp_matrix *matrix = &call->arrays[role].matrix;
        bool is_staged = bsp_attention_is_staged(call, role);
        size_t offset = is_staged ? (size_t)plan->staged_at[role] : matrix->offset;
        run.memory[role] = is_staged ? scratch : matrix->memory;
        run.origin[role] = (i64)(offset / blksp_dtype_size(matrix->dtype));
        BSP_TRY(bsp_attention_blocks(context, call, role, &run.blocks[role]));
    }
    for (int i = 0; i < plan->step_count; i++)
        BSP_TRY(plan->steps[i].launch(&run, &plan->steps[i]));
    return BLKSP_OK;
}
