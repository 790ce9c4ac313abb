// The commands of a product: its family's, and then the reduction of split-K.
#include "ops/matmul/plan.h"

#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/families/families.h"

#include <stdlib.h>

enum {
    REDUCTION = 1,          // The subject of its command.
    REDUCTION_THREADS = 64, // Each takes four elements.
    INPUTS = 2              // The last operands, which the reduction lacks.
};

matmul_arguments bsp_matmul_shape(const bsp_run *run) {
    const bsp_matmul_call *call = run->call;
    matmul_arguments shape = ((const bsp_matmul_state *)run->plan->state)->shape;
    shape.x.origin = run->origin[BSP_OPERAND_X];
    shape.y.origin = run->origin[BSP_OPERAND_Y];
    shape.c.origin = run->origin[BSP_OPERAND_C];
    shape.bias.origin = run->origin[BSP_OPERAND_BIAS];
    shape.bias.stride = call->bias.column_stride;
    shape.bias.batch = call->bias.row_stride;
    shape.bias.up = shape.is_gated ? call->grouping.bias_up : 0;
    shape.bias.aligned = shape.bias.stride == 1 && call->bias.alignment == 16 &&
                         (shape.bias.batch | shape.bias.up) % BSP_RUN == 0;
    shape.copy_shift = run->origin[BSP_OPERAND_COPY] - shape.c.origin;
    shape.x_rows_origin = run->origin[BSP_OPERAND_X_ROWS];
    bool is_zero = call->c.dtype == BLKSP_F64 ? call->alpha == 0 : (float)call->alpha == 0;
    shape.step_limit = is_zero ? 0 : INT32_MAX;
    return shape;
}

blksp_status bsp_matmul_launch(const bsp_run *run, const bsp_command *command,
                               const bsp_argument *extra) {
    const bsp_matmul_call *call = run->call;
    const bsp_matmul_state *state = run->plan->state;
    matmul_arguments shape = bsp_matmul_shape(run);
    if (state->is_packed)
        shape.y = state->packed_y;
    float alpha = (float)call->alpha, beta = (float)call->beta;
    bool doubles = call->c.dtype == BLKSP_F64;
    const bsp_argument arguments[] = {
        BSP_ARGUMENT(shape),
        shape.grouping ? BSP_ARGUMENT(run->scratch) : BSP_ARGUMENT(state->schedule),
        doubles ? BSP_ARGUMENT(call->alpha) : BSP_ARGUMENT(alpha),
        doubles ? BSP_ARGUMENT(call->beta) : BSP_ARGUMENT(beta),
        BSP_ARGUMENT(run->scratch),
        BSP_ARGUMENT(run->memory[BSP_OPERAND_C]),
        BSP_ARGUMENT(run->memory[BSP_OPERAND_BIAS]),
        BSP_ARGUMENT(run->memory[BSP_OPERAND_COPY]),
        BSP_ARGUMENT(run->memory[BSP_OPERAND_X_ROWS]),
        BSP_ARGUMENT(run->memory[BSP_OPERAND_X]),
        state->is_packed ? BSP_ARGUMENT(run->scratch) : BSP_ARGUMENT(run->memory[BSP_OPERAND_Y]),
        extra ? *extra : (bsp_argument){0},
    };
    return bsp_command_launch(run, command, arguments,
                              BSP_COUNT(arguments) - !extra -
                                  (command->subject == REDUCTION ? INPUTS : 0));
}

static blksp_status enqueue_kernel(bsp_run *run, const bsp_command *command) {
    return bsp_matmul_launch(run, command, NULL);
}

bsp_kernel_spec bsp_matmul_reduction_spec(blksp_dtype c_dtype) {
    bsp_kernel_spec spec = {.file = "kernels/matmul/reduce.cl", .entry = "matmul_reduce"};
    bsp_define(&spec, "C_DTYPE", c_dtype);
    bsp_define(&spec, "THREADS", REDUCTION_THREADS);
    return spec;
}

// A gradient has the tile of the forward product, which need not suit it. A ban on scratch memory
// suits any product, and a rule is meant for this very one.
blksp_status bsp_matmul_choose(const bsp_planner *planner, const bsp_traits *traits, int pass,
                               bsp_choice *out) {
    const bsp_matmul_call *call = planner->call;
    blksp_status status = bsp_choose(traits, &planner->request, pass, out);
    if (status != BLKSP_ERROR_UNSUPPORTED || !call->is_gradient || planner->is_rule)
        return status;
    const bsp_settings kept = {
        .count = bsp_settings_get(planner->request.settings, "split", BSP_EVERY_PASS) == 0,
        .items = {{"split", BSP_EVERY_PASS, 0}}};
    bsp_request request = planner->request;
    request.settings = &kept;
    return bsp_choose(traits, &request, pass, out);
}

// A plan may be made before its tensors have buffers, and its cost grows with theirs.
static blksp_status check_buffers_can_exist(const bsp_traits *traits, const bsp_matmul_call *call) {
    const bsp_matrix *matrices[] = {&call->a, &call->b, &call->c};
    for (size_t i = 0; i < BSP_COUNT(matrices); i++)
        if (!matrices[i]->memory && matrices[i]->bytes > traits->info.max_buffer_bytes)
            return BSP_UNSUPPORTED("%s spans %zu bytes, but a buffer on %s holds at most %" PRIu64,
                                   matrices[i]->name, matrices[i]->bytes, traits->info.selector,
                                   traits->info.max_buffer_bytes);
    return BLKSP_OK;
}

