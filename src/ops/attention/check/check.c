// The rules that tie the options and the tensors of an attention call together.
#include "base/error.h"
#include "base/host.h"
#include "ops/attention/check/rules.h"

#include <float.h>
#include <math.h>

static blksp_status check_relative_bounds(bsp_attention_call *call) {
    const blksp_attention_options *options = &call->options;
    if (options->relative_terms < 0 || options->relative_terms > BLKSP_MAX_RELATIVE_TERMS)
        return BSP_INVALID("options.relative_terms is %d, but must be from 0 to %d",
                           options->relative_terms, BLKSP_MAX_RELATIVE_TERMS);
    for (int term = 0; term < options->relative_terms; term++) {
        int32_t lowest = options->relative_bounds[term].lowest;
        int32_t highest = options->relative_bounds[term].highest;
        if (lowest > highest)
            return BSP_INVALID("options.relative_bounds[%d] is from %d to %d, but the lowest must "
                               "not exceed the highest",
                               term, lowest, highest);
        call->widths += (int64_t)highest - lowest + 1;
    }
    return BLKSP_OK;
}

static blksp_status check_options(bsp_attention_call *call) {
    const blksp_attention_options *options = &call->options;
    if (options->has_scale && !(fabs(options->scale) <= FLT_MAX))
        return BSP_INVALID("options.scale is %g, but must be finite in f32", options->scale);
    if (options->window < 0)
        return BSP_INVALID("options.window is %" PRId64 ", but must not be negative",
                           options->window);
    if (options->sink_tokens < 0)
        return BSP_INVALID("options.sink_tokens is %" PRId64 ", but must not be negative",
                           options->sink_tokens);
    if (options->soft_cap != 0 && !(options->soft_cap >= FLT_MIN && options->soft_cap <= FLT_MAX))
        return BSP_INVALID("options.soft_cap is %g, but must be 0, or positive and finite in f32",
                           options->soft_cap);
    if (!(options->dropout >= 0 && options->dropout < 1))
        return BSP_INVALID("options.dropout is %g, but must be at least 0 and below 1",
                           options->dropout);
    if ((unsigned)options->tier >= BSP_TIER_COUNT)
        return BSP_INVALID("options.tier is %d, but must be a blksp_tier", (int)options->tier);
    return check_relative_bounds(call);
}

// For something that slices may share.
static blksp_status require_shareable(const bsp_attention_call *call, const char *name,
                                      int64_t count, bool per_batch) {
    int64_t shared = per_batch ? call->batch : call->heads;
    if (count == 1 || count == shared || count == call->slices)
        return BLKSP_OK;
    return BSP_INVALID("%s has a batch of %" PRId64 ", but it must be 1, the %s (%" PRId64
                       ") or the slices (%" PRId64 ")",
                       name, count, per_batch ? "batch" : "heads", shared, call->slices);
}

static blksp_status check_token_form(const bsp_attention_call *call, bsp_role role) {
    BSP_TRY(require_dtype_of(call, role, BSP_Q));
    return require_rank(call, role, 3, 4,
                        "(batch, heads, tokens, features) or (slices, tokens, features)");
}

// The heads of q or k, which `twin` has too.
static blksp_status count_heads(const bsp_attention_call *call, bsp_role role, bsp_role twin,
                                int64_t *out) {
    int64_t count = matrix_of(call, role)->batch;
    if (rank_of(call, role) == 4)
        *out = count;
    else if (call->batch == 0)
        *out = rank_of(call, twin) == 4 ? matrix_of(call, twin)->batch : 1;
    else if (count % call->batch == 0)
        *out = count / call->batch;
    else
        return BSP_INVALID("%s has %" PRId64 " slices, but must have a multiple of the batch, "
                           "%" PRId64,
                           bsp_role_name(role), count, call->batch);
    return BLKSP_OK;
}

