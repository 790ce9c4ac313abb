#include "ops/attention/describe.h"

#include "base/host.h"

#include <math.h>
#include <string.h>

enum {
    LARGEST_BLOCK = 1024,
    SHORTEST_TILE = 16,
    TALLEST_TILE = 128,
    MOST_PACKED_ROWS = 1 << 28,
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
    if (!call->given[BSP_QUERY_DOCUMENTS] || (of_keys && bsp_is_varlen(call)))
        return of_keys ? BSP_KEY_LENGTHS : BSP_QUERY_LENGTHS;
    return of_keys && call->given[BSP_KEY_DOCUMENTS] ? BSP_KEY_DOCUMENTS : BSP_QUERY_DOCUMENTS;
}

static attention_bounds bounds_of(const bsp_attention_call *call, bsp_role role) {
    const bsp_array *array = &call->arrays[role];
    int axis = array->rank == 1 ? 3 : 2;
    return (attention_bounds){0, array->strides[axis],
                              map_of(call, array->shape[axis], !bsp_is_varlen(call))};
}

attention_arguments bsp_attention_common_shape(const bsp_attention_call *call) {
    const blksp_attention_options *options = &call->options;
    double scale =
        options->has_scale ? options->scale : 1 / sqrt((double)bsp_max(call->features, 1));
    bool is_paged = call->given[BSP_PAGE_TABLE];
    int first_tokens = (bsp_has_first_tokens(call, BSP_QUERY_LENGTHS) ? FIRST_QUERY : 0) |
                       (bsp_has_first_tokens(call, BSP_KEY_LENGTHS) ? FIRST_KEY : 0);
    return (attention_arguments){
        .q = bsp_attention_view(call, BSP_Q),
        .k = bsp_attention_view(call, BSP_K),
        .v = bsp_attention_view(call, BSP_V),
        .grad_o = bsp_attention_view(call, BSP_GRAD_O),
        .query_bounds = bounds_of(call, bsp_attention_bounds_role(call, false)),
        .key_bounds = bounds_of(call, bsp_attention_bounds_role(call, true)),
        .pages = bounds_of(call, BSP_PAGE_TABLE),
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
        .pack = 1,
        .causal = options->causal,
        .window = (i32)bsp_min(options->window, INT32_MAX),
        .sink_tokens = options->window ? (i32)bsp_min(options->sink_tokens, call->keys) : 0,
        .hides_pairs = (options->causal && call->queries > 1) || options->window ||
                       call->given[BSP_QUERY_DOCUMENTS] || call->given[BSP_MASK] ||
                       call->given[BSP_BIAS] || first_tokens || call->functions.mask ||
                       call->functions.score,
        .documents = (i32)bsp_max(call->arrays[BSP_QUERY_DOCUMENTS].shape[3] - 1, 0),
        .sinks_map = map_of(call, call->arrays[BSP_SINKS].shape[3], false),
        .page_shift = is_paged ? bsp_log2(call->arrays[BSP_K].shape[2]) : 0,
        .page_count = is_paged ? (i32)call->arrays[BSP_K].shape[0] : 0,
        .height = 1 << 30, // Until a schedule cuts the rows into tiles.
        .splits = 1,
        .parts = 1,
        .dtype = call->arrays[BSP_Q].matrix.dtype,
        .scale = (float)scale,
        .soft_cap = (float)options->soft_cap,
        .first_tokens = first_tokens,
    };
}

static attention_arguments describe_pass(const bsp_attention_call *call, int pass) {
    static const bsp_role outputs[] = {BSP_O, BSP_GRAD_Q, BSP_GRAD_K};
    attention_arguments shape = bsp_attention_common_shape(call);
    shape.out = bsp_attention_view(call, outputs[pass]);
    if (pass != PASS_GRAD_Q)
        shape.second_out = bsp_attention_view(call, pass == PASS_FORWARD ? BSP_LSE : BSP_GRAD_V);
    int square = call->block ? call->block : LARGEST_BLOCK;
    int query_block = call->has_selection ? call->query_block : square;
    int key_block = call->has_selection ? call->key_block : square;
    bool owns_keys = pass == PASS_GRAD_KV;
    shape.own_shift = bsp_log2(owns_keys ? key_block : query_block);
    shape.other_shift = bsp_log2(owns_keys ? query_block : key_block);
    shape.selected = call->has_selection;
    if (call->layout || call->has_selection) {
        shape.layout_map = shared_map(call, call->sharing.layout);
        shape.own_blocks =
            (i32)bsp_ceil_div(owns_keys ? call->keys : call->queries, 1 << shape.own_shift);
    }
    return shape;
}