// What is too large is refused before anything is compiled.
static blksp_status choose(const bsp_planner *planner, const bsp_traits *traits, int pass,
                           bsp_choice *out) {
    BSP_TRY(bsp_matmul_choose(planner, traits, pass, out));
    BSP_TRY(bsp_schedule_check_size(planner->request.problem, bsp_tile_of(out),
                                    traits->info.max_buffer_bytes));
    return check_buffers_can_exist(traits, planner->call);
}

static matmul_arguments make_arguments(const bsp_matmul_problem *problem, const bsp_tile *tile,
                                       const bsp_schedule *schedule) {
    return (matmul_arguments){
        .x = problem->x.access,
        .y = problem->y.access,
        .c = problem->c.access,
        .bias.axis = bsp_bias_axis(problem),
        .rows = (i32)problem->rows,
        .columns = (i32)problem->columns,
        .depth = (i32)problem->depth,
        .stored_rows = (i32)problem->stored_rows,
        .stored_columns = (i32)problem->stored_columns,
        .block_shift = bsp_log2(problem->block),
        .height = tile->height,
        .width = tile->width,
        .segment = bsp_tile_segment(problem, tile),
        .step_depth = tile->depth,
        .tiles_at = schedule->tiles_at,
        .reductions_at = schedule->reductions_at,
        .tile_lists_at = schedule->tile_lists_at,
        .grouping = problem->grouping,
        .gathers = problem->gathers,
        .is_gated = problem->is_gated,
        .activation = problem->activation,
        .keeps_copy = problem->keeps_copy,
    };
}

// The kernels expect them at the start of scratch.
blksp_status bsp_matmul_reserve_partials(bsp_planner *planner, const bsp_matmul_problem *problem,
                                         const bsp_tile *tile, int64_t count) {
    int64_t area = (int64_t)tile->height * bsp_tile_band_rows(tile) * tile->width, at;
    return bsp_reserve_scratch(planner, count, area, problem->c.dtype == BLKSP_F64 ? 8 : 4, &at);
}

blksp_status bsp_matmul_add_commands(bsp_planner *planner, const bsp_matmul_problem *problem,
                                     const bsp_choice *choice, const bsp_kernel *kernel,
                                     const bsp_schedule *schedule) {
    const bsp_traits *traits = &planner->context->traits;
    const bsp_tile *tile = bsp_tile_of(choice);
    bsp_matmul_state *state = planner->plan->state;
    state->shape = make_arguments(problem, tile, schedule);
    state->shape.x.streams = problem->x.bytes > traits->info.cache_bytes;
    state->flops = schedule->flops;
    state->swapped = problem->swapped;
    if (schedule->groups == 0)
        return BLKSP_OK;
    const bsp_command product = {
        enqueue_kernel, kernel, choice->threads, schedule->groups,
        .groups_per_launch =
            bsp_groups_per_launch(traits, choice->family->tier, schedule->groups, schedule->flops)};
    BSP_TRY(bsp_plan_add_choice(planner, &(bsp_query){traits, problem, 0}, choice, product));
    if (schedule->reduction_count == 0)
        return BLKSP_OK;
    const bsp_kernel_spec spec = bsp_matmul_reduction_spec(problem->c.dtype);
    int64_t area = (int64_t)tile->height * tile->width;
    const bsp_command reduction = {
        enqueue_kernel, .subject = REDUCTION, .threads = REDUCTION_THREADS,
        .groups = schedule->reduction_count * bsp_ceil_div(area / 4, REDUCTION_THREADS)};
    return bsp_plan_add(planner, &spec, reduction);
}

blksp_status bsp_matmul_emit(bsp_planner *planner) {
    const bsp_matmul_call *call = planner->call;
    bsp_choice choice;
    const bsp_kernel *kernel;
    BSP_TRY(bsp_plan_choose(planner, choose, 0, call->c.bytes > 0, &choice, &kernel));
    const bsp_tile *tile = bsp_tile_of(&choice);
    bsp_plan *plan = planner->plan;
    bsp_format(plan->kernel_name, sizeof plan->kernel_name, "%s-%dx%dx%d",
               blksp_tier_name(choice.family->tier), tile->height * bsp_tile_band_rows(tile),
               tile->width, tile->depth);
    bsp_tile_format(choice.family->parameters, tile, "", plan->tile_text, sizeof plan->tile_text);

    const bsp_matmul_problem *given = planner->request.problem;
    const bsp_matmul_problem problem = tile->exchanges ? bsp_matmul_exchanged(given) : *given;
    bsp_schedule schedule;
    blksp_status status = bsp_schedule_build(&problem, tile, choice.workers, &schedule);
    if (status == BLKSP_OK)
        status = bsp_plan_upload(planner, schedule.words.data, schedule.words.count,
                                 &((bsp_matmul_state *)plan->state)->schedule);
    if (status == BLKSP_OK)
        status = bsp_matmul_reserve_partials(planner, &problem, tile, schedule.partial_count);
    if (status == BLKSP_OK)
        status = bsp_matmul_add_commands(planner, &problem, &choice, kernel, &schedule);
    free(schedule.words.data);
    return status;
}
