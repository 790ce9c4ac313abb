#include "attention/recipe.h"

#include <math.h>

bool attention_is_activation(attention_operand operand) {
    return operand <= O || operand == GRAD_O || (operand >= GRAD_Q && operand <= GRAD_V);
}

bool attention_is_varlen(const attention_recipe *recipe) {
    return recipe->page_size && recipe->operands[QUERY_DOCUMENTS].sharing != ABSENT;
}

int64_t attention_query_blocks(const attention_recipe *recipe) {
    return (recipe->queries + recipe->query_block - 1) / recipe->query_block;
}

int64_t attention_key_blocks(const attention_recipe *recipe) {
    return (recipe->keys + recipe->key_block - 1) / recipe->key_block;
}

void attention_set_extents(attention_recipe *recipe, int64_t batch, int64_t heads, int64_t queries,
                           int64_t keys) {
    recipe->batch = batch;
    recipe->heads = recipe->key_heads = heads;
    recipe->queries = queries;
    recipe->keys = keys;
}

static attention_sharing sharing_by_head(generator *random) {
    static const attention_sharing kinds[] = {ONE, PER_HEAD, PER_SLICE};
    return RANDOM_CHOICE(random, kinds);
}

static attention_sharing sharing_by_batch(generator *random) {
    static const attention_sharing kinds[] = {ONE, PER_BATCH, PER_BATCH, PER_SLICE};
    return RANDOM_CHOICE(random, kinds);
}

// Of the layout, the mask or the bias.
static attention_sharing sharing_of_matrix(generator *random) {
    return (attention_sharing)random_between(random, ONE, PER_KEY_SLICE);
}

int64_t attention_heads_of(const attention_recipe *recipe, attention_sharing sharing) {
    return sharing == PER_HEAD || sharing == PER_SLICE ? recipe->heads
           : sharing >= PER_KEY_HEAD                   ? recipe->key_heads
                                                       : 1;
}

int64_t attention_stated_heads(const attention_recipe *recipe, attention_sharing sharing,
                               bool flat) {
    bool per_batch = recipe->options.per_batch;
    bool is_clear = sharing == ONE || sharing == PER_SLICE || (sharing == PER_BATCH && per_batch) ||
                    (sharing == PER_HEAD && !per_batch && recipe->batch != recipe->heads);
    return flat && is_clear ? 0 : attention_heads_of(recipe, sharing);
}

static attention_operand_recipe draw_operand(generator *random, attention_operand operand) {
    attention_operand_recipe recipe = {.pattern = PATTERN_THICK, .scale = 1};
    if (attention_is_activation(operand)) {
        recipe.sharing = PER_SLICE;
        recipe.placement = random_aligned_placement(random, false);
        recipe.placement.interleave_batches = random_chance(random, 0.5);
    } else {
        recipe.placement = random_placement(random);
        recipe.flat = random_chance(random, 0.3);
    }
    return recipe;
}

void attention_add_causality(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->options.causal = true;
}

void attention_add_window(attention_recipe *recipe, generator *random) {
    int64_t any = random_between(random, 2, 2 + recipe->keys / 2), block = recipe->block;
    const int64_t windows[] = {any, any, any, any, 2, block - 1, block, block + 1, block + 4};
    recipe->options.window = RANDOM_CHOICE(random, windows);
}

void attention_add_sink_tokens(attention_recipe *recipe, generator *random) {
    const int64_t counts[] = {1, 4, 4, recipe->block, recipe->block + 3};
    recipe->options.window = random_between(random, 1, 2 + recipe->keys / 4);
    recipe->options.sink_tokens = RANDOM_CHOICE(random, counts);
}

void attention_add_lengths(attention_recipe *recipe, generator *random) {
    int64_t sides = random_between(random, 0, 3);
    recipe->operands[QUERY_LENGTHS].sharing = sides != 0 ? sharing_by_batch(random) : ABSENT;
    recipe->operands[KEY_LENGTHS].sharing = sides != 1 ? sharing_by_batch(random) : ABSENT;
}

