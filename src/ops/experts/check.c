// The rules of blksp_experts() and its backward.
#include "ops/experts/call.h"

#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/grouped/grouped.h"

static blksp_status check_options(const blksp_experts_options *options) {
    if ((unsigned)options->gating > BLKSP_INTERLEAVED)
        return BSP_INVALID("options.gating is %d, but must be a blksp_gating",
                           (int)options->gating);
    return bsp_matmul_check_options(options->tier, options->activation);
}

static blksp_status read_dense(const blksp_context *context, const blksp_tensor *tensor,
                               const char *name, unsigned flags, bsp_matrix *out) {
    BSP_TRY(bsp_matrix_from_tensor(context, tensor, name, flags, out));
    return bsp_require_dense(out);
}

static blksp_status read_tensors(const blksp_context *context, const blksp_experts_tensors *given,
                                 const blksp_tensor *y, bsp_experts_pass pass, bsp_matrix *out) {
    bool is_backward = pass != BSP_EXPERTS_FORWARD, is_input = pass == BSP_EXPERTS_INPUT_BACKWARD;
    unsigned result = is_backward ? BSP_INPUT : BSP_OUTPUT;
    const struct {
        const blksp_tensor *tensor;
        const char *name;
        bool is_optional;
        unsigned flags;
    } rows[BSP_EXPERTS_TENSORS] = {
        {given->x, "x", false, BSP_INPUT},
        {given->w_in, "w_in", false, BSP_INPUT},
        {given->w_out, "w_out", false, BSP_INPUT},
        {given->bias_in, "bias_in", true, BSP_INPUT},
        {given->bias_out, "bias_out", true, BSP_INPUT},
        {given->top_k_weights, "top_k_weights", false, BSP_INPUT},
        {given->preactivation, is_input ? "grad_preactivation" : "preactivation", !is_backward,
         result},
        {given->top_k_index, "top_k_index", false, BSP_INPUT},
        {y, is_backward ? "grad_y" : "y", is_input, result},
    };
    for (int i = 0; i < BSP_EXPERTS_TENSORS; i++)
        if (rows[i].tensor || !rows[i].is_optional)
            BSP_TRY(read_dense(context, rows[i].tensor, rows[i].name, rows[i].flags, &out[i]));
    return BLKSP_OK;
}

static blksp_status check_dtypes(const blksp_context *context, const bsp_matrix *tensors) {
    const bsp_matrix *x = &tensors[BSP_EXPERTS_X], *index = &tensors[BSP_EXPERTS_INDEX];
    BSP_TRY(bsp_require_floats(context, x));
    if (index->dtype != BLKSP_I32 && index->dtype != BLKSP_I64)
        return BSP_INVALID("top_k_index has dtype %s, but must be i32 or i64",
                           blksp_dtype_name(index->dtype));
    for (int i = 0; i < BSP_EXPERTS_TENSORS; i++)
        if (tensors[i].name && i != BSP_EXPERTS_INDEX && i != BSP_EXPERTS_WEIGHTS)
            BSP_TRY(bsp_require_same_dtype(&tensors[i], x));
    return bsp_matmul_check_result(x, &tensors[BSP_EXPERTS_WEIGHTS]);
}

static blksp_status check_shapes(bsp_experts_call *call) {
    const bsp_matrix *tensors = call->tensors;
    int64_t tokens = call->tokens = tensors[BSP_EXPERTS_X].rows;
    int64_t width = call->width = tensors[BSP_EXPERTS_X].columns;
    int64_t experts = call->experts = tensors[BSP_EXPERTS_W_OUT].batch;
    int64_t hidden = call->hidden = tensors[BSP_EXPERTS_W_OUT].columns;
    int64_t top = call->top = tensors[BSP_EXPERTS_INDEX].columns;
    int64_t parts = call->options.gating == BLKSP_UNGATED ? 1 : 2;
    BSP_TRY(bsp_check_group_count("w_out", experts));
    if (tokens * top > BLKSP_MAX_EXTENT)
        return BSP_UNSUPPORTED("the tokens make %" PRId64 " choices, but at most %" PRId64
                               " are possible",
                               tokens * top, BLKSP_MAX_EXTENT);
    const int64_t shapes[BSP_EXPERTS_TENSORS][3] = {{1, tokens, width},
                                                    {experts, parts * hidden, width},
                                                    {experts, width, hidden},
                                                    {1, experts, parts * hidden},
                                                    {1, experts, width},
                                                    {1, tokens, top},
                                                    {parts, tokens * top, hidden},
                                                    {1, tokens, top},
                                                    {1, tokens, width}};
    for (int i = 0; i < BSP_EXPERTS_TENSORS; i++) {
        const bsp_matrix *own = &tensors[i];
        const int64_t *shape = shapes[i];
        if (own->name &&
            (own->batch != shape[0] || own->rows != shape[1] || own->columns != shape[2]))
            return BSP_INVALID("%s has shape " BSP_EXTENTS ", but must be " BSP_EXTENTS ": %" PRId64
                               " tokens of %" PRId64 " features choose %" PRId64 " of %" PRId64
                               " %s experts with %" PRId64 " hidden values",
                               own->name, BSP_EXTENTS_VALUES(own), shape[0], shape[1], shape[2],
                               tokens, width, top, experts, parts > 1 ? "gated" : "ungated",
                               hidden);
    }
    return BLKSP_OK;
}

