// The insertion of kernels/attention/functions/functions.h.
#include "ops/attention/functions/functions.h"

static void define_accessors(int number, const bsp_array *tensor, bsp_text *out) {
    static const char *const parameters[] = {"", "d", "c, d", "b, c, d", "a, b, c, d"};
    static const char *const indices[] = {"0, 0, 0, 0", "0, 0, 0, d", "0, 0, c, d", "0, b, c, d",
                                          "a, b, c, d"};
    int rank = tensor->rank;
    bsp_text_format(out, "#define tensor%d(%s) READ_TENSOR(read_%s, %d, %d, %s)\n", number,
                    parameters[rank], blksp_dtype_name(tensor->matrix.dtype), number, rank,
                    indices[rank]);
    bsp_text_format(out, "#define add_gradient%d(amount%s%s) ADD_GRADIENT(amount, %d, %d, %s)\n",
                    number, rank ? ", " : "", parameters[rank], number, rank, indices[rank]);
}

// The compiler's messages then name the field, and count its own lines.
static void define_function(const char *head, const char *field, const char *body,
                            const char *ending, bsp_text *out) {
    if (body)
        bsp_text_format(out, "%s {\n#line 1 \"functions.%s\"\n%s\n%s}\n", head, field, body,
                        ending);
}

blksp_status bsp_attention_add_source(bsp_attention_call *call, bsp_text *text) {
    const blksp_attention_functions *functions = &call->functions;
    if (!functions->mask && !functions->score)
        return BLKSP_OK;
    for (int i = 0; i < BLKSP_MAX_FUNCTION_TENSORS; i++)
        if (call->given[BSP_FUNCTION_TENSOR + i])
            define_accessors(i, &call->arrays[BSP_FUNCTION_TENSOR + i], text);
    define_function("MASK_FUNCTION", "mask", functions->mask, "NO_RESULT(false)", text);
    define_function("SCORE_FUNCTION", "score", functions->score, "NO_RESULT(NOT_A_NUMBER)", text);
    if (call->is_backward && functions->score) {
        define_function("DERIVATIVE_FUNCTION", "derivative", functions->derivative,
                        "NO_RESULT(NOT_A_NUMBER)", text);
        define_function("GRADIENTS_FUNCTION", "gradients", functions->gradients, "", text);
    }
    call->source = text->data;
    return text->status;
}
