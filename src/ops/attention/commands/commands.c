#include "ops/attention/commands/commands.h"

blksp_status bsp_launch_helper(const bsp_run *run, const bsp_command *command, int64_t groups,
                               const bsp_argument *arguments, size_t count) {
    bsp_launch launch = {groups, HELPER_THREADS, arguments, (int)count};
    return bsp_kernel_launch(run->context, command->kernel, &launch);
}

attention_view bsp_placed_view(const bsp_run *run, bsp_role role) {
    attention_view view = bsp_attention_view(run->call, role);
    view.origin = run->origin[role];
    return view;
}

void bsp_place_inputs(const bsp_run *run, attention_arguments *shape) {
    shape->q.origin = run->origin[BSP_Q];
    shape->k.origin = run->origin[BSP_K];
    shape->v.origin = run->origin[BSP_V];
    shape->grad_o.origin = run->origin[BSP_GRAD_O];
    shape->query_bounds.origin = run->origin[bsp_attention_bounds_role(run->call, false)] +
                                 (shape->first_tokens & FIRST_QUERY ? 1 : 0);
    shape->key_bounds.origin = run->origin[bsp_attention_bounds_role(run->call, true)] +
                               (shape->first_tokens & FIRST_KEY ? 1 : 0);
    shape->pages.origin = run->origin[BSP_PAGE_TABLE];
    shape->sinks_origin = run->origin[BSP_SINKS];
    shape->statistics_at = bsp_state_of(run->plan)->statistics_at;
    shape->alarm_at = bsp_state_of(run->plan)->alarm_at;
}

attention_arguments bsp_placed_common_shape(const bsp_run *run) {
    attention_arguments shape = bsp_attention_common_shape(run->call);
    bsp_place_inputs(run, &shape);
    return shape;
}
