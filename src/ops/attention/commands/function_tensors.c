// The functions' tensors on their way into scratch, and their gradients on the way out.
#include "base/error.h"
#include "ops/attention/commands/commands.h"

static blksp_status enqueue_copies(bsp_run *run, const bsp_command *command) {
    return bsp_copy_function_tensors(run->context, command->kernel, run->call,
                                     &bsp_state_of(run->plan)->function_tensors, run->scratch);
}

blksp_status bsp_plan_function_tensors(bsp_planner *planner) {
    bsp_function_tensors *placed = &bsp_state_of(planner->plan)->function_tensors;
    BSP_TRY(bsp_place_function_tensors(planner->call, placed));
    if (placed->bytes == 0)
        return BLKSP_OK;
    int64_t at;
    BSP_TRY(bsp_reserve_scratch(planner, 1, 1, placed->bytes, &at));
    const bsp_kernel_spec spec = bsp_function_copy_spec();
    return bsp_plan_add(planner, &spec, (bsp_command){.enqueue = enqueue_copies});
}

blksp_status bsp_plan_function_gradients(bsp_planner *planner) {
    const copy_arguments *sums =
        bsp_state_of(planner->plan)->function_tensors.copies + FIRST_GRADIENT_RECORD;
    for (int i = 0; i < FUNCTION_TENSORS; i++)
        if (sums[i].elements > 0)
            BSP_TRY(bsp_plan_sum(planner, BSP_GRAD_FUNCTION_TENSOR + i, sums[i].record.at,
                                 sums[i].elements * sums[i].element_bytes));
    return BLKSP_OK;
}
