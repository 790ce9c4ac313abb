// The one-call product and its gradients.
#include "ops/matmul/matmul.h"

#include "base/error.h"
#include "plan/reuse.h"

blksp_status bsp_matmul_prepare(blksp_context *context, bsp_matmul_work *work) {
    size_t scratch_bytes = 0;
    for (int i = 0; i < work->count; i++) {
        bsp_call call;
        bsp_matmul_as_call(&work->calls[i], &call);
        BSP_TRY(bsp_plan_find(context, &call, &work->plans[i]));
        if (work->plans[i]->scratch_bytes > scratch_bytes)
            scratch_bytes = work->plans[i]->scratch_bytes;
    }
    return bsp_scratch_acquire(context, scratch_bytes, false, &work->scratch);
}

blksp_status bsp_matmul_finish(blksp_context *context, bsp_matmul_work *work, blksp_status status,
                               double alpha, double beta) {
    for (int i = 0; i < work->count && status == BLKSP_OK; i++) {
        work->calls[i].alpha = alpha;
        work->calls[i].beta = beta;
        bsp_call call;
        bsp_matmul_as_call(&work->calls[i], &call);
        status = bsp_plan_run(context, work->plans[i], &call, work->scratch.memory);
    }
    bsp_scratch_release(context, &work->scratch);
    return status;
}

blksp_status blksp_matmul(blksp_context *context, double alpha, const blksp_tensor *a,
                          const blksp_tensor *b, double beta, const blksp_tensor *c,
                          const blksp_matmul_options *options) {
    BSP_REQUIRE(context);
    bsp_matmul_work work;
    work.count = 1;
    BSP_TRY(bsp_matmul_read_call(context, a, b, c, options, 0, &work.calls[0]));
    BSP_TRY(bsp_matmul_check_factors(&work.calls[0].a, alpha, beta));
    BSP_TRY(bsp_matmul_prepare(context, &work));
    return bsp_matmul_finish(context, &work, BLKSP_OK, alpha, beta);
}

blksp_status bsp_matmul_read_gradient(const blksp_context *context, const blksp_tensor *tensor,
                                      const char *name, const bsp_matrix *operand,
                                      const bsp_matmul_call *forward, bsp_matrix *out) {
    BSP_TRY(bsp_matrix_from_tensor(context, tensor, name, BSP_OUTPUT, out));
    BSP_TRY(bsp_matmul_check_result(operand, out));
    if (out->batch != operand->batch || out->rows != operand->rows ||
        out->columns != operand->columns)
        return BSP_INVALID("%s has shape %lld x %lld x %lld, but must have that of %s, "
                           "%lld x %lld x %lld",
                           name, (long long)out->batch, (long long)out->rows,
                           (long long)out->columns, operand->name, (long long)operand->batch,
                           (long long)operand->rows, (long long)operand->columns);
    BSP_TRY(bsp_require_disjoint(out, &forward->a));
    BSP_TRY(bsp_require_disjoint(out, &forward->b));
    return bsp_require_disjoint(out, &forward->c);
}

// Completes `call` as left·right, or as the transpose of that if the operand is stored transposed.
static void set_factors(bsp_matmul_call *call, const bsp_matrix *left, bool transpose_left,
                        const bsp_matrix *right, bool transpose_right, bool stored_transposed) {
    call->a = stored_transposed ? *right : *left;
    call->b = stored_transposed ? *left : *right;
    call->options.transpose_a = stored_transposed ? !transpose_right : transpose_left;
    call->options.transpose_b = stored_transposed ? !transpose_left : transpose_right;
    call->options.sum_batches = call->c.batch == 1;
    call->is_gradient = true;
}

blksp_status bsp_matmul_read_gradients(const blksp_context *context, const bsp_matmul_call *forward,
                                       const blksp_tensor *grad_a, const char *grad_a_name,
                                       const blksp_tensor *grad_b, const char *grad_b_name,
                                       bsp_matmul_work *out) {
    bsp_matmul_problem problem;
    BSP_TRY(bsp_matmul_refuse_activation(forward->options.activation));
    BSP_TRY(bsp_matmul_describe(forward, &problem));
    bool transpose_a = forward->options.transpose_a, transpose_b = forward->options.transpose_b;
    *out = (bsp_matmul_work){.calls = {*forward, *forward}};
    if (grad_a) {
        bsp_matmul_call *call = &out->calls[out->count++];
        BSP_TRY(
            bsp_matmul_read_gradient(context, grad_a, grad_a_name, &forward->a, forward, &call->c));
        set_factors(call, &forward->c, false, &forward->b, !transpose_b, transpose_a);
    }
    if (grad_b) {
        bsp_matmul_call *call = &out->calls[out->count++];
        BSP_TRY(
            bsp_matmul_read_gradient(context, grad_b, grad_b_name, &forward->b, forward, &call->c));
        set_factors(call, &forward->a, !transpose_a, &forward->c, false, transpose_b);
    }
    return grad_a && grad_b ? bsp_require_disjoint(&out->calls[0].c, &out->calls[1].c) : BLKSP_OK;
}

blksp_status blksp_matmul_backward(blksp_context *context, double alpha, const blksp_tensor *a,
                                   const blksp_tensor *b, const blksp_tensor *grad_c, double beta,
                                   const blksp_tensor *grad_a, const blksp_tensor *grad_b,
                                   const blksp_matmul_options *options) {
    BSP_REQUIRE(context);
    bsp_matmul_call forward; // With the gradient of C in place of C.
    bsp_matmul_work work;
    BSP_TRY(bsp_matmul_read_inputs(context, a, b, options, 0, &forward));
    BSP_TRY(bsp_matrix_from_tensor(context, grad_c, "grad_c", BSP_INPUT, &forward.c));
    BSP_TRY(bsp_matmul_check_result(&forward.a, &forward.c));
    BSP_TRY(bsp_matmul_check_factors(&forward.a, alpha, beta));
    BSP_TRY(
        bsp_matmul_read_gradients(context, &forward, grad_a, "grad_a", grad_b, "grad_b", &work));
    BSP_TRY(bsp_matmul_prepare(context, &work));
    return bsp_matmul_finish(context, &work, BLKSP_OK, alpha, beta);
}
