// Compressed q, k, v, o and their gradients, on their way through scratch in dense form.
#include "base/error.h"
#include "blksp/convert.h"
#include "ops/attention/commands/commands.h"
#include "ops/common/movement.h"
#include "runtime/buffer.h"

blksp_status bsp_attention_blocks(blksp_context *context, const bsp_attention_call *call,
                                  bsp_role role, bsp_memory *out) {
    const blksp_layout *layout = call->arrays[role].matrix.layout;
    *out = NULL;
    if (!layout)
        return BLKSP_OK;
    bool is_compressed_from_scratch =
        bsp_attention_has_dense_copy(call, role) && bsp_role_is_output(call->is_backward, role);
    return bsp_layout_table(
        context, layout, is_compressed_from_scratch ? BSP_TABLE_COORDINATES : BSP_TABLE_ROWS, out);
}

static blksp_tensor dense_form(const bsp_attention_call *call, bsp_role role, int64_t at) {
    const bsp_matrix *matrix = &call->arrays[role].matrix;
    attention_view view = bsp_attention_view(call, role);
    return (blksp_tensor){.offset = (size_t)at,
                          .dtype = matrix->dtype,
                          .rank = 3,
                          .shape = {matrix->batch, matrix->rows, matrix->columns},
                          .strides = {view.head, view.token, 1}};
}

static blksp_status enqueue_conversion(bsp_run *run, const bsp_command *command) {
    bsp_role role = command->subject;
    // It is a space of its own, in which no tensor of the caller's lies.
    blksp_buffer scratch = {.device = run->context->device,
                            .context_id = run->context->id,
                            .memory = run->scratch,
                            .bytes = run->plan->scratch_bytes,
                            .space = run->plan};
    blksp_tensor dense = dense_form(run->call, role, command->at);
    blksp_tensor compressed = *bsp_call_of(run)->given[role];
    dense.buffer = &scratch;
    compressed.layout = bsp_call_of(run)->arrays[role].matrix.layout;
    return bsp_role_is_output(bsp_call_of(run)->is_backward, role)
               ? blksp_to_sparse(run->context, &dense, &compressed)
               : blksp_to_dense(run->context, &compressed, 0, &dense);
}

static blksp_status plan_conversion(bsp_planner *planner, bsp_role role) {
    const bsp_attention_call *call = planner->call;
    const bsp_matrix *compressed = &call->arrays[role].matrix;
    bsp_command command = {enqueue_conversion, .subject = role,
                           .at = bsp_state_of(planner->plan)->dense_copy_at[role]};
    blksp_tensor tensor = dense_form(call, role, command.at);
    bsp_matrix dense;
    BSP_TRY(bsp_matrix_from_tensor(planner->context, &tensor, compressed->name, BSP_BUFFER_OPTIONAL,
                                   &dense));
    if (dense.bytes == 0)
        return BLKSP_OK;
    // The conversion then finds its kernel compiled.
    int unit = bsp_unit_bytes(&dense, compressed->layout->info.shape.block, compressed->alignment);
    bsp_kernel_spec spec = bsp_role_is_output(call->is_backward, role) ? bsp_to_sparse_spec(unit)
                                                                       : bsp_to_dense_spec(unit);
    return bsp_plan_add(planner, &spec, command);
}

blksp_status bsp_plan_dense_inputs(bsp_planner *planner) {
    const bsp_attention_call *call = planner->call;
    for (bsp_role role = 0; role < BSP_ROLES; role++) {
        bsp_memory uploaded;
        BSP_TRY(bsp_attention_blocks(planner->context, call, role, &uploaded));
        if (!bsp_attention_has_dense_copy(call, role))
            continue;
        const bsp_matrix *matrix = &call->arrays[role].matrix;
        int64_t row_bytes =
            bsp_attention_view(call, role).token * (int64_t)blksp_dtype_size(matrix->dtype);
        BSP_TRY(bsp_reserve_scratch(planner, matrix->batch, matrix->rows, row_bytes,
                                    &bsp_state_of(planner->plan)->dense_copy_at[role]));
        if (!bsp_role_is_output(call->is_backward, role))
            BSP_TRY(plan_conversion(planner, role));
    }
    return BLKSP_OK;
}

blksp_status bsp_plan_dense_outputs(bsp_planner *planner) {
    const bsp_attention_call *call = planner->call;
    for (bsp_role role = 0; role < BSP_ROLES; role++)
        if (bsp_attention_has_dense_copy(call, role) && bsp_role_is_output(call->is_backward, role))
            BSP_TRY(plan_conversion(planner, role));
    return BLKSP_OK;
}
