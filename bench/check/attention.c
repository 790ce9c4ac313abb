#include "check/attention.h"

#include "base/numbers.h"
#include "base/outcome.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    // The pairs that the check of one output may visit, unless that gives too few rows.
    CHECKED_PAIRS = 100000,
    FEWEST_ROWS = 8,
    MOST_ROWS = 256
};

typedef struct token_range {
    int64_t first, end;
} token_range;

// What causality and the window leave to a query of the keys, or to a key of the queries.
static token_range partners(const attention_problem *p, int64_t token, bool is_key) {
    int64_t queries = p->q.shape.rows, keys = p->k.shape.rows;
    int64_t others = is_key ? queries : keys, window = p->window ? p->window : queries + keys;
    if (!p->causal)
        return (token_range){0, others};
    int64_t first = is_key ? token + queries - keys : token + keys - queries - window + 1;
    return (token_range){larger(0, first), larger(0, smaller(others, first + window))};
}

double attention_pairs(const attention_problem *p) {
    int64_t pairs = 0;
    // A causal problem's layout hides nothing more.
    if (p->causal || !p->layout) {
        for (int64_t query = 0; query < p->q.shape.rows; query++) {
            token_range keys = partners(p, query, false);
            pairs += keys.end - keys.first;
        }
        return (double)pairs * (double)p->q.shape.batch;
    }
    const blksp_layout_info *info = blksp_layout_get_info(p->layout);
    int64_t block = info->shape.block;
    for (int64_t row = 0; row < info->shape.batch * info->block_rows; row++)
        for (int32_t at = info->row_offsets[row]; at < info->row_offsets[row + 1]; at++)
            pairs += smaller(block, info->shape.rows - row % info->block_rows * block) *
                     smaller(block, info->shape.columns - info->column_indices[at] * block);
    return (double)pairs;
}

// An input's period and one row more as floats, so that each of its rows is an array.
typedef struct input {
    const operand *of;
    float *values;
} input;

static bool open_input(const operand *x, input *out) {
    int64_t count = smaller(x->count, x->period + x->shape.columns);
    *out = (input){x, allocate((size_t)count, sizeof(float))};
    for (int64_t i = 0; out->values && i < count; i++)
        out->values[i] = (float)operand_value(x, i);
    return out->values != NULL;
}

static const float *row_of(input x, int64_t slice, int64_t token) {
    return x.values + operand_index(x.of, (position){slice, token, 0}) % x.of->period;
}

typedef struct checker {
    const session *session;
    const attention_problem *problem;
    int64_t features, group;
    double scale;
    input q, k, v, grad_o;
    const operand *output;
    bool has_failed; // Reading from the device has.

    // The device's log-sum-exp and o, of one slice.
    int64_t loaded_slice;
    float *lse;
    void *o;

    // One row of the output. Each of its elements has a sum, and the squares of its terms' errors.
    position row;
    double *sums, *squared_errors;
    int64_t *tokens; // Those that it meets in one slice, and their scores.
    double *scores;
} checker;