static blksp_status find_extents(bsp_attention_call *call) {
    BSP_TRY(require_dtype(call, BSP_Q, FLOATS, "f16, bf16 or f32"));
    BSP_TRY(bsp_check_pools(call));
    call->batch = 1;
    // k and v may have a batch of 1, and so say least.
    static const bsp_role by_authority[] = {BSP_V, BSP_K, BSP_O, BSP_Q};
    for (size_t i = 0; i < BSP_COUNT(by_authority); i++) {
        bsp_role role = by_authority[i];
        BSP_TRY(check_token_form(call, role));
        if (rank_of(call, role) != 4)
            continue;
        call->has_head_axis = true;
        if (role != BSP_K || call->arrays[role].shape[0] != 1)
            call->batch = call->arrays[role].shape[0];
    }
    BSP_TRY(count_heads(call, BSP_Q, BSP_O, &call->heads));
    BSP_TRY(count_heads(call, BSP_K, BSP_V, &call->key_heads));
    if (call->heads != call->key_heads &&
        (call->key_heads == 0 || call->heads == 0 || call->heads % call->key_heads != 0))
        return BSP_INVALID("q has %" PRId64 " heads, but must have a multiple of k's %" PRId64,
                           call->heads, call->key_heads);
    call->slices = call->batch * call->heads;
    if (call->slices > BLKSP_MAX_EXTENT)
        return BSP_INVALID("q has %" PRId64 " slices, but must have at most %" PRId64, call->slices,
                           BLKSP_MAX_EXTENT);
    call->queries = matrix_of(call, BSP_Q)->rows;
    call->features = matrix_of(call, BSP_Q)->columns;
    call->keys = matrix_of(call, BSP_K)->rows;
    if (call->given[BSP_PAGE_TABLE])
        call->keys *= matrix_of(call, BSP_PAGE_TABLE)->columns;
    call->value_features = matrix_of(call, BSP_V)->columns;
    return BLKSP_OK;
}

// `outer` holds the batch and the heads, or 1 and the slices.
static blksp_status check_slices(const bsp_attention_call *call, const char *name, bool has_heads,
                                 const int64_t outer[2], bool of_keys) {
    int64_t heads = of_keys ? call->key_heads : call->heads;
    const char *rule = of_keys ? "as k has" : "as q has";
    if (!has_heads)
        return require_extent(name, "slices", outer[1], call->batch * heads, rule);
    if (outer[0] != call->batch)
        return BSP_INVALID("%s has a batch of %" PRId64 ", but must have the others', %" PRId64,
                           name, outer[0], call->batch);
    return require_extent(name, "heads", outer[1], heads, rule);
}

static blksp_status check_tokens(const bsp_attention_call *call, bsp_role role, bool of_keys,
                                 bool of_values) {
    if (!call->given[role])
        return BLKSP_OK;
    const bsp_matrix *matrix = matrix_of(call, role);
    BSP_TRY(check_token_form(call, role));
    if (of_keys && call->given[BSP_PAGE_TABLE])
        return require_extent(matrix->name, "features", matrix->columns,
                              of_values ? call->value_features : call->features, "as q has");
    bool is_shared = (role == BSP_K || role == BSP_V) && call->arrays[role].shape[0] == 1;
    const int64_t outer[] = {is_shared ? call->batch : call->arrays[role].shape[0], matrix->batch};
    BSP_TRY(check_slices(call, matrix->name, rank_of(call, role) == 4, outer, of_keys));
    BSP_TRY(require_extent(matrix->name, "tokens", matrix->rows,
                           of_keys ? call->keys : call->queries,
                           of_keys ? "as k has" : "as q has"));
    return require_extent(matrix->name, "features", matrix->columns,
                          of_values ? call->value_features : call->features,
                          of_values ? "as v has" : "as q has");
}

static blksp_status check_lse(const bsp_attention_call *call, bsp_role role) {
    if (!call->given[role])
        return BLKSP_OK;
    const int64_t *shape = call->arrays[role].shape;
    BSP_TRY(require_dtype(call, role, ONE_OF(BLKSP_F32), "f32"));
    BSP_TRY(require_dense(call, role, 2, 3, "(batch, heads, queries) or (slices, queries)"));
    BSP_TRY(check_slices(call, bsp_role_name(role), rank_of(call, role) == 3, shape + 1, false));
    return require_extent(bsp_role_name(role), "queries", shape[3], call->queries, "as q has");
}

