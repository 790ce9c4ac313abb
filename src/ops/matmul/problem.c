#include "ops/matmul/problem.h"

#include "base/error.h"
#include "base/host.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

enum {
    NARROW_EXTENT = 128, // Below this, the columns of a dense product suit a tile's short side.
};

static blksp_status check_inputs(const bsp_matrix *a, const bsp_matrix *b) {
    if (!bsp_is_half(a->dtype) && a->dtype != BLKSP_F32 && a->dtype != BLKSP_F64)
        return BSP_INVALID("%s has dtype %s, but matmul takes f16, bf16, f32 or f64", a->name,
                           blksp_dtype_name(a->dtype));
    if (b->dtype != a->dtype)
        return BSP_INVALID("%s has dtype %s and %s has %s, but the inputs must share one", a->name,
                           blksp_dtype_name(a->dtype), b->name, blksp_dtype_name(b->dtype));
    return BLKSP_OK;
}

blksp_status bsp_matmul_check_result(const bsp_matrix *input, const bsp_matrix *result) {
    bool may_widen = bsp_is_half(input->dtype);
    if (result->dtype == input->dtype || (may_widen && result->dtype == BLKSP_F32))
        return BLKSP_OK;
    return BSP_INVALID("%s has dtype %s, but must have the inputs' %s%s", result->name,
                       blksp_dtype_name(result->dtype), blksp_dtype_name(input->dtype),
                       may_widen ? ", or f32" : "");
}

static blksp_status check_factor(const char *name, double value, blksp_dtype dtype) {
    if (dtype == BLKSP_F64 || !isfinite(value) || fabs(value) <= FLT_MAX)
        return BLKSP_OK;
    return BSP_INVALID("%s is %.17g, which overflows the f32 in which %s products are scaled: its "
                       "magnitude must be at most %.17g",
                       name, value, blksp_dtype_name(dtype), (double)FLT_MAX);
}

blksp_status bsp_matmul_check_factors(const bsp_matrix *input, double alpha, double beta) {
    BSP_TRY(check_factor("alpha", alpha, input->dtype));
    return check_factor("beta", beta, input->dtype);
}

blksp_status bsp_matmul_read_inputs(const blksp_context *context, const blksp_tensor *a,
                                    const blksp_tensor *b, const blksp_matmul_options *options,
                                    unsigned flags, bsp_matmul_call *out) {
    out->bias = out->copy = (bsp_matrix){0};
    out->grouping.axis = 0;
    out->is_gradient = false;
    BSP_TRY(bsp_read_struct("options", options, &out->options, sizeof out->options));
    BSP_TRY(bsp_matmul_check_options(out->options.tier, out->options.activation));
    BSP_TRY(bsp_matrix_from_tensor(context, a, "a", BSP_ANY_BLOCK | flags, &out->a));
    BSP_TRY(bsp_matrix_from_tensor(context, b, "b", BSP_ANY_BLOCK | flags, &out->b));
    return check_inputs(&out->a, &out->b);
}

blksp_status bsp_matmul_read_call(const blksp_context *context, const blksp_tensor *a,
                                  const blksp_tensor *b, const blksp_tensor *c,
                                  const blksp_matmul_options *options, unsigned flags,
                                  bsp_matmul_call *out) {
    BSP_TRY(bsp_matmul_read_inputs(context, a, b, options, flags, out));
    BSP_TRY(bsp_matrix_from_tensor(context, c, "c", BSP_OUTPUT | BSP_ANY_BLOCK | flags, &out->c));
    BSP_TRY(bsp_matmul_check_result(&out->a, &out->c));
    return bsp_matmul_read_epilogue(context, out->options.bias, out->options.preactivation, flags,
                                    out);
}

static blksp_status find_block(const bsp_matmul_call *call, int *block) {
    const bsp_matrix *matrices[] = {&call->a, &call->b, &call->c};
    const bsp_matrix *first = NULL;
    *block = BSP_LARGEST_STANDARD_BLOCK;
    for (size_t i = 0; i < BSP_COUNT(matrices); i++) {
        if (!matrices[i]->layout)
            continue;
        int own = matrices[i]->layout->info.shape.block;
        const bsp_matrix *other = first && bsp_has_other_block(first->layout) ? first : matrices[i];
        if (first && bsp_has_other_block(other->layout))
            return BSP_INVALID(
                "%s and %s are both compressed, but a product with blocks of %s takes "
                "only one: adapt_layout changes a tensor's blocks",
                first->name, matrices[i]->name,
                bsp_name_block(other->layout->info.shape.block).text);
        if (first && own != *block)
            return BSP_INVALID("%s has block size %d and %s has %d, but they must share one",
                               first->name, *block, matrices[i]->name, own);
        first = matrices[i];
        *block = bsp_is_standard_block(own) ? own : *block;
    }
    return BLKSP_OK;
}

