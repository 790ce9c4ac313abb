#include "check/attention.h"

#include "base/numbers.h"
#include "base/outcome.h"
#include "reference/attention.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum {
    // The pairs that the check of one output may visit, unless that gives too few rows.
    CHECKED_PAIRS = 100000,
    FEWEST_ROWS = 8,
    MOST_ROWS = 256
};

double attention_pairs(const attention_problem *p) {
    if (p->lists.key_block)
        return lists_pairs(&p->lists) * (double)p->q.shape.batch /
               (double)p->lists.indices.shape.batch;
    // A causal problem's layout hides nothing more.
    if (p->layout && !p->causal)
        return count_elements(p->layout);
    int64_t pairs = 0, queries = p->q.shape.rows, keys = p->k.shape.rows - p->unused_slots;
    for (int64_t query = 0; query < queries; query++) {
        bool sees_all = !p->causal || query < p->packed_decodes;
        int64_t earlier = sees_all ? keys : larger(0, query + keys - queries + 1);
        pairs += p->functions ? p->functions->count_keys(query, keys)
                 : p->window  ? smaller(p->window, earlier)
                              : earlier;
    }
    return (double)pairs * (double)p->q.shape.batch;
}

// The reference's arrays, each the size of one slice.
enum {
    Q,
    K,
    V,
    GRAD_O,
    O,
    LSE,
    GRAD_Q,
    GRAD_K,
    GRAD_V,
    ARRAY_COUNT
};

// What a pair adds to a row of the output: probability · factor · x. `spread` is the size of what
// the factor was summed from.
typedef struct term {
    double probability, factor, spread;
    const double *x;
} term;

// The reference gets one slice at a time, as a problem with one head. Only the rows that it will
// read are filled in.
typedef struct checker {
    const session *session;
    const attention_problem *problem;
    int64_t features, group, key_heads;
    double all_pairs, slope;
    double *periods[O]; // Of the inputs. See spell_out().
    uint8_t *mask;      // Of all slices.
    ref_attention slice;
    ref_attention_gradients gradients;
    ref_attention_row pairs;
    double *arrays[ARRAY_COUNT];
    term *terms;
    operand o, lse; // With the device's values, for a backward.

    const operand *output;
    int array; // In which the reference computes it.
    position row;
    double *squared_errors; // Of that row.
} checker;

// An input's period and one row more, so that each row is an array.
static double *spell_out(const operand *x) {
    int64_t count = smaller(x->count, x->period + x->shape.columns);
    double *values = allocate((size_t)count, sizeof *values);
    for (int64_t i = 0; values && i < count; i++)
        values[i] = i < x->period ? operand_value(x, i) : values[i - x->period];
    return values;
}

// Where an operand that is not paged stores a token, in rows.
static int64_t stored_row(const checker *c, const operand *x, int64_t slice, int64_t token) {
    return c->problem->tokens_first ? token * x->shape.batch + slice
                                    : slice * x->shape.rows + token;
}

static int64_t stored_key_row(const checker *c, int64_t key_slice, int64_t key) {
    const attention_problem *p = c->problem;
    if (!p->page_size)
        return stored_row(c, &p->k, key_slice, key);
    position entry = {0, key_slice / c->key_heads, key / p->page_size};
    int64_t slot = (int64_t)value_at(&p->page_table, entry) * p->page_size + key % p->page_size;
    return slot * c->key_heads + key_slice % c->key_heads;
}

static void load_row(const checker *c, int array, const operand *x, int64_t stored, int64_t token) {
    memcpy(c->arrays[array] + token * c->features,
           c->periods[array] + stored * c->features % x->period,
           (size_t)c->features * sizeof(double));
}

// Those of a query's pairs whose keys lie from `first` up to `end`.
static void find_pairs(checker *c, int64_t slice, int64_t query, int64_t first, int64_t end) {
    const block_lists *lists = &c->problem->lists;
    if (!lists->key_block) {
        ref_attention_open_keys(&c->slice, query, first, end, &c->pairs);
        return;
    }
    const int32_t *list =
        list_of(lists, slice * lists->indices.shape.batch / c->problem->q.shape.batch, query);
    c->pairs = (ref_attention_row){.query = query, .pairs = c->pairs.pairs};
    for (int64_t i = 0; i < lists->indices.shape.columns; i++) {
        int64_t start = (int64_t)list[i] * lists->key_block, stop = start + lists->key_block;
        if (stop <= first || start >= end)
            continue;
        ref_attention_row part = {.pairs = c->pairs.pairs + c->pairs.count};
        ref_attention_open_keys(&c->slice, query, larger(first, start), smaller(end, stop), &part);
        c->pairs.count += part.count;
    }
}

