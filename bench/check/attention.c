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
    // A causal problem's layout hides nothing more.
    if (p->layout && !p->causal)
        return count_elements(p->layout);
    int64_t pairs = 0, queries = p->q.shape.rows, keys = p->k.shape.rows;
    for (int64_t query = 0; query < queries; query++) {
        int64_t earlier = p->causal ? larger(0, query + keys - queries + 1) : keys;
        pairs += p->window ? smaller(p->window, earlier) : earlier;
    }
    return (double)pairs * (double)p->q.shape.batch;
}

// The reference's arrays, each the size of one slice.
enum {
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

// The reference gets one slice at a time, as a problem with one head.
typedef struct checker {
    const session *session;
    const attention_problem *problem;
    int64_t features, group;
    double *q, *k, *v, *grad_o; // See spell_out().
    uint8_t *mask;              // Of all slices.
    ref_attention slice;
    ref_attention_gradients gradients;
    ref_attention_row pairs;
    double *arrays[ARRAY_COUNT];
    term *terms;
    int64_t loaded_slice; // Of the next two.
    void *device_o;
    float *device_lse;
    bool has_failed; // Reading from the device has.

    const operand *output;
    int array; // In which the reference computes it.
    position row;
    double *squared_errors; // Of that row.
} checker;

// An input's period and one slice more, so that each slice is an array.
static double *spell_out(const operand *x) {
    int64_t count = smaller(x->count, x->period + x->shape.rows * x->shape.columns);
    double *values = allocate((size_t)count, sizeof *values);
    for (int64_t i = 0; values && i < count; i++)
        values[i] = i < x->period ? operand_value(x, i) : values[i - x->period];
    return values;
}

static const double *slice_of(const operand *x, const double *values, int64_t slice) {
    return x->count ? values + operand_index(x, (position){slice, 0, 0}) % x->period : NULL;
}

static bool read_slice(const checker *c, const operand *x, int64_t slice, void *target) {
    size_t bytes = operand_bytes(x) / (size_t)x->shape.batch;
    return succeeded(blksp_buffer_read(c->session->context, x->tensor.buffer, (size_t)slice * bytes,
                                       target, bytes));
}

static void select_slice(checker *c, int64_t slice) {
    const attention_problem *p = c->problem;
    c->slice.q = slice_of(&p->q, c->q, slice);
    c->slice.k = slice_of(&p->k, c->k, slice / c->group);
    c->slice.v = slice_of(&p->v, c->v, slice / c->group);
    c->gradients.grad_o = slice_of(&p->grad_o, c->grad_o, slice);
    if (p->layout)
        c->slice.layout.mask = c->mask + slice * ref_mask_size(&c->slice.layout);
    if (c->array != O && slice != c->loaded_slice)
        c->has_failed |= !read_slice(c, &p->lse, slice, c->device_lse) ||
                         !read_slice(c, &p->o, slice, c->device_o);
    c->loaded_slice = slice;
}

// Runs the backward of the open pairs, from the device's o.
static void run_backward(checker *c, double lse) {
    int64_t query = c->pairs.query;
    for (int64_t i = query * c->features; i < (query + 1) * c->features; i++)
        c->arrays[O][i] = load_element(c->problem->o.tensor.dtype, c->device_o, i);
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
    select_slice(c, c->row.batch);
    ref_attention_open_row(&c->slice, c->row.row, &c->pairs);
    ref_attention_forward(&c->slice, &c->pairs, c->arrays[O]);
    bool is_gradient = c->array == GRAD_Q;
    if (is_gradient)
        run_backward(c, c->pairs.lse);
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
        select_slice(c, slice);
        int64_t count = 0;
        for (int64_t query = 0; query < c->slice.queries; query++) {
            ref_attention_open_keys(&c->slice, query, c->row.row, c->row.row + 1, &c->pairs);
            if (c->pairs.count == 0)
                continue;
            run_backward(c, c->device_lse[query]);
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
    double affordable = CHECKED_PAIRS * all_rows / attention_pairs(c->problem);
    int64_t rows = llround(fmax(FEWEST_ROWS, fmin(affordable, MOST_ROWS)));
    reference expected = {expect_element, (const void *)&c, rows * c->features, .by_rows = true};
    accuracy found;
    if (!verify(c->session, output, expected, &found) || c->has_failed)
        return STOP(c->has_failed ? OUTCOME_FAILED : last_outcome(), "%s: %s", name,
                    c->has_failed ? blksp_last_error() : last_message());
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
    int64_t features = p->q.shape.columns, queries = p->q.shape.rows, keys = p->k.shape.rows;
    size_t tokens = (size_t)larger(queries, keys), elements = tokens * (size_t)features;
    *c = (checker){.session = s,
                   .problem = p,
                   .features = features,
                   .group = p->q.shape.batch / p->k.shape.batch,
                   .q = spell_out(&p->q),
                   .k = spell_out(&p->k),
                   .v = spell_out(&p->v),
                   .grad_o = spell_out(&p->grad_o),
                   .slice = {1, 1, 1, queries, keys, features, features, .layout_heads = 1,
                             .options = {.causal = p->causal, .window = p->window}},
                   .pairs.pairs = allocate(tokens, sizeof(ref_attention_pair)),
                   .terms = allocate(tokens, sizeof(term)),
                   .loaded_slice = -1,
                   .device_o = allocate(elements, blksp_dtype_size(p->o.tensor.dtype)),
                   .device_lse = allocate(tokens, sizeof(float)),
                   .squared_errors = allocate((size_t)features, sizeof(double))};
    bool ok = c->q && c->k && c->v && c->grad_o && c->pairs.pairs && c->terms && c->device_o &&
              c->device_lse && c->squared_errors && (!p->layout || read_layout(c));
    for (int i = 0; ok && i < ARRAY_COUNT; i++)
        ok = (c->arrays[i] = allocate(elements, sizeof(double))) != NULL;
    c->gradients = (ref_attention_gradients){c->arrays[O], c->arrays[LSE], .q = c->arrays[GRAD_Q],
                                             .k = c->arrays[GRAD_K], .v = c->arrays[GRAD_V]};
    return ok;
}

bool attention_verify_forward(const session *s, const attention_problem *p, accuracy *out) {
    checker c;
    *out = (accuracy){0};
    return open_checker(s, p, &c) && verify_output(&c, &p->o, O, "o", out);
}

bool attention_verify_backward(const session *s, const attention_problem *p, accuracy *out) {
    checker c;
    *out = (accuracy){0};
    return open_checker(s, p, &c) && verify_output(&c, &p->grad_q, GRAD_Q, "dq", out) &&
           verify_output(&c, &p->grad_k, GRAD_K, "dk", out) &&
           verify_output(&c, &p->grad_v, GRAD_V, "dv", out);
}
