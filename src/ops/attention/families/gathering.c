// When a pass gathers the queries of each key block: see kernels/attention/selection/pieces.h.
#include "base/host.h"
#include "ops/attention/families/families.h"

enum {
    LARGEST_BLOCK = 256,
    // Gathering pays from so many queries for a key block, if it has so many keys for each head
    // that could otherwise share their loads.
    LEAST_QUERIES = 32,
    LEAST_KEYS = 4,
};

static bool is_by_token(const bsp_query *query) {
    const bsp_attention_problem *problem = query->problem;
    return query->pass != PASS_GRAD_KV && problem->passes[query->pass].own_shift == 0;
}

static bool can_gather(const bsp_query *query) {
    const bsp_attention_problem *problem = query->problem;
    const attention_arguments *shape = &problem->unpacked;
    double bytes = (double)shape->queries * problem->selection_width *
                   (double)bsp_partial_row_bytes(shape, query->pass);
    return is_by_token(query) && problem->has_indices && !problem->has_compressed_pairs &&
           !problem->has_relative_terms && 1 << shape->other_shift <= LARGEST_BLOCK &&
           shape->slices > 0 && bytes > 0 && bytes <= (double)BSP_MOST_PARTIAL_BYTES;
}

bool bsp_attention_prefers_gathering(const bsp_query *query) {
    const bsp_attention_problem *problem = query->problem;
    const attention_arguments *shape = &problem->unpacked;
    int64_t block = 1 << shape->other_shift;
    // Varlen queries are mostly one long prefill among sequences that decode.
    return can_gather(query) && bsp_attention_own_rows(shape, query->pass) >= LEAST_QUERIES &&
           block >= (int64_t)LEAST_KEYS * problem->passes[query->pass].pack &&
           (int64_t)shape->queries * problem->selection_width >=
               LEAST_QUERIES * bsp_ceil_div(shape->keys, block);
}

blksp_status bsp_attention_settle_gathering(const bsp_query *query, bool by_default,
                                            bsp_attention_tile *tile) {
    if (!is_by_token(query)) {
        tile->gathers = BSP_UNSET;
        return BLKSP_OK;
    }
    bsp_default(&tile->gathers, by_default);
    return bsp_tile_require_range("gather", tile->gathers, 0, can_gather(query));
}