static blksp_status check_pair_extents(const bsp_attention_call *call, const char *name,
                                       int64_t rows, int64_t columns) {
    BSP_TRY(require_extent(name, "rows", rows, call->queries, "one for each query"));
    return require_extent(name, "columns", columns, call->keys, "one for each key");
}

static blksp_status check_pair_layout(bsp_attention_call *call, const char *name,
                                      const blksp_layout *layout) {
    blksp_layout_shape shape = layout->info.shape;
    BSP_TRY(bsp_require_standard_block(name, shape.block));
    BSP_TRY(check_pair_extents(call, name, shape.rows, shape.columns));
    if (call->block && shape.block != call->block)
        return BSP_INVALID("%s has blocks of %d, but must have the %s, of %d", name, shape.block,
                           call->layout ? "layout's" : "same as the mask and bias", call->block);
    call->block = shape.block;
    return BLKSP_OK;
}

static blksp_status check_pair_tensor(bsp_attention_call *call, bsp_role role) {
    const bsp_matrix *matrix = matrix_of(call, role);
    if (matrix->layout)
        return check_pair_layout(call, matrix->name, matrix->layout);
    BSP_TRY(
        require_rank(call, role, 2, 4, "(batch, heads, queries, keys), or lack the first axes"));
    bool broadcasts = role != BSP_GRAD_BIAS;
    return check_pair_extents(call, matrix->name,
                              broadcasts && matrix->rows == 1 ? call->queries : matrix->rows,
                              broadcasts && matrix->columns == 1 ? call->keys : matrix->columns);
}

static blksp_status check_pair_input(bsp_attention_call *call, bsp_role role, bsp_sharing *out) {
    if (!call->given[role])
        return BLKSP_OK;
    BSP_TRY(check_pair_tensor(call, role));
    return bsp_tensor_sharing(call, role, out);
}

static blksp_status check_mask_and_bias(bsp_attention_call *call) {
    if (call->layout) {
        BSP_TRY(bsp_layout_sharing(call, "layout", call->layout, &call->sharing.layout));
        BSP_TRY(check_pair_layout(call, "layout", call->layout));
    }
    BSP_TRY(require_dtype(call, BSP_MASK, ONE_OF(BLKSP_BOOL), "bool"));
    if (call->options.mask_allows && matrix_of(call, BSP_MASK)->layout)
        return BSP_INVALID("mask is compressed, but must be dense with options.mask_allows");
    BSP_TRY(require_dtype(call, BSP_BIAS, FLOATS, "f16, bf16 or f32"));
    BSP_TRY(require_beside(call, BSP_GRAD_BIAS, BSP_BIAS));
    BSP_TRY(require_dtype_of(call, BSP_GRAD_BIAS, BSP_BIAS));
    BSP_TRY(check_pair_input(call, BSP_MASK, &call->sharing.mask));
    BSP_TRY(check_pair_input(call, BSP_BIAS, &call->sharing.bias));
    if (!call->given[BSP_GRAD_BIAS])
        return BLKSP_OK;
    const bsp_array *gradient = &call->arrays[BSP_GRAD_BIAS];
    const int64_t outer[] = {gradient->shape[0], gradient->matrix.batch};
    BSP_TRY(check_pair_tensor(call, BSP_GRAD_BIAS));
    return check_slices(call, gradient->matrix.name, rank_of(call, BSP_GRAD_BIAS) == 4, outer,
                        false);
}

