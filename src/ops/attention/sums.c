// Gradients that are summed from floats in scratch, or begin as zeros.
#include "base/error.h"
#include "base/host.h"
#include "ops/attention/steps.h"
#include "ops/common/movement.h"

static int64_t element_count(const bsp_array *array) {
    return array->matrix.bytes
               ? array->shape[0] * array->shape[1] * array->shape[2] * array->shape[3]
               : 0;
}

static blksp_status launch_sum(const bsp_attention_run *run, const bsp_attention_step *step) {
    const bsp_array *array = &run->call->arrays[step->subject];
    int64_t elements = element_count(array);
    if (elements == 0)
        return BLKSP_OK;
    const sum_arguments shape = {
        .out = {run->origin[step->subject], array->strides[0], array->strides[1], array->strides[2],
                array->strides[3], .present = 1},
        .copies_at = step->at,
        .copies = step->bytes / elements / (int64_t)sizeof(float),
        .elements = elements,
        .heads = (i32)array->shape[1],
        .rows = (i32)array->shape[2],
        .columns = (i32)array->shape[3],
        .dtype = array->matrix.dtype,
    };
    const bsp_argument arguments[] = {BSP_ARGUMENT(shape), BSP_ARGUMENT(run->scratch),
                                      BSP_ARGUMENT(run->memory[step->subject])};
    return bsp_launch_helper(run, step, bsp_ceil_div(elements, HELPER_THREADS), arguments,
                             BSP_COUNT(arguments));
}

static blksp_status launch_fill(const bsp_attention_run *run, const bsp_attention_step *step) {
    const bsp_matrix *matrix = &run->call->arrays[step->subject].matrix;
    return bsp_clear(run->context, matrix->memory, matrix->offset, matrix->bytes);
}

blksp_status bsp_plan_sum(bsp_attention_planner *planner, bsp_role role, int64_t at,
                          int64_t bytes) {
    const bsp_array *array = &planner->call->arrays[role];
    size_t packed_bytes = (size_t)element_count(array) * blksp_dtype_size(array->matrix.dtype);
    if (bytes == 0 && array->matrix.bytes == packed_bytes)
        return bsp_plan_step(planner, NULL, (bsp_attention_step){launch_fill, .subject = role});
    return bsp_plan_step(planner, &BSP_HELPER_SPEC(sum),
                         (bsp_attention_step){launch_sum, NULL, role, at, bytes});
}