static blksp_status find_batch(const bsp_matmul_call *call, int64_t *batch) {
    const bsp_matrix *inputs[] = {&call->a, &call->b};
    const bsp_matrix *leader = &call->c;
    if (call->options.sum_batches) {
        if (call->c.batch != 1)
            return BSP_INVALID("%s has batch %" PRId64 ", but sum_batches needs a batch of 1",
                               call->c.name, call->c.batch);
        leader = call->a.batch == 1 ? &call->b : &call->a;
    }
    for (size_t i = 0; i < BSP_COUNT(inputs); i++)
        if (inputs[i]->batch != 1 && inputs[i]->batch != leader->batch)
            return BSP_INVALID("%s has batch %" PRId64 ", but must have 1 or %s's %" PRId64,
                               inputs[i]->name, inputs[i]->batch, leader->name, leader->batch);
    *batch = leader->batch;
    return BLKSP_OK;
}

static void describe_dense(const bsp_matrix *matrix, int block, bsp_operand *operand) {
    matmul_operand *access = &operand->access;
    int64_t unit = 16 / (int64_t)blksp_dtype_size(matrix->dtype);
    access->batch = matrix->batch_stride;
    access->line_inner = operand->flipped ? matrix->column_stride : matrix->row_stride;
    access->depth_inner = operand->flipped ? matrix->row_stride : matrix->column_stride;
    // An axis within one block never uses its outer stride, which could overflow.
    access->line_outer = operand->lines > block ? access->line_inner * block : 0;
    access->depth_outer = operand->depth > block ? access->depth_inner * block : 0;

    bool along_depth =
        (access->depth_inner == 1 || operand->depth <= 1) && access->line_inner % unit == 0;
    bool along_lines =
        (access->line_inner == 1 || operand->lines <= 1) && access->depth_inner % unit == 0;
    access->aligned = (along_depth || along_lines) && access->batch % unit == 0;
    access->depth_major =
        along_depth || (!along_lines && access->depth_inner <= access->line_inner);

    int64_t inner = access->depth_major ? operand->depth : operand->lines;
    int64_t outer = access->depth_major ? operand->lines : operand->depth;
    int64_t pitch = access->depth_major ? access->line_inner : access->depth_inner;
    operand->has_gaps =
        !bsp_is_contiguous(access) || pitch > inner || access->batch > (outer - 1) * pitch + inner;
}

static void describe_compressed(int block, bsp_operand *operand) {
    const blksp_layout_info *info = &operand->layout->info;
    matmul_operand *access = &operand->access;
    int64_t next_column = operand->sparse ? 0 : (int64_t)block * block;
    int64_t next_row = next_column * info->block_columns;
    access->batch = operand->batch > 1 ? next_row * info->block_rows : 0;
    access->line_outer = operand->flipped ? next_column : next_row;
    access->depth_outer = operand->flipped ? next_row : next_column;
    access->line_inner = operand->flipped ? 1 : block;
    access->depth_inner = operand->flipped ? block : 1;
    access->depth_major = !operand->flipped;
    access->aligned = (size_t)block * blksp_dtype_size(operand->dtype) >= 16;
}

static bsp_operand describe_operand(const bsp_matrix *matrix, bool flipped, int block) {
    bsp_operand operand = {
        .name = matrix->name,
        .dtype = matrix->dtype,
        .layout = matrix->layout,
        .sparse = matrix->layout && !bsp_layout_is_full(matrix->layout),
        .flipped = flipped,
        .batch = matrix->batch,
        .lines = flipped ? matrix->columns : matrix->rows,
        .depth = flipped ? matrix->rows : matrix->columns,
        .bytes = matrix->bytes,
    };
    if (matrix->layout)
        describe_compressed(block, &operand);
    else
        describe_dense(matrix, block, &operand);
    operand.access.aligned = operand.access.aligned && matrix->alignment == 16;
    operand.access.span = (i64)(matrix->bytes / blksp_dtype_size(matrix->dtype));
    operand.access.compact = operand.access.aligned && operand.access.span / 2 <= UINT32_MAX;
    return operand;
}

// A sparse C gathers Y's lines by the block. Along lines, a small block is part of a cache line.
static bool gathers_better(const bsp_operand *a, const bsp_operand *b, int block) {
    return bsp_is_half(a->dtype) && 2 * block < BSP_CACHE_LINE && !a->layout &&
           a->access.depth_major && !b->access.depth_major && a->lines >= NARROW_EXTENT;
}