// Finds the pairs without features, loads their rows, and scores them.
static void open_pairs(checker *c, int64_t slice, int64_t query, int64_t first, int64_t end) {
    const attention_problem *p = c->problem;
    if (p->layout)
        c->slice.layout.mask = c->mask + slice * ref_mask_size(&c->slice.layout);
    if (p->functions) {
        c->slope = operand_value(&p->of_functions.slopes, slice);
        c->slice.functions = p->functions->reference;
        c->slice.functions.tensors[0].values = &c->slope;
    }
    // A decoding query is the last of its sequence.
    c->slice.queries = query < p->packed_decodes ? query + 1 : p->q.shape.rows;
    c->slice.features = 0;
    find_pairs(c, slice, query, first, end);
    c->slice.features = c->features;
    if (c->pairs.count == 0)
        return;
    load_row(c, Q, &p->q, stored_row(c, &p->q, slice, query), query);
    int64_t key_slice = smaller(query, p->packed_decodes) * c->key_heads + slice / c->group;
    for (int64_t i = 0; i < c->pairs.count; i++) {
        int64_t key = c->pairs.pairs[i].key, stored = stored_key_row(c, key_slice, key);
        load_row(c, K, &p->k, stored, key);
        load_row(c, V, &p->v, stored, key);
    }
    find_pairs(c, slice, query, first, end);
}

// Runs the backward of the open pairs, from the device's o.
static void run_backward(checker *c, int64_t slice, double lse) {
    const attention_problem *p = c->problem;
    int64_t query = c->pairs.query, stored = stored_row(c, &p->o, slice, query);
    load_row(c, GRAD_O, &p->grad_o, stored, query);
    for (int64_t i = 0; i < c->features; i++)
        c->arrays[O][query * c->features + i] = operand_value(&c->o, stored * c->features + i);
    c->arrays[LSE][query] = lse;
    ref_attention_backward(&c->slice, &c->pairs, &c->gradients);
}

static term score_gradient(const checker *c, const ref_attention_pair *pair, const double *x) {
    double scale = ref_attention_scale(&c->slice), delta = c->pairs.delta;
    double spread = fabs(pair->surplus + delta) + fabs(delta) + sqrt((double)c->features);
    return (term){pair->probability, scale * pair->surplus, scale * spread, x};
}

// A kernel may round the probability and the weight to the dtype, and sums `total` of them in f32.
static void add_errors(checker *c, int64_t count, int64_t total) {
    float_limits stored = dtype_limits(c->output->tensor.dtype);
    for (const term *t = c->terms; t < c->terms + count; t++) {
        double rounded = fmax(t->probability, stored.smallest_normal) * fabs(t->factor);
        double error = 2 * stored.epsilon * fmax(rounded, stored.smallest_normal) +
                       4 * FLT_EPSILON * t->probability * t->spread *
                           (8 + sqrt((double)c->features) + sqrt((double)total));
        for (int64_t i = 0; i < c->features; i++)
            c->squared_errors[i] += error * error * t->x[i] * t->x[i];
    }
}

static void sum_query_row(checker *c) {
    open_pairs(c, c->row.batch, c->row.row, 0, c->slice.keys);
    ref_attention_forward(&c->slice, &c->pairs, c->arrays[O]);
    bool is_gradient = c->array == GRAD_Q;
    if (is_gradient)
        run_backward(c, c->row.batch, c->pairs.lse);
    for (int64_t i = 0; i < c->pairs.count; i++) {
        const ref_attention_pair *pair = &c->pairs.pairs[i];
        c->terms[i] = is_gradient
                          ? score_gradient(c, pair, c->slice.k + pair->key * c->features)
                          : (term){pair->probability, 1, 1, c->slice.v + pair->key * c->features};
    }
    add_errors(c, c->pairs.count, c->pairs.count);
}

static void sum_key_row(checker *c) {
    for (int64_t slice = c->row.batch * c->group; slice < (c->row.batch + 1) * c->group; slice++) {
        int64_t count = 0;
        for (int64_t query = 0; query < c->slice.queries; query++) {
            open_pairs(c, slice, query, c->row.row, c->row.row + 1);
            if (c->pairs.count == 0)
                continue;
            run_backward(c, slice, value_at(&c->lse, (position){slice, query, 0}));
            const ref_attention_pair *pair = c->pairs.pairs;
            c->terms[count++] =
                c->array == GRAD_K
                    ? score_gradient(c, pair, c->slice.q + query * c->features)
                    : (term){pair->probability, 1, 1, c->gradients.grad_o + query * c->features};
        }
        add_errors(c, count, count * c->group);
    }
}

