// The rules of paged keys and values.
#include "base/host.h"
#include "ops/attention/check/rules.h"

blksp_status bsp_check_pools(const bsp_attention_call *call) {
    if (!call->given[BSP_PAGE_TABLE])
        return BLKSP_OK;
    if (call->is_backward)
        return BSP_INVALID("page_table is given to a backward, but it serves the forward alone");
    BSP_TRY(require_dtype(call, BSP_PAGE_TABLE, ONE_OF(BLKSP_I32), "i32"));
    BSP_TRY(require_dense(call, BSP_PAGE_TABLE, 2, 2, "(sequences, pages of a sequence)"));
    BSP_TRY(require_dense(call, BSP_Q, 4, 4, "(batch, heads, tokens, features) with a page_table"));
    for (bsp_role role = BSP_K; role <= BSP_V; role++)
        BSP_TRY(require_dense(call, role, 4, 4, "(pages, heads, page size, features)"));
    const int64_t *pool = call->arrays[BSP_K].shape, *values = call->arrays[BSP_V].shape;
    BSP_TRY(require_extent("v", "pages", values[0], pool[0], "as k has"));
    BSP_TRY(require_extent("v", "heads", values[1], pool[1], "as k has"));
    BSP_TRY(require_extent("v", "tokens in a page", values[2], pool[2], "as k has"));
    if (!bsp_is_power_of_two(pool[2]))
        return BSP_INVALID("k has a page size of %" PRId64 ", but it must be a power of two",
                           pool[2]);
    const bsp_matrix *table = matrix_of(call, BSP_PAGE_TABLE);
    if (pool[0] == 0 && table->bytes > 0)
        return BSP_INVALID("k has no pages, but page_table has entries");
    if (table->columns * pool[2] > BLKSP_MAX_EXTENT)
        return BSP_INVALID("page_table has rows of %" PRId64 " pages of %" PRId64
                           " keys, but a sequence must have at most %" PRId64 " keys",
                           table->columns, pool[2], BLKSP_MAX_EXTENT);
    if (table->columns > 1 && table->column_stride != 1)
        return BSP_INVALID("page_table.strides[1] is %" PRId64 ", but must be 1",
                           table->column_stride);
    return BLKSP_OK;
}

static const char *unsupported_when_varlen(const bsp_attention_call *call) {
    static const bsp_role roles[] = {BSP_MASK,       BSP_BIAS,          BSP_EMBEDDINGS,
                                     BSP_KEY_COUNTS, BSP_KEY_DOCUMENTS, BSP_FULL_BLOCKS};
    for (size_t i = 0; i < BSP_COUNT(roles); i++)
        if (call->given[roles[i]])
            return bsp_role_name(roles[i]);
    if (call->functions.mask || call->functions.score)
        return "a function";
    return call->layout ? "layout" : call->options.dropout != 0 ? "dropout" : NULL;
}

blksp_status bsp_check_page_table(const bsp_attention_call *call) {
    if (!call->given[BSP_PAGE_TABLE])
        return BLKSP_OK;
    int64_t rows = matrix_of(call, BSP_PAGE_TABLE)->rows;
    if (!bsp_is_varlen(call))
        return require_extent("page_table", "rows", rows, call->batch, "one for each of q's batch");
    const char *unsupported = unsupported_when_varlen(call);
    if (unsupported)
        return BSP_INVALID("%s is given, but a call with page_table and query_documents takes none",
                           unsupported);
    const bsp_matrix *starts = matrix_of(call, BSP_QUERY_DOCUMENTS);
    const char *rule = "with a page_table and query_documents";
    BSP_TRY(require_extent("q", "sequences in its batch", call->batch, 1, rule));
    BSP_TRY(require_extent(starts->name, "rows", starts->rows, 1, rule));
    BSP_TRY(
        require_extent("page_table", "rows", rows, starts->columns - 1, "one for each document"));
    int64_t lengths = call->given[BSP_KEY_LENGTHS] ? bsp_length_count(call, BSP_KEY_LENGTHS) : 1;
    return lengths == 1
               ? BLKSP_OK
               : require_extent("key_lengths", "elements", lengths, rows, "one for each document");
}
