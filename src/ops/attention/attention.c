// The one-call forms.
#include "base/error.h"
#include "ops/attention/plan.h"
#include "plan/reuse.h"

#include <stdlib.h>

static blksp_status run_checked(blksp_context *context, bsp_attention_call *checked) {
    bsp_call call;
    bsp_attention_as_call(checked, &call);
    const bsp_plan *plan;
    bsp_scratch scratch;
    BSP_TRY(bsp_plan_find(context, &call, &plan));
    BSP_TRY(bsp_scratch_acquire(context, plan->scratch_bytes, false, &scratch));
    blksp_status status = bsp_plan_run(context, plan, &call, scratch.memory);
    bsp_scratch_release(context, &scratch);
    return status;
}

static blksp_status plan_and_run(blksp_context *context, const blksp_attention_tensors *tensors,
                                 const blksp_attention_gradients *gradients,
                                 const blksp_attention_options *options) {
    bsp_attention_call checked;
    BSP_TRY(bsp_attention_read_tensors(context, tensors, gradients, 0, &checked));
    BSP_TRY(bsp_attention_check(options, &checked));
    bsp_text source = {0};
    blksp_status status = bsp_attention_add_source(&checked, &source);
    if (status == BLKSP_OK)
        status = run_checked(context, &checked);
    free(source.data);
    return status;
}

blksp_status blksp_attention(blksp_context *context, const blksp_attention_tensors *tensors,
                             const blksp_attention_options *options) {
    return plan_and_run(context, tensors, NULL, options);
}

blksp_status blksp_attention_backward(blksp_context *context,
                                      const blksp_attention_tensors *tensors,
                                      const blksp_attention_gradients *gradients,
                                      const blksp_attention_options *options) {
    BSP_REQUIRE(gradients);
    return plan_and_run(context, tensors, gradients, options);
}