static expectation expect_element(const void *user, position at) {
    checker *c = *(checker *const *)user;
    if (c->problem->tokens_first) {
        int64_t stored = at.batch * c->output->shape.rows + at.row, slices = c->output->shape.batch;
        at = (position){stored % slices, stored / slices, at.column};
    }
    double *values = c->arrays[c->array] + at.row * c->features;
    if (at.batch != c->row.batch || at.row != c->row.row) {
        c->row = at;
        memset(values, 0, (size_t)c->features * sizeof *values);
        memset(c->squared_errors, 0, (size_t)c->features * sizeof *c->squared_errors);
        (c->array >= GRAD_K ? sum_key_row : sum_query_row)(c);
    }
    // On random values the errors of the terms cancel, and their worst case would hide real faults.
    double sum = values[at.column], error = sqrt(c->squared_errors[at.column]);
    return (expectation){sum, error + dtype_limits(c->output->tensor.dtype).epsilon * fabs(sum)};
}

static bool verify_output(checker *c, const operand *output, int array, const char *name,
                          accuracy *total) {
    c->output = output;
    c->array = array;
    c->row.batch = -1;
    double all_rows = (double)output->shape.batch * (double)output->shape.rows;
    double affordable = CHECKED_PAIRS * all_rows / c->all_pairs;
    int64_t rows = llround(fmax(FEWEST_ROWS, fmin(affordable, MOST_ROWS)));
    reference expected = {expect_element, (const void *)&c, rows * c->features, .by_rows = true};
    accuracy found;
    if (!verify(c->session, output, expected, &found))
        return STOP(last_outcome(), "%s: %s", name, last_message());
    *total = (accuracy){fmax(total->error, found.error), total->samples + found.samples};
    return true;
}

static bool read_layout(checker *c) {
    const blksp_layout_info *info = blksp_layout_get_info(c->problem->layout);
    c->slice.layout =
        (ref_pattern){1, info->shape.rows, info->shape.columns, info->shape.block, NULL};
    size_t bytes = (size_t)(info->shape.batch * ref_mask_size(&c->slice.layout));
    c->mask = allocate(bytes, 1);
    return c->mask && succeeded(blksp_layout_to_mask(c->problem->layout, c->mask, bytes));
}

static bool open_checker(const session *s, const attention_problem *p, checker *c) {
    int64_t features = p->q.shape.columns, queries = p->q.shape.rows;
    int64_t keys = p->k.shape.rows - p->unused_slots;
    size_t tokens = (size_t)larger(queries, keys), elements = tokens * (size_t)features;
    *c = (checker){.session = s,
                   .problem = p,
                   .features = features,
                   .group = p->q.shape.batch * (p->packed_decodes + 1) / p->k.shape.batch,
                   .key_heads = p->k.shape.batch / larger(1, p->page_table.shape.rows),
                   .o = p->o,
                   .lse = p->lse,
                   .all_pairs = attention_pairs(p),
                   .slice = {1, 1, 1, queries, keys, features, features, .layout_heads = 1,
                             .options = {.causal = p->causal, .window = p->window}},
                   .pairs.pairs = allocate(tokens, sizeof(ref_attention_pair)),
                   .terms = allocate(tokens, sizeof(term)),
                   .squared_errors = allocate((size_t)features, sizeof(double))};
    bool ok = c->pairs.pairs && c->terms && c->squared_errors && (!p->layout || read_layout(c));
    const operand *inputs[O] = {[Q] = &p->q, [K] = &p->k, [V] = &p->v, [GRAD_O] = &p->grad_o};
    for (int i = 0; ok && i < O; i++)
        ok = (c->periods[i] = spell_out(inputs[i])) != NULL;
    for (int i = 0; ok && i < ARRAY_COUNT; i++)
        ok = (c->arrays[i] = allocate(elements, sizeof(double))) != NULL;
    c->slice.q = c->arrays[Q];
    c->slice.k = c->arrays[K];
    c->slice.v = c->arrays[V];
    c->gradients = (ref_attention_gradients){c->arrays[O],           c->arrays[LSE],
                                             c->arrays[GRAD_O],      .q = c->arrays[GRAD_Q],
                                             .k = c->arrays[GRAD_K], .v = c->arrays[GRAD_V]};
    return ok;
}

bool attention_verify_forward(const session *s, const attention_problem *p, accuracy *out) {
    checker c;
    *out = (accuracy){0};
    // They are too few of the rows for the samples of all to meet them.
    operand decodes = p->o;
    decodes.count = p->packed_decodes * p->o.shape.batch * p->o.shape.columns;
    return open_checker(s, p, &c) && verify_output(&c, &p->o, O, "o", out) &&
           (!decodes.count || verify_output(&c, &decodes, O, "o", out));
}

bool attention_verify_backward(const session *s, const attention_problem *p, accuracy *out) {
    checker c;
    *out = (accuracy){0};
    return open_checker(s, p, &c) && operand_download(s, &c.o) && operand_download(s, &c.lse) &&
           verify_output(&c, &p->grad_q, GRAD_Q, "dq", out) &&
           verify_output(&c, &p->grad_k, GRAD_K, "dk", out) &&
           verify_output(&c, &p->grad_v, GRAD_V, "dv", out);
}