static blksp_status require_packed(const bsp_matrix *own) {
    if (own->bytes > 0 && ((own->columns > 1 && own->column_stride != 1) ||
                           (own->rows > 1 && own->row_stride != own->columns) ||
                           (own->batch > 1 && own->batch_stride != own->rows * own->columns)))
        return BSP_INVALID("%s must be packed and row-major", own->name);
    return BLKSP_OK;
}

static blksp_status require_apart(const bsp_matrix *output, const bsp_matrix *others, int count) {
    for (int i = 0; i < count; i++)
        if (&others[i] != output)
            BSP_TRY(bsp_require_disjoint(output, &others[i]));
    return BLKSP_OK;
}

static blksp_status read_gradient(const blksp_context *context, const blksp_tensor *tensor,
                                  bsp_experts_pass pass, int which, bsp_experts_call *call) {
    static const char *const names[BSP_EXPERTS_GRADIENTS] = {"gradients.x",
                                                             "gradients.w_in",
                                                             "gradients.w_out",
                                                             "gradients.bias_in",
                                                             "gradients.bias_out",
                                                             "gradients.top_k_weights",
                                                             "gradients.preactivation"};
    const char *name = pass == BSP_EXPERTS_BACKWARD ? names[which]
                       : which == BSP_EXPERTS_X     ? "grad_x"
                                                    : "grad_w_in";
    const bsp_matrix *operand = &call->tensors[which];
    bsp_matrix *out = &call->gradients[which];
    if (!operand->name)
        return BSP_INVALID("%s is given, but its tensor is NULL", name);
    BSP_TRY(read_dense(context, tensor, name, BSP_OUTPUT, out));
    BSP_TRY(bsp_require_same_shape(out, operand));
    BSP_TRY(which == BSP_EXPERTS_X || which >= BSP_EXPERTS_WEIGHTS
                ? bsp_require_same_dtype(out, operand)
                : bsp_matmul_check_result(operand, out));
    BSP_TRY(require_apart(out, call->tensors, BSP_EXPERTS_TENSORS));
    return require_apart(out, call->gradients, which);
}

static blksp_status read_gradients(const blksp_context *context, bsp_experts_pass pass,
                                   const blksp_experts_gradients *gradients,
                                   bsp_experts_call *call) {
    blksp_experts_gradients own;
    BSP_TRY(bsp_read_struct("gradients", gradients, &own, sizeof own));
    const blksp_tensor *given[BSP_EXPERTS_GRADIENTS] = {
        own.x,        own.w_in,          own.w_out,        own.bias_in,
        own.bias_out, own.top_k_weights, own.preactivation};
    for (int i = 0; i < BSP_EXPERTS_GRADIENTS; i++)
        if (given[i])
            BSP_TRY(read_gradient(context, given[i], pass, i, call));
    return require_packed(&call->gradients[BSP_EXPERTS_PREACTIVATION]);
}

blksp_status bsp_experts_check(const blksp_context *context, bsp_experts_pass pass,
                               const blksp_experts_tensors *tensors, const blksp_tensor *y,
                               const blksp_experts_gradients *gradients,
                               const blksp_experts_options *options, bsp_experts_call *out) {
    BSP_REQUIRE(context);
    BSP_REQUIRE(tensors);
    *out = (bsp_experts_call){0};
    blksp_experts_tensors given;
    BSP_TRY(bsp_read_struct("tensors", tensors, &given, sizeof given));
    BSP_TRY(bsp_read_struct("options", options, &out->options, sizeof out->options));
    BSP_TRY(check_options(&out->options));
    BSP_TRY(read_tensors(context, &given, y, pass, out->tensors));
    BSP_TRY(check_dtypes(context, out->tensors));
    BSP_TRY(check_shapes(out));
    const bsp_matrix *preactivation = &out->tensors[BSP_EXPERTS_PREACTIVATION];
    BSP_TRY(require_packed(preactivation));
    if (gradients)
        return read_gradients(context, pass, gradients, out);
    BSP_TRY(require_apart(preactivation, out->tensors, BSP_EXPERTS_TENSORS));
    return require_apart(&out->tensors[BSP_EXPERTS_Y], out->tensors, BSP_EXPERTS_TENSORS);
}
