// Causal and sliding-window layouts, over whole sequences or packed documents.
#include "base/host.h"
#include "layout/patterns/pattern.h"

static void add_window(bsp_pattern_row *row, const void *unused) {
    (void)unused;
    bsp_pattern_add_sequence(row, (bsp_span){0, row->shape.rows},
                             (bsp_span){0, row->shape.columns});
}

blksp_status blksp_layout_window(blksp_layout_shape shape, const blksp_pattern_options *options,
                                 blksp_layout **out) {
    blksp_pattern_options checked;
    BSP_TRY(bsp_pattern_check(shape, options, &checked, out));
    return bsp_pattern_build(shape, &checked, add_window, NULL, false, out);
}

blksp_status blksp_layout_causal(blksp_layout_shape shape, blksp_layout **out) {
    return blksp_layout_window(shape, &(blksp_pattern_options){.causal = true}, out);
}

typedef struct documents {
    int64_t count;
    const int32_t *query_starts, *key_starts;
} documents;

static void add_documents(bsp_pattern_row *row, const void *user) {
    const documents *all = user;
    const int32_t *queries = all->query_starts + row->batch * (all->count + 1);
    const int32_t *keys = all->key_starts + row->batch * (all->count + 1);
    for (int64_t d = bsp_lower_bound(queries + 1, 0, all->count, row->queries.first + 1);
         d < all->count && queries[d] < row->queries.end; d++)
        bsp_pattern_add_sequence(row, (bsp_span){queries[d], queries[d + 1]},
                                 (bsp_span){keys[d], keys[d + 1]});
}

static blksp_status check_starts(const char *name, const int32_t *starts, int64_t batches,
                                 int64_t count, const char *side, int64_t tokens) {
    for (int64_t first = 0; first < batches * (count + 1); first += count + 1) {
        int64_t last = first + count;
        if (starts[first] != 0)
            return BSP_INVALID("%s[%" PRId64 "] is %" PRId32
                               ", but the first document of a batch must start at 0",
                               name, first, starts[first]);
        for (int64_t i = first + 1; i <= last; i++)
            if (starts[i] < starts[i - 1])
                return BSP_INVALID("%s[%" PRId64 "] is %" PRId32 " after %" PRId32
                                   ", but the starts of a batch must not decrease",
                                   name, i, starts[i], starts[i - 1]);
        if (starts[last] > tokens)
            return BSP_INVALID("%s[%" PRId64 "] is %" PRId32
                               ", but the last document must end within the %" PRId64 " %s",
                               name, last, starts[last], tokens, side);
    }
    return BLKSP_OK;
}

blksp_status blksp_layout_documents(blksp_layout_shape shape, int64_t count,
                                    const int32_t *query_starts, const int32_t *key_starts,
                                    const blksp_pattern_options *options, blksp_layout **out) {
    blksp_pattern_options checked;
    BSP_TRY(bsp_pattern_check(shape, options, &checked, out));
    BSP_TRY(bsp_check_extent("count", count, 0));
    if (shape.batch > 0)
        BSP_REQUIRE(query_starts);
    documents all = {count, query_starts, key_starts ? key_starts : query_starts};
    BSP_TRY(check_starts("query_starts", query_starts, shape.batch, count, "queries", shape.rows));
    BSP_TRY(check_starts(key_starts ? "key_starts" : "query_starts", all.key_starts, shape.batch,
                         count, "keys", shape.columns));
    return bsp_pattern_build(shape, &checked, add_documents, &all, true, out);
}
