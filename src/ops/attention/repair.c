// The launches that mend what the tiers' kernels leave wrong: see kernels/attention/repair.cl.
#include "error.h"
#include "host.h"
#include "ops/attention/steps.h"
#include "watchdog.h"

enum {
    GROUPS_PER_UNIT = 16,
    SLOWDOWN = 8 // Against the portable tier, if every row needs repair.
};

blksp_status bsp_reserve_alarm(bsp_attention_planner *planner) {
    const bsp_attention_call *call = planner->call;
    planner->plan->alarm_at = -1;
    if (!call->is_backward && !planner->problem.passes[PASS_FORWARD].hides_pairs)
        return BLKSP_OK;
    return bsp_reserve_zeros(planner, 1, ALARM_WORDS + (call->is_backward ? 2 * call->slices : 0),
                             sizeof(i32), &planner->plan->alarm_at);
}

bsp_kernel_spec bsp_repair_spec(int pass, int dtype) {
    bsp_kernel_spec spec = BSP_TEAM_SPEC(repair);
    bsp_define(&spec, "PASS", pass);
    bsp_define(&spec, "DTYPE", dtype);
    static const char *const features[] = {"HAS_MASK",    "HAS_BIAS",     "HAS_GRAD_BIAS",
                                           "HAS_DROPOUT", "HAS_RELATIVE", "HAS_SOFT_CAP"};
    for (size_t i = 0; i < BSP_COUNT(features); i++)
        bsp_define(&spec, features[i], 1);
    return spec;
}

static blksp_status launch_repair(const bsp_attention_run *run, const bsp_attention_step *step) {
    return bsp_launch_pass(run, step, &run->plan->repairs[step->subject], NULL);
}

blksp_status bsp_plan_repair(bsp_attention_planner *planner, int pass) {
    bsp_attention_plan *plan = planner->plan;
    const bsp_traits *traits = &planner->context->traits;
    const blksp_layout *layout = planner->problem.layout;
    bsp_attention_launch *repair = &plan->repairs[pass];
    attention_arguments *shape = &repair->shape;
    *repair = plan->passes[pass].launch;
    if (!repair->schedule) {
        // No kernel of the tier owns these tokens, but the walk needs the layout's rows alone.
        *shape = planner->problem.passes[pass];
        if (layout) {
            BSP_TRY(bsp_layout_table(planner->context, layout, BSP_TABLE_ROWS, &repair->schedule));
            shape->positions_at = shape->layout_map.count * shape->own_blocks + 1;
        }
    }
    int64_t rows = pass == PASS_GRAD_KV ? (int64_t)shape->slices / shape->group * shape->keys
                                        : (int64_t)shape->slices * shape->queries;
    if (plan->alarm_at < 0 || rows == 0)
        return BLKSP_OK;
    int64_t rows_per_launch = bsp_groups_per_launch(
        traits, BLKSP_TIER_PORTABLE, rows, SLOWDOWN * bsp_rough_flops(layout, shape, pass));
    repair->threads = REPAIR_THREADS;
    repair->groups_per_launch =
        bsp_min(rows_per_launch, (int64_t)GROUPS_PER_UNIT * traits->info.compute_units);
    repair->groups = repair->groups_per_launch * bsp_ceil_div(rows, rows_per_launch);
    shape->items = (i32)repair->groups;
    bsp_kernel_spec spec = bsp_repair_spec(pass, traits->info.is_gpu ? shape->dtype : 0);
    return bsp_plan_step(planner, &spec, (bsp_attention_step){launch_repair, .subject = pass});
}
