// The commands of a grouped product: its schedule, its family's, and the reduction of split-K.
#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/families/families.h"
#include "ops/matmul/grouped/grouped.h"

enum {
    THREADS = 128,
    // Split-K leaves no tile more than this part of a worker's share, so that one large group does
    // not hold up the rest.
    PARTS_OF_A_SHARE = 4,
    FEWEST_PART_STEPS = 16, // Fewer would not repay the partial sum.
};

// The most that any ends can need.
typedef struct capacity {
    double tiles, partials, reductions;
} capacity;

static grouping_task describe_task(const bsp_matmul_call *call, const bsp_matmul_problem *problem,
                                   const bsp_choice *choice) {
    const bsp_tile *tile = bsp_tile_of(choice);
    bool by_depth = problem->grouping == GROUPED_DEPTH;
    int segment = bsp_tile_segment(problem, tile), height = tile->height * bsp_tile_cluster(tile);
    grouping_task task = {
        .ends_stride = call->grouping.ends.column_stride,
        .grouping = problem->grouping,
        .groups = (i32)problem->groups,
        .extent = (i32)(by_depth ? problem->depth : problem->rows),
        .has_rest = call->grouping.has_rest,
        .down = by_depth ? (i32)bsp_ceil_div(problem->rows, height) : 1,
        .across = (i32)bsp_ceil_div(problem->columns, segment),
        .panel = (i32)bsp_max(1, tile->panel / tile->width),
        .height = height,
        .segment = segment,
        .segments = tile->width / segment,
        .step_depth = tile->depth,
        .steps = (i32)bsp_ceil_div(problem->depth, tile->depth),
        .longest_part = INT32_MAX,
    };
    double part =
        (double)task.extent * task.down * task.across / choice->workers / PARTS_OF_A_SHARE;
    if (by_depth && tile->split && !tile->multicast && part < task.extent)
        task.longest_part = (i32)bsp_max((int64_t)part, (int64_t)FEWEST_PART_STEPS * tile->depth);
    return task;
}

static capacity capacity_of(const grouping_task *task) {
    double each = (double)task->down * task->across;
    int64_t groups = task->groups + task->has_rest;
    if (task->grouping == GROUPED_ROWS) {
        int64_t bands = bsp_min(task->extent, task->extent / task->height + groups);
        return (capacity){.tiles = each * (double)bands};
    }
    int64_t cuts = (task->extent - 1) / task->longest_part, split = bsp_min(groups, cuts);
    return (capacity){each * (double)(groups + cuts), each * (double)(split + cuts),
                      each * (double)split};
}

bsp_kernel_spec bsp_grouped_schedule_spec(void) {
    bsp_kernel_spec spec = {
        .file = "kernels/matmul/schedule.cl", .entry = "matmul_schedule", .serial_on_cpu = true};
    bsp_define(&spec, "THREADS", THREADS);
    return spec;
}

static blksp_status enqueue_schedule(bsp_run *run, const bsp_command *command) {
    const bsp_matmul_call *call = run->call;
    grouping_task task = ((const bsp_matmul_state *)run->plan->state)->task;
    task.ends_origin = run->origin[BSP_OPERAND_ENDS];
    const bsp_argument arguments[] = {
        BSP_ARGUMENT(task), BSP_ARGUMENT(run->memory[BSP_OPERAND_ENDS]), BSP_ARGUMENT(run->scratch),
        BSP_ARGUMENT(call->grouping.report)};
    return bsp_command_launch(run, command, arguments, BSP_COUNT(arguments));
}

// Follows the partial sums in scratch.
static blksp_status add_schedule(bsp_planner *planner, capacity most, grouping_task *task) {
    double words = TILE_WORDS(task->segments);
    double all = HEADER_WORDS + words * (most.tiles + most.reductions);
    if ((double)planner->plan->scratch_bytes + 4 * all > INT32_MAX)
        return BSP_UNSUPPORTED("the groups may need %.0f tiles, whose schedule would pass 2 GiB",
                               most.tiles);
    int64_t at;
    BSP_TRY(bsp_reserve_scratch(planner, 1, (int64_t)all, 4, &at));
    task->tiles_at = (i32)(at / 4 + HEADER_WORDS);
    task->reductions_at = task->tiles_at + (i32)(words * most.tiles);
    const bsp_kernel_spec spec = bsp_grouped_schedule_spec();
    return bsp_plan_add(planner, &spec,
                        (bsp_command){enqueue_schedule, .threads = THREADS,
                                      .groups = task->groups + task->has_rest});
}

blksp_status bsp_grouped_emit(bsp_planner *planner) {
    const bsp_matmul_problem *problem = planner->request.problem;
    bsp_choice choice;
    const bsp_kernel *kernel;
    BSP_TRY(bsp_plan_choose(planner, bsp_matmul_choose, 0, problem->c.bytes > 0, &choice, &kernel));
    // Even an empty C gets its schedule, which checks the ends.
    grouping_task task = describe_task(planner->call, problem, &choice);
    if (task.groups + task.has_rest == 0)
        return BLKSP_OK;
    capacity most = capacity_of(&task);
    const bsp_tile *tile = bsp_tile_of(&choice);
    BSP_TRY(bsp_matmul_reserve_partials(planner, problem, tile, (int64_t)most.partials));
    BSP_TRY(add_schedule(planner, most, &task));
    ((bsp_matmul_state *)planner->plan->state)->task = task;
    int64_t cluster = bsp_tile_cluster(tile), tiles = (int64_t)most.tiles;
    const bsp_schedule schedule = {
        .tiles_at = task.tiles_at,
        .reductions_at = task.reductions_at,
        .reduction_count = bsp_min((int64_t)most.reductions, GROUPED_REDUCTIONS),
        .groups = cluster *
                  (tile->persistent ? bsp_min(tiles, bsp_max(1, choice.workers / cluster)) : tiles),
        .flops = (2.0 + 2 * problem->is_gated) * (double)problem->rows * (double)problem->columns *
                 (double)problem->depth};
    return bsp_matmul_add_commands(planner, problem, &choice, kernel, &schedule);
}
