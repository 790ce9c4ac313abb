// Layer norm, RMS norm and their gradients.
#include "blksp/norm.h"

#include "base/error.h"
#include "base/host.h"
#include "layout/layout.h"
#include "ops/rows/job.h"

// For the gradients of weight and bias.
enum {
    TILE_UNITS = 32, // At most THREADS / 8, so that a thread can write each column.
    BAND_ROWS = 32,
    ROWS_IN_FLIGHT = 4,
    OCCUPANCY = 3,
    GROUPS_PER_COMPUTE_UNIT = 12,
    REDUCE_COLUMNS = 8
};

bsp_kernel_spec bsp_norm_columns_spec(blksp_dtype dtype, int unit_bytes) {
    bsp_kernel_spec spec =
        bsp_movement_spec("kernels/rows/norm_columns.cl", "norm_columns", ROWS_IN_FLIGHT);
    bsp_define(&spec, "OCCUPANCY", OCCUPANCY);
    bsp_define_floats(&spec, dtype, unit_bytes);
    spec.serial_on_cpu = true;
    return spec;
}

bsp_kernel_spec bsp_norm_reduce_spec(blksp_dtype dtype) {
    bsp_kernel_spec spec = bsp_movement_spec("kernels/rows/norm_reduce.cl", "norm_reduce", 1);
    bsp_define(&spec, "LANES", REDUCE_COLUMNS);
    spec.serial_on_cpu = true;
    bsp_define_floats(&spec, dtype, (int)blksp_dtype_size(dtype));
    return spec;
}

static blksp_status check_epsilon(double epsilon) {
    if (epsilon >= 0 && epsilon <= 1e37)
        return BLKSP_OK;
    return BSP_INVALID("epsilon is %g, but must be from 0 to 1e37", epsilon);
}

// Leaves `out` zeroed if there is no tensor, and so apart from every other.
static blksp_status check_vector(const blksp_context *context, const blksp_tensor *tensor,
                                 const char *name, unsigned flags, const bsp_matrix *x,
                                 bsp_matrix *out) {
    *out = (bsp_matrix){0};
    if (!tensor)
        return BLKSP_OK;
    BSP_TRY(bsp_vectors_from_tensor(context, tensor, name, flags, 1, x->columns,
                                    "an element for each column of x", out));
    if (blksp_dtype_size(x->dtype) > 2)
        return bsp_require_same_dtype(out, x);
    if (out->dtype != x->dtype && out->dtype != BLKSP_F32)
        return BSP_INVALID("%s is %s, but must be f32 or have the same dtype as x, %s", name,
                           blksp_dtype_name(out->dtype), blksp_dtype_name(x->dtype));
    return BLKSP_OK;
}

static blksp_status normalise(blksp_context *context, bool centred, double epsilon,
                              const blksp_tensor *x, const blksp_tensor *weight,
                              const blksp_tensor *bias, const blksp_tensor *y) {
    bsp_matrix input, factors, addends, output;
    BSP_TRY(check_epsilon(epsilon));
    BSP_TRY(bsp_check_rows(context, x, "x", BSP_INPUT, &input));
    BSP_TRY(check_vector(context, weight, "weight", BSP_INPUT, &input, &factors));
    BSP_TRY(check_vector(context, bias, "bias", BSP_INPUT, &input, &addends));
    BSP_TRY(bsp_check_matching_rows(context, y, "y", BSP_OUTPUT, &input, &output));
    BSP_TRY(bsp_require_same_or_disjoint(&output, &input));
    BSP_TRY(bsp_require_disjoint(&output, &factors));
    BSP_TRY(bsp_require_disjoint(&output, &addends));
    return bsp_row_job_run(context, &(bsp_row_job){.kernel = BSP_ROW_NORM,
                                                   .first = &input,
                                                   .output = &output,
                                                   .weight = bsp_if_given(&factors),
                                                   .bias = bsp_if_given(&addends),
                                                   .scalars = {epsilon, centred}});
}

