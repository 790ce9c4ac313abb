#include "attention/problem.h"

#include "attention/functions.h"

#include <math.h>
#include <string.h>

// As the library's messages have them.
static const char *const names[ATTENTION_OPERANDS] = {"q",
                                                      "k",
                                                      "v",
                                                      "o",
                                                      "lse",
                                                      "mask",
                                                      "bias",
                                                      "sinks",
                                                      "query_lengths",
                                                      "key_lengths",
                                                      "query_documents",
                                                      "key_documents",
                                                      "embeddings",
                                                      "query_relations",
                                                      "key_relations",
                                                      "query_validity",
                                                      "key_validity",
                                                      "indices",
                                                      "selection.mask",
                                                      "counts",
                                                      "key_counts",
                                                      "functions.tensors[0]",
                                                      "functions.tensors[1]",
                                                      "full_blocks",
                                                      "page_table",
                                                      "gradients.o",
                                                      "gradients.lse",
                                                      "gradients.q",
                                                      "gradients.k",
                                                      "gradients.v",
                                                      "gradients.sinks",
                                                      "gradients.embeddings",
                                                      "gradients.bias",
                                                      "gradients.tensors[0]"};

bool attention_is_output(const attention_recipe *recipe, attention_operand operand) {
    return recipe->backward ? operand >= GRAD_Q : operand == O || operand == LSE;
}

// The operand itself, unless it is a gradient.
static attention_operand primal_of(attention_operand operand) {
    static const attention_operand primals[] = {O, LSE, Q, K, V, SINKS, EMBEDDINGS, BIAS, TABLE};
    return operand < GRAD_O ? operand : primals[operand - GRAD_O];
}

static int64_t entry_count(const attention_recipe *recipe, attention_sharing sharing) {
    const int64_t counts[] = {0,
                              1,
                              recipe->heads,
                              recipe->batch,
                              recipe->batch * recipe->heads,
                              recipe->key_heads,
                              recipe->batch * recipe->key_heads};
    return counts[sharing];
}

static int64_t embedding_rows(const blksp_attention_options *options) {
    int64_t rows = 0;
    for (int term = 0; term < options->relative_terms; term++)
        rows += options->relative_bounds[term].highest - options->relative_bounds[term].lowest + 1;
    return rows;
}

static ref_pattern matrices(int64_t batch, int64_t rows, int64_t columns) {
    return (ref_pattern){batch, rows, columns, 0, NULL};
}

static int64_t sequence_count(const attention_recipe *recipe) {
    return attention_is_varlen(recipe) ? recipe->documents : recipe->batch;
}

// A pool has a few pages to spare.
static ref_pattern keys_or_pool(const attention_recipe *recipe, int64_t features) {
    int64_t size = recipe->page_size;
    if (!size)
        return matrices(recipe->batch * recipe->key_heads, recipe->keys, features);
    return matrices((sequence_count(recipe) * recipe->keys / size + 3) * recipe->key_heads, size,
                    features);
}

// 0 for a selection of rank 3.
static int64_t selection_heads(const attention_recipe *recipe) {
    return attention_stated_heads(recipe, recipe->layout, recipe->flat_layout);
}

static ref_pattern shape_of(const attention_recipe *recipe, attention_operand operand) {
    int64_t count = entry_count(recipe, recipe->operands[operand].sharing);
    int64_t lists = entry_count(recipe, recipe->layout), heads = selection_heads(recipe);
    switch (primal_of(operand)) {
    case Q:
        return matrices(count, recipe->queries, recipe->features);
    case K:
        return keys_or_pool(recipe, recipe->features);
    case V:
        return keys_or_pool(recipe, recipe->value_features);
    case O:
        return matrices(count, recipe->queries, recipe->value_features);
    case LSE:
        return recipe->operands[operand].flat
                   ? matrices(1, count, recipe->queries)
                   : matrices(recipe->batch, recipe->heads, recipe->queries);
    case MASK:
    case BIAS:
        return matrices(count, recipe->queries, recipe->keys);
    case QUERY_DOCUMENTS:
    case KEY_DOCUMENTS:
        return matrices(1, count, recipe->documents + 1);
    case EMBEDDINGS:
        return matrices(count, embedding_rows(&recipe->options), recipe->features);
    case QUERY_RELATIONS:
    case QUERY_VALIDITY:
        return matrices(recipe->options.relative_terms, count, recipe->queries);
    case KEY_RELATIONS:
    case KEY_VALIDITY:
        return matrices(recipe->options.relative_terms, count, recipe->keys);
    case INDICES:
        return matrices(
            lists, attention_query_blocks(recipe),
            (int64_t)ceil(recipe->entries_per_column * (double)attention_key_blocks(recipe)));
    case SELECTION_MASK:
        return matrices(lists, attention_query_blocks(recipe), attention_key_blocks(recipe));
    case COUNTS:
        return matrices(heads ? lists / heads : 1, heads ? heads : lists,
                        attention_query_blocks(recipe));
    case KEY_COUNTS:
        return matrices(1, 1, attention_key_blocks(recipe));
    case TABLE:
        return matrices(1, recipe->heads, TABLE_COLUMNS);
    case LABELS:
        return matrices(1, recipe->batch, recipe->keys);
    case FULL_BLOCKS:
        return recipe->key_block
                   ? matrices(count, attention_query_blocks(recipe), attention_key_blocks(recipe))
                   : matrices(count, round_up(recipe->queries, recipe->block) / recipe->block,
                              round_up(recipe->keys, recipe->block) / recipe->block);
    case PAGE_TABLE:
        return matrices(1, sequence_count(recipe), recipe->keys / recipe->page_size);
    case QUERY_LENGTHS:
    case KEY_LENGTHS:
        count = attention_is_varlen(recipe) ? recipe->documents : count;
        return recipe->first_tokens ? matrices(1, count, 2) : matrices(1, 1, count);
    default:
        return matrices(1, 1, count);
    }
}

