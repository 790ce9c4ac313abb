// Gather and scatter.
#include "reference/index.h"

#include "base/numbers.h"
#include "base/outcome.h"
#include "workloads/stage.h"

#include <math.h>
#include <stdio.h>

enum {
    LINE_SAMPLES = 8192 // Each reads a whole row or column.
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
    int axis;
    index_kind kind;
    blksp_index_options options;
    blksp_context *context;
    operand *index, *source, *output;
    line *line;
    int64_t *targets; // Of the line's elements.
} indexing;

static int64_t *along_axis(const indexing *x, position *at) {
    return x->axis == 1 ? &at->row : &at->column;
}

static int32_t draw_index(const indexing *x, const blksp_layout_info *info, position at,
                          uint64_t bits) {
    int64_t block = info->shape.block, target = *along_axis(x, &at) / block;
    if (x->kind == ANYWHERE) {
        const int32_t *offsets = info->row_offsets + at.batch * info->block_rows + at.row / block;
        target = info->column_indices[offsets[0] +
                                      (uint32_t)(bits >> 32) % (uint32_t)(offsets[1] - offsets[0])];
    }
    int64_t extent = x->axis == 1 ? info->shape.rows : info->shape.columns;
    return (int32_t)(target * block +
                     (uint32_t)bits % (uint32_t)smaller(block, extent - target * block));
}

static bool make_index(stage *on, indexing *x) {
    x->context = on->context;
    x->index = stage_compressed(on, BLKSP_I32, on->layout);
    if (on->has_failed || !operand_allocate_values(x->index))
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

// Where a place along the line lies among its stored elements.
static int64_t closed_up(const line *l, int64_t place) {
    int64_t low = 0;
    for (int64_t step = l->count; step > 1; step -= step / 2)
        low += l->places[low + step / 2] <= place ? step / 2 : 0;
    return low;
}

// No index leaves its line, so that is a whole problem.
static expectation expect_indexed(const void *user, position at) {
    const indexing *x = user;
    line *l = x->line;
    line_select(l, x->index, at, x->axis);
    for (int64_t i = 0; i < l->count; i++)
        x->targets[i] = closed_up(l, ((const int32_t *)x->index->values)[l->indices[i]]);
    const ref_pattern stored = {1, 1, .columns = l->count};
    const ref_index index = {stored, x->targets, 2, stored};
    double *source = line_read(l, x->source, 0), *output = l->arrays[1];
    output[l->own] = 0;
    if (x->function == blksp_gather)
        ref_gather(&index, source, output);
    else if (x->function == blksp_scatter)
        ref_scatter(&index, source, output);
    else if (x->function == blksp_scatter_backward)
        ref_scatter_backward(&index, source, output);
    if (x->function != blksp_scatter_sum)
        return (expectation){output[l->own], 0};

    ref_scatter_sum(&index, source, output);
    double additions = 0, magnitude = 0;
    for (int64_t i = 0; i < l->count; i++) {
        additions += x->targets[i] == l->own;
        magnitude += x->targets[i] == l->own ? fabs(source[i]) : 0;
    }
    blksp_dtype dtype = x->source->tensor.dtype;
    return rounded_once(dtype, output[l->own], additions * sum_epsilon(dtype) * magnitude);
}

static bool enqueue_indexing(const void *user) {
    const indexing *x = user;
    return succeeded(x->function(x->context, &x->source->tensor, x->axis, &x->index->tensor,
                                 &x->output->tensor, &x->options));
}

static bool measure_indexing(stage *on) {
    indexing x = *(const indexing *)on->workload->details;
    x.source = stage_random(on, stage_sparse(on));
    x.output = stage_sparse(on);
    x.line = &on->line;
    if (!make_index(on, &x))
        return false;
    x.targets = allocate((size_t)larger(on->shape.rows, on->shape.columns), sizeof *x.targets);
    transfer timed = {.kernel = x.kernel,
                      .call = {enqueue_indexing, &x},
                      .bytes = (double)(operand_bytes(x.index) + 2 * operand_bytes(x.source)),
                      .output = x.output,
                      .expected = {expect_indexed, &x, .samples = LINE_SAMPLES}};
    return x.targets && stage_measure(on, timed);
}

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
    if (!make_index(on, &x))
        return false;
    measurement *m = &on->measurement;
    snprintf(m->kernel, sizeof m->kernel, "distribution");
    m->bytes = (double)operand_bytes(x.index);
    return time_on_device(on->session, (call){build_distribution, &x}, spare->tensor.buffer,
                          &m->time);
}

#define INDEXING(name, operation, ...) \
    STAGED(name, measure_indexing, (&(const indexing){#operation, blksp_##operation, __VA_ARGS__}))

static const workload workloads[] = {
    INDEXING("gather", gather, .axis = 2),
    INDEXING("gather-anywhere", gather, .axis = 2, .kind = ANYWHERE),
    INDEXING("gather-axis1", gather, .axis = 1),
    INDEXING("gather-rows", gather, .axis = 1, .kind = WHOLE_ROWS),
    INDEXING("scatter", scatter, .axis = 2),
    INDEXING("scatter-bwd", scatter_backward, .axis = 2),
    INDEXING("scatter_sum", scatter_sum, .axis = 2),
    INDEXING("scatter_sum-anywhere", scatter_sum, .axis = 2, .kind = ANYWHERE),
    INDEXING("scatter_sum-axis1", scatter_sum, .axis = 1),
    INDEXING("scatter_sum-rows", scatter_sum, .axis = 1, .kind = WHOLE_ROWS),
    INDEXING("scatter_sum-det", scatter_sum, .axis = 2, .options.deterministic = true),
    INDEXING("scatter_sum-det-rows", scatter_sum, .axis = 1, .kind = WHOLE_ROWS,
             .options.deterministic = true),
    STAGED("distribution_layout", measure_distribution_layout, NULL),
};

const family index_family = {"index", workloads, COUNT_OF(workloads)};
