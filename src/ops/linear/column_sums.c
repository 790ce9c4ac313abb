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
static blksp_status add_pass(blksp_context *context, const bsp_matrix *x, const bsp_matrix *sums,
                             bsp_column_sums *plan) {
    struct bsp_column_sum_pass *pass = &plan->passes[plan->pass_count++];
    int64_t strips = bsp_max(1, bsp_ceil_div(x->rows, STRIP_ROWS)), step = sums->rows * TEAMS;
    *pass = (struct bsp_column_sum_pass){
        .groups = sums->rows * count_tiles(x),
        .task = {.sums_offset = (i64)sums->offset,
                 .sums_stride = sums->column_stride * (i64)blksp_dtype_size(sums->dtype),
                 .extents = bsp_extents_of(x),
                 .sums_dtype = (i32)sums->dtype,
                 .tiles = (i32)count_tiles(x),
                 .batch_step = (i32)(step / strips),
                 .strip_step = (i32)(step % strips)},
        .x = x->memory,
        .sums = sums->memory};
    BSP_TRY(bsp_view_of(context, x, &pass->task.x, &pass->x_rows));
    bsp_kernel_spec spec = bsp_column_sums_spec(x->dtype, unit_bytes_of(x));
    return bsp_kernel_get(context, &spec, &pass->kernel);
}

blksp_status bsp_column_sums_prepare(blksp_context *context, const bsp_matrix *x,
                                     const bsp_matrix *sums, bsp_column_sums *out) {
    *out = (bsp_column_sums){.doubles = x->dtype == BLKSP_F64};
    if (sums->bytes == 0)
        return BLKSP_OK;
    bsp_matrix parts = {.dtype = out->doubles ? BLKSP_F64 : BLKSP_F32,
                        .batch = 1,
                        .rows = count_parts(&context->traits, x),
                        .columns = x->columns,
                        .row_stride = x->columns,
                        .column_stride = 1,
                        .alignment = BSP_WIDEST_UNIT};
    if (parts.rows == 1)
        return add_pass(context, x, sums, out);
    size_t bytes = (size_t)(parts.rows * parts.columns) * blksp_dtype_size(parts.dtype);
    BSP_TRY(bsp_scratch_acquire(context, bytes, false, &out->scratch));
    parts.memory = out->scratch.memory;
    BSP_TRY(add_pass(context, x, &parts, out));
    return add_pass(context, &parts, sums, out);
}

blksp_status bsp_column_sums_launch(blksp_context *context, const bsp_column_sums *plan,
                                    double beta) {
    for (int i = 0; i < plan->pass_count; i++) {
        const struct bsp_column_sum_pass *pass = &plan->passes[i];
        double factor = i == plan->pass_count - 1 ? beta : 0;
        float single_factor = (float)factor;
        const bsp_argument arguments[] = {
            BSP_ARGUMENT(pass->task),
            plan->doubles ? BSP_ARGUMENT(factor) : BSP_ARGUMENT(single_factor),
            BSP_ARGUMENT(pass->x), BSP_ARGUMENT(pass->x_rows), BSP_ARGUMENT(pass->sums)};
        bsp_launch launch = {pass->groups, BSP_MOVEMENT_THREADS, arguments,
                             (int)BSP_COUNT(arguments)};
        BSP_TRY(bsp_kernel_launch(context, pass->kernel, &launch));
    }
    return BLKSP_OK;
}
