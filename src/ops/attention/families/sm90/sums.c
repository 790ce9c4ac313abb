// The f32 sums of a fused backward, and the launches that round them: see
// kernels/attention/sm90/sum_tiles.cuh.
#include "base/error.h"
#include "base/host.h"
#include "ops/attention/commands/commands.h"
#include "ops/attention/families/sm90/tile.h"

enum {
    SUM_TILE_SIDE = 64,
    SUM_TILE_BYTES = SUM_TILE_SIDE * SUM_TILE_SIDE * sizeof(float),
    ROUNDING_THREADS = 256,
};

static int64_t count_tiles(attention_arguments shape) {
    return (int64_t)shape.slices * (shape.padded_queries / SUM_TILE_SIDE) *
           bsp_ceil_div(shape.features, SUM_TILE_SIDE);
}

// The gradient of k or v, described as that of q. It has no slices unless it has sums.
static attention_arguments as_queries(attention_arguments shape, bsp_role role) {
    shape.fused_sums_at += (i64)shape.first_key_sums * SUM_TILE_BYTES;
    shape.slices = shape.tile_heads < shape.group ? shape.slices / shape.group : 0;
    shape.heads /= shape.group;
    shape.queries = shape.keys;
    shape.padded_queries = (i32)bsp_ceil_div(shape.keys, shape.height) * shape.height;
    shape.query_bounds.map.count = 0; // The sums of padding are 0.
    if (role == BSP_GRAD_V) {
        shape.fused_sums_at += count_tiles(shape) * SUM_TILE_BYTES;
        shape.out = shape.second_out;
        shape.features = shape.value_features;
        shape.scale = 1;
    }
    return shape;
}

blksp_status bsp_sm90_reserve_sums(bsp_planner *planner, attention_arguments *shape) {
    shape->first_key_sums = (i32)count_tiles(*shape);
    int64_t tiles = count_tiles(*shape) + count_tiles(as_queries(*shape, BSP_GRAD_K)) +
                    count_tiles(as_queries(*shape, BSP_GRAD_V));
    return bsp_reserve_zeros(planner, tiles, 1, SUM_TILE_BYTES, &shape->fused_sums_at);
}

bsp_kernel_spec bsp_attention_rounding_spec(blksp_dtype dtype) {
    bsp_kernel_spec spec = {.file = "kernels/attention/sm90/round_sums.cu",
                            .entry = "attention_round_sums"};
    bsp_define(&spec, "DTYPE", dtype);
    return spec;
}

static blksp_status enqueue_key_rounding(bsp_run *run, const bsp_command *command) {
    const bsp_attention_pass *planned = &bsp_state_of(run->plan)->passes[PASS_GRAD_KV];
    bsp_role role = (bsp_role)command->subject;
    attention_arguments shape = as_queries(bsp_placed_shape(run, planned, PASS_GRAD_KV), role);
    bsp_memory no_bounds = NULL;
    const bsp_argument arguments[] = {BSP_ARGUMENT(shape), BSP_ARGUMENT(no_bounds),
                                      BSP_ARGUMENT(run->scratch), BSP_ARGUMENT(run->memory[role])};
    return bsp_command_launch(run, command, arguments, BSP_COUNT(arguments));
}

blksp_status bsp_sm90_plan_rounding(bsp_planner *planner, const attention_arguments *shape) {
    const bsp_kernel_spec spec = bsp_attention_rounding_spec(shape->dtype);
    bsp_command command = {bsp_enqueue_grad_q, .threads = ROUNDING_THREADS,
                           .groups = count_tiles(*shape)};
    BSP_TRY(bsp_plan_add(planner, &spec, command));
    for (bsp_role role = BSP_GRAD_K; role <= BSP_GRAD_V; role++) {
        attention_arguments keys = as_queries(*shape, role);
        command = (bsp_command){enqueue_key_rounding, .threads = ROUNDING_THREADS,
                                .groups = count_tiles(keys), .subject = (int)role};
        if (command.groups > 0 && keys.out.present)
            BSP_TRY(bsp_plan_add(planner, &spec, command));
    }
    return BLKSP_OK;
}
