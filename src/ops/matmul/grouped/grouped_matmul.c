// blksp_grouped_matmul() and its gradients.
#include "blksp/experts.h"

#include "base/error.h"
#include "base/host.h"
#include "ops/common/checks.h"
#include "ops/common/report.h"
#include "ops/matmul/grouped/grouped.h"
#include "ops/matmul/matmul.h"

static blksp_status check_shapes(const bsp_matmul_call *call) {
    const bsp_matrix *a = &call->a, *b = &call->b, *c = &call->c;
    if (a->batch != 1)
        return BSP_INVALID("a has batch %" PRId64 ", but must be one matrix", a->batch);
    if (a->columns != b->rows)
        return BSP_INVALID("a has %" PRId64 " columns and op(b) has %" PRId64
                           " rows, but the inner extents must agree",
                           a->columns, b->rows);
    if (c->batch != 1 || c->rows != a->rows || c->columns != b->columns)
        return BSP_INVALID("%s has shape " BSP_EXTENTS ", but a and b give " BSP_EXTENTS, c->name,
                           BSP_EXTENTS_VALUES(c), INT64_C(1), a->rows, b->columns);
    return bsp_check_group_count(b->name, b->batch);
}

static blksp_status read_ends(const blksp_context *context, const blksp_tensor *ends,
                              int64_t groups, bsp_matrix *out) {
    BSP_TRY(bsp_vectors_from_tensor(context, ends, "ends", BSP_INPUT, 1, groups,
                                    "an end for each matrix of b", out));
    if (out->dtype != BLKSP_I32)
        return BSP_INVALID("ends has dtype %s, but must be i32", blksp_dtype_name(out->dtype));
    return BLKSP_OK;
}

// `c` is the result or its gradient.
static blksp_status read_call(const blksp_context *context, const blksp_tensor *a,
                              const blksp_tensor *b, const blksp_tensor *ends,
                              const blksp_tensor *c, const char *name, unsigned flags,
                              const blksp_grouped_options *chosen, bsp_matmul_call *out) {
    BSP_REQUIRE(context);
    const blksp_matmul_options options = {
        .allow_tf32 = chosen->allow_tf32, .tier = chosen->tier, .tile = chosen->tile};
    BSP_TRY(bsp_matmul_read_inputs(context, a, b, &options, 0, out));
    BSP_TRY(bsp_matrix_from_tensor(context, c, name, flags, &out->c));
    BSP_TRY(bsp_matmul_check_result(&out->a, &out->c));
    BSP_TRY(bsp_require_dense(&out->a));
    BSP_TRY(bsp_require_dense(&out->b));
    BSP_TRY(bsp_require_dense(&out->c));
    if (chosen->transpose_b)
        out->b = bsp_transposed(out->b);
    BSP_TRY(check_shapes(out));
    out->grouping = (bsp_grouping){GROUPED_ROWS, .has_rest = true};
    BSP_TRY(read_ends(context, ends, out->b.batch, &out->grouping.ends));
    return bsp_index_report_memory(context, chosen->report, &out->grouping.report);
}

static blksp_status run(blksp_context *context, bsp_matmul_work *work, double beta) {
    for (int i = 0; i < work->count; i++)
        BSP_TRY(bsp_require_disjoint(&work->calls[i].c, &work->calls[i].grouping.ends));
    BSP_TRY(bsp_matmul_prepare(context, work));
    return bsp_matmul_finish(context, work, BLKSP_OK, 1, beta);
}

blksp_status blksp_grouped_matmul(blksp_context *context, const blksp_tensor *a,
                                  const blksp_tensor *b, const blksp_tensor *ends,
                                  const blksp_tensor *c, const blksp_grouped_options *options) {
    blksp_grouped_options chosen;
    BSP_TRY(bsp_read_struct("options", options, &chosen, sizeof chosen));
    bsp_matmul_work work = {.count = 1};
    bsp_matmul_call *call = &work.calls[0];
    BSP_TRY(read_call(context, a, b, ends, c, "c", BSP_OUTPUT, &chosen, call));
    BSP_TRY(bsp_require_disjoint(&call->c, &call->a));
    BSP_TRY(bsp_require_disjoint(&call->c, &call->b));
    return run(context, &work, 0);
}

// Starts the product that gives the gradient of `operand`.
static blksp_status add_gradient(const blksp_context *context, const bsp_matmul_call *forward,
                                 const blksp_tensor *tensor, const char *name,
                                 const bsp_matrix *operand, bsp_matmul_work *work) {
    bsp_matmul_call *call = &work->calls[work->count++];
    *call = *forward;
    call->is_gradient = true;
    BSP_TRY(bsp_matmul_read_gradient(context, tensor, name, operand, forward, &call->c));
    BSP_TRY(bsp_require_dense(&call->c));
    return work->count > 1 ? bsp_require_disjoint(&work->calls[0].c, &call->c) : BLKSP_OK;
}

blksp_status blksp_grouped_matmul_backward(blksp_context *context, const blksp_tensor *a,
                                           const blksp_tensor *b, const blksp_tensor *ends,
                                           const blksp_tensor *grad_c, double beta,
                                           const blksp_tensor *grad_a, const blksp_tensor *grad_b,
                                           const blksp_grouped_options *options) {
    blksp_grouped_options chosen;
    BSP_TRY(bsp_read_struct("options", options, &chosen, sizeof chosen));
    bsp_matmul_call forward; // With the gradient of C in place of C.
    BSP_TRY(read_call(context, a, b, ends, grad_c, "grad_c", BSP_INPUT, &chosen, &forward));
    BSP_TRY(bsp_matmul_check_factors(&forward.a, 1, beta));
    bsp_matmul_work work = {0};
    if (grad_a) {
        BSP_TRY(add_gradient(context, &forward, grad_a, "grad_a", &forward.a, &work));
        work.calls[0].a = forward.c;
        work.calls[0].b = bsp_transposed(forward.b);
    }
    if (grad_b) {
        const bsp_matrix stored = chosen.transpose_b ? bsp_transposed(forward.b) : forward.b;
        BSP_TRY(add_gradient(context, &forward, grad_b, "grad_b", &stored, &work));
        bsp_matmul_call *call = &work.calls[work.count - 1];
        call->a = bsp_transposed(chosen.transpose_b ? forward.c : forward.a);
        call->b = chosen.transpose_b ? forward.a : forward.c;
        call->grouping.axis = GROUPED_DEPTH;
        call->grouping.has_rest = false;
    }
    return run(context, &work, beta);
}
