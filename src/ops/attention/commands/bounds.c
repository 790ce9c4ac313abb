// The check of lengths, documents and pages on the device: see
// kernels/attention/helpers/bounds_check.cl.
#include "base/error.h"
#include "base/host.h"
#include "ops/attention/commands/commands.h"
#include "ops/common/report.h"

static slice_output output_of(const bsp_run *run, bsp_role role) {
    const bsp_attention_call *call = run->call;
    const bsp_matrix *matrix = &call->arrays[role].matrix;
    slice_output output = {bsp_placed_view(run, role), matrix->rows, matrix->columns, 1,
                           matrix->dtype};
    if (!call->given[role])
        return output;
    if (role == BSP_GRAD_K || role == BSP_GRAD_V) {
        output.group = (i32)(call->heads / call->key_heads);
    } else if (role == BSP_LSE) {
        output.rows = call->queries;
        output.columns = 1;
    } else if (role == BSP_GRAD_SINKS) {
        output.view.head = matrix->column_stride;
        output.view.batch = matrix->columns == call->slices ? call->heads * output.view.head : 0;
        output.columns = 1;
    } else if (role == BSP_GRAD_BIAS && matrix->layout) {
        output.columns = (i64)call->block * call->block;
        output.view = (attention_view){run->origin[role], .token = output.columns, .feature = 1};
    }
    return output;
}

static i32 operand_of(const bsp_attention_call *call, bool of_keys) {
    return OPERAND_QUERY_LENGTHS +
           (i32)(bsp_attention_bounds_role(call, of_keys) - BSP_QUERY_LENGTHS);
}

static blksp_status enqueue_check(bsp_run *run, const bsp_command *command) {
    const bsp_attention_call *call = run->call;
    const bsp_role roles[MOST_OUTPUTS] = {call->is_backward ? BSP_GRAD_Q : BSP_O,
                                          call->is_backward ? BSP_GRAD_K : BSP_LSE,
                                          BSP_GRAD_V,
                                          BSP_GRAD_SINKS,
                                          BSP_GRAD_EMBEDDINGS,
                                          BSP_GRAD_BIAS};
    const blksp_layout *bias_layout = call->arrays[BSP_GRAD_BIAS].matrix.layout;
    attention_arguments common = bsp_placed_common_shape(run);
    bounds_arguments shape = {.query_bounds = common.query_bounds,
                              .key_bounds = common.key_bounds,
                              .pages = common.pages,
                              .alarm_at = common.alarm_at,
                              .query_operand = operand_of(call, false),
                              .key_operand = operand_of(call, true),
                              .heads = common.heads,
                              .documents = common.documents,
                              .first_tokens = common.first_tokens,
                              .bias_block_rows =
                                  bias_layout ? (i32)bias_layout->info.block_rows : 0};
    bsp_argument arguments[7 + MOST_OUTPUTS] = {
        BSP_ARGUMENT(shape),
        BSP_ARGUMENT(run->memory[bsp_attention_bounds_role(call, false)]),
        BSP_ARGUMENT(run->memory[bsp_attention_bounds_role(call, true)]),
        BSP_ARGUMENT(run->memory[BSP_PAGE_TABLE]),
        BSP_ARGUMENT(run->scratch),
        BSP_ARGUMENT(call->report),
        BSP_ARGUMENT(run->blocks[BSP_GRAD_BIAS])};
    for (int i = 0; i < MOST_OUTPUTS; i++) {
        shape.outputs[i] = output_of(run, roles[i]);
        arguments[7 + i] = BSP_ARGUMENT(run->memory[roles[i]]);
    }
    return bsp_command_launch(run, command, arguments, BSP_COUNT(arguments));
}

blksp_status bsp_plan_bounds_check(bsp_planner *planner) {
    const bsp_attention_call *call = planner->call;
    if (call->slices == 0 ||
        (!call->given[BSP_PAGE_TABLE] && !call->given[bsp_attention_bounds_role(call, false)] &&
         !call->given[bsp_attention_bounds_role(call, true)]))
        return BLKSP_OK;
    BSP_TRY(bsp_plan_clearing(planner)); // The alarm, if no pass had work.
    return bsp_plan_add(
        planner, &BSP_TEAM_SPEC(bounds_check),
        (bsp_command){enqueue_check, .threads = CHECK_THREADS, .groups = call->slices});
}
