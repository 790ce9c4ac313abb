#include "ops/attention/describe.h"

#include "base/host.h"

#include <math.h>

enum {
    LARGEST_BLOCK = 1024,
    ALIGNMENT = 16, // Bytes.
    DRAWS = 1 << 16 // The values of one draw of dropout.
};

static int64_t heads_of(const bsp_attention_call *call, bsp_role role) {
    bool of_keys = role == BSP_K || role == BSP_V || role == BSP_GRAD_K || role == BSP_GRAD_V;
    return of_keys ? call->key_heads : call->heads;
}

// Products of the strides wrap only where the tensor has no elements, or no memory could hold its
// dense copy.
static i64 times(int64_t a, int64_t b) {
    return (i64)((uint64_t)a * (uint64_t)b);
}

attention_view bsp_attention_view(const bsp_attention_call *call, bsp_role role) {
    if (!call->given[role])
        return (attention_view){0};
    const bsp_matrix *matrix = &call->arrays[role].matrix;
    const int64_t *strides = call->arrays[role].strides;
    int64_t unit = ALIGNMENT / (int64_t)blksp_dtype_size(matrix->dtype);
    int rank = call->given[role]->rank;
    attention_view view = {0, strides[0], strides[1], strides[2], strides[3], .present = 1};
    bool has_flat_slices = rank < 4;
    if (matrix->layout) {
        view.feature = 1;
        view.token = bsp_ceil_div(matrix->columns, unit) * unit;
        view.head = matrix->rows * view.token;
        has_flat_slices = true;
    } else if (role == BSP_LSE || role == BSP_GRAD_LSE) {
        view = (attention_view){0, strides[1], strides[2], strides[3], .present = 1};
        has_flat_slices = rank < 3;
    } else if (role == BSP_EMBEDDINGS || role == BSP_GRAD_EMBEDDINGS) {
        has_flat_slices = matrix->batch == call->slices;
    }
    if (has_flat_slices)
        view.batch = call->batch > 1 ? times(view.head, heads_of(call, role)) : 0;
    if (matrix->columns == 1)
        view.feature = 1;
    view.aligned = view.feature == 1 && (view.batch | view.head | view.token) % unit == 0 &&
                   (matrix->layout || matrix->alignment == ALIGNMENT);
    return view;
}

static slice_map map_of(const bsp_attention_call *call, int64_t count, bool per_batch) {
    bool by_batch = per_batch && count > 1 && count != call->slices;
    return (slice_map){by_batch ? (i32)bsp_max(call->heads, 1) : 1, (i32)count};
}

static slice_map shared_map(const bsp_attention_call *call, bsp_sharing sharing) {
    return (slice_map){(i32)bsp_max(call->heads / bsp_max(sharing.heads, 1), 1),
                       (i32)(sharing.batch * sharing.heads)};
}

bsp_role bsp_attention_bounds_role(const bsp_attention_call *call, bool of_keys) {
    if (!call->given[BSP_QUERY_DOCUMENTS])
        return of_keys ? BSP_KEY_LENGTHS : BSP_QUERY_LENGTHS;
    return of_keys && call->given[BSP_KEY_DOCUMENTS] ? BSP_KEY_DOCUMENTS : BSP_QUERY_DOCUMENTS;
}

static attention_bounds bounds_of(const bsp_attention_call *call, bool of_keys) {
    const bsp_array *array = &call->arrays[bsp_attention_bounds_role(call, of_keys)];
    int axis = call->given[BSP_QUERY_DOCUMENTS] ? 2 : 3;
    return (attention_bounds){0, array->strides[axis], map_of(call, array->shape[axis], true)};
}

attention_arguments bsp_attention_common_shape(const bsp_attention_call *call) {
    const blksp_attention_options *options = &call->options;
    double scale =
        options->has_scale ? options->scale : 1 / sqrt((double)bsp_max(call->features, 1));
    return (attention_arguments){
        .q = bsp_attention_view(call, BSP_Q),
        .k = bsp_attention_view(call, BSP_K),
        .v = bsp_attention_view(call, BSP_V),
        .grad_o = bsp_attention_view(call, BSP_GRAD_O),
        .lse = bsp_attention_view(call, BSP_LSE),
        .query_bounds = bounds_of(call, false),
        .key_bounds = bounds_of(call, true),
        .sinks_stride = call->arrays[BSP_SINKS].strides[3],
        .heads = (i32)bsp_max(call->heads, 1),
        .group = call->heads ? (i32)(call->heads / call->key_heads) : 1,
        .slices = (i32)call->slices,
        .queries = (i32)call->queries,
        .keys = (i32)call->keys,
        .features = (i32)call->features,
        .value_features = (i32)call->value_features,
        .padded_queries =
            (i32)(bsp_ceil_div(call->queries, STATISTICS_GRANULE) * STATISTICS_GRANULE),
        .causal = options->causal,
        .window = (i32)bsp_min(options->window, INT32_MAX),
        .sink_tokens = options->window ? (i32)bsp_min(options->sink_tokens, call->keys) : 0,
        .hides_pairs = (options->causal && call->queries > 1) || options->window ||
                       call->given[BSP_QUERY_DOCUMENTS] || call->given[BSP_MASK] ||
                       call->given[BSP_BIAS],
        .documents = (i32)bsp_max(call->arrays[BSP_QUERY_DOCUMENTS].shape[3] - 1, 0),
        .sinks_map = map_of(call, call->arrays[BSP_SINKS].shape[3], false),
        .block_shift = bsp_log2(call->block ? call->block : LARGEST_BLOCK),
        .splits = 1,
        .parts = 1,
        .dtype = call->arrays[BSP_Q].matrix.dtype,
        .scale = (float)scale,
        .soft_cap = (float)options->soft_cap,
    };
}

