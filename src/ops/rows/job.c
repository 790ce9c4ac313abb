#include "ops/rows/job.h"

#include "base/error.h"
#include "base/host.h"
#include "layout/layout.h"

static const struct {
    const char *file, *entry;
    int held_units; // Of each input, by a thread. A power of two.
    int occupancy;  // Of the largest size, on a multiprocessor.
} kernels[BSP_ROW_KERNELS] = {
    [BSP_ROW_SOFTMAX] = {"kernels/rows/softmax.cl", "softmax", 8, 4},
    [BSP_ROW_SOFTMAX_BACKWARD] = {"kernels/rows/softmax_backward.cl", "softmax_backward", 8, 3},
    [BSP_ROW_SUM] = {"kernels/rows/sum.cl", "row_sum", 8, 4},
    [BSP_ROW_MAX] = {"kernels/rows/max.cl", "row_max", 8, 4},
    [BSP_ROW_MAX_BACKWARD] = {"kernels/rows/max_backward.cl", "row_max_backward", 8, 3},
    [BSP_ROW_ADD] = {"kernels/rows/add.cl", "row_add", 8, 4},
    [BSP_ROW_NORM] = {"kernels/rows/norm.cl", "row_norm", 8, 3},
    [BSP_ROW_NORM_BACKWARD] = {"kernels/rows/norm_backward.cl", "row_norm_backward", 8, 2},
};

// A CPU's part of a row. It is made of whole segments, and stays in the caches.
#define CPU_HELD_ELEMENTS 4096

#define UNIT_REGISTERS 65536 // Of an NVIDIA multiprocessor.

// For BSP_LARGE_PARTS_MEET.
#define LARGE_HELD_UNITS 16
#define LARGE_OCCUPANCY 3

// The others read a split row only once anyway.
bool bsp_row_parts_can_meet(const bsp_traits *traits, bsp_row_kernel kernel) {
    return traits->nvidia_sm >= 70 && kernel != BSP_ROW_SUM && kernel != BSP_ROW_MAX &&
           kernel != BSP_ROW_ADD;
}

static int units_to_hold(const bsp_traits *traits, bsp_row_kernel kernel, blksp_dtype dtype,
                         int unit_bytes, bsp_row_parts form) {
    if (!bsp_takes_gpu_kernels(traits))
        return CPU_HELD_ELEMENTS * (int)blksp_dtype_size(dtype) / unit_bytes;
    if (form == BSP_LARGE_PARTS_MEET)
        return LARGE_HELD_UNITS;
    bool would_spill = traits->has_few_registers && kernel == BSP_ROW_NORM_BACKWARD;
    return kernels[kernel].held_units / (would_spill ? 2 : 1);
}

static int occupancy_of(bsp_row_kernel kernel, bsp_row_parts form) {
    return form == BSP_LARGE_PARTS_MEET ? LARGE_OCCUPANCY : kernels[kernel].occupancy;
}

bsp_kernel_spec bsp_row_spec(const bsp_traits *traits, bsp_row_kernel kernel, blksp_dtype dtype,
                             int unit_bytes, bool ragged_units, bsp_row_parts form) {
    int held_units = units_to_hold(traits, kernel, dtype, unit_bytes, form);
    bsp_kernel_spec spec =
        bsp_movement_spec(kernels[kernel].file, kernels[kernel].entry, held_units);
    bsp_define(&spec, "IN_FLIGHT_SHIFT", bsp_log2(held_units));
    bsp_define(&spec, "OCCUPANCY", occupancy_of(kernel, form));
    bsp_define(&spec, "PARTS_MEET", form != BSP_PARTS_APART);
    // Parts that meet must all run at once.
    if (form != BSP_PARTS_APART)
        spec.registers =
            UNIT_REGISTERS / (BSP_MOVEMENT_THREADS * occupancy_of(kernel, form)) / 8 * 8;
    // A CPU is spared the second program.
    bsp_define(&spec, "RAGGED_UNITS", ragged_units || !traits->info.is_gpu);
    bsp_define_floats(&spec, dtype, unit_bytes);
    spec.serial_on_cpu = true;
    return spec;
}

static const bsp_matrix *model_of(const bsp_row_job *job) {
    return job->first ? job->first : job->output;
}

