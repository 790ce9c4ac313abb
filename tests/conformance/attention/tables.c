// The contents of selections and page tables, with all the junk that they may hold.
#include "attention/problem.h"

static void store_integer(host_tensor *tensor, int64_t batch, int64_t row, int64_t column,
                          int64_t value) {
    ref_cast(BLKSP_I64, &value, tensor->dtype, host_tensor_at(tensor, batch, row, column));
}

static void shuffle(int64_t *values, int64_t count, generator *random) {
    for (int64_t i = count - 1; i > 0; i--) {
        int64_t other = random_between(random, 0, i), held = values[i];
        values[i] = values[other];
        values[other] = held;
    }
}

// Outside 0 to `limit` - 1. Those of an i64 would be inside if they were cut to 32 bits.
static int64_t draw_junk(generator *random, blksp_dtype dtype, int64_t limit) {
    int64_t inside = random_between(random, 0, limit), wide = INT64_C(1) << 32;
    // The last of an i32 overflows to the inside if it is multiplied by a block.
    const int64_t junk[] = {-1,
                            -1,
                            limit,
                            limit + inside,
                            -inside - 2,
                            INT32_MAX,
                            INT32_MIN,
                            (1 << 30) + inside,
                            wide + inside,
                            inside - wide,
                            INT64_MAX,
                            INT64_MIN};
    return junk[random_between(random, 0, dtype == BLKSP_I64 ? 11 : 7)];
}

// Mostly a good share of `limit`, but also none, all, and what has to be clamped.
static void fill_counts(host_tensor *tensor, generator *random, int64_t limit) {
    for (tensor_cursor at = {0}; tensor && host_tensor_next(tensor, &at);) {
        int64_t count = random_between(random, (limit + 1) / 2, limit);
        const int64_t edges[] = {0, 1, limit - 1, limit, draw_junk(random, tensor->dtype, limit)};
        // The first is never empty, so that the problem is not.
        if (at.index > 0 && random_chance(random, 0.4))
            count = edges[random_chance(random, 0.5) ? 4 : random_between(random, 0, 3)];
        store_integer(tensor, at.batch, at.row, at.column, count);
    }
}

// As many of the `present` columns as fit, among junk and repeats. `list` has room for both counts.
static void draw_list(int64_t *list, const host_tensor *indices, const uint8_t *present,
                      int64_t columns, generator *random) {
    int64_t entries = indices->pattern.columns, count = 0;
    for (int64_t column = 0; column < columns; column++)
        if (present[column])
            list[count++] = column;
    shuffle(list, count, random);
    for (int64_t i = count; i < entries; i++)
        list[i] = count && random_chance(random, 0.4) ? list[random_between(random, 0, count - 1)]
                                                      : draw_junk(random, indices->dtype, columns);
    if (random_chance(random, 0.7))
        shuffle(list, entries, random);
}

void attention_fill_selection(attention_problem *problem, generator *random) {
    const attention_recipe *recipe = &problem->recipe;
    host_tensor *indices = problem->tensors[INDICES], *mask = problem->tensors[SELECTION_MASK];
    const ref_pattern *shape = indices ? &indices->pattern : &mask->pattern;
    int64_t rows = shape->rows, columns = attention_key_blocks(recipe);
    arena scratch = {0};
    ref_pattern grid = {shape->batch, rows, columns, 1, NULL};
    grid = random_pattern(&scratch, random, grid, recipe->layout_pattern);
    for (tensor_cursor at = {0}; mask && host_tensor_next(mask, &at);)
        mask->bytes[at.offset] = grid.mask[at.index];
    int64_t *list = ARENA_NEW(&scratch, int64_t, columns + shape->columns);
    for (int64_t row = 0; indices && row < shape->batch * rows; row++) {
        draw_list(list, indices, grid.mask + row * columns, columns, random);
        for (int64_t i = 0; i < shape->columns; i++)
            store_integer(indices, row / rows, row % rows, i, list[i]);
    }
    fill_counts(problem->tensors[COUNTS], random, shape->columns);
    fill_counts(problem->tensors[KEY_COUNTS], random, recipe->key_block);
    arena_clear(&scratch);
}

void attention_select(attention_problem *problem, int64_t row, int64_t entry, int64_t column) {
    int64_t rows = attention_query_blocks(&problem->recipe);
    if (problem->tensors[INDICES])
        store_integer(problem->tensors[INDICES], row / rows, row % rows, entry, column);
    else
        *host_tensor_at(problem->tensors[SELECTION_MASK], row / rows, row % rows, column) = 1;
}

static int64_t page_count(const attention_problem *problem) {
    return problem->tensors[K]->pattern.batch / problem->recipe.key_heads;
}

// In no order. Half of the sequences share some pages with the first, as after a common prompt.
void attention_fill_page_table(attention_problem *problem, generator *random) {
    host_tensor *table = problem->tensors[PAGE_TABLE], *lengths = problem->tensors[KEY_LENGTHS];
    arena scratch = {0};
    int64_t *pages = ARENA_NEW(&scratch, int64_t, page_count(problem)), shared = 0;
    for (int64_t page = 0; page < page_count(problem); page++)
        pages[page] = page;
    shuffle(pages, page_count(problem), random);
    for (tensor_cursor at = {0}; host_tensor_next(table, &at);) {
        if (at.column == 0)
            shared = random_between(random, -table->pattern.columns, table->pattern.columns);
        store_integer(table, 0, at.row, at.column,
                      pages[at.column < shared ? at.column : at.index]);
    }
    for (tensor_cursor at = {0}; problem->recipe.cached_keys && host_tensor_next(lengths, &at);)
        store_integer(lengths, 0, 0, at.column, problem->recipe.cached_keys + at.column);
    arena_clear(&scratch);
}

void attention_spoil_page_table(attention_problem *problem) {
    // These do not make an entry unused.
    ref_attention bare = problem->reference;
    bare.mask.values = bare.bias.values = NULL;
    bare.selection.key_counts = NULL;
    bare.functions = (ref_functions){0};
    bare.options.dropout = 0;
    bare.features = bare.options.relative_terms = 0;
    host_tensor *table = problem->tensors[PAGE_TABLE];
    arena scratch = {0};
    bool *used = ARENA_NEW(&scratch, bool, table->stored_count);
    ref_attention_row row = {.pairs = ARENA_NEW(&scratch, ref_attention_pair, bare.keys)};
    for (int64_t index = 0; index < bare.batch * bare.heads * bare.queries; index++) {
        ref_attention_open_row(&bare, index, &row);
        for (int64_t i = 0; i < row.count; i++)
            used[(row.sequence * bare.keys + row.pairs[i].key) / bare.page_size] = true;
    }
    generator random = problem->recipe.patterns;
    for (tensor_cursor at = {0}; host_tensor_next(table, &at);)
        if (!used[at.index] && random_chance(&random, 0.8))
            store_integer(table, 0, at.row, at.column,
                          draw_junk(&random, BLKSP_I32, page_count(problem)));
    arena_clear(&scratch);
}
