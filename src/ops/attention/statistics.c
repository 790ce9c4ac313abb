// The backward's statistics of each query, and the gradient of the sinks that follows from them.
#include "base/error.h"
#include "base/host.h"
#include "ops/attention/steps.h"

static attention_arguments placed_shape(const bsp_attention_run *run) {
    attention_arguments shape = bsp_attention_common_shape(run->call);
    bsp_place_inputs(run, &shape);
    return shape;
}

static blksp_status launch_statistics(const bsp_attention_run *run,
                                      const bsp_attention_step *step) {
    attention_arguments shape = placed_shape(run);
    attention_view o = bsp_placed_view(run, BSP_O), grad_lse = bsp_placed_view(run, BSP_GRAD_LSE);
    const bsp_memory *memory = run->memory;
    const bsp_argument arguments[] = {
        BSP_ARGUMENT(shape),
        BSP_ARGUMENT(o),
        BSP_ARGUMENT(grad_lse),
        BSP_ARGUMENT(memory[bsp_attention_bounds_role(run->call, false)]),
        BSP_ARGUMENT(memory[BSP_LSE]),
        BSP_ARGUMENT(memory[BSP_GRAD_LSE]),
        BSP_ARGUMENT(memory[BSP_O]),
        BSP_ARGUMENT(memory[BSP_GRAD_O]),
        BSP_ARGUMENT(run->scratch),
    };
    int64_t groups = (int64_t)shape.slices * (shape.padded_queries / STATISTICS_ROWS);
    return bsp_launch_helper(run, step, groups, arguments, BSP_COUNT(arguments));
}

blksp_status bsp_plan_statistics(bsp_attention_planner *planner) {
    const attention_arguments *shape = &planner->problem.passes[PASS_GRAD_Q];
    BSP_TRY(bsp_reserve_scratch(planner, shape->slices, shape->padded_queries, 4 * sizeof(float),
                                &planner->plan->statistics_at));
    return bsp_plan_step(planner, &BSP_TEAM_SPEC(statistics),
                         (bsp_attention_step){.launch = launch_statistics});
}

static blksp_status launch_sink_gradient(const bsp_attention_run *run,
                                         const bsp_attention_step *step) {
    attention_arguments shape = placed_shape(run);
    i64 stride = run->call->arrays[BSP_GRAD_SINKS].strides[3];
    const bsp_argument arguments[] = {
        BSP_ARGUMENT(shape),
        BSP_ARGUMENT(run->memory[BSP_SINKS]),
        BSP_ARGUMENT(run->scratch),
        BSP_ARGUMENT(run->memory[BSP_GRAD_SINKS]),
        BSP_ARGUMENT(run->origin[BSP_GRAD_SINKS]),
        BSP_ARGUMENT(stride),
    };
    return bsp_launch_helper(run, step, shape.sinks_map.count, arguments, BSP_COUNT(arguments));
}

blksp_status bsp_plan_sink_gradient(bsp_attention_planner *planner) {
    if (!planner->call->given[BSP_GRAD_SINKS])
        return BLKSP_OK;
    return bsp_plan_step(planner, &BSP_TEAM_SPEC(sink_gradient),
                         (bsp_attention_step){.launch = launch_sink_gradient});
}
