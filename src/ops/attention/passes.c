// The launches of the tiers' kernels, and of the join that follows a split forward.
#include "base/error.h"
#include "base/host.h"
#include "jit/pool_fallback.h"
#include "ops/attention/choose.h"
#include "ops/attention/schedule.h"
#include "ops/attention/steps.h"

#include <math.h>

#include <stdlib.h>

enum {
    ATTENTION_PARAMETER_COUNT = 13
};

static const bsp_role outputs[] = {BSP_O, BSP_GRAD_Q, BSP_GRAD_K};

static attention_arguments placed_shape(const bsp_attention_run *run,
                                        const bsp_attention_launch *planned, int pass) {
    attention_arguments shape = planned->shape;
    bsp_place_inputs(run, &shape);
    shape.out.origin = run->origin[outputs[pass]];
    shape.out_v.origin = run->origin[BSP_GRAD_V];
    return shape;
}

static feature_arguments placed_features(const bsp_attention_run *run) {
    feature_arguments features = run->plan->features;
    features.mask.origin = run->origin[BSP_MASK];
    features.bias.origin = run->origin[BSP_BIAS];
    features.grad_bias.origin = run->origin[BSP_GRAD_BIAS];
    features.query_relations_origin = run->origin[BSP_QUERY_RELATIONS];
    features.key_relations_origin = run->origin[BSP_KEY_RELATIONS];
    features.query_validity_origin = run->origin[BSP_QUERY_VALIDITY];
    features.key_validity_origin = run->origin[BSP_KEY_VALIDITY];
    features.seed = (i64)run->call->seed;
    features.offset = (i64)run->call->offset;
    return features;
}

blksp_status bsp_launch_pass(const bsp_attention_run *run, const bsp_attention_step *step,
                             const bsp_attention_launch *planned, const bsp_tile *tile) {
    int pass = step->subject;
    const bsp_memory *memory = run->memory;
    attention_arguments shape = placed_shape(run, planned, pass);
    feature_arguments features = placed_features(run);
    bsp_memory out_v = pass == PASS_GRAD_KV ? memory[BSP_GRAD_V] : NULL;
    bsp_argument arguments[] = {
        BSP_ARGUMENT(shape),
        BSP_ARGUMENT(planned->schedule),
        BSP_ARGUMENT(memory[bsp_attention_bounds_role(run->call, false)]),
        BSP_ARGUMENT(memory[bsp_attention_bounds_role(run->call, true)]),
        BSP_ARGUMENT(memory[BSP_SINKS]),
        BSP_ARGUMENT(memory[BSP_LSE]),
        BSP_ARGUMENT(run->scratch),
        BSP_ARGUMENT(memory[outputs[pass]]),
        BSP_ARGUMENT(out_v),
        BSP_ARGUMENT(memory[BSP_Q]),
        BSP_ARGUMENT(memory[BSP_K]),
        BSP_ARGUMENT(memory[BSP_V]),
        BSP_ARGUMENT(memory[BSP_GRAD_O]),

        BSP_ARGUMENT(features),
        BSP_ARGUMENT(memory[BSP_MASK]),
        BSP_ARGUMENT(run->blocks[BSP_MASK]),
        BSP_ARGUMENT(memory[BSP_BIAS]),
        BSP_ARGUMENT(run->blocks[BSP_BIAS]),
        BSP_ARGUMENT(memory[BSP_GRAD_BIAS]),
        BSP_ARGUMENT(run->blocks[BSP_GRAD_BIAS]),
        BSP_ARGUMENT(run->plan->terms.memory),
        BSP_ARGUMENT(memory[BSP_QUERY_RELATIONS]),
        BSP_ARGUMENT(memory[BSP_KEY_RELATIONS]),
        BSP_ARGUMENT(memory[BSP_QUERY_VALIDITY]),
        BSP_ARGUMENT(memory[BSP_KEY_VALIDITY]),
    };
    bsp_launch launch = {planned->groups, planned->threads, arguments, (int)BSP_COUNT(arguments)};
    const bsp_attention_tier *tier = bsp_attention_tier_of(run->plan->info.tier);
    bsp_attention_binding binding = {0};
    if (tile && tier->bind) {
        const bsp_attention_inputs inputs = {
            {memory[BSP_Q], memory[BSP_K], memory[BSP_V], memory[BSP_GRAD_O]}};
        BSP_TRY(tier->bind(run->context, &shape, pass, tile, &inputs, &binding));
        arguments[ATTENTION_PARAMETER_COUNT] = BSP_ARGUMENT(binding);
        launch.argument_count = ATTENTION_PARAMETER_COUNT + 1;
    }
    return bsp_kernel_launch_in_parts(run->context, step->kernel, &launch,
                                      planned->groups_per_launch);
}