static double dot(const float *a, const float *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

static bool read_slice(const checker *c, const operand *x, int64_t slice, void *target) {
    size_t bytes = operand_bytes(x) / (size_t)x->shape.batch;
    return succeeded(blksp_buffer_read(c->session->context, x->tensor.buffer, (size_t)slice * bytes,
                                       target, bytes));
}

static void load_forward(checker *c, int64_t slice) {
    if (slice != c->loaded_slice)
        c->has_failed |= !read_slice(c, &c->problem->lse, slice, c->lse) ||
                         !read_slice(c, &c->problem->o, slice, c->o);
    c->loaded_slice = slice;
}

// The sum of o times its gradient, for a query of the loaded slice.
static double delta_of(const checker *c, int64_t query) {
    const float *grad_o = row_of(c->grad_o, c->loaded_slice, query);
    double sum = 0;
    for (int64_t i = 0; i < c->features; i++)
        sum += grad_o[i] * load_element(c->problem->o.tensor.dtype, c->o, query * c->features + i);
    return sum;
}

// Lists the tokens that the row meets in a slice of the queries, with their scores.
static int64_t score_partners(checker *c, int64_t slice, bool is_key) {
    const blksp_layout *layout = c->problem->layout;
    int64_t own = c->row.row, count = 0;
    token_range range = partners(c->problem, own, is_key);
    int64_t block = layout ? blksp_layout_get_info(layout)->shape.block : 1;
    for (int64_t other = range.first; other < range.end; other++) {
        int64_t query = is_key ? other : own, key = is_key ? own : other;
        if (layout && blksp_layout_find(layout, slice, query / block, key / block) < 0) {
            other |= block - 1;
            continue;
        }
        c->tokens[count] = other;
        c->scores[count++] = c->scale * dot(row_of(c->q, slice, query),
                                            row_of(c->k, slice / c->group, key), c->features);
    }
    return count;
}

static double log_sum_exp(const double *scores, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += exp(scores[i]);
    return log(sum);
}

// Adds probability · factor · x, where `spread` is the size of what the factor was summed from.
// A kernel may round the probability and the weight to the dtype, and sums `terms` of them in f32.
static void add_term(checker *c, double probability, double factor, double spread, int64_t terms,
                     const float *x) {
    float_limits stored = dtype_limits(c->output->tensor.dtype);
    double rounded = fmax(probability, stored.smallest_normal) * fabs(factor);
    double error = 2 * stored.epsilon * fmax(rounded, stored.smallest_normal) +
                   4 * FLT_EPSILON * probability * spread *
                       (8 + sqrt((double)c->features) + sqrt((double)terms));
    for (int64_t i = 0; i < c->features; i++) {
        c->sums[i] += probability * factor * x[i];
        c->squared_errors[i] += error * error * x[i] * x[i];
    }
}

static void add_score_gradient(checker *c, int64_t query, int64_t key, double probability,
                               double delta, int64_t terms, const float *x) {
    double product = dot(row_of(c->grad_o, c->loaded_slice, query),
                         row_of(c->v, c->loaded_slice / c->group, key), c->features);
    double spread = fabs(product) + fabs(delta) + sqrt((double)c->features);
    add_term(c, probability, c->scale * (product - delta), c->scale * spread, terms, x);
}

static void sum_query_row(checker *c) {
    int64_t slice = c->row.batch, query = c->row.row, count = score_partners(c, slice, false);
    bool is_gradient = c->output == &c->problem->grad_q;
    if (is_gradient)
        load_forward(c, slice);
    double lse = log_sum_exp(c->scores, count), delta = is_gradient ? delta_of(c, query) : 0;
    for (int64_t i = 0; i < count; i++) {
        double probability = exp(c->scores[i] - lse);
        const float *x = row_of(is_gradient ? c->k : c->v, slice / c->group, c->tokens[i]);
        if (is_gradient)
            add_score_gradient(c, query, c->tokens[i], probability, delta, count, x);
        else
            add_term(c, probability, 1, 1, count, x);
    }
}

static void sum_key_row(checker *c) {
    for (int64_t slice = c->row.batch * c->group; slice < (c->row.batch + 1) * c->group; slice++) {
        load_forward(c, slice);
        int64_t count = score_partners(c, slice, true), terms = count * c->group;
        for (int64_t i = 0; i < count; i++) {
            int64_t query = c->tokens[i];
            double probability = exp(c->scores[i] - c->lse[query]);
            if (c->output == &c->problem->grad_k)
                add_score_gradient(c, query, c->row.row, probability, delta_of(c, query), terms,
                                   row_of(c->q, slice, query));
            else
                add_term(c, probability, 1, 1, terms, row_of(c->grad_o, slice, query));
        }
    }
}

static bool has_key_rows(const checker *c) {
    return c->output == &c->problem->grad_k || c->output == &c->problem->grad_v;
}

static expectation expect_element(const void *user, position at) {
    checker *c = *(checker *const *)user;
    if (at.batch != c->row.batch || at.row != c->row.row) {
        c->row = at;
        memset(c->sums, 0, (size_t)c->features * sizeof *c->sums);
        memset(c->squared_errors, 0, (size_t)c->features * sizeof *c->squared_errors);
        if (has_key_rows(c))
            sum_key_row(c);
        else
            sum_query_row(c);
    }
    // On random values the errors of the terms cancel, and their worst case would hide real faults.
    double sum = c->sums[at.column], error = sqrt(c->squared_errors[at.column]);
    return (expectation){sum, error + dtype_limits(c->output->tensor.dtype).epsilon * fabs(sum)};
}

static bool verify_output(checker *c, const operand *output, const char *name, accuracy *total) {
    c->output = output;
    c->row.batch = -1;
    double all_rows = (double)output->shape.batch * (double)output->shape.rows;
    double affordable = CHECKED_PAIRS * all_rows / attention_pairs(c->problem);
    int64_t rows = llround(fmax(FEWEST_ROWS, fmin(affordable, MOST_ROWS)));
    reference expected = {expect_element, (const void *)&c, rows * c->features, false};
    accuracy found;
    if (!verify_rows(c->session, output, expected, &found) || c->has_failed)
        return STOP(c->has_failed ? OUTCOME_FAILED : last_outcome(), "%s: %s", name,
                    c->has_failed ? blksp_last_error() : last_message());
    *total = (accuracy){fmax(total->error, found.error), total->samples + found.samples};
    return true;
}

static bool open_checker(const session *s, const attention_problem *p, checker *c) {
    size_t features = (size_t)p->q.shape.columns, queries = (size_t)p->q.shape.rows;
    size_t tokens = (size_t)larger(p->q.shape.rows, p->k.shape.rows);
    *c = (checker){.session = s,
                   .problem = p,
                   .features = p->q.shape.columns,
                   .group = p->q.shape.batch / p->k.shape.batch,
                   .scale = 1 / sqrt((double)features),
                   .loaded_slice = -1,
                   .lse = allocate(queries, sizeof(float)),
                   .o = allocate(queries * features, blksp_dtype_size(p->o.tensor.dtype)),
                   .sums = allocate(features, sizeof(double)),
                   .squared_errors = allocate(features, sizeof(double)),
                   .tokens = allocate(tokens, sizeof(int64_t)),
                   .scores = allocate(tokens, sizeof(double))};
    return c->lse && c->o && c->sums && c->squared_errors && c->tokens && c->scores &&
           open_input(&p->q, &c->q) && open_input(&p->k, &c->k) && open_input(&p->v, &c->v) &&
           open_input(&p->grad_o, &c->grad_o);
}

static void close_checker(const checker *c) {
    void *held[] = {c->q.values, c->k.values, c->v.values, c->grad_o.values, c->lse,
                    c->o,        c->sums,     c->tokens,   c->scores,        c->squared_errors};
    for (size_t i = 0; i < COUNT_OF(held); i++)
        free(held[i]);
}

bool attention_verify_forward(const session *s, const attention_problem *p, accuracy *out) {
    checker c;
    *out = (accuracy){0};
    bool ok = open_checker(s, p, &c) && verify_output(&c, &p->o, "o", out);
    close_checker(&c);
    return ok;
}

bool attention_verify_backward(const session *s, const attention_problem *p, accuracy *out) {
    checker c;
    *out = (accuracy){0};
    bool ok = open_checker(s, p, &c) && verify_output(&c, &p->grad_q, "dq", out) &&
              verify_output(&c, &p->grad_k, "dk", out) && verify_output(&c, &p->grad_v, "dv", out);
    close_checker(&c);
    return ok;
}