// Leaves `parts` sums for each column in `sums`. The job has left each row's moments in its values.
static blksp_status sum_parts(blksp_context *context, const bsp_row_job *job, bsp_scratch *sums,
                              i32 *parts) {
    const bsp_matrix *x = job->first;
    int unit_bytes = bsp_row_unit_bytes(job);
    row_geometry geometry = bsp_row_geometry(x, unit_bytes);
    int64_t row_units = bsp_ceil_div(x->columns * (int64_t)blksp_dtype_size(x->dtype), unit_bytes);
    int64_t lanes = bsp_min(TILE_UNITS, INT64_C(1) << geometry.segment_shift);
    int64_t band = x->layout ? bsp_min(BAND_ROWS, x->layout->info.shape.block) : BAND_ROWS;
    while (lanes / 2 >= row_units)
        lanes /= 2;
    while (band / 2 >= x->rows)
        band /= 2;
    column_grid grid = {.batch_bands = (i32)bsp_ceil_div(x->rows, band),
                        .band_shift = bsp_log2(band),
                        .tiles = (i32)bsp_ceil_div(row_units, lanes),
                        .lane_shift = bsp_log2(lanes)};
    int64_t wanted_groups = GROUPS_PER_COMPUTE_UNIT * context->traits.info.compute_units;
    grid.total_bands = x->batch * grid.batch_bands;
    grid.part_bands = bsp_ceil_div(grid.total_bands, bsp_ceil_div(wanted_groups, grid.tiles));
    *parts = (i32)bsp_ceil_div(grid.total_bands, grid.part_bands);

    bsp_memory row_offsets = NULL;
    if (x->layout)
        BSP_TRY(bsp_layout_table(context, x->layout, BSP_TABLE_ROWS, &row_offsets));
    BSP_TRY(bsp_scratch_acquire(
        context, (size_t)(2 * x->columns * *parts) * bsp_real_bytes(x->dtype), false, sums));
    dense_view input = bsp_row_view(x, unit_bytes),
               gradient = bsp_row_view(job->second, unit_bytes);
    const bsp_argument arguments[] = {BSP_ARGUMENT(geometry),
                                      BSP_ARGUMENT(grid),
                                      BSP_ARGUMENT(x->memory),
                                      BSP_ARGUMENT(input),
                                      BSP_ARGUMENT(job->second->memory),
                                      BSP_ARGUMENT(gradient),
                                      BSP_ARGUMENT(job->values),
                                      BSP_ARGUMENT(row_offsets),
                                      BSP_ARGUMENT(sums->memory)};
    bsp_kernel_spec spec = bsp_norm_columns_spec(x->dtype, unit_bytes);
    return bsp_movement_launch(context, &spec, (int64_t)grid.tiles * *parts, arguments,
                               BSP_COUNT(arguments));
}

static blksp_status reduce_parts(blksp_context *context, const bsp_matrix *x, bsp_memory sums,
                                 i32 parts, const bsp_matrix *grad_weight,
                                 const bsp_matrix *grad_bias) {
    i32 columns = (i32)x->columns;
    column_values_view weight = bsp_column_values_view(bsp_if_given(grad_weight));
    column_values_view bias = bsp_column_values_view(bsp_if_given(grad_bias));
    const bsp_argument arguments[] = {BSP_ARGUMENT(sums),    BSP_ARGUMENT(parts),
                                      BSP_ARGUMENT(columns), BSP_ARGUMENT(grad_weight->memory),
                                      BSP_ARGUMENT(weight),  BSP_ARGUMENT(grad_bias->memory),
                                      BSP_ARGUMENT(bias)};
    bsp_kernel_spec spec = bsp_norm_reduce_spec(x->dtype);
    return bsp_movement_launch(context, &spec, 2 * bsp_ceil_div(columns, REDUCE_COLUMNS), arguments,
                               BSP_COUNT(arguments));
}

