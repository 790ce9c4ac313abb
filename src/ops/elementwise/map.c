#include "ops/elementwise/map.h"

#include "base/error.h"
#include "base/host.h"
#include "ops/common/any_block.h"
#include "ops/common/overhang.h"

static int input_count(formula_kind formula) {
    return formula == FORMULA_DIVISOR_BACKWARD ? 3 : formula >= FORMULA_ADD_SCALED ? 2 : 1;
}

static bsp_kernel_spec general_spec(blksp_dtype dtype, int unit_bytes, int occupancy) {
    bsp_kernel_spec spec = bsp_movement_spec("kernels/elementwise/map.cl", "map", STRIP_ROWS);
    bsp_define_floats(&spec, dtype, unit_bytes);
    bsp_define(&spec, "OCCUPANCY", occupancy);
    return spec;
}

bsp_kernel_spec bsp_map_spec(blksp_dtype dtype, int unit_bytes, formula_kind formula,
                             walk_kind walk) {
    static const int occupancies[] = {5, 4, 3}; // By the inputs, each of which takes 16 registers.
    bsp_kernel_spec spec = general_spec(dtype, unit_bytes, occupancies[input_count(formula) - 1]);
    bsp_define(&spec, "FORMULA", formula);
    bsp_define(&spec, "WALK", walk);
    return spec;
}

bsp_kernel_spec bsp_map_any_spec(blksp_dtype dtype) {
    bsp_kernel_spec spec = bsp_movement_spec("kernels/elementwise/map_any.cl", "map_any", 1);
    bsp_define_floats(&spec, dtype, (int)blksp_dtype_size(dtype));
    return spec;
}

// Whether every element from the first to the last of an output is one of the matrix's.
static bool is_solid(const bsp_matrix *output) {
    if (!output->layout)
        return output->bytes / blksp_dtype_size(output->dtype) ==
               (size_t)(output->batch * output->rows * output->columns);
    return !bsp_is_ragged(output);
}

static walk_kind choose_walk(const bsp_map *map) {
    const bsp_matrix *output = &map->output;
    bool alike = true;
    for (int i = 0; i < input_count(map->formula); i++)
        alike = alike && map->inputs[i].layout == output->layout &&
                bsp_same_strides(&map->inputs[i], output);
    if (alike && is_solid(output) && map->formula != FORMULA_DROPOUT)
        return WALK_FLAT;
    return !output->layout ? WALK_ROWS : alike ? WALK_LAYOUT : WALK_BLOCKS;
}

static bool suits_wide_units(const bsp_matrix *matrix, walk_kind walk) {
    return walk == WALK_FLAT ? matrix->alignment == BSP_WIDEST_UNIT : bsp_has_wide_units(matrix);
}

static int choose_unit_bytes(const bsp_map *map, walk_kind walk) {
    bool wide = suits_wide_units(&map->output, walk);
    for (int i = 0; i < input_count(map->formula); i++)
        wide = wide && suits_wide_units(&map->inputs[i], walk);
    return wide ? BSP_WIDEST_UNIT : (int)blksp_dtype_size(map->output.dtype);
}

static blksp_status describe_tensors(blksp_context *context, bsp_map_plan *plan,
                                     elementwise_arguments *task) {
    const bsp_matrix *output = &plan->map->output;
    tensor_view *const views[] = {&task->a, &task->b, &task->c};
    task->extents = bsp_extents_of(output);
    task->y = (tensor_view){.offset = (i64)output->offset, .form = FORM_AS_OUTPUT};
    if (!output->layout)
        BSP_TRY(bsp_view_of(context, output, &task->y, NULL));
    else if (task->walk != WALK_FLAT)
        BSP_TRY(
            bsp_layout_table(context, output->layout, BSP_TABLE_COORDINATES, &plan->coordinates));
    for (int i = 0; i < input_count(plan->map->formula); i++) {
        const bsp_matrix *input = &plan->map->inputs[i];
        if (input->layout)
            task->extents = bsp_extents_of(input);
        if (input->layout && input->layout == output->layout)
            *views[i] = (tensor_view){.offset = (i64)input->offset, .form = FORM_AS_OUTPUT};
        else
            BSP_TRY(bsp_view_of(context, input, views[i], &plan->rows[i]));
    }
    return BLKSP_OK;
}

// `bytes` of the output are left to this pass and those after it.
static blksp_status add_pass(blksp_context *context, bsp_map_plan *plan, elementwise_arguments task,
                             int64_t bytes, int unit_bytes) {
    const bsp_matrix *output = &plan->map->output;
    int64_t element_bytes = (int64_t)blksp_dtype_size(output->dtype), threads;
    if (task.walk == WALK_FLAT) {
        task.units = bytes / unit_bytes;
        threads = bsp_ceil_div(task.units, STRIP_ROWS);
    } else if (task.walk == WALK_ROWS) {
        threads = task.units = output->batch * bsp_ceil_div(output->rows, STRIP_ROWS) *
                               (output->columns * element_bytes / unit_bytes);
    } else {
        threads = task.units = bytes / unit_bytes / STRIP_ROWS;
    }
    if (threads == 0)
        return BLKSP_OK;
    struct bsp_map_pass *pass = &plan->passes[plan->pass_count++];
    pass->task = task;
    pass->groups = bsp_ceil_div(threads, BSP_MOVEMENT_THREADS);
    // A CPU's compiler is too slow for a program per formula.
    bsp_kernel_spec spec =
        context->traits.info.is_gpu || context->traits.emulated
            ? bsp_map_spec(output->dtype, unit_bytes, plan->map->formula, (walk_kind)task.walk)
            : general_spec(output->dtype, unit_bytes, 1);
    return bsp_kernel_get(context, &spec, &pass->kernel);
}

