// Gradients that are summed from floats in scratch, or begin as zeros.
#include "base/error.h"
#include "base/host.h"
#include "ops/attention/commands/commands.h"
#include "ops/common/movement.h"

static int64_t element_count(const bsp_array *array) {
    return array->matrix.bytes
               ? array->shape[0] * array->shape[1] * array->shape[2] * array->shape[3]
               : 0;
}

static blksp_status enqueue_sum(bsp_run *run, const bsp_command *command) {
    const bsp_array *array = &bsp_call_of(run)->arrays[command->subject];
    int64_t elements = element_count(array);
    if (elements == 0)
        return BLKSP_OK;
    const sum_arguments shape = {
        .out = {run->origin[command->subject], array->strides[0], array->strides[1],
                array->strides[2], array->strides[3], .present = 1},
        .copies_at = command->at,
        .copies = command->bytes / elements / (int64_t)sizeof(float),
        .elements = elements,
        .heads = (i32)array->shape[1],
        .rows = (i32)array->shape[2],
        .columns = (i32)array->shape[3],
        .dtype = array->matrix.dtype,
    };
    const bsp_argument arguments[] = {BSP_ARGUMENT(shape), BSP_ARGUMENT(run->scratch),
                                      BSP_ARGUMENT(run->memory[command->subject])};
    return bsp_launch_helper(run, command, bsp_ceil_div(elements, HELPER_THREADS), arguments,
                             BSP_COUNT(arguments));
}

static blksp_status enqueue_fill(bsp_run *run, const bsp_command *command) {
    const bsp_matrix *matrix = &bsp_call_of(run)->arrays[command->subject].matrix;
    return bsp_clear(run->context, matrix->memory, matrix->offset, matrix->bytes);
}

blksp_status bsp_plan_sum(bsp_planner *planner, bsp_role role, int64_t at, int64_t bytes) {
    const bsp_attention_call *call = planner->call;
    const bsp_array *array = &call->arrays[role];
    size_t packed_bytes = (size_t)element_count(array) * blksp_dtype_size(array->matrix.dtype);
    if (bytes == 0 && array->matrix.bytes == packed_bytes)
        return bsp_plan_add(planner, NULL, (bsp_command){enqueue_fill, .subject = role});
    return bsp_plan_add(planner, &BSP_HELPER_SPEC(sum),
                        (bsp_command){enqueue_sum, .subject = role, .at = at, .bytes = bytes});
}