static void make_rows_contiguous(tensor_placement *placement) {
    placement->column_major = placement->stray_unit_strides = false;
    placement->element_gap = 0;
}

// The repair would hide a fast kernel's faults in the rows that meet a NaN, so only some have any.
void attention_add_first_tokens(attention_recipe *recipe, generator *random) {
    if (attention_is_varlen(recipe))
        recipe->operands[KEY_LENGTHS].sharing = PER_BATCH;
    else
        attention_add_lengths(recipe, random);
    recipe->first_tokens = true;
    for (attention_operand operand = QUERY_LENGTHS; operand <= KEY_LENGTHS; operand++)
        make_rows_contiguous(&recipe->operands[operand].placement);
    if (random_chance(random, 0.7))
        recipe->nans &= ~(unsigned)(NAN_IN_PADDING | NAN_IN_HIDDEN_TOKENS);
}

void attention_add_documents(attention_recipe *recipe, generator *random) {
    recipe->documents = random_between(random, 1, random_chance(random, 0.2) ? 40 : 5);
    recipe->operands[QUERY_DOCUMENTS].sharing = sharing_by_batch(random);
    if (random_chance(random, 0.6))
        recipe->operands[KEY_DOCUMENTS].sharing = sharing_by_batch(random);
    for (attention_operand operand = QUERY_DOCUMENTS; operand <= KEY_DOCUMENTS; operand++)
        make_rows_contiguous(&recipe->operands[operand].placement);
    if (recipe->page_size) {
        recipe->batch = 1;
        recipe->operands[KEY_DOCUMENTS].sharing = ABSENT;
        recipe->operands[QUERY_DOCUMENTS].sharing = ONE;
    }
}

// As for first tokens, only some have NaNs.
void attention_add_key_counts(attention_recipe *recipe, generator *random) {
    recipe->operands[KEY_COUNTS].sharing = ONE;
    if (random_chance(random, 0.7))
        recipe->nans &= ~(unsigned)NAN_IN_PADDING;
}

void attention_add_groups(attention_recipe *recipe, generator *random) {
    recipe->key_heads = random_between(random, 1, 3 - recipe->batch);
    recipe->heads = recipe->key_heads * random_between(random, 2, 3);
}

void attention_add_sinks(attention_recipe *recipe, generator *random) {
    attention_sharing sharing = random_chance(random, 0.6) ? PER_HEAD : PER_SLICE;
    recipe->operands[SINKS].sharing = recipe->operands[GRAD_SINKS].sharing = sharing;
    recipe->operands[SINKS].scale = 7;
}

static void add_soft_cap(attention_recipe *recipe, generator *random) {
    static const double caps[] = {1.5, 4, 30};
    recipe->options.soft_cap = RANDOM_CHOICE(random, caps);
}

static void add_mask(attention_recipe *recipe, generator *random) {
    recipe->operands[MASK].sharing = sharing_of_matrix(random);
    recipe->operands[MASK].compressed = random_chance(random, 0.5);
}

static void add_bias(attention_recipe *recipe, generator *random) {
    static const blksp_dtype dtypes[] = {BLKSP_F16, BLKSP_BF16, BLKSP_F32};
    attention_operand_recipe *bias = &recipe->operands[BIAS];
    bias->sharing = sharing_of_matrix(random);
    bias->compressed = random_chance(random, 0.5);
    bias->dtype = RANDOM_CHOICE(random, dtypes);
    bias->scale = 2;
    recipe->operands[GRAD_BIAS].sharing = PER_SLICE;
    recipe->operands[GRAD_BIAS].compressed = random_chance(random, 0.5);
}

static void add_dropout(attention_recipe *recipe, generator *random) {
    static const double shares[] = {0.1, 0.5, 0.75};
    recipe->options.dropout = RANDOM_CHOICE(random, shares);
    recipe->seed = random_bits(random);
    recipe->offset = random_bits(random);
}

