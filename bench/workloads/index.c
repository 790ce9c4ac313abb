// Gather, scatter and the outer sum.
#include "base/numbers.h"
#include "base/outcome.h"
#include "workloads/stage.h"

#include <math.h>
#include <stdio.h>

enum {
    LINE_SAMPLES = 8192 // For results whose reference reads a whole row or column.
};

typedef enum index_kind {
    OWN_BLOCK, // At random within the element's own block.
    ANYWHERE,  // At random within the present blocks of its row.
    WHOLE_ROWS // Along the rows' axis: each row goes to one other of its block row.
} index_kind;

typedef blksp_status index_function(blksp_context *, const blksp_tensor *, int,
                                    const blksp_tensor *, const blksp_tensor *,
                                    const blksp_index_options *);

// The three tensors share a layout, so every index finds a block.
typedef struct indexing {
    const char *kernel;
    index_function *function;
    expectation (*expect)(const void *, position);
    int axis;
    index_kind kind;
    blksp_index_options options;
    blksp_context *context;
    operand *index, *source, *output;
} indexing;

static int64_t *along_axis(const indexing *x, position *at) {
    return x->axis == 1 ? &at->row : &at->column;
}

static int32_t draw_index(const indexing *x, const blksp_layout_info *info, position at,
                          uint64_t bits) {
    int64_t block = info->shape.block, line = *along_axis(x, &at) / block;
    if (x->kind == ANYWHERE) {
        const int32_t *offsets = info->row_offsets + at.batch * info->block_rows + at.row / block;
        line = info->column_indices[offsets[0] +
                                    (uint32_t)(bits >> 32) % (uint32_t)(offsets[1] - offsets[0])];
    }
    int64_t extent = x->axis == 1 ? info->shape.rows : info->shape.columns;
    return (int32_t)(line * block +
                     (uint32_t)bits % (uint32_t)smaller(block, extent - line * block));
}

static bool make_index(stage *on, indexing *x) {
    x->context = on->context;
    x->index = stage_compressed(on, BLKSP_I32, on->layout);
    if (!x->index || !operand_allocate_values(x->index))
        return false;
    const blksp_layout_info *info = blksp_layout_get_info(on->layout);
    uint64_t seed = workload_seed(on->session, "index");
    int32_t *values = x->index->values;
    for (int64_t first = 0; first < x->index->count; first += on->shape.block) {
        position at;
        if (!operand_position(x->index, first, &at))
            continue;
        for (int64_t i = first; i < first + smaller(on->shape.block, on->shape.columns - at.column);
             i++) {
            int64_t counter = x->kind == WHOLE_ROWS ? at.batch * on->shape.rows + at.row : i;
            values[i] = draw_index(x, info, at, random_bits(seed, (uint64_t)counter));
        }
    }
    return operand_upload(on->session, x->index);
}

static position follow(const indexing *x, position at) {
    int64_t index = ((const int32_t *)x->index->values)[operand_index(x->index, at)];
    *along_axis(x, &at) = index;
    return at;
}

// The elements that point to one target.
typedef struct arrivals {
    double sum, magnitude, count;
    position last;
} arrivals;

static arrivals find_arrivals(const indexing *x, position target) {
    const blksp_layout_shape shape = x->index->shape;
    int64_t extent = x->axis == 1 ? shape.rows : shape.columns;
    int64_t step = x->axis == 1 ? shape.block : 1;
    arrivals found = {0};
    position at = target;
    int64_t *along = along_axis(x, &at);
    for (int64_t first = 0; first < extent; first += shape.block) {
        *along = first;
        int64_t stored = operand_index(x->index, at), end = smaller(first + shape.block, extent);
        for (; stored >= 0 && *along < end; ++*along, stored += step)
            if (((const int32_t *)x->index->values)[stored] == *along_axis(x, &target)) {
                double term = operand_value(x->source, stored);
                found =
                    (arrivals){found.sum + term, found.magnitude + fabs(term), found.count + 1, at};
            }
    }
    return found;
}

static expectation expect_gather(const void *user, position at) {
    const indexing *x = user;
    return (expectation){value_at(x->source, follow(x, at)), 0};
}

static expectation expect_scatter(const void *user, position at) {
    const indexing *x = user;
    arrivals found = find_arrivals(x, at);
    return (expectation){found.count > 0 ? value_at(x->source, found.last) : 0, 0};
}

static expectation expect_scatter_backward(const void *user, position at) {
    position winner = find_arrivals(user, follow(user, at)).last;
    bool won = winner.row == at.row && winner.column == at.column;
    return won ? expect_gather(user, at) : (expectation){0, 0};
}