static blksp_status check_sinks(const bsp_attention_call *call) {
    BSP_TRY(require_beside(call, BSP_GRAD_SINKS, BSP_SINKS));
    if (!call->given[BSP_SINKS])
        return BLKSP_OK;
    BSP_TRY(require_dtype(call, BSP_SINKS, ONE_OF(BLKSP_F32), "f32"));
    BSP_TRY(require_dense(call, BSP_SINKS, 1, 1, "(heads) or (slices)"));
    int64_t count = matrix_of(call, BSP_SINKS)->columns;
    if (count != call->slices)
        BSP_TRY(require_extent("sinks", "elements", count, call->heads,
                               "one for each head, or else one for each slice"));
    if (!call->given[BSP_GRAD_SINKS])
        return BLKSP_OK;
    BSP_TRY(require_dtype_of(call, BSP_GRAD_SINKS, BSP_SINKS));
    BSP_TRY(require_dense(call, BSP_GRAD_SINKS, 1, 1, "that of sinks"));
    return require_extent(bsp_role_name(BSP_GRAD_SINKS), "elements",
                          matrix_of(call, BSP_GRAD_SINKS)->columns, count, "as sinks has");
}

static blksp_status check_lengths(const bsp_attention_call *call, bsp_role role) {
    if (!call->given[role])
        return BLKSP_OK;
    bool is_by_document = role == BSP_KEY_LENGTHS && bsp_is_varlen(call);
    if (call->given[BSP_QUERY_DOCUMENTS] && !is_by_document)
        return BSP_INVALID("%s and query_documents are both given, but a call takes lengths or "
                           "documents, not both",
                           bsp_role_name(role));
    BSP_TRY(require_dtype(call, role, ONE_OF(BLKSP_I32), "i32"));
    BSP_TRY(require_dense(call, role, 1, 2, "(1, batch or slices), or that by 2"));
    if (bsp_has_first_tokens(call, role))
        BSP_TRY(bsp_require_token_ranges(&call->arrays[role]));
    return is_by_document
               ? BLKSP_OK
               : require_shareable(call, bsp_role_name(role), bsp_length_count(call, role), true);
}

static blksp_status check_documents(const bsp_attention_call *call, bsp_role role) {
    if (!call->given[role])
        return BLKSP_OK;
    const bsp_matrix *matrix = matrix_of(call, role);
    BSP_TRY(require_beside(call, role, BSP_QUERY_DOCUMENTS));
    BSP_TRY(require_dtype(call, role, ONE_OF(BLKSP_I32), "i32"));
    BSP_TRY(require_dense(call, role, 2, 2, "(1, batch or slices, documents + 1)"));
    BSP_TRY(require_shareable(call, matrix->name, matrix->rows, true));
    if (matrix->columns < 2)
        return BSP_INVALID("%s has %" PRId64 " columns, but must have at least 2: a start and an "
                           "end",
                           matrix->name, matrix->columns);
    if (matrix->column_stride != 1)
        return BSP_INVALID("%s.strides[1] is %" PRId64 ", but must be 1", matrix->name,
                           matrix->column_stride);
    return require_extent(matrix->name, "columns", matrix->columns,
                          matrix_of(call, BSP_QUERY_DOCUMENTS)->columns, "as query_documents has");
}

static blksp_status check_embeddings(const bsp_attention_call *call, bsp_role role) {
    if (!call->given[role])
        return BLKSP_OK;
    const bsp_matrix *matrix = matrix_of(call, role);
    BSP_TRY(require_dtype_of(call, role, BSP_Q));
    BSP_TRY(require_dense(call, role, 2, 3, "(1, heads or slices, widths, features)"));
    BSP_TRY(require_shareable(call, matrix->name, matrix->batch, false));
    BSP_TRY(require_extent(matrix->name, "matrices", matrix->batch,
                           matrix_of(call, BSP_EMBEDDINGS)->batch, "as embeddings has"));
    BSP_TRY(require_extent(matrix->name, "rows", matrix->rows, call->widths,
                           "the widths of options.relative_bounds together"));
    return require_extent(matrix->name, "features", matrix->columns, call->features, "as q has");
}

