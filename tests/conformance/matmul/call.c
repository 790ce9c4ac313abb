#include "matmul/call.h"

matmul_call call_upload(test_trial *trial, const matmul_problem *problem) {
    matmul_call call = {.problem = problem, .options = problem_options(trial, problem)};
    call.a = device_tensor_upload(trial, problem->tensors[A]);
    call.b = problem->recipe.b_is_a ? call.a : device_tensor_upload(trial, problem->tensors[B]);
    call.c = device_tensor_upload(trial, problem->tensors[C]);
    return call;
}

void call_expect_accepted(test_trial *trial, const matmul_call *call, blksp_status status) {
    expect_accepted(trial, status, call->a.view.dtype,
                    product_must_be_accepted(trial, &call->problem->product));
}

static void destroy_plan(void *plan) {
    blksp_matmul_plan_destroy(plan);
}

blksp_matmul_plan *call_plan(test_trial *trial, const matmul_call *call) {
    blksp_matmul_plan *plan = NULL;
    blksp_status status = blksp_matmul_plan_create(trial->context, &call->a.view, &call->b.view,
                                                   &call->c.view, &call->options, &plan);
    call_expect_accepted(trial, call, status);
    arena_adopt(&trial->arena, plan, destroy_plan);

    const blksp_matmul_plan_info *info = blksp_matmul_plan_get_info(plan);
    expect_planned_tier(trial, info->tier, info->kernel, info->tile, info->scratch_bytes);
    if (!info->rule[0] && !call->options.tile &&
        product_suits_matrix_tier(trial, &call->problem->product))
        expect_no_slower(trial, info->tier, BLKSP_TIER_MATRIX, call->a.view.dtype);
    EXPECT(trial, info->flops == call->problem->product.flops,
           "the plan counts %.0f flops, not %.0f", info->flops, call->problem->product.flops);
    EXPECT(trial, info->flops == 0 || info->table_bytes > 0, "the plan reports no table");
    return plan;
}

blksp_status call_run_plan(const matmul_call *call, blksp_matmul_plan *plan) {
    const matmul_product *product = &call->problem->product;
    return blksp_matmul_plan_run(plan, product->alpha, &call->a.view, &call->b.view, product->beta,
                                 &call->c.view);
}

blksp_status call_run_directly(test_trial *trial, const matmul_call *call) {
    const matmul_product *product = &call->problem->product;
    return blksp_matmul(trial->context, product->alpha, &call->a.view, &call->b.view, product->beta,
                        &call->c.view, &call->options);
}

const host_tensor *call_expect_result(test_trial *trial, const matmul_call *call) {
    const host_tensor *result = expect_within(trial, &call->c, &call->problem->product.bounds);
    expect_unchanged(trial, &call->a);
    expect_unchanged(trial, &call->b);
    return result;
}

void check_matmul(test_trial *trial, const void *problem) {
    matmul_call call = call_upload(trial, problem);
    blksp_matmul_plan *plan = call_plan(trial, &call);
    EXPECT_OK(trial, call_run_plan(&call, plan));
    const host_tensor *first = call_expect_result(trial, &call);
    if (trial->target->once)
        return;

    trial_note(trial, "the plan's result was right; this is the one-call form, repeating it");
    device_tensor_restore(trial, &call.c);
    EXPECT_OK(trial, call_run_directly(trial, &call));
    expect_bits(trial, &call.c, first);
}