// A rounding for each addition, and one for the result.
static expectation expect_sum(blksp_dtype dtype, double sum, double magnitude, double count) {
    float_limits limits = dtype_limits(dtype);
    double error = count * dtype_limits(dtype == BLKSP_F64 ? dtype : BLKSP_F32).epsilon * magnitude;
    return (expectation){sum, error + limits.epsilon * fmax(fabs(sum), limits.smallest_normal)};
}

static expectation expect_scatter_sum(const void *user, position at) {
    const indexing *x = user;
    arrivals found = find_arrivals(x, at);
    return expect_sum(x->source->tensor.dtype, found.sum, found.magnitude, found.count);
}

static bool enqueue_indexing(const void *user) {
    const indexing *x = user;
    return succeeded(x->function(x->context, &x->source->tensor, x->axis, &x->index->tensor,
                                 &x->output->tensor, &x->options));
}

static bool measure_indexing(stage *on, indexing x) {
    x.source = stage_random(on, stage_compressed(on, on->dtype, on->layout));
    x.output = x.source ? stage_compressed(on, on->dtype, on->layout) : NULL;
    if (!x.output || !make_index(on, &x))
        return false;
    double bytes = (double)(operand_bytes(x.index) + 2 * operand_bytes(x.source));
    reference expected = {x.expect, &x, x.expect == expect_gather ? 0 : LINE_SAMPLES, false};
    return stage_measure(on,
                         (transfer){x.kernel, {enqueue_indexing, &x}, bytes, x.output, expected});
}

#define INDEXING(name, operation, ...)                                        \
    static bool measure_##name(stage *on) {                                   \
        return measure_indexing(on, (indexing){.kernel = #operation,          \
                                               .function = blksp_##operation, \
                                               .expect = expect_##operation,  \
                                               __VA_ARGS__});                 \
    }                                                                         \
    STAGED(name)

INDEXING(gather, gather, .axis = 2)
INDEXING(gather_anywhere, gather, .axis = 2, .kind = ANYWHERE)
INDEXING(gather_axis1, gather, .axis = 1)
INDEXING(gather_rows, gather, .axis = 1, .kind = WHOLE_ROWS)
INDEXING(scatter, scatter, .axis = 2)
INDEXING(scatter_backward, scatter_backward, .axis = 2)
INDEXING(scatter_sum, scatter_sum, .axis = 2)
INDEXING(scatter_sum_anywhere, scatter_sum, .axis = 2, .kind = ANYWHERE)
INDEXING(scatter_sum_axis1, scatter_sum, .axis = 1)
INDEXING(scatter_sum_rows, scatter_sum, .axis = 1, .kind = WHOLE_ROWS)
INDEXING(deterministic, scatter_sum, .axis = 2, .options.deterministic = true)
INDEXING(deterministic_rows, scatter_sum, .axis = 1, .kind = WHOLE_ROWS,
         .options.deterministic = true)

static bool build_distribution(const void *user) {
    const indexing *x = user;
    blksp_layout *built;
    if (!succeeded(blksp_layout_from_index(x->context, x->index->shape, x->axis, &x->index->tensor,
                                           NULL, &built)))
        return false;
    bool same = blksp_layout_is_equal(built, x->index->layout);
    blksp_layout_release(built);
    return same || STOP(OUTCOME_WRONG, "blksp_layout_from_index() found other blocks");
}

// The call waits, so its time includes reading the mask and building the layout.
static bool measure_distribution_layout(stage *on) {
    indexing x = {.axis = 2};
    operand *spare = stage_dense(on, on->dtype, 1, 1, 1);
    if (!spare || !make_index(on, &x))
        return false;
    measurement *m = &on->measurement;
    snprintf(m->kernel, sizeof m->kernel, "distribution");
    m->bytes = (double)operand_bytes(x.index);
    return time_on_device(on->session, (call){build_distribution, &x}, spare->tensor.buffer,
                          &m->time);
}
STAGED(distribution_layout)

// A vector's operand has a row for each batch.
typedef struct outer_sum {
    blksp_context *context;
    bool subtracts;
    operand *matrix, *x, *y;
} outer_sum;

static blksp_tensor as_vector(const operand *vector) {
    return (blksp_tensor){.buffer = vector->tensor.buffer,
                          .dtype = vector->tensor.dtype,
                          .rank = 2,
                          .shape = {vector->shape.rows, vector->shape.columns},
                          .strides = {vector->shape.columns, 1}};
}

static bool make_outer_sum(stage *on, outer_sum *o) {
    o->context = on->context;
    o->matrix = stage_compressed(on, on->dtype, on->layout);
    o->x = o->matrix ? stage_dense(on, on->dtype, 1, on->shape.batch, on->shape.rows) : NULL;
    o->y = o->x ? stage_dense(on, on->dtype, 1, on->shape.batch, on->shape.columns) : NULL;
    return o->y != NULL;
}

