// The launches that balance a selection's tiles: see kernels/attention/selection/order.cl.
#include "base/error.h"
#include "base/host.h"
#include "ops/attention/commands/commands.h"

#include <math.h>

static blksp_status enqueue_order(bsp_run *run, const bsp_command *command) {
    const bsp_attention_pass *planned = &bsp_state_of(run->plan)->passes[command->subject];
    order_arguments launch = *(const order_arguments *)command->data;
    const bsp_argument arguments[] = {BSP_ARGUMENT(planned->shape), BSP_ARGUMENT(launch),
                                      BSP_ARGUMENT(planned->schedule), BSP_ARGUMENT(run->scratch)};
    for (launch.is_summing = 1; launch.is_summing >= 0; launch.is_summing--)
        BSP_TRY(bsp_launch_helper(run, command, launch.groups, arguments, BSP_COUNT(arguments)));
    return BLKSP_OK;
}

// The pieces together are no longer than all tiles, and those no longer than the selection allows.
static int64_t most_slots(const bsp_planner *planner, const attention_arguments *shape,
                          int workers) {
    const bsp_attention_problem *problem = bsp_problem_of(planner);
    double tokens = ldexp((double)shape->slices * problem->unpacked.own_blocks *
                              problem->selection_width / shape->height,
                          shape->own_shift + shape->other_shift);
    return (int64_t)fmin(ceil(tokens / LEAST_PIECE), (double)PIECE_FRACTION * workers);
}

// Otherwise the pieces of a tile add to the same sums as the heads of its group.
static bool has_partial_keys(const attention_arguments *shape) {
    return shape->tile_heads == shape->group;
}

blksp_status bsp_plan_order(bsp_planner *planner, int pass, int workers) {
    const bsp_attention_problem *problem = bsp_problem_of(planner);
    bsp_attention_state *state = bsp_state_of(planner->plan);
    attention_arguments *shape = &state->passes[pass].shape;
    bool owns_keys = pass == PASS_GRAD_KV;
    i32 tiles = shape->items / shape->parts;
    // Rows of plain indices are about equally long.
    if (!owns_keys && ((problem->has_indices && !problem->has_counts) || tiles <= workers ||
                       shape->splits > 1 || bsp_varlen_documents(shape)))
        return BLKSP_OK;
    order_arguments launch = {.tiles = tiles,
                              .groups =
                                  (i32)bsp_min(bsp_ceil_div(tiles, HELPER_THREADS), HELPER_THREADS),
                              .workers = workers,
                              .owns_keys = owns_keys};
    int64_t slots = owns_keys ? most_slots(planner, shape, workers) : 0;
    int64_t pieces = slots + bsp_min((int64_t)EARLY_FRACTION * workers, tiles / 2);
    int64_t bytes = (int64_t)(sizeof(tile_order) + (size_t)tiles * sizeof(i32) +
                              (size_t)pieces * sizeof(early_piece));
    BSP_TRY(bsp_plan_clearing(planner)); // Or a later one would clear what follows too.
    BSP_TRY(bsp_reserve_scratch(planner, 1, 1, bytes, &shape->order_at));
    BSP_TRY(bsp_reserve_scratch(planner, 1, launch.groups, sizeof(i64), &launch.totals_at));
    BSP_TRY(bsp_reserve_scratch(planner, has_partial_keys(shape) ? slots : 0, shape->height,
                                ((int64_t)shape->features + shape->value_features) *
                                    (int64_t)sizeof(float),
                                &shape->partial_o_at));
    shape->items += (i32)(pieces * shape->parts);
    state->lists.early_pieces = pieces;
    bsp_command command = {enqueue_order, .subject = pass};
    BSP_TRY(bsp_kernel_get(planner->context, &BSP_SELECTION_SPEC(order, true), &command.kernel));
    return bsp_plan_add_with_data(planner, command, &launch, sizeof launch);
}

static blksp_status enqueue_key_reduction(bsp_run *run, const bsp_command *command) {
    const bsp_attention_pass *planned = &bsp_state_of(run->plan)->passes[PASS_GRAD_KV];
    attention_arguments shape = bsp_placed_shape(run, planned, PASS_GRAD_KV);
    const bsp_argument arguments[] = {
        BSP_ARGUMENT(shape), BSP_ARGUMENT(planned->schedule), BSP_ARGUMENT(run->scratch),
        BSP_ARGUMENT(run->memory[BSP_GRAD_K]), BSP_ARGUMENT(run->memory[BSP_GRAD_V])};
    return bsp_launch_helper(run, command, command->groups, arguments, BSP_COUNT(arguments));
}

blksp_status bsp_plan_key_reduction(bsp_planner *planner) {
    if (!has_partial_keys(&bsp_state_of(planner->plan)->passes[PASS_GRAD_KV].shape))
        return BLKSP_OK;
    return bsp_plan_add(planner, &BSP_SELECTION_SPEC(reduce_keys, false),
                        (bsp_command){enqueue_key_reduction,
                                      .groups = bsp_state_of(planner->plan)->lists.early_pieces});
}
