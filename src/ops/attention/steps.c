#include "ops/attention/steps.h"

#include "base/error.h"
#include "base/host.h"
#include "ops/common/movement.h"

enum {
    PIECE_ALIGNMENT = 256
};

#define MOST_SCRATCH_BYTES 0x1p56

blksp_status bsp_reserve_scratch(bsp_attention_planner *planner, int64_t matrices, int64_t rows,
                                 int64_t row_bytes, int64_t *at) {
    size_t *total = &planner->plan->info.scratch_bytes;
    *at = bsp_ceil_div((int64_t)*total, PIECE_ALIGNMENT) * PIECE_ALIGNMENT;
    double bytes = (double)matrices * (double)rows * (double)row_bytes;
    if ((double)*at + bytes > MOST_SCRATCH_BYTES)
        return BSP_UNSUPPORTED("the call needs %.3g bytes of scratch memory or more, which no "
                               "device has",
                               (double)*at + bytes);
    if (bytes > 0)
        *total = (size_t)(*at + matrices * rows * row_bytes);
    return BLKSP_OK;
}

blksp_status bsp_plan_step(bsp_attention_planner *planner, const bsp_kernel_spec *spec,
                           bsp_attention_step step) {
    bsp_attention_plan *plan = planner->plan;
    if (plan->step_count == BSP_MOST_ATTENTION_STEPS)
        return BSP_UNSUPPORTED("the plan needs more than %d launches", BSP_MOST_ATTENTION_STEPS);
    if (spec)
        BSP_TRY(bsp_kernel_get(planner->context, spec, &step.kernel));
    plan->steps[plan->step_count++] = step;
    return BLKSP_OK;
}

static blksp_status launch_clearing(const bsp_attention_run *run, const bsp_attention_step *step) {
    return bsp_clear(run->context, run->scratch, (size_t)step->at, (size_t)step->bytes);
}

blksp_status bsp_reserve_zeros(bsp_attention_planner *planner, int64_t matrices, int64_t rows,
                               int64_t row_bytes, int64_t *at) {
    BSP_TRY(bsp_reserve_scratch(planner, matrices, rows, row_bytes, at));
    if (planner->zeros_at >= planner->zeros_end)
        planner->zeros_at = *at;
    planner->zeros_end = (int64_t)planner->plan->info.scratch_bytes;
    return BLKSP_OK;
}

blksp_status bsp_plan_clearing(bsp_attention_planner *planner) {
    int64_t at = planner->zeros_at, bytes = planner->zeros_end - at;
    planner->zeros_end = 0;
    if (bytes <= 0)
        return BLKSP_OK;
    return bsp_plan_step(planner, NULL,
                         (bsp_attention_step){launch_clearing, .at = at, .bytes = bytes});
}

blksp_status bsp_launch_helper(const bsp_attention_run *run, const bsp_attention_step *step,
                               int64_t groups, const bsp_argument *arguments, size_t count) {
    bsp_launch launch = {groups, HELPER_THREADS, arguments, (int)count};
    return bsp_kernel_launch(run->context, step->kernel, &launch);
}

attention_view bsp_placed_view(const bsp_attention_run *run, bsp_role role) {
    attention_view view = bsp_attention_view(run->call, role);
    view.origin = run->origin[role];
    return view;
}

void bsp_place_inputs(const bsp_attention_run *run, attention_arguments *shape) {
    shape->q.origin = run->origin[BSP_Q];
    shape->k.origin = run->origin[BSP_K];
    shape->v.origin = run->origin[BSP_V];
    shape->grad_o.origin = run->origin[BSP_GRAD_O];
    shape->lse.origin = run->origin[BSP_LSE];
    shape->query_bounds.origin = run->origin[bsp_attention_bounds_role(run->call, false)];
    shape->key_bounds.origin = run->origin[bsp_attention_bounds_role(run->call, true)];
    shape->sinks_origin = run->origin[BSP_SINKS];
    shape->statistics_at = run->plan->statistics_at;
    shape->alarm_at = run->plan->alarm_at;
}