int bsp_row_unit_bytes(const bsp_row_job *job) {
    const bsp_matrix *model = model_of(job);
    int element_bytes = (int)blksp_dtype_size(model->dtype);
    int64_t elements = BSP_WIDEST_UNIT / element_bytes;
    if (model->layout)
        elements = bsp_min(elements, model->layout->info.shape.block);
    const bsp_matrix *operands[] = {job->first, job->second, job->output, job->weight, job->bias};
    for (size_t i = 0; i < BSP_COUNT(operands); i++)
        if (operands[i] && !bsp_has_units(operands[i], elements))
            return element_bytes;
    return (int)elements * element_bytes;
}

dense_view bsp_row_view(const bsp_matrix *matrix, int unit_bytes) {
    if (!matrix)
        return (dense_view){0};
    if (!matrix->layout)
        return bsp_dense_view(matrix, unit_bytes);
    i64 block = matrix->layout->info.shape.block;
    i64 segment_bytes = block * (i64)blksp_dtype_size(matrix->dtype);
    return (dense_view){.offset = (i64)matrix->offset,
                        .batch_stride = block * segment_bytes,
                        .row_stride = segment_bytes,
                        .unit_stride = unit_bytes};
}

column_values_view bsp_column_values_view(const bsp_matrix *vector) {
    if (!vector)
        return (column_values_view){0};
    return (column_values_view){.offset = (i64)vector->offset,
                                .stride =
                                    vector->column_stride * (i64)blksp_dtype_size(vector->dtype),
                                .is_present = true,
                                .is_f32 = vector->dtype == BLKSP_F32};
}

static bsp_memory memory_of(const bsp_matrix *matrix) {
    return matrix ? matrix->memory : NULL;
}

static i64 real_bits(double value, blksp_dtype dtype) {
    return dtype == BLKSP_F64 ? (i64)bsp_element_bits(value, dtype)
                              : (i32)bsp_element_bits(value, BLKSP_F32);
}

// Half of the work-groups that run at once, if a third of the cache holds their parts.
static i32 most_meeting_parts(const bsp_traits *traits, const bsp_row_job *job, int unit_bytes,
                              bsp_row_parts form) {
    int64_t units = units_to_hold(traits, job->kernel, model_of(job)->dtype, unit_bytes, form);
    int64_t part_bytes = units * unit_bytes * BSP_MOVEMENT_THREADS * (job->second ? 2 : 1);
    int64_t running = (int64_t)traits->info.compute_units * occupancy_of(job->kernel, form);
    return (i32)bsp_max(1,
                        bsp_min(running / 2, (int64_t)traits->info.cache_bytes / 3 / part_bytes));
}

// By the mean row, in case any row is split.
static bsp_row_parts choose_parts(const bsp_traits *traits, const bsp_row_job *job,
                                  int unit_bytes) {
    if (!bsp_row_parts_can_meet(traits, job->kernel))
        return BSP_PARTS_APART;
    const bsp_matrix *model = model_of(job);
    const blksp_layout *layout = model->layout;
    int64_t elements = layout ? layout->info.block_count * layout->info.shape.block /
                                    bsp_occupied_block_rows(layout)
                              : model->columns;
    int64_t units = elements * (int64_t)blksp_dtype_size(model->dtype) / unit_bytes;
    int64_t thread_units = units / BSP_MOVEMENT_THREADS;
    bool is_large = job->kernel == BSP_ROW_SOFTMAX && model->dtype != BLKSP_F64 &&
                    units > (int64_t)LARGE_HELD_UNITS * BSP_MOVEMENT_THREADS;
    bsp_row_parts form = is_large ? BSP_LARGE_PARTS_MEET : BSP_PARTS_MEET;
    int64_t parts =
        thread_units / units_to_hold(traits, job->kernel, model->dtype, unit_bytes, form);
    return parts < most_meeting_parts(traits, job, unit_bytes, form) ? form : BSP_PARTS_APART;
}

