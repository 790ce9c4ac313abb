// The backward's statistics of each query, and the gradient of the sinks that follows from them.
#include "base/error.h"
#include "base/host.h"
#include "ops/attention/commands/commands.h"

static blksp_status enqueue_statistics(bsp_run *run, const bsp_command *command) {
    attention_arguments shape = bsp_placed_common_shape(run);
    attention_view o = bsp_placed_view(run, BSP_O), grad_lse = bsp_placed_view(run, BSP_GRAD_LSE);
    attention_view lse = bsp_placed_view(run, BSP_LSE);
    const bsp_memory *memory = run->memory;
    const bsp_argument arguments[] = {
        BSP_ARGUMENT(shape),
        BSP_ARGUMENT(o),
        BSP_ARGUMENT(lse),
        BSP_ARGUMENT(grad_lse),
        BSP_ARGUMENT(memory[bsp_attention_bounds_role(run->call, false)]),
        BSP_ARGUMENT(memory[BSP_LSE]),
        BSP_ARGUMENT(memory[BSP_GRAD_LSE]),
        BSP_ARGUMENT(memory[BSP_O]),
        BSP_ARGUMENT(memory[BSP_GRAD_O]),
        BSP_ARGUMENT(run->scratch),
    };
    int64_t groups = (int64_t)shape.slices * (shape.padded_queries / STATISTICS_ROWS);
    return bsp_launch_helper(run, command, groups, arguments, BSP_COUNT(arguments));
}

blksp_status bsp_plan_statistics(bsp_planner *planner) {
    const attention_arguments *shape = &bsp_problem_of(planner)->passes[PASS_GRAD_Q];
    BSP_TRY(bsp_reserve_scratch(planner, shape->slices, shape->padded_queries, 4 * sizeof(float),
                                &bsp_state_of(planner->plan)->statistics_at));
    return bsp_plan_add(planner, &BSP_TEAM_SPEC(statistics),
                        (bsp_command){.enqueue = enqueue_statistics});
}

static blksp_status enqueue_sink_gradient(bsp_run *run, const bsp_command *command) {
    attention_arguments shape = bsp_placed_common_shape(run);
    i64 stride = bsp_call_of(run)->arrays[BSP_GRAD_SINKS].strides[3];
    const bsp_argument arguments[] = {
        BSP_ARGUMENT(shape),
        BSP_ARGUMENT(run->memory[BSP_SINKS]),
        BSP_ARGUMENT(run->scratch),
        BSP_ARGUMENT(run->memory[BSP_GRAD_SINKS]),
        BSP_ARGUMENT(run->origin[BSP_GRAD_SINKS]),
        BSP_ARGUMENT(stride),
    };
    return bsp_launch_helper(run, command, shape.sinks_map.count, arguments, BSP_COUNT(arguments));
}

blksp_status bsp_plan_sink_gradient(bsp_planner *planner) {
    const bsp_attention_call *call = planner->call;
    if (!call->given[BSP_GRAD_SINKS])
        return BLKSP_OK;
    return bsp_plan_add(planner, &BSP_TEAM_SPEC(sink_gradient),
                        (bsp_command){.enqueue = enqueue_sink_gradient});
}