static blksp_dtype dtype_of(const attention_recipe *recipe, attention_operand primal) {
    if (primal <= O || primal == EMBEDDINGS)
        return recipe->dtype;
    if (primal == LSE || primal == SINKS)
        return BLKSP_F32;
    if (primal == MASK || primal == QUERY_VALIDITY || primal == KEY_VALIDITY ||
        primal == SELECTION_MASK || primal == FULL_BLOCKS)
        return BLKSP_BOOL;
    return primal == BIAS || (primal >= QUERY_RELATIONS && primal != PAGE_TABLE)
               ? recipe->operands[primal].dtype
               : BLKSP_I32;
}

static tensor_placement placement_of(const attention_recipe *recipe, attention_operand operand) {
    const attention_operand_recipe *own = &recipe->operands[operand];
    attention_operand primal = primal_of(operand);
    tensor_placement placement = own->placement;
    if (primal <= O && !own->flat && !own->compressed)
        placement.heads = primal == K || primal == V ? recipe->key_heads : recipe->heads;
    if (primal == MASK || primal == BIAS)
        placement.heads =
            own->compressed ? 0 : attention_stated_heads(recipe, own->sharing, own->flat);
    else
        placement.drop_unit_batch =
            primal == QUERY_DOCUMENTS || primal == KEY_DOCUMENTS ||
            (recipe->first_tokens && (primal == QUERY_LENGTHS || primal == KEY_LENGTHS)) ||
            primal == PAGE_TABLE || (primal == LSE && own->flat) ||
            (primal == COUNTS && !selection_heads(recipe));
    if (primal == INDICES || primal == SELECTION_MASK)
        placement.heads = selection_heads(recipe);
    if (primal == FULL_BLOCKS)
        placement.heads = attention_heads_of(recipe, own->sharing);
    placement.drop_unit_batch |= primal == TABLE || primal == LABELS;
    return placement;
}

static void create_tensors(arena *owner, attention_problem *problem) {
    const attention_recipe *recipe = &problem->recipe;
    generator patterns = recipe->patterns;
    ref_pattern grid = matrices(entry_count(recipe, recipe->layout), recipe->queries, recipe->keys);
    grid.block = recipe->layout == ABSENT || recipe->key_block ? 0 : recipe->block;
    problem->layout = random_pattern(owner, &patterns, grid, recipe->layout_pattern);
    attention_operand end = recipe->backward ? ATTENTION_OPERANDS : GRAD_O;
    for (attention_operand operand = Q; operand < end; operand++) {
        const attention_operand_recipe *own = &recipe->operands[operand];
        if (own->sharing == ABSENT)
            continue;
        ref_pattern shape = shape_of(recipe, operand);
        shape.block = own->compressed ? recipe->block : 0;
        shape = random_pattern(owner, &patterns, shape, own->pattern);
        if (own->blocks)
            memcpy(shape.mask, own->blocks, (size_t)ref_mask_size(&shape));
        problem->tensors[operand] = host_tensor_create(
            owner, names[operand], attention_is_output(recipe, operand) ? OUTPUT : INPUT,
            dtype_of(recipe, primal_of(operand)), shape, placement_of(recipe, operand));
    }
}

static ref_matrix matrix_of(arena *owner, const host_tensor *tensor) {
    return tensor ? host_tensor_matrix(owner, tensor, false) : (ref_matrix){0};
}

// A double would not hold every i64.
static const int64_t *integers_of(arena *owner, const host_tensor *tensor) {
    if (!tensor)
        return NULL;
    int64_t *values = ARENA_NEW(owner, int64_t, tensor->stored_count);
    for (tensor_cursor at = {0}; host_tensor_next(tensor, &at);)
        ref_cast(tensor->dtype, tensor->bytes + at.offset, BLKSP_I64, &values[at.index]);
    return values;
}

