#include "ops/attention/families/families.h"

#include "base/error.h"
#include "base/host.h"

enum {
    MOST_SPLITS = 1024,
    LEAST_BLOCK = 16,
    MOST_BLOCK_ROWS = 1024,
    MOST_FEATURES = 256,
    MOST_TOKENS = 1 << 30,
    LARGEST_SOFT_CAP = 1024, // The fast tanh errs by 2^-22, and so a score by that times the cap.
    COSTED_ROWS = 64,
    DECODING_QUERIES = 16, // Up to so many read k and v only once.
    CACHE_BYTES_PER_CYCLE = 80,
};

const bsp_family *const bsp_attention_families[] = {
    &bsp_attention_sm90, &bsp_attention_matrix, &bsp_attention_portable, &bsp_attention_cpu, NULL};

int bsp_attention_block_rows(const attention_arguments *shape) {
    int rows = 1 << shape->own_shift;
    for (int heads = 1; heads < shape->pack && rows < MOST_BLOCK_ROWS; heads *= 2)
        rows *= 2;
    return rows;
}

int bsp_attention_own_rows(const attention_arguments *shape, int pass) {
    if (pass == PASS_GRAD_KV)
        return shape->keys;
    return (int)bsp_ceil_div(shape->queries, bsp_max(bsp_varlen_documents(shape), 1));
}

int bsp_attention_granule(const attention_arguments *shape) {
    return 1 << (bsp_is_paged(shape) ? bsp_min(shape->other_shift, shape->page_shift)
                                     : shape->other_shift);
}

void bsp_attention_define_sequence(const bsp_attention_problem *problem,
                                   const attention_arguments *shape, int pass, bool has_all,
                                   bool has_short_tiles, bsp_kernel_spec *spec) {
    bool has_any_forward = has_all && pass == PASS_FORWARD;
    bsp_define(spec, "HAS_SELECTION", has_all || shape->selected);
    bsp_define(spec, "HAS_KEY_COUNTS", has_all || problem->has_key_counts);
    bsp_define(spec, "HAS_FIRST_TOKENS", has_all || shape->first_tokens);
    bsp_define(spec, "HAS_PAGES", has_any_forward || bsp_is_paged(shape));
    bsp_define(spec, "PACKED", has_any_forward || shape->pack > 1 || has_short_tiles);
}

void bsp_attention_define_scores(const bsp_attention_problem *problem, int pass, bool has_all,
                                 bsp_kernel_spec *spec) {
    const struct {
        const char *name;
        unsigned value;
    } options[] = {
        {"HAS_MASK", has_all || problem->has_mask},
        {"HAS_ALLOWING_MASK", has_all || problem->has_allowing_mask},
        {"HAS_FULL_BLOCKS", has_all || problem->has_full_blocks},
        {"HAS_BIAS", has_all || problem->has_bias},
        {"HAS_GRAD_BIAS", pass == PASS_GRAD_Q && (has_all || problem->has_bias)},
        {"HAS_DROPOUT", has_all || problem->has_dropout},
        {"HAS_RELATIVE", has_all || problem->has_relative_terms},
        {"HAS_MASK_FUNCTION", problem->has_mask_function},
        {"HAS_SCORE_FUNCTION", problem->has_score_function},
        {"HAS_DERIVATIVE", problem->has_derivative},
        {"TENSOR_GRADIENTS", pass == PASS_GRAD_Q ? problem->tensor_gradients : 0},
    };
    for (size_t i = 0; i < BSP_COUNT(options); i++)
        if (options[i].value)
            bsp_define(spec, options[i].name, options[i].value);
    bsp_define(spec, "HAS_SOFT_CAP", has_all || problem->passes[pass].soft_cap != 0);
    spec->insertion = problem->source;
}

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
    int key_block = 1 << (query->pass == PASS_GRAD_KV ? shape->own_shift : shape->other_shift);
    if (key_block < LEAST_BLOCK)
        return BSP_UNSUPPORTED("it needs blocks of %d or more, not %d", LEAST_BLOCK, key_block);
    const int sizes[] = {shape->features, shape->value_features};
    for (size_t i = 0; i < BSP_COUNT(sizes); i++)
        if (sizes[i] == 0 || sizes[i] % granule != 0 || sizes[i] > MOST_FEATURES)
            return BSP_UNSUPPORTED("it takes %d to %d features in multiples of %d, not %d", granule,
                                   MOST_FEATURES, granule, sizes[i]);
    if (bsp_max(shape->queries, shape->keys) > MOST_TOKENS)
        return BSP_UNSUPPORTED("it takes at most 2^30 queries and keys");
    return BLKSP_OK;
}

double bsp_attention_cost(const bsp_query *query, const bsp_attention_rates *rates, bool gathers) {
    const bsp_attention_problem *problem = query->problem;
    const attention_arguments *shape = &problem->passes[query->pass];
    bool is_decoding =
        query->pass == PASS_FORWARD &&
        bsp_attention_own_rows(shape, PASS_FORWARD) / shape->pack <= DECODING_QUERIES;
    int64_t rows =
        gathers ? COSTED_ROWS
                : bsp_max(rates->least_rows, bsp_min(bsp_attention_block_rows(shape), COSTED_ROWS));
    return (double)rows / rates->products +
           (double)blksp_dtype_size(problem->dtype) /
               (is_decoding ? rates->memory_bytes : CACHE_BYTES_PER_CYCLE);
}