static void add_relative_terms(attention_recipe *recipe, generator *random) {
    static const int counts[] = {1, 1, 2, 3, BLKSP_MAX_RELATIVE_TERMS};
    blksp_attention_options *options = &recipe->options;
    options->relative_terms = RANDOM_CHOICE(random, counts);
    for (int term = 0; term < options->relative_terms; term++) {
        int32_t lowest = (int32_t)random_between(random, -12, 3);
        options->relative_bounds[term].lowest = lowest;
        options->relative_bounds[term].highest = lowest + (int32_t)random_between(random, 0, 20);
    }
    attention_operand_recipe *operands = recipe->operands;
    operands[EMBEDDINGS].sharing = operands[GRAD_EMBEDDINGS].sharing = sharing_by_head(random);
    operands[EMBEDDINGS].scale = 1 / sqrt((double)(recipe->features * options->relative_terms));
    for (attention_operand operand = QUERY_RELATIONS; operand <= KEY_RELATIONS; operand++) {
        operands[operand].sharing = PER_SLICE;
        operands[operand].dtype = random_chance(random, 0.5) ? BLKSP_I32 : BLKSP_I64;
    }
    if (random_chance(random, 0.5))
        operands[QUERY_VALIDITY].sharing = operands[KEY_VALIDITY].sharing = PER_SLICE;
}

static void add_functions(attention_recipe *recipe, generator *random) {
    static const attention_operand operands[] = {TABLE, LABELS, GRAD_TABLE};
    for (int i = 0; i < COUNT_OF(operands); i++)
        recipe->operands[operands[i]] =
            (attention_operand_recipe){ONE, .placement = random_placement(random), .scale = 1};
    // Both are part of the program.
    recipe->operands[TABLE].dtype = recipe->dtype;
    recipe->operands[LABELS].dtype = BLKSP_I64;
    recipe->options.deterministic = false;
}

static void add_full_blocks(attention_recipe *recipe, generator *random) {
    recipe->operands[FULL_BLOCKS] = (attention_operand_recipe){
        sharing_of_matrix(random), .placement = random_placement(random)};
}

static void add_allowing_mask(attention_recipe *recipe, generator *random) {
    recipe->operands[MASK].sharing = sharing_of_matrix(random);
    recipe->operands[MASK].compressed = false;
    recipe->options.mask_allows = true;
}

static void misalign(attention_recipe *recipe, generator *random) {
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++) {
        bool column_major = random_chance(random, 0.25);
        if (attention_is_activation(operand) && random_chance(random, 0.7))
            recipe->operands[operand].placement = random_unaligned_placement(random, column_major);
    }
}

// q keeps its heads, so that the batch stays as it is.
void attention_compress(attention_recipe *recipe, generator *random) {
    for (attention_operand operand = K; operand < ATTENTION_OPERANDS; operand++) {
        if (!attention_is_activation(operand))
            continue;
        recipe->operands[operand].compressed = random_chance(random, 0.5);
        recipe->operands[operand].flat = random_chance(random, 0.5);
    }
}

static void add_selection(attention_recipe *recipe, generator *random) {
    attention_operand_recipe *operands = recipe->operands;
    bool has_indices = random_chance(random, 0.65);
    operands[has_indices ? INDICES : SELECTION_MASK].sharing = ONE;
    operands[COUNTS].sharing = has_indices && random_chance(random, 0.4) ? ONE : ABSENT;
    for (attention_operand operand = INDICES; operand <= KEY_COUNTS; operand++)
        operands[operand].dtype = random_chance(random, 0.5) ? BLKSP_I32 : BLKSP_I64;
    recipe->entries_per_column = 0.7 + random_fraction(random);
    // A thinner one would often leave no pair, with a window or few queries.
    recipe->layout_pattern = random_chance(random, 0.3) ? PATTERN_HALF : PATTERN_THICK;
    recipe->layout = sharing_of_matrix(random);
    recipe->queries = (recipe->query_block > 128 ? recipe->query_block : 128) + 1;
    recipe->queries += random_between(random, 0, recipe->query_block + 70);
    recipe->keys = 2 * (recipe->key_block > 64 ? recipe->key_block : 64) + 1;
    recipe->keys += random_between(random, 0, recipe->key_block > 64 ? 300 : 3 * recipe->key_block);
}

