// The rules of the mask and score functions, and of the blocks that skip the masks.
#include "base/host.h"
#include "ops/attention/check/rules.h"

#include <string.h>

static blksp_status check_gradient(const bsp_attention_call *call, bsp_role role, bsp_role of) {
    if (!call->given[role])
        return BLKSP_OK;
    const char *name = bsp_role_name(role);
    BSP_TRY(require_beside(call, role, of));
    BSP_TRY(require_dtype(call, of, FLOATS, "f16, bf16 or f32 to have a gradient"));
    BSP_TRY(require_dtype(call, role, FLOATS, "f16, bf16 or f32"));
    BSP_TRY(bsp_require_dense(matrix_of(call, role)));
    const bsp_array *gradient = &call->arrays[role], *tensor = &call->arrays[of];
    if (gradient->rank != tensor->rank ||
        memcmp(gradient->shape, tensor->shape, sizeof tensor->shape) != 0)
        return BSP_INVALID("%s differs in its shape from %s", name, bsp_role_name(of));
    if (!call->functions.score || !call->functions.gradients)
        return BSP_INVALID("%s is given, but functions.%s is NULL", name,
                           call->functions.score ? "gradients" : "score");
    if (call->options.deterministic)
        return BSP_UNSUPPORTED("%s is summed in no fixed order, so the backward cannot be "
                               "deterministic",
                               name);
    return BLKSP_OK;
}

// An expression is the likely slip, and not every compiler would refuse it.
static blksp_status require_return(const char *field, const char *body) {
    if (body && !strstr(body, "return"))
        return BSP_INVALID("functions.%s has no return statement, but must be a function's body",
                           field);
    return BLKSP_OK;
}

blksp_status bsp_check_functions(const bsp_attention_call *call) {
    BSP_TRY(require_return("mask", call->functions.mask));
    BSP_TRY(require_return("score", call->functions.score));
    BSP_TRY(require_return("derivative", call->functions.derivative));
    if (call->is_backward && call->functions.score && !call->functions.derivative)
        return BSP_INVALID("functions.derivative is NULL, but a backward needs it for "
                           "functions.score");
    for (int i = 0; i < BLKSP_MAX_FUNCTION_TENSORS; i++) {
        bsp_role role = BSP_FUNCTION_TENSOR + i;
        BSP_TRY(bsp_require_dense(matrix_of(call, role)));
        BSP_TRY(require_dtype(call, role, ~ONE_OF(BLKSP_F64), "of any other dtype"));
        BSP_TRY(check_gradient(call, BSP_GRAD_FUNCTION_TENSOR + i, role));
    }
    return BLKSP_OK;
}

blksp_status bsp_check_full_blocks(const bsp_attention_call *call) {
    if (!call->given[BSP_FULL_BLOCKS])
        return BLKSP_OK;
    if (!call->layout && !call->has_selection)
        return BSP_INVALID("full_blocks is given, but there is neither a layout nor a selection");
    BSP_TRY(require_dtype(call, BSP_FULL_BLOCKS, ONE_OF(BLKSP_BOOL), "bool"));
    BSP_TRY(require_dense(call, BSP_FULL_BLOCKS, 4, 4, "(batch, heads, query blocks, key blocks)"));
    const bsp_matrix *given = matrix_of(call, BSP_FULL_BLOCKS);
    int64_t rows = bsp_ceil_div(call->queries, call->layout ? call->block : call->query_block);
    int64_t columns = bsp_ceil_div(call->keys, call->layout ? call->block : call->key_block);
    BSP_TRY(require_extent(given->name, "rows", given->rows, rows, "one for each query block"));
    BSP_TRY(
        require_extent(given->name, "columns", given->columns, columns, "one for each key block"));
    bsp_sharing sharing;
    return bsp_tensor_sharing(call, BSP_FULL_BLOCKS, &sharing);
}