static blksp_status launch_pass(const bsp_attention_run *run, const bsp_attention_step *step) {
    const bsp_attention_pass *planned = &run->plan->passes[step->subject];
    return bsp_launch_pass(run, step, &planned->launch, &planned->tile);
}

static int64_t fused_patches(const attention_arguments *shape) {
    return (int64_t)shape->slices * (shape->padded_queries / BSP_FUSED_SIDE) *
           bsp_ceil_div(shape->features, BSP_FUSED_SIDE);
}

static blksp_status launch_fused_output(const bsp_attention_run *run,
                                        const bsp_attention_step *step) {
    attention_arguments shape =
        placed_shape(run, &run->plan->passes[PASS_GRAD_KV].launch, PASS_GRAD_KV);
    shape.out = bsp_placed_view(run, BSP_GRAD_Q);
    const bsp_argument arguments[] = {
        BSP_ARGUMENT(shape), BSP_ARGUMENT(run->memory[bsp_attention_bounds_role(run->call, false)]),
        BSP_ARGUMENT(run->scratch), BSP_ARGUMENT(run->memory[BSP_GRAD_Q])};
    bsp_launch launch = {fused_patches(&shape), BSP_FUSED_THREADS, arguments,
                         (int)BSP_COUNT(arguments)};
    return bsp_kernel_launch(run->context, step->kernel, &launch);
}

static blksp_status launch_join(const bsp_attention_run *run, const bsp_attention_step *step) {
    attention_arguments shape =
        placed_shape(run, &run->plan->passes[PASS_FORWARD].launch, PASS_FORWARD);
    const bsp_argument arguments[] = {BSP_ARGUMENT(shape), BSP_ARGUMENT(run->memory[BSP_SINKS]),
                                      BSP_ARGUMENT(run->memory[BSP_LSE]),
                                      BSP_ARGUMENT(run->scratch), BSP_ARGUMENT(run->memory[BSP_O])};
    int64_t elements = (int64_t)shape.slices * shape.queries * bsp_max(shape.value_features, 1);
    return bsp_launch_helper(run, step, bsp_ceil_div(elements, HELPER_THREADS), arguments,
                             BSP_COUNT(arguments));
}

static blksp_status plan_join(bsp_attention_planner *planner, attention_arguments *shape) {
    // It is compiled even without splits, so that a later, longer sequence waits for no compiler.
    bsp_attention_step step = {.launch = launch_join};
    BSP_TRY(bsp_kernel_get(planner->context, &BSP_HELPER_SPEC(join), &step.kernel));
    if (shape->splits == 1)
        return BLKSP_OK;
    int64_t rows = (int64_t)shape->slices * shape->queries;
    BSP_TRY(bsp_reserve_scratch(planner, shape->splits, rows,
                                shape->value_features * (int64_t)sizeof(float),
                                &shape->partial_o_at));
    BSP_TRY(bsp_reserve_scratch(planner, shape->splits, rows, 2 * sizeof(float),
                                &shape->partial_sums_at));
    return bsp_plan_step(planner, NULL, step);
}

typedef struct chooser {
    const bsp_attention_planner *planner;
    int pass;
    bsp_attention_choice choice;
} chooser;