static blksp_status launch(blksp_context *context, const bsp_row_job *job,
                           const bsp_row_schedule *schedule, int unit_bytes, bsp_row_parts form,
                           bsp_memory parts) {
    const bsp_matrix *model = model_of(job);
    bsp_memory row_offsets = NULL;
    if (model->layout && (job->weight || job->bias))
        BSP_TRY(bsp_layout_table(context, model->layout, BSP_TABLE_ROWS, &row_offsets));
    bool ragged_units = model->columns * (int64_t)blksp_dtype_size(model->dtype) % unit_bytes != 0;
    const bsp_kernel *kernel;
    bsp_kernel_spec spec =
        bsp_row_spec(&context->traits, job->kernel, model->dtype, unit_bytes, ragged_units, form);
    BSP_TRY(bsp_kernel_get(context, &spec, &kernel));

    row_arguments settings = {.geometry = schedule->geometry,
                              .first = bsp_row_view(job->first, unit_bytes),
                              .second = bsp_row_view(job->second, unit_bytes),
                              .output = bsp_row_view(job->output, unit_bytes),
                              .values = job->values_view,
                              .weight = bsp_column_values_view(job->weight),
                              .bias = bsp_column_values_view(job->bias),
                              .scalars = {real_bits(job->scalars[0], model->dtype),
                                          real_bits(job->scalars[1], model->dtype)},
                              .has_first = job->first != NULL,
                              .has_output = job->output != NULL,
                              .phase = SUMMARISE_PARTS,
                              .zero_masked_rows = job->zero_masked_rows,
                              .split_pieces = (i32)schedule->parts,
                              .part_groups = (i32)schedule->parts,
                              .group_parts = 1,
                              .most_meeting_parts =
                                  most_meeting_parts(&context->traits, job, unit_bytes, form)};
    bsp_memory first = memory_of(job->first), second = memory_of(job->second);
    bsp_memory weight = memory_of(job->weight), bias = memory_of(job->bias);
    bsp_memory output = memory_of(job->output);
    const bsp_argument arguments[] = {
        BSP_ARGUMENT(settings),        BSP_ARGUMENT(first),       BSP_ARGUMENT(second),
        BSP_ARGUMENT(weight),          BSP_ARGUMENT(bias),        BSP_ARGUMENT(output),
        BSP_ARGUMENT(job->values),     BSP_ARGUMENT(row_offsets), BSP_ARGUMENT(job->ranks),
        BSP_ARGUMENT(schedule->table), BSP_ARGUMENT(parts)};
    bsp_launch grid = {schedule->parts, 1 << schedule->geometry.group_shift, arguments,
                       BSP_COUNT(arguments)};
    if (parts)
        BSP_TRY(bsp_kernel_launch(context, kernel, &grid));
    settings.phase = FINISH_ROWS;
    if (form != BSP_PARTS_APART) {
        settings.group_parts = (i32)bsp_max(1, schedule->parts / (2 * settings.most_meeting_parts));
        settings.part_groups = (i32)bsp_ceil_div(schedule->parts, settings.group_parts);
    }
    grid.groups = settings.part_groups + schedule->pieces - schedule->parts;
    return bsp_kernel_launch(context, kernel, &grid);
}

blksp_status bsp_row_job_run(blksp_context *context, const bsp_row_job *job) {
    const bsp_matrix *model = model_of(job);
    if (model->bytes == 0)
        return BLKSP_OK;
    int unit_bytes = bsp_row_unit_bytes(job);
    bsp_row_schedule schedule;
    bsp_row_parts form = choose_parts(&context->traits, job, unit_bytes);
    BSP_TRY(bsp_schedule_rows(
        context, model, unit_bytes,
        units_to_hold(&context->traits, job->kernel, model->dtype, unit_bytes, form), &schedule));
    if (schedule.parts == 0)
        form = BSP_PARTS_APART;

    // Adding needs no summary of a row.
    size_t summaries = job->kernel == BSP_ROW_ADD ? 0 : (size_t)schedule.parts;
    size_t summary_bytes = summaries * (1 + MOST_SUMS) * bsp_real_bytes(model->dtype);
    size_t mark_bytes = form != BSP_PARTS_APART ? summaries * sizeof(part_marks) : 0;
    bsp_scratch parts;
    BSP_TRY(bsp_scratch_acquire(context, summary_bytes + mark_bytes, false, &parts));
    blksp_status status = bsp_clear(context, parts.memory, summary_bytes, mark_bytes);
    if (status == BLKSP_OK)
        status = launch(context, job, &schedule, unit_bytes, form, parts.memory);
    bsp_scratch_release(context, &parts);
    return status;
}