static blksp_status check_relations(const bsp_attention_call *call, bsp_role role) {
    if (!call->given[role])
        return BLKSP_OK;
    const bsp_matrix *matrix = matrix_of(call, role);
    bool of_keys = role == BSP_KEY_RELATIONS || role == BSP_KEY_VALIDITY;
    BSP_TRY(role >= BSP_QUERY_VALIDITY
                ? require_dtype(call, role, ONE_OF(BLKSP_BOOL), "bool")
                : require_dtype(call, role, ONE_OF(BLKSP_I32) | ONE_OF(BLKSP_I64), "i32 or i64"));
    BSP_TRY(require_dense(call, role, 3, 3, "(terms, slices, tokens)"));
    BSP_TRY(require_extent(matrix->name, "terms", matrix->batch, call->options.relative_terms,
                           "as options.relative_terms says"));
    BSP_TRY(require_extent(matrix->name, "slices", matrix->rows, call->slices, "as q has"));
    return require_extent(matrix->name, "tokens", matrix->columns,
                          of_keys ? call->keys : call->queries, of_keys ? "as k has" : "as q has");
}

static blksp_status check_relative_terms(const bsp_attention_call *call) {
    int terms = call->options.relative_terms;
    for (bsp_role role = BSP_EMBEDDINGS; role <= BSP_KEY_VALIDITY; role++) {
        if (terms == 0 && call->given[role])
            return BSP_INVALID("%s is given, but options.relative_terms is 0", bsp_role_name(role));
        if (terms > 0 && role < BSP_QUERY_VALIDITY && !call->given[role])
            return BSP_INVALID("%s is NULL, but options.relative_terms is %d", bsp_role_name(role),
                               terms);
    }
    BSP_TRY(require_beside(call, BSP_QUERY_VALIDITY, BSP_KEY_VALIDITY));
    BSP_TRY(require_beside(call, BSP_KEY_VALIDITY, BSP_QUERY_VALIDITY));
    BSP_TRY(require_beside(call, BSP_GRAD_EMBEDDINGS, BSP_EMBEDDINGS));
    for (bsp_role role = BSP_QUERY_RELATIONS; role <= BSP_KEY_VALIDITY; role++)
        BSP_TRY(check_relations(call, role));
    BSP_TRY(check_embeddings(call, BSP_EMBEDDINGS));
    return check_embeddings(call, BSP_GRAD_EMBEDDINGS);
}

blksp_status bsp_attention_check(const blksp_attention_options *options, bsp_attention_call *call) {
    static const struct {
        bsp_role role;
        bool of_keys, of_values;
    } token_tensors[] = {
        {BSP_Q, false, false},     {BSP_K, true, false},      {BSP_V, true, true},
        {BSP_O, false, true},      {BSP_GRAD_O, false, true}, {BSP_GRAD_Q, false, false},
        {BSP_GRAD_K, true, false}, {BSP_GRAD_V, true, true},
    };
    BSP_TRY(bsp_read_struct("options", options, &call->options, sizeof call->options));
    BSP_TRY(check_options(call));
    BSP_TRY(find_extents(call));
    for (size_t i = 0; i < BSP_COUNT(token_tensors); i++)
        BSP_TRY(check_tokens(call, token_tensors[i].role, token_tensors[i].of_keys,
                             token_tensors[i].of_values));
    BSP_TRY(check_lse(call, BSP_LSE));
    BSP_TRY(check_lse(call, BSP_GRAD_LSE));
    BSP_TRY(check_mask_and_bias(call));
    BSP_TRY(check_sinks(call));
    BSP_TRY(check_lengths(call, BSP_QUERY_LENGTHS));
    BSP_TRY(check_lengths(call, BSP_KEY_LENGTHS));
    BSP_TRY(check_documents(call, BSP_QUERY_DOCUMENTS));
    BSP_TRY(check_documents(call, BSP_KEY_DOCUMENTS));
    BSP_TRY(check_relative_terms(call));
    BSP_TRY(bsp_check_page_table(call));
    BSP_TRY(bsp_check_selection(call));
    BSP_TRY(bsp_check_functions(call));
    return bsp_check_full_blocks(call);
}
