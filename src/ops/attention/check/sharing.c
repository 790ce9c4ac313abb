// Which slices share a matrix of the layout, the selection, the mask or the bias.
#include "base/error.h"
#include "ops/attention/check/rules.h"

static blksp_status read_both_axes(const bsp_attention_call *call, const char *name,
                                   bsp_sharing given, bsp_sharing *out) {
    if (given.batch != 1 && given.batch != call->batch)
        return BSP_INVALID("%s has a batch of %" PRId64 ", but it must be 1 or q's, %" PRId64, name,
                           given.batch, call->batch);
    if (given.heads != 1 && given.heads != call->key_heads && given.heads != call->heads)
        return BSP_INVALID("%s has %" PRId64 " heads, but must have 1, k's %" PRId64
                           " or q's %" PRId64,
                           name, given.heads, call->key_heads, call->heads);
    *out = given;
    return BLKSP_OK;
}

static blksp_status read_one_axis(const bsp_attention_call *call, const char *name, int64_t count,
                                  bsp_sharing *out) {
    bool per_batch = call->options.per_batch;
    int64_t shared = per_batch ? call->batch : call->heads;
    if (count == 1)
        *out = (bsp_sharing){1, 1};
    else if (count == call->slices)
        *out = (bsp_sharing){call->batch, call->heads};
    else if (count != shared)
        return BSP_INVALID("%s has a batch of %" PRId64 ", but it must be 1, the %s (%" PRId64
                           ") or the slices (%" PRId64 "), unless it has an axis for the heads",
                           name, count, per_batch ? "batch" : "heads", shared, call->slices);
    else if (per_batch)
        *out = (bsp_sharing){count, 1};
    else if (count != call->batch)
        *out = (bsp_sharing){1, count};
    else
        return BSP_INVALID(
            "%s has %" PRId64 " matrices, and q has as many sequences as heads. Say which is meant "
            "with the shape (%" PRId64 ", 1, queries, keys) for each sequence, or (1, %" PRId64
            ", queries, keys) for each head. For a layout, those are with_heads(1) and "
            "with_heads(%" PRId64 ")",
            name, count, count, count, count);
    return BLKSP_OK;
}

blksp_status bsp_layout_sharing(const bsp_attention_call *call, const char *name,
                                const blksp_layout *layout, bsp_sharing *out) {
    int64_t count = layout->info.shape.batch, heads = layout->info.heads;
    // A builder for sequences may be given one for each slice, and flat tensors have only slices.
    bool is_by_slice = count == call->slices && (heads == 1 || !call->has_head_axis);
    return heads == 0 || is_by_slice
               ? read_one_axis(call, name, count, out)
               : read_both_axes(call, name, (bsp_sharing){count / heads, heads}, out);
}

blksp_status bsp_tensor_sharing(const bsp_attention_call *call, bsp_role role, bsp_sharing *out) {
    const bsp_array *array = &call->arrays[role];
    const char *name = array->matrix.name;
    if (array->matrix.layout)
        return bsp_layout_sharing(call, name, array->matrix.layout, out);
    return call->given[role]->rank == 4
               ? read_both_axes(call, name, (bsp_sharing){array->shape[0], array->shape[1]}, out)
               : read_one_axis(call, name, array->matrix.batch, out);
}