// A tile holds whole packs or whole tiles make up a pack, unless there is just one token.
static int pack_for(const attention_arguments *shape) {
    int pack = shape->group;
    while (shape->group % pack != 0 ||
           (shape->queries > 1 && pack > SHORTEST_TILE && !bsp_is_power_of_two(pack)))
        pack--;
    return pack;
}

// Where few tokens could share a tile, the heads of a group fill it, and read k and v once.
static void pack_heads(attention_arguments *shape) {
    slice_map *maps[] = {&shape->layout_map, &shape->query_bounds.map, &shape->key_bounds.map,
                         &shape->pages.map};
    bool is_varlen = bsp_varlen_documents(shape);
    size_t by_slice = is_varlen ? 2 : BSP_COUNT(maps);
    int pack = pack_for(shape);
    if ((!is_varlen && bsp_min(shape->queries, 1 << shape->own_shift) >= TALLEST_TILE) ||
        (int64_t)shape->queries * pack > MOST_PACKED_ROWS)
        return;
    for (size_t i = 0; i < by_slice; i++)
        if (maps[i]->count > 1 && maps[i]->divisor % pack != 0)
            return;
    for (size_t i = 0; i < by_slice; i++)
        if (maps[i]->count > 1)
            maps[i]->divisor /= pack;
    shape->pack = pack;
    shape->queries *= pack;
    shape->heads /= pack;
    shape->slices /= pack;
    shape->group /= pack;
}

static int selection_width(const bsp_attention_call *call) {
    if (!call->has_selection)
        return 0;
    int64_t columns = bsp_ceil_div(call->keys, call->key_block);
    return (int)(call->given[BSP_INDICES] ? bsp_min(call->arrays[BSP_INDICES].shape[3], columns)
                                          : columns);
}

unsigned bsp_attention_tensor_gradients(const bsp_attention_call *call) {
    unsigned bits = 0;
    for (int i = 0; i < BLKSP_MAX_FUNCTION_TENSORS; i++)
        bits |= call->given[BSP_GRAD_FUNCTION_TENSOR + i] ? 1u << i : 0;
    return bits;
}

void bsp_attention_describe(const bsp_attention_call *call, bsp_attention_problem *out) {
    const blksp_attention_functions *functions = &call->functions;
    bool has_full_blocks = bsp_uses_full_blocks(call);
    int by_queries = call->is_backward ? PASS_GRAD_Q : PASS_FORWARD;
    *out = (bsp_attention_problem){
        .dtype = call->arrays[BSP_Q].matrix.dtype,
        .layout = call->layout,
        .selection_width = selection_width(call),
        .has_indices = call->given[BSP_INDICES] != NULL,
        .has_counts = call->given[BSP_COUNTS] != NULL,
        .has_key_counts = call->given[BSP_KEY_COUNTS] != NULL,
        .deterministic = call->options.deterministic,
        .has_mask = call->given[BSP_MASK] != NULL,
        .has_bias = call->given[BSP_BIAS] != NULL,
        .has_dropout = call->options.dropout != 0,
        .has_relative_terms = call->options.relative_terms != 0,
        .has_allowing_mask = call->given[BSP_MASK] && call->options.mask_allows,
        .has_full_blocks = has_full_blocks,
        .source = call->source,
        .has_mask_function = functions->mask != NULL,
        .has_score_function = functions->score != NULL,
        .has_derivative = call->is_backward && functions->score &&
                          strcmp(functions->derivative, "return 1;") != 0,
        .tensor_gradients = bsp_attention_tensor_gradients(call),
        .has_compressed_pairs = has_full_blocks || call->arrays[BSP_MASK].matrix.layout ||
                                call->arrays[BSP_BIAS].matrix.layout ||
                                call->arrays[BSP_GRAD_BIAS].matrix.layout,
        .unpacked = describe_pass(call, by_queries),
    };
    out->passes[by_queries] = out->unpacked;
    if (call->is_backward)
        out->passes[PASS_GRAD_KV] = describe_pass(call, PASS_GRAD_KV);
    else if (!bsp_has_pair_features(out))
        pack_heads(&out->passes[PASS_FORWARD]);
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
        .flags = (call->given[BSP_QUERY_VALIDITY] ? WITH_VALIDITY : 0) |
                 (call->options.mask_allows ? WITH_ALLOWING_MASK : 0) |
                 (bsp_uses_full_blocks(call) ? WITH_FULL_BLOCKS : 0),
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