static blksp_status run_with_column_sums(blksp_context *context, bsp_row_job job,
                                         const bsp_matrix *grad_weight,
                                         const bsp_matrix *grad_bias) {
    const bsp_matrix *x = job.first;
    if (x->bytes == 0)
        return reduce_parts(context, x, NULL, 0, grad_weight, grad_bias);
    i64 row_bytes = MOMENT_REALS * (i64)bsp_real_bytes(x->dtype);
    bsp_scratch moments, sums = {0};
    BSP_TRY(
        bsp_scratch_acquire(context, (size_t)(x->batch * x->rows * row_bytes), false, &moments));
    job.values = moments.memory;
    job.values_view = (row_values_view){
        .outer_stride = x->rows * row_bytes, .row_stride = row_bytes, .form = VALUES_BY_BATCH};
    i32 parts = 0;
    blksp_status status = bsp_row_job_run(context, &job);
    if (status == BLKSP_OK)
        status = sum_parts(context, &job, &sums, &parts);
    if (status == BLKSP_OK)
        status = reduce_parts(context, x, sums.memory, parts, grad_weight, grad_bias);
    bsp_scratch_release(context, &sums);
    bsp_scratch_release(context, &moments);
    return status;
}

static blksp_status differentiate(blksp_context *context, bool centred, double epsilon,
                                  const blksp_tensor *x, const blksp_tensor *weight,
                                  const blksp_tensor *grad_y, const blksp_tensor *grad_x,
                                  const blksp_tensor *grad_weight, const blksp_tensor *grad_bias) {
    bsp_matrix input, factors, gradient, of_x = {0}, of_weight, of_bias;
    BSP_TRY(check_epsilon(epsilon));
    BSP_TRY(bsp_check_rows(context, x, "x", BSP_INPUT, &input));
    BSP_TRY(check_vector(context, weight, "weight", BSP_INPUT, &input, &factors));
    BSP_TRY(bsp_check_matching_rows(context, grad_y, "grad_y", BSP_INPUT, &input, &gradient));
    if (grad_x)
        BSP_TRY(bsp_check_matching_rows(context, grad_x, "grad_x", BSP_OUTPUT, &input, &of_x));
    BSP_TRY(check_vector(context, grad_weight, "grad_weight", BSP_OUTPUT, &input, &of_weight));
    BSP_TRY(check_vector(context, grad_bias, "grad_bias", BSP_OUTPUT, &input, &of_bias));
    const bsp_matrix *tensors[] = {&input, &factors, &gradient, &of_x, &of_weight, &of_bias};
    for (size_t output = 3; output < BSP_COUNT(tensors); output++)
        for (size_t other = 0; other < output; other++)
            BSP_TRY(bsp_require_disjoint(tensors[output], tensors[other]));

    bsp_row_job job = {.kernel = BSP_ROW_NORM_BACKWARD,
                       .first = &input,
                       .second = &gradient,
                       .output = bsp_if_given(&of_x),
                       .weight = bsp_if_given(&factors),
                       .scalars = {epsilon, centred}};
    if (grad_weight || grad_bias)
        return run_with_column_sums(context, job, &of_weight, &of_bias);
    return grad_x ? bsp_row_job_run(context, &job) : BLKSP_OK;
}

blksp_status blksp_layer_norm(blksp_context *context, double epsilon, const blksp_tensor *x,
                              const blksp_tensor *weight, const blksp_tensor *bias,
                              const blksp_tensor *y) {
    return normalise(context, true, epsilon, x, weight, bias, y);
}

blksp_status blksp_rms_norm(blksp_context *context, double epsilon, const blksp_tensor *x,
                            const blksp_tensor *weight, const blksp_tensor *bias,
                            const blksp_tensor *y) {
    return normalise(context, false, epsilon, x, weight, bias, y);
}

blksp_status blksp_layer_norm_backward(blksp_context *context, double epsilon,
                                       const blksp_tensor *x, const blksp_tensor *weight,
                                       const blksp_tensor *grad_y, const blksp_tensor *grad_x,
                                       const blksp_tensor *grad_weight,
                                       const blksp_tensor *grad_bias) {
    return differentiate(context, true, epsilon, x, weight, grad_y, grad_x, grad_weight, grad_bias);
}

blksp_status blksp_rms_norm_backward(blksp_context *context, double epsilon, const blksp_tensor *x,
                                     const blksp_tensor *weight, const blksp_tensor *grad_y,
                                     const blksp_tensor *grad_x, const blksp_tensor *grad_weight,
                                     const blksp_tensor *grad_bias) {
    return differentiate(context, false, epsilon, x, weight, grad_y, grad_x, grad_weight,
                         grad_bias);
}
