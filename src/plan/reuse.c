#include "plan/reuse.h"

#include "base/error.h"
#include "base/host.h"

#include <stdlib.h>
#include <string.h>

static bsp_signature signature_of(const bsp_call *call, int index) {
    const bsp_matrix *matrix = call->operands[index];
    bsp_signature signature = {
        .operand = (int16_t)index,
        .dtype = (int16_t)matrix->dtype,
        .aligned = (int16_t)(matrix->alignment == 16),
        .block = matrix->layout ? matrix->layout->info.shape.block : 0,
        .shape = {1, matrix->batch, matrix->rows, matrix->columns},
        .strides = {0, matrix->batch_stride, matrix->row_stride, matrix->column_stride},
    };
    if (call->arrays && !matrix->layout) {
        signature.rank = (int16_t)call->arrays[index].rank;
        signature.shape[0] = call->arrays[index].shape[0];
        signature.strides[0] = call->arrays[index].strides[0];
    }
    return signature;
}

static blksp_status build(blksp_context *context, const void *call, void **out, size_t *bytes) {
    bsp_plan *plan;
    BSP_TRY(bsp_plan_create(context, call, &plan));
    *out = plan;
    *bytes = plan->table_bytes;
    return BLKSP_OK;
}

static void destroy(void *plan) {
    bsp_plan_destroy(plan);
}

// It has no padding, and ends after the last signature.
typedef struct plan_key {
    const bsp_operation *operation;
    int64_t tier;
    // The options, and then a signature for each operand that is given.
    unsigned char
        rest[sizeof(int64_t[BSP_OPTION_WORDS]) + sizeof(bsp_signature[BSP_MOST_OPERANDS])];
} plan_key;

blksp_status bsp_plan_find(blksp_context *context, const bsp_call *call, const bsp_plan **out) {
    plan_key key;
    key.operation = call->operation;
    key.tier = call->tier;
    size_t used = (size_t)call->operation->option_words * sizeof call->options[0];
    memcpy(key.rest, call->options, used);
    for (int i = 0; i < call->operation->operand_count; i++) {
        if (!call->operands[i])
            continue;
        const bsp_signature signature = signature_of(call, i);
        memcpy(key.rest + used, &signature, sizeof signature);
        used += sizeof signature;
    }
    bsp_plan_recipe recipe = {
        .build = build,
        .destroy = destroy,
        .user = call,
        .key = &key,
        .key_bytes = offsetof(plan_key, rest) + used,
        .text = call->tile,
        .source = call->source,
    };
    memcpy(recipe.layouts, call->patterns, sizeof recipe.layouts);
    void *plan = NULL;
    BSP_TRY(bsp_plan_cache_get(context, &recipe, &plan));
    *out = plan;
    return BLKSP_OK;
}

static blksp_status hold(blksp_context *context, const bsp_call *call, bsp_held_plan *out) {
    out->context = bsp_context_retain(context);
    for (int i = 0; i < BSP_PLAN_LAYOUTS; i++)
        out->patterns[i] = blksp_layout_retain((blksp_layout *)call->patterns[i]);
    for (int i = 0; i < call->operation->operand_count; i++) {
        const bsp_matrix *operand = call->operands[i];
        if (operand)
            out->operands[i] = (struct bsp_held_operand){
                operand->name, blksp_layout_retain((blksp_layout *)operand->layout),
                signature_of(call, i)};
    }
    BSP_TRY(bsp_plan_create(context, call, &out->plan));
    return bsp_scratch_acquire(context, out->plan->scratch_bytes, true, &out->scratch);
}

blksp_status bsp_held_plan_create(blksp_context *context, const bsp_call *call, size_t bytes,
                                  bsp_held_plan **out) {
    *out = bsp_allocate(1, bytes);
    blksp_status status = *out ? hold(context, call, *out) : BLKSP_ERROR_HOST_MEMORY;
    if (status != BLKSP_OK)
        bsp_held_plan_destroy(*out);
    return status;
}

void bsp_held_plan_destroy(bsp_held_plan *held) {
    if (!held)
        return;
    bsp_scratch_release(held->context, &held->scratch);
    bsp_plan_destroy(held->plan);
    for (int i = 0; i < BSP_MOST_OPERANDS; i++)
        blksp_layout_release(held->operands[i].layout);
    for (int i = 0; i < BSP_PLAN_LAYOUTS; i++)
        blksp_layout_release(held->patterns[i]);
    blksp_context_release(held->context);
    free(held);
}

static const char *find_difference(const bsp_held_plan *held, const bsp_call *call, int index) {
    const bsp_signature given = signature_of(call, index);
    const bsp_signature *planned = &held->operands[index].signature;
    if (given.dtype != planned->dtype)
        return "dtype";
    if (given.block != planned->block)
        return "layout";
    if (given.rank != planned->rank || memcmp(given.shape, planned->shape, sizeof given.shape) != 0)
        return "shape";
    if (!bsp_layout_equal(call->operands[index]->layout, held->operands[index].layout))
        return "layout";
    if (memcmp(given.strides, planned->strides, sizeof given.strides) != 0)
        return "strides";
    return planned->aligned && !given.aligned ? "alignment, which was 16 bytes" : NULL;
}

blksp_status bsp_held_plan_check(const bsp_held_plan *held, const bsp_call *call) {
    for (int i = 0; i < call->operation->operand_count; i++) {
        const bsp_matrix *given = call->operands[i];
        const char *planned = held->operands[i].name;
        if (given && !planned)
            return BSP_INVALID("%s is given, but the plan was made without it", given->name);
        if (planned && !given)
            return BSP_INVALID("%s is NULL, but the plan was made with it", planned);
        const char *difference = given ? find_difference(held, call, i) : NULL;
        if (difference)
            return BSP_INVALID("%s differs from the planned tensor in its %s", planned, difference);
    }
    return BLKSP_OK;
}