static blksp_status choose_kernel(const bsp_traits *traits, void *user,
                                  const bsp_kernel_spec **spec) {
    chooser *self = user;
    const bsp_attention_planner *planner = self->planner;
    const bsp_attention_call *call = planner->call;
    if (call->slices && (self->pass == PASS_GRAD_KV ? call->keys : call->queries))
        *spec = &self->choice.spec;
    return bsp_attention_choose(traits, &planner->problem, planner->plan->info.tier, self->pass,
                                call->options.tile, &self->choice);
}

static blksp_status upload_schedule(bsp_attention_planner *planner, int pass,
                                    bsp_attention_choice *choice) {
    bsp_attention_pass *planned = &planner->plan->passes[pass];
    bsp_attention_schedule schedule;
    blksp_status status =
        bsp_attention_schedule_build(&planner->context->traits, planner->problem.layout, pass,
                                     choice, &planned->launch.shape, &schedule);
    if (status == BLKSP_OK)
        status =
            bsp_table_upload(planner->context, schedule.words, schedule.count, &planned->schedule);
    planned->launch.schedule = planned->schedule.memory;
    planner->plan->table_bytes += schedule.count * sizeof *schedule.words;
    free(schedule.words);
    return status;
}

static void name_kernel(bsp_attention_plan *plan, int pass, const bsp_tile *tile) {
    bsp_attention_append_tile(pass, tile, plan->tile_text, sizeof plan->tile_text);
    if (plan->kernel_name[0])
        return;
    bsp_format(plan->kernel_name, sizeof plan->kernel_name, "%s-%dx%d",
               blksp_tier_name(plan->info.tier), tile->height, tile->width);
}

// Each pass has one product more than the one before.
double bsp_rough_flops(const blksp_layout *layout, const attention_arguments *shape, int pass) {
    double keys = shape->keys;
    if (layout && layout->info.block_count > 0)
        keys = (double)layout->info.block_count * layout->info.shape.block /
               ((double)layout->info.shape.batch * (double)layout->info.block_rows);
    if (shape->window)
        keys = fmin(keys, 2.0 * shape->window + shape->sink_tokens);
    return (2.0 + pass) * shape->slices * shape->queries * keys *
           ((double)shape->features + shape->value_features);
}

blksp_status bsp_plan_pass(bsp_attention_planner *planner, int pass) {
    bsp_attention_launch *planned = &planner->plan->passes[pass].launch;
    attention_arguments *shape = &planned->shape;
    chooser chosen = {.planner = planner, .pass = pass};
    bsp_attention_choice *choice = &chosen.choice;
    bsp_attention_step step = {launch_pass, .subject = pass};
    *shape = planner->problem.passes[pass];
    BSP_TRY(bsp_kernel_choose(planner->context, choose_kernel, &chosen, &step.kernel));
    BSP_TRY(upload_schedule(planner, pass, choice));
    name_kernel(planner->plan, pass, &choice->tile);
    if (shape->items == 0)
        return BLKSP_OK;

    planner->plan->passes[pass].tile = choice->tile;
    planned->threads = choice->threads;
    planned->groups = choice->persistent ? bsp_min(shape->items, choice->workers) : shape->items;
    planned->groups_per_launch =
        bsp_groups_per_launch(&planner->context->traits, planner->plan->info.tier, planned->groups,
                              bsp_rough_flops(planner->problem.layout, shape, pass));
    planner->is_fused = choice->fused_output.file != NULL;
    BSP_TRY(bsp_reserve_zeros(planner, planner->is_fused ? fused_patches(shape) : 0, BSP_FUSED_SIDE,
                              BSP_FUSED_SIDE * sizeof(float), &shape->grad_q_sums_at));
    if (planned->groups < shape->items)
        BSP_TRY(bsp_reserve_zeros(planner, 1, 1, sizeof(i32), &shape->counter_at));
    BSP_TRY(bsp_plan_clearing(planner));
    BSP_TRY(bsp_plan_step(planner, NULL, step));
    if (planner->is_fused)
        return bsp_plan_step(planner, &choice->fused_output,
                             (bsp_attention_step){.launch = launch_fused_output});
    return pass == PASS_FORWARD ? plan_join(planner, shape) : BLKSP_OK;
}
