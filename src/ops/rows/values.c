// Operations between a matrix and one value for each of its rows.
#include <math.h>

#include "base/error.h"
#include "base/host.h"
#include "blksp/layout_algebra.h"
#include "blksp/rows.h"
#include "layout/builder.h"
#include "ops/rows/job.h"

typedef enum values_form {
    FORM_VECTOR,
    FORM_SLICES,
    FORM_BLOCKS
} values_form;

typedef struct row_values {
    bsp_matrix matrix;
    values_form form;
    bool has_empty_rows; // Some rows of the matrices store nothing.
} row_values;

blksp_status blksp_layout_reduce_rows(const blksp_layout *layout, blksp_layout **out) {
    BSP_TRY(bsp_builder_check_source(layout, out));
    BSP_TRY(bsp_require_standard_block("layout", layout->info.shape.block));
    return blksp_layout_row_stripes(layout, layout->info.shape.block, out);
}

static blksp_status check_blocks(const bsp_matrix *values, const bsp_matrix *model) {
    const blksp_layout_info *info = &values->layout->info;
    int block = model->layout->info.shape.block;
    if (values->batch == model->batch && values->rows == model->rows && info->block_columns == 1 &&
        info->shape.block == block)
        return BLKSP_OK;
    return BSP_INVALID("%s has the shape " BSP_EXTENTS
                       " in blocks of %d, but to suit %s it must be "
                       "%" PRId64 " x %" PRId64 " x one block of %d",
                       values->name, BSP_EXTENTS_VALUES(values), info->shape.block, model->name,
                       model->batch, model->rows, block);
}

// A shape that fits both the vector and the slices means the same as either.
static blksp_status find_form(const bsp_matrix *model, row_values *out) {
    const bsp_matrix *values = &out->matrix;
    bool is_column = !values->layout && values->columns == 1;
    bool is_vector = is_column && values->batch == model->batch && values->rows == model->rows;
    out->form = FORM_VECTOR;
    out->has_empty_rows = model->columns == 0;
    if (!model->layout) {
        BSP_TRY(bsp_require_dense(values));
        if (is_vector)
            return BLKSP_OK;
        return BSP_INVALID("%s has the shape " BSP_EXTENTS
                           ", but to suit %s it must be " BSP_EXTENTS,
                           values->name, BSP_EXTENTS_VALUES(values), model->name, model->batch,
                           model->rows, INT64_C(1));
    }

    const blksp_layout_info *info = &model->layout->info;
    int64_t occupied = bsp_occupied_block_rows(model->layout), block = info->shape.block;
    out->has_empty_rows = occupied < model->batch * info->block_rows;
    if (is_vector)
        return BLKSP_OK;
    out->form = values->layout ? FORM_BLOCKS : FORM_SLICES;
    if (values->layout)
        return check_blocks(values, model);
    if (is_column && values->batch == occupied && values->rows == block)
        return BLKSP_OK;
    return BSP_INVALID("%s has the shape " BSP_EXTENTS ", but to suit %s it must be " BSP_EXTENTS
                       " (a vector) or " BSP_EXTENTS " (slices)",
                       values->name, BSP_EXTENTS_VALUES(values), model->name, model->batch,
                       model->rows, INT64_C(1), occupied, block, INT64_C(1));
}

static blksp_status check_values(const blksp_context *context, const blksp_tensor *tensor,
                                 const char *name, unsigned flags, const bsp_matrix *model,
                                 row_values *out) {
    BSP_TRY(bsp_matrix_from_tensor(context, tensor, name, flags, &out->matrix));
    BSP_TRY(bsp_require_same_dtype(&out->matrix, model));
    BSP_TRY(bsp_require_countable_rows(&out->matrix));
    return find_form(model, out);
}

// For each block row and one more, how many before it hold a block.
static int32_t *list_ranks(const void *user, size_t *count) {
    const blksp_layout_info *info = user;
    *count = (size_t)(info->shape.batch * info->block_rows) + 1;
    int32_t *ranks = bsp_allocate(*count, sizeof *ranks);
    for (size_t row = 1; ranks && row < *count; row++)
        ranks[row] = ranks[row - 1] + (info->row_offsets[row] > info->row_offsets[row - 1]);
    return ranks;
}

// Runs `job` on the rows of `model`, with these values.
static blksp_status run(blksp_context *context, bsp_row_job job, const bsp_matrix *model,
                        const row_values *values) {
    if (model->bytes == 0)
        return BLKSP_OK;
    dense_view view = bsp_row_view(&values->matrix, (int)blksp_dtype_size(model->dtype));
    job.values = values->matrix.memory;
    job.values_view = (row_values_view){.offset = view.offset,
                                        .outer_stride = view.batch_stride,
                                        .row_stride = view.row_stride,
                                        .form = VALUES_BY_RANK};
    if (values->form == FORM_VECTOR) {
        job.values_view.form = VALUES_BY_BATCH;
    } else if (values->form == FORM_BLOCKS) {
        // With one block column, a block row's offset is its rank.
        BSP_TRY(bsp_layout_table(context, values->matrix.layout, BSP_TABLE_ROWS, &job.ranks));
    } else if (values->has_empty_rows) {
        bsp_table_recipe recipe = {.list = list_ranks, .user = &model->layout->info};
        BSP_TRY(bsp_layout_pair_table(context, model->layout, model->layout, &recipe, &job.ranks));
    } else {
        job.values_view.form = VALUES_BY_BLOCK_ROW;
    }
    return bsp_row_job_run(context, &job);
}