static attention_arguments describe_pass(const bsp_attention_call *call, int pass) {
    static const bsp_role outputs[] = {BSP_O, BSP_GRAD_Q, BSP_GRAD_K};
    attention_arguments shape = bsp_attention_common_shape(call);
    shape.out = bsp_attention_view(call, outputs[pass]);
    if (pass == PASS_GRAD_KV)
        shape.out_v = bsp_attention_view(call, BSP_GRAD_V);
    if (call->layout) {
        const blksp_layout_info *info = &call->layout->info;
        shape.layout_map = shared_map(call, call->sharing.layout);
        shape.own_blocks = (i32)(pass == PASS_GRAD_KV ? info->block_columns : info->block_rows);
    }
    return shape;
}

// With a single query, the heads of a group become the rows of a tile, and read k and v once.
static void pack_heads(attention_arguments *shape) {
    slice_map *maps[] = {&shape->layout_map, &shape->query_bounds.map, &shape->key_bounds.map};
    attention_view *views[] = {&shape->q, &shape->out, &shape->lse};
    int group = shape->group;
    for (size_t i = 0; i < BSP_COUNT(maps); i++)
        if (maps[i]->count > 1 && maps[i]->divisor % group != 0)
            return;
    for (size_t i = 0; i < BSP_COUNT(maps); i++)
        if (maps[i]->count > 1)
            maps[i]->divisor /= group;
    for (size_t i = 0; i < BSP_COUNT(views); i++) {
        views[i]->token = views[i]->head;
        views[i]->head = times(views[i]->head, group);
    }
    shape->packed = 1;
    shape->queries = group;
    shape->heads /= group;
    shape->slices /= group;
    shape->group = 1;
}

void bsp_attention_describe(const bsp_attention_call *call, bsp_attention_problem *out) {
    *out = (bsp_attention_problem){
        .dtype = call->arrays[BSP_Q].matrix.dtype,
        .layout = call->layout,
        .block = call->block ? call->block : LARGEST_BLOCK,
        .deterministic = call->options.deterministic,
        .has_mask = call->given[BSP_MASK] != NULL,
        .has_bias = call->given[BSP_BIAS] != NULL,
        .has_dropout = call->options.dropout != 0,
        .has_relative_terms = call->options.relative_terms != 0,
    };
    if (call->is_backward) {
        out->passes[PASS_GRAD_Q] = describe_pass(call, PASS_GRAD_Q);
        out->passes[PASS_GRAD_KV] = describe_pass(call, PASS_GRAD_KV);
        return;
    }
    attention_arguments *shape = &out->passes[PASS_FORWARD];
    *shape = describe_pass(call, PASS_FORWARD);
    if (shape->queries == 1 && shape->group > 1 && !bsp_has_pair_features(out))
        pack_heads(shape);
}

static pair_matrix pair_matrix_of(const bsp_attention_call *call, bsp_role role,
                                  bsp_sharing sharing) {
    if (!call->given[role])
        return (pair_matrix){0};
    const blksp_layout *layout = call->arrays[role].matrix.layout;
    const int64_t *strides = call->arrays[role].strides;
    slice_map map = shared_map(call, sharing);
    if (layout) {
        i64 block = layout->info.shape.block;
        return (pair_matrix){
            0, block * block, 0, block, 1, map, bsp_log2(block), (i32)layout->info.block_rows};
    }
    i64 batch = call->given[role]->rank == 4 ? strides[0] : times(strides[1], sharing.heads);
    return (pair_matrix){
        0, sharing.batch > 1 ? batch : 0, strides[1], strides[2], strides[3], .map = map};
}

score_arguments bsp_attention_features(const bsp_attention_call *call) {
    return (score_arguments){
        .mask = pair_matrix_of(call, BSP_MASK, call->sharing.mask),
        .bias = pair_matrix_of(call, BSP_BIAS, call->sharing.bias),
        .grad_bias = pair_matrix_of(call, BSP_GRAD_BIAS, (bsp_sharing){call->batch, call->heads}),
        .term_count = call->options.relative_terms,
        .widths = (i32)call->widths,
        .has_validity = call->given[BSP_QUERY_VALIDITY] != NULL,
        .bias_dtype = call->arrays[BSP_BIAS].matrix.dtype,
        .dropout_threshold = (i32)lround(call->options.dropout * DRAWS),
        .dropout_scale = (float)(1 / (1 - call->options.dropout)),
    };
}

static relation_strides strides_of(const bsp_attention_call *call, bsp_role role) {
    const int64_t *strides = call->arrays[role].strides;
    return (relation_strides){strides[1], strides[2], strides[3]};
}

relative_terms bsp_attention_relative_terms(const bsp_attention_call *call) {
    relative_terms terms = {
        .query_relations = strides_of(call, BSP_QUERY_RELATIONS),
        .key_relations = strides_of(call, BSP_KEY_RELATIONS),
        .query_validity = strides_of(call, BSP_QUERY_VALIDITY),
        .key_validity = strides_of(call, BSP_KEY_VALIDITY),
        .wide_queries = call->arrays[BSP_QUERY_RELATIONS].matrix.dtype == BLKSP_I64,
        .wide_keys = call->arrays[BSP_KEY_RELATIONS].matrix.dtype == BLKSP_I64,
    };
    for (int term = 0, start = 0; term < call->options.relative_terms; term++) {
        terms.lowest[term] = call->options.relative_bounds[term].lowest;
        terms.highest[term] = call->options.relative_bounds[term].highest;
        terms.start[term] = start;
        start += terms.highest[term] - terms.lowest[term] + 1;
    }
    return terms;
}
