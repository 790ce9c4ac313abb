// The values of an attention problem's inputs, and the NaNs among them that must have no effect.
#include "attention/problem.h"

#include <math.h>

// Mostly a good share of the tokens, but also none, all, and what has to be clamped.
static double draw_length(generator *random, int64_t tokens, int block) {
    int64_t any = random_between(random, 0, tokens);
    const int64_t edges[] = {0, 1, tokens, tokens + 5, INT32_MAX, any / block * block};
    return (double)(random_chance(random, 0.3) ? RANDOM_CHOICE(random, edges)
                                               : (any + tokens / 3) * 3 / 4);
}

static void fill_lengths(host_tensor *tensor, generator *random, int64_t tokens, int block) {
    for (tensor_cursor at = {0}; host_tensor_next(tensor, &at);) {
        double length = draw_length(random, tokens, block);
        // The first is never empty, so that the problem is not.
        ref_store(BLKSP_I32, at.index == 0 && length <= 1 ? (double)tokens * 0.8 : length,
                  tensor->bytes + at.offset);
    }
}

// The first range always has padding before it, and is not empty.
static void fill_ranges(host_tensor *tensor, generator *random, int64_t tokens, int block) {
    for (int64_t row = 0; row < tensor->pattern.rows; row++) {
        double a = draw_length(random, tokens, block), b = draw_length(random, tokens, block);
        if (row == 0 || random_chance(random, 0.5)) {
            a = (double)random_between(random, tokens > 1, tokens / 2);
            b = (double)(tokens - random_between(random, 0, tokens / 4));
        }
        ref_store(BLKSP_I32, fmin(a, b), host_tensor_at(tensor, 0, row, 0));
        ref_store(BLKSP_I32, fmax(a, b), host_tensor_at(tensor, 0, row, 1));
    }
}

// Some documents are empty, and the last may end before the tokens do, or after.
static void fill_documents(host_tensor *tensor, generator *random, int64_t tokens) {
    int64_t documents = tensor->pattern.columns - 1, start = 0;
    for (tensor_cursor at = {0}; host_tensor_next(tensor, &at);) {
        int64_t mean = tokens / documents + 1;
        if (at.column == 0)
            start = 0;
        else if (at.column == documents && start < tokens && random_chance(random, 0.4))
            start = tokens;
        else if (at.column == 1 || random_chance(random, 0.85))
            start += random_between(random, mean / 4 + 1, mean * 3 / 2);
        ref_store(BLKSP_I32, (double)start, tensor->bytes + at.offset);
    }
}

// A few are at the ends of their dtype, where a difference overflows.
static void fill_relations(host_tensor *tensor, generator *random) {
    int64_t highest = tensor->dtype == BLKSP_I64 ? INT64_MAX : INT32_MAX;
    const int64_t extremes[] = {highest, highest - 2, -highest - 1, highest / 2 + 1};
    for (tensor_cursor at = {0}; host_tensor_next(tensor, &at);) {
        int64_t value = random_chance(random, 0.1) ? RANDOM_CHOICE(random, extremes)
                                                   : random_between(random, -9, 9);
        ref_cast(BLKSP_I64, &value, tensor->dtype, tensor->bytes + at.offset);
    }
}

// Some rows are all true.
static void fill_truths(host_tensor *tensor, generator *random, double share) {
    for (tensor_cursor at = {0}; host_tensor_next(tensor, &at);)
        tensor->bytes[at.offset] =
            !at.overhang && (at.row % 29 == 7 || random_chance(random, share));
}

void attention_fill_inputs(attention_problem *problem, generator *random) {
    const attention_recipe *recipe = &problem->recipe;
    for (attention_operand operand = Q; operand < GRAD_Q; operand++) {
        host_tensor *tensor = problem->tensors[operand];
        if (!tensor || operand == O || operand == LSE ||
            (operand >= INDICES && operand <= PAGE_TABLE))
            continue;
        bool of_keys = operand == KEY_LENGTHS || operand == KEY_DOCUMENTS;
        int64_t tokens = of_keys ? recipe->keys : recipe->queries;
        if (ref_is_floating(tensor->dtype))
            fill_reals(tensor, random, recipe->operands[operand].scale);
        else if (tensor->dtype == BLKSP_BOOL)
            fill_truths(tensor, random, operand == MASK ? 0.3 : 0.8);
        else if (operand <= KEY_LENGTHS && recipe->first_tokens)
            fill_ranges(tensor, random, tokens, recipe->block);
        else if (operand <= KEY_LENGTHS)
            fill_lengths(tensor, random, tokens, recipe->block);
        else if (operand <= KEY_DOCUMENTS)
            fill_documents(tensor, random, tokens);
        else
            fill_relations(tensor, random);
    }
    if (problem->tensors[TABLE]) {
        fill_reals(problem->tensors[TABLE], random, 1);
        fill_whole_numbers(problem->tensors[LABELS], random, 9);
    }
    if (problem->tensors[FULL_BLOCKS])
        fill_truths(problem->tensors[FULL_BLOCKS], random, 0.4);
    if (recipe->key_block)
        attention_fill_selection(problem, random);
    if (recipe->page_size)
        attention_fill_page_table(problem, random);
}

// What must keep its value, by row of q, row of k and v, and element of the bias.
typedef struct needs {
    bool *queries, *keys, *bias;
} needs;