// Fills the output first if the reduction leaves some of it unwritten.
static blksp_status pad(blksp_context *context, const bsp_matrix *input, const row_values *output,
                        double identity) {
    bool is_slices = output->form == FORM_SLICES;
    bool is_needed = is_slices ? input->rows % output->matrix.rows != 0
                               : output->form == FORM_BLOCKS || output->has_empty_rows;
    if (!is_needed)
        return BLKSP_OK;
    return bsp_row_job_run(context, &(bsp_row_job){.kernel = BSP_ROW_ADD,
                                                   .output = &output->matrix,
                                                   .scalars = {1, is_slices ? 0 : identity}});
}

static blksp_status reduce(blksp_context *context, bsp_row_kernel kernel, double sign,
                           const blksp_tensor *x, const char *x_name, const blksp_tensor *values,
                           const char *values_name) {
    bsp_matrix input;
    row_values output;
    BSP_TRY(bsp_check_rows(context, x, x_name, BSP_INPUT, &input));
    BSP_TRY(check_values(context, values, values_name, BSP_OUTPUT, &input, &output));
    BSP_TRY(bsp_require_disjoint(&output.matrix, &input));
    BSP_TRY(pad(context, &input, &output, kernel == BSP_ROW_MAX ? -INFINITY : 0));
    return run(context, (bsp_row_job){.kernel = kernel, .first = &input, .scalars = {sign}}, &input,
               &output);
}

blksp_status blksp_row_sum(blksp_context *context, const blksp_tensor *x,
                           const blksp_tensor *values) {
    return reduce(context, BSP_ROW_SUM, 1, x, "x", values, "values");
}

blksp_status blksp_row_max(blksp_context *context, const blksp_tensor *x,
                           const blksp_tensor *values) {
    return reduce(context, BSP_ROW_MAX, 1, x, "x", values, "values");
}

blksp_status blksp_row_sub_backward(blksp_context *context, const blksp_tensor *grad_y,
                                    const blksp_tensor *grad_values) {
    return reduce(context, BSP_ROW_SUM, -1, grad_y, "grad_y", grad_values, "grad_values");
}

static blksp_status combine(blksp_context *context, bsp_row_kernel kernel, double sign,
                            const blksp_tensor *x, const blksp_tensor *values,
                            const char *values_name, const blksp_tensor *y, const char *y_name) {
    bsp_matrix input, output;
    row_values operand;
    BSP_TRY(bsp_check_rows(context, x, "x", BSP_INPUT, &input));
    BSP_TRY(check_values(context, values, values_name, BSP_INPUT, &input, &operand));
    BSP_TRY(bsp_check_matching_rows(context, y, y_name, BSP_OUTPUT, &input, &output));
    BSP_TRY(bsp_require_same_or_disjoint(&output, &input));
    BSP_TRY(bsp_require_disjoint(&output, &operand.matrix));
    bsp_row_job job = {.kernel = kernel, .first = &input, .output = &output, .scalars = {sign}};
    return run(context, job, &input, &operand);
}

blksp_status blksp_row_add(blksp_context *context, const blksp_tensor *x,
                           const blksp_tensor *values, const blksp_tensor *y) {
    return combine(context, BSP_ROW_ADD, 1, x, values, "values", y, "y");
}

blksp_status blksp_row_sub(blksp_context *context, const blksp_tensor *x,
                           const blksp_tensor *values, const blksp_tensor *y) {
    return combine(context, BSP_ROW_ADD, -1, x, values, "values", y, "y");
}

blksp_status blksp_row_max_backward(blksp_context *context, const blksp_tensor *x,
                                    const blksp_tensor *grad_values, const blksp_tensor *grad_x) {
    return combine(context, BSP_ROW_MAX_BACKWARD, 1, x, grad_values, "grad_values", grad_x,
                   "grad_x");
}

blksp_status blksp_row_sum_backward(blksp_context *context, const blksp_tensor *grad_values,
                                    const blksp_tensor *grad_x) {
    bsp_matrix output;
    row_values gradient;
    BSP_TRY(bsp_check_rows(context, grad_x, "grad_x", BSP_OUTPUT, &output));
    BSP_TRY(check_values(context, grad_values, "grad_values", BSP_INPUT, &output, &gradient));
    BSP_TRY(bsp_require_disjoint(&output, &gradient.matrix));
    return run(context, (bsp_row_job){.kernel = BSP_ROW_ADD, .output = &output, .scalars = {1}},
               &output, &gradient);
}
