#include "ops/attention/call.h"

#include "base/error.h"
#include "base/host.h"
#include "ops/common/report.h"

#define TENSOR(field) \
    { #field, offsetof(blksp_attention_tensors, field) }
#define SELECTION(field) \
    { "selection." #field, offsetof(blksp_selection, field) }
#define GRADIENT(field) \
    { "gradients." #field, offsetof(blksp_attention_gradients, field) }

#define FUNCTION_TENSOR(n)                                                           \
    [BSP_FUNCTION_TENSOR + (n)] = {"functions.tensors[" #n "]",                      \
                                   offsetof(blksp_attention_functions, tensors[n])}, \
                           [BSP_GRAD_FUNCTION_TENSOR + (n)] = GRADIENT(tensors[n])

static const struct {
    const char *name;
    size_t offset;
} fields[BSP_ROLES] = {
    [BSP_Q] = TENSOR(q),
    [BSP_K] = TENSOR(k),
    [BSP_V] = TENSOR(v),
    [BSP_O] = TENSOR(o),
    [BSP_LSE] = TENSOR(lse),
    [BSP_MASK] = TENSOR(mask),
    [BSP_BIAS] = TENSOR(bias),
    [BSP_SINKS] = TENSOR(sinks),
    [BSP_QUERY_LENGTHS] = TENSOR(query_lengths),
    [BSP_KEY_LENGTHS] = TENSOR(key_lengths),
    [BSP_QUERY_DOCUMENTS] = TENSOR(query_documents),
    [BSP_KEY_DOCUMENTS] = TENSOR(key_documents),
    [BSP_EMBEDDINGS] = TENSOR(embeddings),
    [BSP_QUERY_RELATIONS] = TENSOR(query_relations),
    [BSP_KEY_RELATIONS] = TENSOR(key_relations),
    [BSP_QUERY_VALIDITY] = TENSOR(query_validity),
    [BSP_KEY_VALIDITY] = TENSOR(key_validity),
    [BSP_INDICES] = SELECTION(indices),
    [BSP_BLOCK_MASK] = SELECTION(mask),
    [BSP_COUNTS] = SELECTION(counts),
    [BSP_KEY_COUNTS] = SELECTION(key_counts),
    [BSP_PAGE_TABLE] = TENSOR(page_table),
    [BSP_GRAD_O] = GRADIENT(o),
    [BSP_GRAD_LSE] = GRADIENT(lse),
    [BSP_GRAD_Q] = GRADIENT(q),
    [BSP_GRAD_K] = GRADIENT(k),
    [BSP_GRAD_V] = GRADIENT(v),
    [BSP_GRAD_SINKS] = GRADIENT(sinks),
    [BSP_GRAD_EMBEDDINGS] = GRADIENT(embeddings),
    [BSP_GRAD_BIAS] = GRADIENT(bias),
    [BSP_FULL_BLOCKS] = TENSOR(full_blocks),
    FUNCTION_TENSOR(0),
    FUNCTION_TENSOR(1),
    FUNCTION_TENSOR(2),
    FUNCTION_TENSOR(3),
    FUNCTION_TENSOR(4),
    FUNCTION_TENSOR(5),
    FUNCTION_TENSOR(6),
    FUNCTION_TENSOR(7),
};

const char *bsp_role_name(bsp_role role) {
    return fields[role].name;
}

static bool is_required(bool is_backward, bsp_role role) {
    return role <= BSP_O || (is_backward && (role == BSP_LSE || role == BSP_GRAD_O));
}

static bool are_packed_gradients(const bsp_attention_call *call, bsp_role a, bsp_role b) {
    return bsp_min(a, b) >= BSP_GRAD_Q && bsp_max(a, b) <= BSP_GRAD_V &&
           bsp_are_interleaved(&call->arrays[a], &call->arrays[b]);
}

static blksp_status check_apart(const bsp_attention_call *call) {
    for (bsp_role output = 0; output < BSP_ROLES; output++) {
        if (!call->given[output] || !bsp_role_is_output(call->is_backward, output))
            continue;
        for (bsp_role other = 0; other < BSP_ROLES; other++)
            if (other != output && call->given[other] && !are_packed_gradients(call, output, other))
                BSP_TRY(bsp_require_disjoint(&call->arrays[output].matrix,
                                             &call->arrays[other].matrix));
    }
    return BLKSP_OK;
}

// The roles from `first` up to `end` are fields of `holder`.
static blksp_status read_roles(const blksp_context *context, const void *holder, bsp_role first,
                               bsp_role end, unsigned flags, bsp_attention_call *out) {
    for (bsp_role role = first; role < end; role++) {
        const blksp_tensor *tensor =
            *(const blksp_tensor *const *)((const char *)holder + fields[role].offset);
        unsigned access = bsp_role_is_output(out->is_backward, role) ? BSP_OUTPUT : BSP_INPUT;
        out->given[role] = tensor;
        if (tensor || is_required(out->is_backward, role))
            BSP_TRY(bsp_array_from_tensor(context, tensor, fields[role].name, flags | access,
                                          &out->arrays[role]));
    }
    return BLKSP_OK;
}

static blksp_status read_functions(const blksp_context *context,
                                   const blksp_attention_functions *functions, unsigned flags,
                                   bsp_attention_call *out) {
    BSP_TRY(bsp_read_struct("functions", functions, &out->functions, sizeof out->functions));
    return read_roles(context, &out->functions, BSP_FUNCTION_TENSOR, BSP_FULL_BLOCKS, flags, out);
}

blksp_status bsp_attention_read_functions(const blksp_context *context,
                                          const blksp_attention_functions *functions,
                                          bsp_attention_call *out) {
    *out = (bsp_attention_call){0};
    return read_functions(context, functions, 0, out);
}

blksp_status bsp_attention_read_tensors(const blksp_context *context,
                                        const blksp_attention_tensors *tensors,
                                        const blksp_attention_gradients *gradients, unsigned flags,
                                        bsp_attention_call *out) {
    BSP_REQUIRE(context);
    BSP_REQUIRE(tensors);
    blksp_attention_tensors own_tensors;
    blksp_attention_gradients own_gradients;
    blksp_selection selection;
    BSP_TRY(bsp_read_struct("tensors", tensors, &own_tensors, sizeof own_tensors));
    BSP_TRY(bsp_read_struct("gradients", gradients, &own_gradients, sizeof own_gradients));
    BSP_TRY(bsp_read_struct("selection", own_tensors.selection, &selection, sizeof selection));
    *out = (bsp_attention_call){.layout = own_tensors.layout,
                                .seed = own_tensors.seed,
                                .offset = own_tensors.offset,
                                .is_backward = gradients != NULL,
                                .has_selection = own_tensors.selection != NULL,
                                .query_block = selection.query_block,
                                .key_block = selection.key_block};
    BSP_TRY(read_roles(context, &own_tensors, BSP_Q, BSP_INDICES, flags, out));
    BSP_TRY(read_roles(context, &selection, BSP_INDICES, BSP_PAGE_TABLE, flags, out));
    BSP_TRY(read_roles(context, &own_tensors, BSP_PAGE_TABLE, BSP_FUNCTION_TENSOR, flags, out));
    BSP_TRY(read_functions(context, own_tensors.functions, flags, out));
    BSP_TRY(read_roles(context, &own_tensors, BSP_FULL_BLOCKS, BSP_GRAD_O, flags, out));
    BSP_TRY(read_roles(context, &own_gradients, BSP_GRAD_O, BSP_ROLES, flags, out));
    BSP_TRY(bsp_index_report_memory(context, own_tensors.report, &out->report));
    return check_apart(out);
}