static bool layout_reaches(const ref_attention *attention, int64_t slice, int64_t token,
                           bool is_key) {
    const ref_pattern *layout = &attention->layout;
    int64_t entry =
        ref_attention_matrix_of(attention, layout->batch, attention->layout_heads, slice);
    for (int64_t other = 0; other < (is_key ? layout->rows : layout->columns);
         other += layout->block)
        if (ref_is_present(layout, entry, is_key ? other : token, is_key ? token : other))
            return true;
    return false;
}

static bool token_is_needed(const attention_problem *problem, int64_t slice, int64_t token,
                            bool is_key) {
    const ref_attention *attention = &problem->reference;
    unsigned nans = problem->recipe.nans;
    int64_t valid = is_key ? ref_attention_valid_keys(attention, slice)
                           : ref_attention_valid_queries(attention, slice);
    if (nans & NAN_IN_PADDING &&
        (token >= valid || token < ref_attention_first_token(attention, is_key, slice) ||
         (is_key && !ref_attention_key_is_real(attention, token))))
        return false;
    return !(nans & NAN_IN_ABSENT_BLOCKS && attention->layout.block) ||
           layout_reaches(attention, slice, token, is_key);
}

static void mark_tokens(const attention_problem *problem, const needs *needed) {
    const ref_attention *attention = &problem->reference;
    for (int64_t slice = 0; slice < attention->batch * attention->heads; slice++) {
        for (int64_t query = 0; query < attention->queries; query++)
            needed->queries[slice * attention->queries + query] =
                token_is_needed(problem, slice, query, false);
        for (int64_t key = 0; key < attention->keys && !attention->page_size; key++)
            needed->keys[ref_attention_key_row(attention, slice, key)] |=
                token_is_needed(problem, slice, key, true);
    }
}

// Marks the tokens only if `marks_tokens`.
static void mark_pairs(arena *scratch, const attention_problem *problem, const needs *needed,
                       bool marks_tokens) {
    // Without features and added scores this is cheap, and lists pairs at -infinity too.
    ref_attention bare = problem->reference;
    const double *bias = bare.bias.values;
    bare.features = bare.options.relative_terms = 0;
    bare.bias.values = NULL;
    bare.functions.score = NULL;
    ref_attention_row row = {.pairs = ARENA_NEW(scratch, ref_attention_pair, bare.keys)};
    for (int64_t index = 0; index < bare.batch * bare.heads * bare.queries; index++) {
        ref_attention_open_row(&bare, index, &row);
        int64_t entry = bias ? ref_attention_matrix_of(&bare, bare.bias.pattern.batch,
                                                       bare.bias_heads, row.slice)
                             : 0;
        for (int64_t i = 0; i < row.count; i++) {
            int64_t key = row.pairs[i].key,
                    at = (entry * bare.queries + row.query) * bare.keys + key;
            if (needed->bias)
                needed->bias[at] = true;
            if (marks_tokens && !(bias && bias[at] == -INFINITY))
                needed->queries[index] = needed->keys[row.pairs[i].key_row] = true;
        }
    }
}

// `needed` has an entry for each element, or else for each row.
static void spoil(host_tensor *tensor, const bool *needed, bool by_element) {
    for (tensor_cursor at = {0}; tensor && host_tensor_next(tensor, &at);)
        if (!at.overhang &&
            !needed[by_element ? at.index : at.batch * tensor->pattern.rows + at.row])
            ref_store(tensor->dtype, (by_element ? at.index : at.row) % 3 == 0 ? INFINITY : NAN,
                      tensor->bytes + at.offset);
}

void attention_plant_nans(attention_problem *problem) {
    const attention_recipe *recipe = &problem->recipe;
    host_tensor **tensors = problem->tensors;
    int64_t key_rows = tensors[K]->pattern.batch * tensors[K]->pattern.rows;
    bool in_bias = tensors[BIAS] && recipe->nans & NAN_IN_HIDDEN_BIAS;
    bool in_hidden_tokens = recipe->nans & NAN_IN_HIDDEN_TOKENS ||
                            (recipe->key_block && recipe->nans & NAN_IN_ABSENT_BLOCKS);
    arena scratch = {0};
    needs needed = {ARENA_NEW(&scratch, bool, recipe->batch * recipe->heads * recipe->queries),
                    ARENA_NEW(&scratch, bool, key_rows),
                    in_bias ? ARENA_NEW(&scratch, bool, ref_element_count(&tensors[BIAS]->pattern))
                            : NULL};
    if (!in_hidden_tokens)
        mark_tokens(problem, &needed);
    if (in_bias || in_hidden_tokens)
        mark_pairs(&scratch, problem, &needed, in_hidden_tokens);
    spoil(tensors[Q], needed.queries, false);
    if (in_hidden_tokens || !recipe->page_size) {
        spoil(tensors[K], needed.keys, false);
        spoil(tensors[V], needed.keys, false);
    }
    if (recipe->page_size)
        attention_spoil_page_table(problem);
    if (in_bias)
        spoil(tensors[BIAS], needed.bias, true);
    if (recipe->backward) {
        spoil(tensors[GRAD_O], needed.queries, false);
        spoil(tensors[GRAD_LSE], needed.queries, true);
    }
    arena_clear(&scratch);
}
