// blksp_select_blocks. A workload's batch, m, n and k are its heads, queries, keys and head size.
#include "reference/select.h"

#include "base/numbers.h"
#include "base/outcome.h"
#include "workloads/stage.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    CHECKED_ROWS = 8 // Each needs the means of all of a head's keys.
};

typedef struct choice {
    const session *session;
    operand q, k, indices;
    blksp_select_options options;
    int64_t columns;
    double *block, *query_means, *key_means;
    ref_candidate *ranked; // Of the row that is being checked.
} choice;

static bool enqueue(const void *user) {
    const choice *c = user;
    return succeeded(blksp_select_blocks(c->session->context, &c->q.tensor, &c->k.tensor,
                                         &c->indices.tensor, NULL, &c->options));
}

static void find_mean(const choice *c, const operand *x, int64_t head, int64_t block,
                      double *means) {
    int size = c->options.key_block;
    int64_t features = x->shape.columns, count = smaller(size, x->shape.rows - block * size);
    int64_t first = operand_index(x, (position){head, block * size, 0});
    for (int64_t i = 0; i < count * features; i++)
        c->block[i] = operand_value(x, first + i);
    ref_block_means((ref_tokens){c->block, 1, count, features}, size, means + 2 * block * features);
}

static int by_falling_score(const void *left, const void *right) {
    double a = ((const ref_candidate *)left)->score, b = ((const ref_candidate *)right)->score;
    return (a < b) - (a > b);
}

static int by_column(const void *left, const void *right) {
    return (int)(((const ref_candidate *)left)->column - ((const ref_candidate *)right)->column);
}

// Scores that are too close for f32 to tell apart rank as the device found them.
static void choose_row(const choice *c, position row) {
    int64_t features = c->q.shape.columns;
    find_mean(c, &c->q, row.batch, row.row, c->query_means);
    for (int64_t column = 0; column < c->columns; column++)
        find_mean(c, &c->k, row.batch, column, c->key_means);
    ref_rank_candidates(&c->options, (ref_tokens){NULL, 1, c->q.shape.rows, features},
                        (ref_tokens){NULL, 1, c->k.shape.rows, features}, c->query_means,
                        c->key_means, row.row, c->ranked);
    for (ref_candidate *x = c->ranked; x < c->ranked + c->columns; x++)
        for (row.column = 0; row.column < c->options.top; row.column++)
            if (value_at(&c->indices, row) == (double)x->column)
                x->score += 8 * FLT_EPSILON * x->magnitude;
    qsort(c->ranked, (size_t)c->columns, sizeof *c->ranked, by_falling_score);
    qsort(c->ranked, (size_t)c->options.top, sizeof *c->ranked, by_column);
}

static expectation expect_column(const void *user, position at) {
    const choice *c = user;
    if (at.column == 0)
        choose_row(c, at);
    return (expectation){(double)c->ranked[at.column].column, 0};
}

static bool check(choice *c, accuracy *out) {
    size_t token = (size_t)c->q.shape.columns * sizeof(double);
    c->block = allocate((size_t)c->options.key_block, token);
    c->query_means = allocate((size_t)c->indices.shape.rows, 2 * token);
    c->key_means = allocate((size_t)c->columns, 2 * token);
    c->ranked = allocate((size_t)c->columns, sizeof *c->ranked);
    if (!c->block || !c->query_means || !c->key_means || !c->ranked ||
        !operand_download(c->session, &c->indices))
        return false;
    for (int64_t i = 0; i < c->indices.count; i++)
        if (operand_value(&c->indices, i) < 0)
            return STOP(OUTCOME_WRONG, "entry %lld of the indices is no block", (long long)i);
    reference expected = {expect_column, c, CHECKED_ROWS * c->indices.shape.columns,
                          .read_all = true, .by_rows = true};
    return verify(c->session, &c->indices, expected, out);
}

static bool create_input(session *s, const workload *w, int64_t tokens, const char *name,
                         operand *out) {
    return operand_create(s, w->dtype, (blksp_layout_shape){w->batch, tokens, w->k, 0}, NULL,
                          out) &&
           operand_fill_random(s, out, workload_seed(s, name));
}

static bool measure(session *s, const workload *w, measurement *m) {
    if (w->dtype == BLKSP_F64)
        return SKIP("select_blocks takes f16, bf16 and f32");
    choice c = {s, .columns = blocks_over(w->n, w->block)};
    int top = (int)larger(1, llround(w->pattern.density * (double)c.columns));
    c.options = (blksp_select_options){sizeof c.options, w->block, w->block, .top = top};
    blksp_layout_shape lists = {w->batch, blocks_over(w->m, w->block), top, 0};
    double pairs = (double)(lists.batch * lists.rows) * (double)c.columns;
    snprintf(m->kernel, sizeof m->kernel, "select_blocks");
    m->density = (double)top / (double)c.columns;
    if (!session_has_time_for(s, 2 * pairs * (double)w->k) ||
        !create_input(s, w, w->m, "q", &c.q) || !create_input(s, w, w->n, "k", &c.k) ||
        !operand_create(s, BLKSP_I32, lists, NULL, &c.indices))
        return false;
    m->bytes = (double)(operand_bytes(&c.q) + operand_bytes(&c.k) + operand_bytes(&c.indices));
    return time_on_device(s, (call){enqueue, &c}, c.indices.tensor.buffer, &m->time) &&
           check(&c, &m->accuracy) && measure_copy(s, m);
}

static void run(session *s, const workload *w, const measurement *blank) {
    measurement m = *blank;
    report(s, &m, measure(s, w, &m));
}

static const workload workloads[] = {
    {"select_blocks-b128",
     run,
     32,
     16384,
     16384,
     128,
     128,
     BLKSP_BF16,
     {.density = 16.0 / 128},
     .keep = KEEP_K},
    {"select_blocks-b64",
     run,
     32,
     65536,
     65536,
     128,
     64,
     BLKSP_BF16,
     {.density = 32.0 / 1024},
     .keep = KEEP_K},
};

const family select_blocks_family = {"select_blocks", workloads, COUNT_OF(workloads)};
