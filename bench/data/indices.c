#include "data/indices.h"

#include "base/numbers.h"
#include "base/outcome.h"

#include <math.h>

static int32_t *create_integers(session *s, blksp_layout_shape shape, operand *out) {
    bool ok = operand_create(s, BLKSP_I32, shape, NULL, out) && operand_allocate_values(out);
    return ok ? out->values : NULL;
}

static bool upload(const session *s, const operand *x) {
    return s->has_no_data || operand_upload(s, x);
}

static int64_t column_count(const block_lists *lists) {
    return blocks_over(lists->keys, lists->key_block);
}

// The keys up to a query's own. The last query has them all.
static int64_t keys_up_to(const block_lists *lists, int64_t query) {
    return larger(0, query + lists->keys - lists->queries + 1);
}

static int64_t end_of_row(const block_lists *lists, int64_t row) {
    return smaller((row + 1) * lists->query_block, lists->queries);
}

// `taken_by` has, for each column, the number of the last list that took it, from 1.
static void draw_list(const block_lists *lists, int64_t number, int64_t *taken_by, uint64_t seed) {
    int64_t length = lists->indices.shape.columns, count = 0;
    int64_t last_query = end_of_row(lists, number % lists->indices.shape.rows) - 1;
    int64_t own = blocks_over(keys_up_to(lists, last_query), lists->key_block) - 1;
    int64_t columns = lists->causal ? own + 1 : column_count(lists);
    bool with_own = lists->causal || lists->queries == lists->keys;
    int32_t *list = (int32_t *)lists->indices.values + number * length;
    for (uint64_t draw = 0; count < smaller(length, columns); draw++) {
        int64_t column = draw == 0 && with_own ? own
                         : draw == 1 && lists->with_sink
                             ? 0
                             : (int64_t)((random_bits(seed, draw) >> 32) * (uint64_t)columns >> 32);
        if (taken_by[column] != number + 1)
            list[count++] = (int32_t)column;
        taken_by[column] = number + 1;
    }
    while (count < length)
        list[count++] = -1;
}

bool lists_draw(session *s, block_lists *lists, int64_t slices, double density, uint64_t seed) {
    int64_t rows = blocks_over(lists->queries, lists->query_block), columns = column_count(lists);
    int64_t length = smaller(larger(2, llround(density * (double)columns)), columns);
    int64_t *taken_by = allocate((size_t)columns, sizeof *taken_by);
    if (!taken_by ||
        !create_integers(s, (blksp_layout_shape){slices, rows, length, 0}, &lists->indices))
        return false;
    for (int64_t number = 0; number < slices * rows; number++)
        draw_list(lists, number, taken_by, random_bits(seed, (uint64_t)number));
    return upload(s, &lists->indices);
}

const int32_t *list_of(const block_lists *lists, int64_t slice, int64_t query) {
    const operand *x = &lists->indices;
    return (int32_t *)x->values +
           operand_index(x, (position){slice, query / lists->query_block, 0});
}

double lists_density(const block_lists *lists) {
    const operand *x = &lists->indices;
    int64_t chosen = 0;
    for (int64_t i = 0; i < x->count; i++)
        chosen += ((const int32_t *)x->values)[i] >= 0;
    return (double)chosen / (double)(x->shape.batch * x->shape.rows) / (double)column_count(lists);
}

static int64_t pairs_in_block(const block_lists *lists, int64_t row, int64_t column) {
    int64_t query = row * lists->query_block, end = end_of_row(lists, row), pairs = 0;
    int64_t key = column * lists->key_block, width = smaller(lists->key_block, lists->keys - key);
    for (; lists->causal && query < end && keys_up_to(lists, query) < key + width; query++)
        pairs += larger(0, keys_up_to(lists, query) - key);
    return pairs + (end - query) * width;
}

double lists_pairs(const block_lists *lists) {
    const operand *x = &lists->indices;
    const int32_t *column = x->values;
    int64_t pairs = 0;
    for (int64_t number = 0; number < x->shape.batch * x->shape.rows; number++)
        for (int64_t i = 0, row = number % x->shape.rows; i < x->shape.columns; i++, column++)
            pairs += *column < 0 ? 0 : pairs_in_block(lists, row, *column);
    return (double)pairs;
}

bool lists_as_layout(const block_lists *lists, blksp_layout **out) {
    const operand *x = &lists->indices;
    int64_t columns = column_count(lists);
    uint8_t *mask = allocate((size_t)(x->shape.batch * x->shape.rows), (size_t)columns);
    const int32_t *chosen = x->values;
    for (int64_t i = 0; mask && i < x->count; i++)
        if (chosen[i] >= 0)
            mask[i / x->shape.columns * columns + chosen[i]] = 1;
    blksp_layout_shape shape = {x->shape.batch, lists->queries, lists->keys, lists->key_block};
    return mask && hold_layout(blksp_layout_from_mask(shape, mask, out), out);
}

bool page_table_draw(session *s, int64_t sequences, int64_t pages, uint64_t seed, operand *out) {
    int32_t *table = create_integers(s, (blksp_layout_shape){1, sequences, pages, 0}, out);
    for (int64_t i = 0; table && i < out->count; i++) {
        uint64_t other = random_bits(seed, (uint64_t)i) % (uint64_t)(i + 1);
        table[i] = table[other];
        table[other] = (int32_t)i;
    }
    return table && upload(s, out);
}

bool ramp_create(session *s, int64_t count, int64_t first, int64_t step, int64_t last,
                 operand *out) {
    int32_t *values = create_integers(s, (blksp_layout_shape){1, 1, count, 0}, out);
    for (int64_t i = 0; values && i < count; i++)
        values[i] = (int32_t)(i == count - 1 ? last : first + i * step);
    return values && upload(s, out);
}
