// The order of the commands of a forward and of a backward.
#include "base/error.h"
#include "ops/attention/commands/commands.h"

static blksp_status plan_backward(bsp_planner *planner) {
    unsigned passes = planner->request.passes;
    const bsp_attention_call *call = planner->call;
    BSP_TRY(bsp_plan_clearing(planner));
    BSP_TRY(bsp_plan_statistics(planner));
    if (call->given[BSP_GRAD_BIAS])
        BSP_TRY(bsp_plan_sum(planner, BSP_GRAD_BIAS, 0, 0));
    if (passes >> PASS_GRAD_KV & 1)
        BSP_TRY(bsp_plan_pass(planner, PASS_GRAD_KV));
    if (passes >> PASS_GRAD_Q & 1 && !bsp_state_of(planner->plan)->is_fused)
        BSP_TRY(bsp_plan_pass(planner, PASS_GRAD_Q));
    // Every gradient needs the softmax of the extreme queries, which this finds.
    BSP_TRY(bsp_plan_repair(planner, PASS_GRAD_Q));
    if (passes >> PASS_GRAD_KV & 1)
        BSP_TRY(bsp_plan_repair(planner, PASS_GRAD_KV));
    BSP_TRY(bsp_plan_sink_gradient(planner));
    BSP_TRY(bsp_plan_function_gradients(planner));
    return bsp_plan_relative_gradients(planner);
}

// Each pass then chooses its own tile.
static blksp_status choose_family(const bsp_planner *planner, const bsp_traits *traits, int pass,
                                  bsp_choice *out) {
    (void)pass;
    return bsp_choose_family(traits, &planner->request, &out->family);
}

static blksp_status plan_commands(bsp_planner *planner) {
    const bsp_attention_call *call = planner->call;
    BSP_TRY(bsp_plan_function_tensors(planner));
    BSP_TRY(bsp_reserve_lists(planner));
    BSP_TRY(bsp_plan_dense_inputs(planner));
    BSP_TRY(bsp_plan_relative_table(planner));
    BSP_TRY(bsp_reserve_alarm(planner));
    if (call->is_backward) {
        BSP_TRY(plan_backward(planner));
    } else {
        BSP_TRY(bsp_plan_pass(planner, PASS_FORWARD));
        BSP_TRY(bsp_plan_repair(planner, PASS_FORWARD));
    }
    BSP_TRY(bsp_plan_bounds_check(planner));
    return bsp_plan_dense_outputs(planner);
}

blksp_status bsp_attention_emit(bsp_planner *planner) {
    bsp_state_of(planner->plan)->features = bsp_attention_features(planner->call);
    bsp_choice choice;
    const bsp_kernel *none;
    BSP_TRY(bsp_plan_choose(planner, choose_family, BSP_EVERY_PASS, false, &choice, &none));
    bsp_ahead ahead[2] = {0};
    bsp_start_repairs(planner, ahead);
    blksp_status status = plan_commands(planner);
    return bsp_ahead_finish(&ahead[1], bsp_ahead_finish(&ahead[0], status));
}

blksp_status bsp_attention_bind(bsp_run *run) {
    const bsp_attention_call *call = run->call;
    for (bsp_role role = 0; role < BSP_ROLES; role++) {
        const bsp_matrix *matrix = &call->arrays[role].matrix;
        if (!matrix->layout)
            continue;
        BSP_TRY(bsp_attention_blocks(run->context, call, role, &run->blocks[role]));
        if (bsp_attention_has_dense_copy(call, role)) {
            run->memory[role] = run->scratch;
            run->origin[role] = bsp_state_of(run->plan)->dense_copy_at[role] /
                                (int64_t)blksp_dtype_size(matrix->dtype);
        }
    }
    return BLKSP_OK;
}
