#include "ops/attention/families/families.h"

#include "base/error.h"
#include "base/host.h"

enum {
    MOST_SPLITS = 1024,
    LEAST_BLOCK = 16,
    MOST_FEATURES = 256,
    MOST_TOKENS = 1 << 30,
    LARGEST_SOFT_CAP = 1024, // The fast tanh errs by 2^-22, and so a score by that times the cap.
    COSTED_ROWS = 64,
    DECODING_QUERIES = 16, // Up to so many read k and v only once.
    CACHE_BYTES_PER_CYCLE = 80,
};

const bsp_family *const bsp_attention_families[] = {
    &bsp_attention_sm90, &bsp_attention_matrix, &bsp_attention_portable, &bsp_attention_cpu, NULL};

blksp_status bsp_attention_check_schedule(int pass, bsp_attention_tile *tile) {
    if (pass != PASS_FORWARD)
        tile->split = BSP_UNSET;
    if (tile->panel != BSP_UNSET)
        BSP_TRY(bsp_tile_require_range("panel", tile->panel, 1, INT32_MAX));
    return tile->split == BSP_UNSET ? BLKSP_OK
                                    : bsp_tile_require_range("split", tile->split, 0, MOST_SPLITS);
}

blksp_status bsp_attention_accept_half(const bsp_query *query, int granule) {
    const bsp_attention_problem *problem = query->problem;
    const attention_arguments *shape = &problem->passes[query->pass];
    if (!bsp_is_half(problem->dtype))
        return BSP_UNSUPPORTED("it takes f16 or bf16, not %s", blksp_dtype_name(problem->dtype));
    if (shape->soft_cap > LARGEST_SOFT_CAP)
        return BSP_UNSUPPORTED("it takes a soft cap of at most %d, not %g", LARGEST_SOFT_CAP,
                               shape->soft_cap);
    if (problem->block < LEAST_BLOCK)
        return BSP_UNSUPPORTED("it needs blocks of %d or more, not %d", LEAST_BLOCK,
                               problem->block);
    const int sizes[] = {shape->features, shape->value_features};
    for (size_t i = 0; i < BSP_COUNT(sizes); i++)
        if (sizes[i] == 0 || sizes[i] % granule != 0 || sizes[i] > MOST_FEATURES)
            return BSP_UNSUPPORTED("it takes %d to %d features in multiples of %d, not %d", granule,
                                   MOST_FEATURES, granule, sizes[i]);
    if (bsp_max(shape->queries, shape->keys) > MOST_TOKENS)
        return BSP_UNSUPPORTED("it takes at most 2^30 queries and keys");
    return BLKSP_OK;
}

double bsp_attention_cost(const bsp_query *query, const bsp_attention_rates *rates) {
    const bsp_attention_problem *problem = query->problem;
    const attention_arguments *shape = &problem->passes[query->pass];
    bool is_decoding =
        query->pass == PASS_FORWARD && (shape->packed || shape->queries <= DECODING_QUERIES);
    int64_t rows = bsp_max(rates->least_rows, bsp_min(problem->block, COSTED_ROWS));
    return (double)rows / rates->products +
           (double)blksp_dtype_size(problem->dtype) /
               (is_decoding ? rates->memory_bytes : CACHE_BYTES_PER_CYCLE);
}