static bool has_other_block(const bsp_map *map) {
    bool found = bsp_has_other_block(map->output.layout);
    for (int i = 0; i < input_count(map->formula); i++)
        found = found || bsp_has_other_block(map->inputs[i].layout);
    return found;
}

static blksp_status prepare_any_block(blksp_context *context, bsp_map_plan *plan,
                                      elementwise_arguments task) {
    const bsp_matrix *output = &plan->map->output;
    any_view *const views[] = {&plan->views.a, &plan->views.b, &plan->views.c};
    plan->is_for_any_block = true;
    plan->views.y = bsp_any_view(output);
    BSP_TRY(bsp_table_if_compressed(context, output, BSP_TABLE_COORDINATES, &plan->coordinates));
    for (int i = 0; i < input_count(plan->map->formula); i++) {
        const bsp_matrix *input = &plan->map->inputs[i];
        *views[i] = bsp_any_view(input);
        if (input->layout != output->layout)
            BSP_TRY(bsp_table_if_compressed(context, input, BSP_TABLE_ROWS, &plan->rows[i]));
    }
    struct bsp_map_pass *pass = &plan->passes[plan->pass_count++];
    pass->task = task;
    pass->groups = bsp_ceil_div(plan->views.y.elements, BSP_MOVEMENT_THREADS);
    const bsp_kernel_spec spec = bsp_map_any_spec(output->dtype);
    return bsp_kernel_get(context, &spec, &pass->kernel);
}

blksp_status bsp_map_prepare(blksp_context *context, const bsp_map *map, bsp_map_plan *out) {
    *out = (bsp_map_plan){.map = map};
    int64_t bytes = (int64_t)map->output.bytes;
    if (bytes == 0)
        return BLKSP_OK;
    walk_kind walk = choose_walk(map);
    elementwise_arguments task = {.seed = (i64)map->dropout.seed,
                                  .offset = (i64)map->dropout.offset,
                                  .state_offset = (i64)map->dropout.state.offset,
                                  .threshold = map->dropout.threshold,
                                  .formula = (i32)map->formula,
                                  .walk = (i32)walk};
    if (walk != WALK_FLAT && has_other_block(map))
        return prepare_any_block(context, out, task);
    BSP_TRY(describe_tensors(context, out, &task));
    int unit_bytes = choose_unit_bytes(map, walk);
    BSP_TRY(add_pass(context, out, task, bytes, unit_bytes));
    if (walk != WALK_FLAT)
        return BLKSP_OK;
    int64_t left = bytes % unit_bytes;
    tensor_view *const views[] = {&task.y, &task.a, &task.b, &task.c};
    for (size_t i = 0; i < BSP_COUNT(views); i++)
        views[i]->offset += bytes - left;
    return add_pass(context, out, task, left, (int)blksp_dtype_size(map->output.dtype));
}

blksp_status bsp_map_launch(blksp_context *context, const bsp_map_plan *plan) {
    const bsp_map *map = plan->map;
    float single_alpha = (float)map->alpha, single_beta = (float)map->beta;
    bool doubles = map->output.dtype == BLKSP_F64;
    for (int i = 0; i < plan->pass_count; i++) {
        const struct bsp_map_pass *pass = &plan->passes[i];
        const bsp_argument arguments[] = {
            BSP_ARGUMENT(pass->task),
            doubles ? BSP_ARGUMENT(map->alpha) : BSP_ARGUMENT(single_alpha),
            doubles ? BSP_ARGUMENT(map->beta) : BSP_ARGUMENT(single_beta),
            BSP_ARGUMENT(map->output.memory),
            BSP_ARGUMENT(map->inputs[0].memory),
            BSP_ARGUMENT(map->inputs[1].memory),
            BSP_ARGUMENT(map->inputs[2].memory),
            BSP_ARGUMENT(plan->coordinates),
            BSP_ARGUMENT(plan->rows[0]),
            BSP_ARGUMENT(plan->rows[1]),
            BSP_ARGUMENT(plan->rows[2]),
            BSP_ARGUMENT(map->dropout.state.memory),
            BSP_ARGUMENT(plan->views),
        };
        bsp_launch launch = {pass->groups, BSP_MOVEMENT_THREADS, arguments,
                             (int)BSP_COUNT(arguments) - !plan->is_for_any_block};
        BSP_TRY(bsp_kernel_launch(context, pass->kernel, &launch));
    }
    return BLKSP_OK;
}

blksp_status bsp_map_run(blksp_context *context, const bsp_map *map) {
    bsp_map_plan plan;
    BSP_TRY(bsp_map_prepare(context, map, &plan));
    return bsp_map_launch(context, &plan);
}