static ref_selection selection_of(arena *owner, const attention_problem *problem) {
    const attention_recipe *recipe = &problem->recipe;
    host_tensor *const *tensors = problem->tensors;
    return (ref_selection){.query_block = recipe->query_block,
                           .key_block = recipe->key_block,
                           .batch = entry_count(recipe, recipe->layout),
                           .heads = attention_heads_of(recipe, recipe->layout),
                           .entries = tensors[INDICES] ? tensors[INDICES]->pattern.columns : 0,
                           .indices = integers_of(owner, tensors[INDICES]),
                           .mask = matrix_of(owner, tensors[SELECTION_MASK]).values,
                           .counts = integers_of(owner, tensors[COUNTS]),
                           .key_counts = integers_of(owner, tensors[KEY_COUNTS])};
}

static ref_attention reference_of(arena *owner, const attention_problem *problem) {
    const attention_recipe *recipe = &problem->recipe;
    host_tensor *const *tensors = problem->tensors;
    ref_functions functions = reference_functions(recipe->functions);
    functions.tensors[0] = matrix_of(owner, tensors[TABLE]);
    functions.tensors[1] = matrix_of(owner, tensors[LABELS]);
    return (ref_attention){.batch = recipe->batch,
                           .heads = recipe->heads,
                           .key_heads = recipe->key_heads,
                           .queries = recipe->queries,
                           .keys = recipe->keys,
                           .features = recipe->features,
                           .value_features = recipe->value_features,
                           .q = matrix_of(owner, tensors[Q]).values,
                           .k = matrix_of(owner, tensors[K]).values,
                           .v = matrix_of(owner, tensors[V]).values,
                           .layout = problem->layout,
                           .mask = matrix_of(owner, tensors[MASK]),
                           .bias = matrix_of(owner, tensors[BIAS]),
                           .layout_heads = attention_heads_of(recipe, recipe->layout),
                           .mask_heads = attention_heads_of(recipe, recipe->operands[MASK].sharing),
                           .bias_heads = attention_heads_of(recipe, recipe->operands[BIAS].sharing),
                           .embeddings = matrix_of(owner, tensors[EMBEDDINGS]),
                           .sinks = matrix_of(owner, tensors[SINKS]),
                           .query_lengths = matrix_of(owner, tensors[QUERY_LENGTHS]),
                           .key_lengths = matrix_of(owner, tensors[KEY_LENGTHS]),
                           .query_documents = matrix_of(owner, tensors[QUERY_DOCUMENTS]),
                           .key_documents = matrix_of(owner, tensors[KEY_DOCUMENTS]),
                           .query_relations = integers_of(owner, tensors[QUERY_RELATIONS]),
                           .key_relations = integers_of(owner, tensors[KEY_RELATIONS]),
                           .query_validity = matrix_of(owner, tensors[QUERY_VALIDITY]).values,
                           .key_validity = matrix_of(owner, tensors[KEY_VALIDITY]).values,
                           .options = recipe->options,
                           .seed = recipe->seed,
                           .offset = recipe->offset,
                           .first_tokens = recipe->first_tokens,
                           .selection = selection_of(owner, problem),
                           .page_size = recipe->page_size,
                           .page_table = integers_of(owner, tensors[PAGE_TABLE]),
                           .functions = tensors[TABLE] ? functions : (ref_functions){0},
                           .full_blocks = matrix_of(owner, tensors[FULL_BLOCKS]),
                           .full_heads =
                               attention_heads_of(recipe, recipe->operands[FULL_BLOCKS].sharing)};
}

// What pages and selections need of a recipe, whatever its scenario changed.
static void settle(attention_recipe *recipe) {
    if (recipe->layout_pattern == PATTERN_FULL) {
        recipe->entries_per_column = fmax(recipe->entries_per_column, 1);
        recipe->operands[COUNTS].sharing = ABSENT;
    }
    if (!recipe->page_size)
        return;
    recipe->keys = round_up(recipe->keys, recipe->page_size);
    for (attention_operand pool = K; pool <= V; pool++)
        recipe->operands[pool].flat = recipe->operands[pool].compressed = false;
}

attention_problem *attention_problem_create(arena *owner, generator *random,
                                            const attention_recipe *recipe) {
    attention_problem *problem = ARENA_NEW(owner, attention_problem, 1);
    problem->recipe = *recipe;
    settle(&problem->recipe);
    create_tensors(owner, problem);
    attention_fill_inputs(problem, random);
    if (recipe->edit)
        recipe->edit(problem, random);
    problem->reference = reference_of(owner, problem);
    attention_evaluate(owner, problem);
    attention_plant_nans(problem);
    return problem;
}

void attention_store(host_tensor *tensor, const double *values) {
    for (tensor_cursor at = {0}; host_tensor_next(tensor, &at);)
        ref_store(tensor->dtype, at.overhang ? 0 : values[at.index], tensor->bytes + at.offset);
}