static bool enqueue_outer_sum(const void *user) {
    const outer_sum *o = user;
    blksp_tensor x = as_vector(o->x), y = as_vector(o->y);
    return succeeded((o->subtracts ? blksp_broadcast_sub
                                   : blksp_broadcast_add)(o->context, &x, &y, &o->matrix->tensor));
}

static expectation expect_outer_sum(const void *user, position at) {
    const outer_sum *o = user;
    double x = value_at(o->x, (position){0, at.batch, at.row});
    double y = value_at(o->y, (position){0, at.batch, at.column});
    return expect_sum(o->x->tensor.dtype, o->subtracts ? x - y : x + y, 0, 0);
}

static bool measure_outer_sum(stage *on, bool subtracts) {
    outer_sum o = {.subtracts = subtracts};
    return make_outer_sum(on, &o) && stage_random(on, o.x) && stage_random(on, o.y) &&
           stage_measure(on, (transfer){"broadcast_outer",
                                        {enqueue_outer_sum, &o},
                                        (double)operand_bytes(o.matrix),
                                        o.matrix,
                                        {expect_outer_sum, &o, 0, false}});
}

static bool measure_broadcast_add(stage *on) {
    return measure_outer_sum(on, false);
}
STAGED(broadcast_add)

static bool measure_broadcast_sub(stage *on) {
    return measure_outer_sum(on, true);
}
STAGED(broadcast_sub)

static bool enqueue_outer_backward(const void *user) {
    const outer_sum *o = user;
    blksp_tensor x = as_vector(o->x), y = as_vector(o->y);
    return succeeded(blksp_broadcast_add_backward(o->context, &o->matrix->tensor, &x, &y));
}

static expectation expect_line_sum(const operand *matrix, position at, bool of_row) {
    double sum = 0, magnitude = 0;
    int64_t count = of_row ? matrix->shape.columns : matrix->shape.rows;
    for (int64_t i = 0; i < count; i++) {
        double term =
            value_at(matrix, (position){at.row, of_row ? at.column : i, of_row ? i : at.column});
        sum += term;
        magnitude += fabs(term);
    }
    return expect_sum(matrix->tensor.dtype, sum, magnitude, (double)count);
}

static expectation expect_row_sum(const void *matrix, position at) {
    return expect_line_sum(matrix, at, true);
}

static expectation expect_column_sum(const void *matrix, position at) {
    return expect_line_sum(matrix, at, false);
}

static bool measure_broadcast_backward(stage *on) {
    const int64_t samples = 512;
    outer_sum o = {0};
    accuracy of_rows;
    return make_outer_sum(on, &o) && stage_random(on, o.matrix) &&
           stage_measure(on, (transfer){"broadcast_tile_sums",
                                        {enqueue_outer_backward, &o},
                                        (double)operand_bytes(o.matrix),
                                        o.y,
                                        {expect_column_sum, o.matrix, samples, false}}) &&
           verify(on->session, o.x, (reference){expect_row_sum, o.matrix, samples, false},
                  &of_rows);
}
STAGED(broadcast_backward)

static const workload workloads[] = {
    {"gather", run_gather, STANDARD_TENSOR},
    {"gather-anywhere", run_gather_anywhere, STANDARD_TENSOR},
    {"gather-axis1", run_gather_axis1, STANDARD_TENSOR},
    {"gather-rows", run_gather_rows, STANDARD_TENSOR},
    {"scatter", run_scatter, STANDARD_TENSOR},
    {"scatter-bwd", run_scatter_backward, STANDARD_TENSOR},
    {"scatter_sum", run_scatter_sum, STANDARD_TENSOR},
    {"scatter_sum-anywhere", run_scatter_sum_anywhere, STANDARD_TENSOR},
    {"scatter_sum-axis1", run_scatter_sum_axis1, STANDARD_TENSOR},
    {"scatter_sum-rows", run_scatter_sum_rows, STANDARD_TENSOR},
    {"scatter_sum-det", run_deterministic, STANDARD_TENSOR},
    {"scatter_sum-det-rows", run_deterministic_rows, STANDARD_TENSOR},
    {"distribution_layout", run_distribution_layout, STANDARD_TENSOR},
    {"broadcast_add", run_broadcast_add, STANDARD_TENSOR},
    {"broadcast_sub", run_broadcast_sub, STANDARD_TENSOR},
    {"broadcast_add-bwd", run_broadcast_backward, STANDARD_TENSOR},
};

const family index_family = {"index", workloads, COUNT_OF(workloads)};