static bool should_swap(const bsp_operand *a, const bsp_operand *b, const blksp_layout *c) {
    if (a->sparse || b->sparse)
        return !a->sparse;
    if (c && !bsp_layout_is_full(c) && gathers_better(a, b, c->info.block_height))
        return true;
    return b->lines < a->lines && b->lines < NARROW_EXTENT;
}

// Leaves `batch` open. `swapped` makes B the X.
static void orient(const bsp_matmul_call *call, bsp_operand a, bsp_operand b, int block,
                   bool swapped, bsp_matmul_problem *out) {
    *out = (bsp_matmul_problem){
        .x = swapped ? b : a,
        .y = swapped ? a : b,
        .c = describe_operand(&call->c, swapped, block),
        .swapped = swapped,
        .allow_tf32 = call->options.allow_tf32,
        .sum_batches = call->options.sum_batches,
        .has_bias = call->bias.name != NULL,
        .keeps_copy = call->copy.name != NULL,
        .activation = (int)call->options.activation,
        .depth = a.depth,
        .block = block,
        .has_other_block = bsp_has_other_block(a.layout) || bsp_has_other_block(b.layout) ||
                           bsp_has_other_block(call->c.layout),
    };
    int64_t granule = call->c.layout ? block : 1;
    out->rows = out->x.lines;
    out->columns = out->y.lines;
    out->stored_rows = bsp_ceil_div(out->rows, granule) * granule;
    out->stored_columns = bsp_ceil_div(out->columns, granule) * granule;
    if (out->keeps_copy && call->copy.alignment != 16)
        out->c.access.aligned = false;
}

blksp_status bsp_matmul_describe(const bsp_matmul_call *call, bsp_matmul_problem *out) {
    int block = 0;
    int64_t batch = 0;
    BSP_TRY(find_block(call, &block));
    bsp_operand a = describe_operand(&call->a, call->options.transpose_a, block);
    bsp_operand b = describe_operand(&call->b, !call->options.transpose_b, block);
    if (a.depth != b.depth)
        return BSP_INVALID("op(%s) has %" PRId64 " columns and op(%s) has %" PRId64
                           " rows, but the inner extents must agree",
                           a.name, a.depth, b.name, b.depth);
    if (call->c.rows != a.lines || call->c.columns != b.lines)
        return BSP_INVALID("%s has %" PRId64 " rows and %" PRId64
                           " columns, but the product's shape is %" PRId64 " x %" PRId64,
                           call->c.name, call->c.rows, call->c.columns, a.lines, b.lines);
    BSP_TRY(find_batch(call, &batch));
    orient(call, a, b, block, should_swap(&a, &b, call->c.layout), out);
    out->batch = batch;
    return BLKSP_OK;
}

void bsp_matmul_describe_dense(const bsp_matmul_call *call, bsp_matmul_problem *out) {
    const int block = BSP_LARGEST_STANDARD_BLOCK;
    orient(call, describe_operand(&call->a, false, block), describe_operand(&call->b, true, block),
           block, false, out);
}

static bsp_operand transposed(bsp_operand operand) {
    const bsp_operand old = operand;
    operand.flipped = !old.flipped;
    operand.lines = old.depth;
    operand.depth = old.lines;
    operand.access.line_outer = old.access.depth_outer;
    operand.access.line_inner = old.access.depth_inner;
    operand.access.depth_outer = old.access.line_outer;
    operand.access.depth_inner = old.access.line_inner;
    operand.access.depth_major = !old.access.depth_major;
    return operand;
}

bsp_matmul_problem bsp_matmul_exchanged(const bsp_matmul_problem *problem) {
    bsp_matmul_problem other = *problem;
    other.x = problem->y;
    other.y = problem->x;
    other.c = transposed(problem->c);
    other.swapped = !problem->swapped;
    other.rows = problem->columns;
    other.columns = problem->rows;
    other.stored_rows = problem->stored_columns;
    other.stored_columns = problem->stored_rows;
    return other;
}

double bsp_stored_share(const bsp_operand *operand) {
    if (!operand->sparse)
        return 1;
    const blksp_layout_info *info = &operand->layout->info;
    return (double)info->block_count /
           ((double)info->shape.batch * (double)info->block_rows * (double)info->block_columns);
}

double bsp_stored_outputs(const bsp_matmul_problem *problem) {
    return bsp_stored_share(&problem->c) * (double)problem->c.batch * (double)problem->stored_rows *
           (double)problem->stored_columns;
}
