#include "ops/linear/column_sums.h"

#include "base/error.h"
#include "base/host.h"

enum {
    OCCUPANCY = 5,
    // The rows are cut into as many parts as fill the device once, within these limits.
    LEAST_STRIPS_PER_THREAD = 4,
    MOST_PARTS = 256
};

#define TEAMS (BSP_MOVEMENT_THREADS / COLUMN_LANES)

bsp_kernel_spec bsp_column_sums_spec(blksp_dtype dtype, int unit_bytes) {
    bsp_kernel_spec spec =
        bsp_movement_spec("kernels/linear/column_sums.cl", "column_sums", STRIP_ROWS);
    bsp_define_floats(&spec, dtype, unit_bytes);
    bsp_define(&spec, "OCCUPANCY", OCCUPANCY);
    spec.serial_on_cpu = true;
    return spec;
}

static int unit_bytes_of(const bsp_matrix *x) {
    return bsp_has_wide_units(x) ? BSP_WIDEST_UNIT : (int)blksp_dtype_size(x->dtype);
}

static int64_t count_tiles(const bsp_matrix *x) {
    return bsp_ceil_div(x->columns * (int64_t)blksp_dtype_size(x->dtype),
                        unit_bytes_of(x) * COLUMN_LANES);
}

static int64_t count_parts(const bsp_traits *traits, const bsp_matrix *x) {
    int64_t by_device = traits->info.compute_units * OCCUPANCY / count_tiles(x);
    int64_t by_rows =
        x->batch * bsp_ceil_div(x->rows, STRIP_ROWS) / (TEAMS * LEAST_STRIPS_PER_THREAD);
    return bsp_max(1, bsp_min(MOST_PARTS, bsp_min(by_device, by_rows)));
}

// `sums` has a row for each part, and is packed if there are several.
static blksp_status sum_parts(blksp_context *context, const bsp_matrix *x, double beta,
                              const bsp_matrix *sums) {
    int64_t strips = bsp_max(1, bsp_ceil_div(x->rows, STRIP_ROWS)), step = sums->rows * TEAMS;
    column_sum_arguments task = {.sums_offset = (i64)sums->offset,
                                 .sums_stride =
                                     sums->column_stride * (i64)blksp_dtype_size(sums->dtype),
                                 .extents = bsp_extents_of(x),
                                 .sums_dtype = (i32)sums->dtype,
                                 .tiles = (i32)count_tiles(x),
                                 .batch_step = (i32)(step / strips),
                                 .strip_step = (i32)(step % strips)};
    bsp_memory x_rows = NULL;
    BSP_TRY(bsp_view_of(context, x, &task.x, &x_rows));
    float single_beta = (float)beta;
    const bsp_argument arguments[] = {
        BSP_ARGUMENT(task), x->dtype == BLKSP_F64 ? BSP_ARGUMENT(beta) : BSP_ARGUMENT(single_beta),
        BSP_ARGUMENT(x->memory), BSP_ARGUMENT(x_rows), BSP_ARGUMENT(sums->memory)};
    bsp_kernel_spec spec = bsp_column_sums_spec(x->dtype, unit_bytes_of(x));
    return bsp_movement_launch(context, &spec, sums->rows * task.tiles, arguments,
                               BSP_COUNT(arguments));
}

blksp_status bsp_column_sums(blksp_context *context, const bsp_matrix *x, double beta,
                             const bsp_matrix *sums) {
    if (sums->bytes == 0)
        return BLKSP_OK;
    bsp_matrix parts = {.dtype = x->dtype == BLKSP_F64 ? BLKSP_F64 : BLKSP_F32,
                        .batch = 1,
                        .rows = count_parts(&context->traits, x),
                        .columns = x->columns,
                        .row_stride = x->columns,
                        .column_stride = 1,
                        .alignment = BSP_WIDEST_UNIT};
    if (parts.rows == 1)
        return sum_parts(context, x, beta, sums);
    size_t bytes = (size_t)(parts.rows * parts.columns) * blksp_dtype_size(parts.dtype);
    bsp_scratch scratch;
    BSP_TRY(bsp_scratch_acquire(context, bytes, false, &scratch));
    parts.memory = scratch.memory;
    blksp_status status = sum_parts(context, x, 0, &parts);
    if (status == BLKSP_OK)
        status = sum_parts(context, &parts, beta, sums);
    bsp_scratch_release(context, &scratch);
    return status;
}
