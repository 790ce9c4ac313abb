// The launches that mend what the families' kernels leave wrong: see
// kernels/attention/helpers/repair.cl.
#include "base/error.h"
#include "base/host.h"
#include "ops/attention/commands/commands.h"
#include "ops/attention/families/families.h"

enum {
    SLOWDOWN = 8 // Against the portable tier, if every row needs repair.
};

static bool needs_repair(const bsp_planner *planner) {
    const bsp_attention_call *call = planner->call;
    return call->is_backward || bsp_problem_of(planner)->unpacked.hides_pairs;
}

blksp_status bsp_reserve_alarm(bsp_planner *planner) {
    const bsp_attention_call *call = planner->call;
    bsp_state_of(planner->plan)->alarm_at = -1;
    if (!needs_repair(planner) && !call->given[BSP_PAGE_TABLE])
        return BLKSP_OK;
    int64_t more = call->is_backward ? 2 * call->slices : call->arrays[BSP_PAGE_TABLE].matrix.rows;
    return bsp_reserve_zeros(planner, 1, ALARM_WORDS + more, sizeof(i32),
                             &bsp_state_of(planner->plan)->alarm_at);
}

bsp_kernel_spec bsp_repair_spec(const bsp_attention_problem *problem, int pass, int dtype) {
    bsp_kernel_spec spec = BSP_TEAM_SPEC(repair);
    // A program for one pair of functions serves few problems, and is quicker to build for just
    // one.
    bool has_all = !problem->source || dtype == 0;
    bsp_define(&spec, "PASS", pass);
    bsp_define(&spec, "DTYPE", dtype);
    bsp_attention_define_scores(problem, pass, has_all, &spec);
    bsp_attention_define_sequence(problem, &problem->passes[pass], pass, has_all, false, &spec);
    return spec;
}

static bsp_kernel_spec planned_spec(const bsp_planner *planner, int pass) {
    const bsp_attention_problem *problem = bsp_problem_of(planner);
    bool is_gpu = planner->context->traits.info.is_gpu;
    return bsp_repair_spec(problem, pass, is_gpu ? problem->passes[pass].dtype : 0);
}

void bsp_start_repairs(bsp_planner *planner, bsp_ahead ahead[2]) {
    const bsp_attention_call *call = planner->call;
    if (!bsp_problem_of(planner)->source || !needs_repair(planner))
        return;
    bsp_kernel_spec spec = planned_spec(planner, call->is_backward ? PASS_GRAD_Q : PASS_FORWARD);
    bsp_ahead_start(planner->context, &spec, &ahead[0]);
    if (planner->request.passes >> PASS_GRAD_KV & 1) {
        spec = planned_spec(planner, PASS_GRAD_KV);
        bsp_ahead_start(planner->context, &spec, &ahead[1]);
    }
}

static blksp_status enqueue_repair(bsp_run *run, const bsp_command *command) {
    return bsp_launch_pass(run, command, &bsp_state_of(run->plan)->repairs[command->subject], NULL);
}

blksp_status bsp_plan_repair(bsp_planner *planner, int pass) {
    bsp_attention_state *state = planner->plan->state;
    const bsp_traits *traits = &planner->context->traits;
    const blksp_layout *layout = bsp_problem_of(planner)->layout;
    bsp_attention_pass *repair = &state->repairs[pass];
    attention_arguments *shape = &repair->shape;
    *repair = state->passes[pass];
    if (!repair->schedule) {
        // No schedule has these tokens, but the walk needs the lists of the rows alone.
        *shape = bsp_problem_of(planner)->passes[pass];
        if (layout) {
            BSP_TRY(bsp_layout_table(planner->context, layout, BSP_TABLE_ROWS, &repair->schedule));
            shape->ends_at = 1;
            shape->positions_at = shape->layout_map.count * shape->own_blocks + 1;
        }
    }
    int64_t rows = pass == PASS_GRAD_KV ? (int64_t)shape->slices / shape->group * shape->keys
                                        : (int64_t)shape->slices * shape->queries;
    if (!needs_repair(planner) || rows == 0)
        return BLKSP_OK;
    if (shape->selected)
        BSP_TRY(bsp_plan_lists(planner, pass == PASS_GRAD_KV ? BSP_COLUMN_LISTS : BSP_ROW_LISTS,
                               shape));
    int64_t rows_per_launch =
        bsp_groups_per_launch(traits, BLKSP_TIER_PORTABLE, rows,
                              SLOWDOWN * bsp_rough_flops(bsp_problem_of(planner), pass));
    int64_t each = bsp_min(rows_per_launch, (int64_t)REPAIR_OCCUPANCY * traits->info.compute_units);
    const bsp_command command = {enqueue_repair, .threads = REPAIR_THREADS,
                                 .groups = each * bsp_ceil_div(rows, rows_per_launch),
                                 .groups_per_launch = each, .subject = pass};
    shape->items = (i32)command.groups;
    const bsp_kernel_spec spec = planned_spec(planner, pass);
    return bsp_plan_add(planner, &spec, command);
}