static void add_pages(attention_recipe *recipe, generator *random) {
    recipe->operands[PAGE_TABLE].sharing = PER_BATCH;
    make_rows_contiguous(&recipe->operands[PAGE_TABLE].placement);
    recipe->operands[KEY_LENGTHS].sharing = random_chance(random, 0.85) ? PER_BATCH : ABSENT;
    recipe->queries += recipe->queries <= 128 ? 128 : 0;
    recipe->keys += 128 + recipe->page_size;
    if (random_chance(random, 0.3)) // As for key counts.
        recipe->nans |= NAN_IN_HIDDEN_TOKENS;
}

void attention_keep_pairs_dense(attention_recipe *recipe, generator *random) {
    (void)random;
    recipe->operands[MASK].compressed = recipe->operands[BIAS].compressed = false;
    recipe->operands[GRAD_BIAS].compressed = false;
}

attention_recipe attention_random_recipe(generator *random, attention_form form, bool backward) {
    int block = form.query_block > form.key_block ? form.query_block : form.key_block;
    block = block ? block : form.block;
    attention_recipe recipe = {.backward = backward,
                               .dtype = form.dtype,
                               .features = form.features,
                               .value_features =
                                   form.value_features ? form.value_features : form.features,
                               .block = block ? block : 64,
                               .query_block = form.query_block,
                               .key_block = form.key_block,
                               .page_size = form.page_size,
                               .options.struct_size = sizeof recipe.options,
                               .nans = NAN_IN_PADDING | NAN_IN_HIDDEN_BIAS};
    bool large = recipe.block * form.features > 4096;
    int64_t least = recipe.block + 1, most = recipe.block + 80 + (large ? 128 : recipe.block);
    recipe.batch = random_between(random, 1, 2);
    recipe.heads = recipe.key_heads = random_between(random, 1, large ? 4 - recipe.batch : 3);
    recipe.queries = random_between(random, least, most);
    recipe.keys = random_between(random, least, most);
    recipe.options.per_batch = random_chance(random, 0.3);
    recipe.options.deterministic = random_chance(random, 0.5);
    recipe.layout = form.block ? sharing_of_matrix(random) : ABSENT;
    recipe.flat_layout = random_chance(random, 0.5);
    recipe.layout_pattern = random_pattern_kind(random, true);
    recipe.patterns.state = random_bits(random);
    for (attention_operand operand = Q; operand < ATTENTION_OPERANDS; operand++)
        if ((operand < INDICES || operand > PAGE_TABLE || form.key_block || form.page_size) &&
            (operand < TABLE || operand > FULL_BLOCKS) && operand != GRAD_TABLE)
            recipe.operands[operand] = draw_operand(random, operand);
    if (form.key_block)
        add_selection(&recipe, random);
    if (form.page_size)
        add_pages(&recipe, random);
    recipe.operands[LSE].sharing = PER_SLICE;
    recipe.operands[GRAD_LSE].sharing = random_chance(random, 0.4) ? PER_SLICE : ABSENT;
    // Scores then deviate by about 2, so that in some rows a single pair weighs much.
    recipe.operands[Q].scale = 2;
    recipe.operands[K].scale = 1.75;
    // In the order of the bits of `extras`.
    static attention_change *const extras[] = {
        add_soft_cap, add_mask,      add_bias,        add_dropout,      add_relative_terms,
        misalign,     add_functions, add_full_blocks, add_allowing_mask};
    for (int bit = 0; bit < COUNT_OF(extras); bit++)
        if (form.extras >> bit & 1)
            extras[bit](&recipe, random);
    return recipe;
}
