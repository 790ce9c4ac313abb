// The plans that callers hold.
#include "base/error.h"
#include "ops/matmul/plan.h"
#include "plan/reuse.h"

struct blksp_matmul_plan {
    bsp_held_plan held;
    blksp_matmul_plan_info info;
};

blksp_status blksp_matmul_plan_create(blksp_context *context, const blksp_tensor *a,
                                      const blksp_tensor *b, const blksp_tensor *c,
                                      const blksp_matmul_options *options,
                                      blksp_matmul_plan **out) {
    BSP_CLEAR_RESULT(out);
    BSP_REQUIRE(context);
    bsp_matmul_call checked;
    BSP_TRY(bsp_matmul_read_call(context, a, b, c, options, BSP_BUFFER_OPTIONAL, &checked));
    bsp_call call;
    bsp_matmul_as_call(&checked, &call);
    bsp_held_plan *held;
    BSP_TRY(bsp_held_plan_create(context, &call, sizeof **out, &held));
    blksp_matmul_plan *plan = (blksp_matmul_plan *)held;
    const bsp_plan *made = held->plan;
    plan->info = (blksp_matmul_plan_info){.tier = made->family->tier,
                                          .kernel = made->kernel_name,
                                          .tile = made->tile_text,
                                          .scratch_bytes = made->scratch_bytes,
                                          .flops = ((const bsp_matmul_state *)made->state)->flops,
                                          .table_bytes = made->table_bytes,
                                          .problem_class = made->tuning.problem_class,
                                          .rule = made->tuning.rule};
    *out = plan;
    return BLKSP_OK;
}

void blksp_matmul_plan_destroy(blksp_matmul_plan *plan) {
    bsp_held_plan_destroy((bsp_held_plan *)plan);
}

blksp_status blksp_matmul_plan_run(blksp_matmul_plan *plan, double alpha, const blksp_tensor *a,
                                   const blksp_tensor *b, double beta, const blksp_tensor *c) {
    return blksp_matmul_plan_run_fused(plan, alpha, a, b, beta, c, NULL, NULL);
}

blksp_status blksp_matmul_plan_run_fused(blksp_matmul_plan *plan, double alpha,
                                         const blksp_tensor *a, const blksp_tensor *b, double beta,
                                         const blksp_tensor *c, const blksp_tensor *bias,
                                         const blksp_tensor *preactivation) {
    BSP_REQUIRE(plan);
    const blksp_matmul_options options = {.bias = bias, .preactivation = preactivation};
    const bsp_held_plan *held = &plan->held;
    bsp_matmul_call checked;
    BSP_TRY(bsp_matmul_read_call(held->context, a, b, c, &options, 0, &checked));
    checked.alpha = alpha;
    checked.beta = beta;
    bsp_call call;
    bsp_matmul_as_call(&checked, &call);
    BSP_TRY(bsp_held_plan_check(held, &call));
    BSP_TRY(bsp_matmul_check_factors(&checked.a, alpha, beta));
    return bsp_plan_run(held->context, held->plan, &call, held->scratch.memory);
}

const blksp_matmul_plan_info *blksp_matmul_plan_get_info(const blksp_matmul_plan *plan) {
    return plan ? &plan->info : NULL;
}
