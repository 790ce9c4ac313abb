// The form that gathers a key block's queries: kernels/attention/sm90/gather.cu.
#include "base/error.h"
#include "base/host.h"
#include "ops/attention/families/sm90/tile.h"

static int64_t pool_bytes(const attention_arguments *shape, int pass, int height) {
    int64_t first = bsp_ceil_div(shape->features, CHUNK);
    int64_t both = first + bsp_ceil_div(shape->value_features, CHUNK);
    return ((both << shape->other_shift) + height * (1 + (pass == PASS_FORWARD ? first : both))) *
           ROW_BYTES;
}

// The sums begin once the scores are narrowed, unless there are several steps.
static int64_t needed_registers(const attention_arguments *shape, int pass, int width) {
    int features = pass == PASS_FORWARD ? shape->value_features : shape->features;
    int64_t sums = bsp_ceil_div(features, CHUNK) * CHUNK / 2;
    int64_t scores = pass == PASS_FORWARD ? width / 2 : width;
    return (width < 1 << shape->other_shift ? sums + scores : bsp_max(sums, scores)) + width / 4 +
           LOOP_REGISTERS;
}

bool bsp_sm90_gathers_by_default(const bsp_query *query) {
    const bsp_attention_problem *problem = query->problem;
    return bsp_attention_prefers_gathering(query) &&
           pool_bytes(&problem->unpacked, query->pass, WGMMA_M) <=
               (int64_t)query->traits->chip_local_bytes;
}

blksp_status bsp_sm90_complete_gathering(const bsp_query *query, bsp_choice *choice) {
    const bsp_attention_problem *problem = query->problem;
    const attention_arguments *shape = &problem->unpacked;
    sm90_tile *tile = (sm90_tile *)&choice->tile;
    int pass = query->pass, keys = 1 << shape->other_shift;
    int64_t room = (int64_t)query->traits->chip_local_bytes;
    tile->stages = tile->persistent = tile->turns = tile->fused = tile->base.per_head = BSP_UNSET;
    bsp_default(&tile->base.height,
                pool_bytes(shape, pass, 2 * WGMMA_M) <= room ? 2 * WGMMA_M : WGMMA_M);
    BSP_TRY(bsp_tile_require("height", tile->base.height, WGMMA_M, 4 * (int64_t)WGMMA_M));
    bsp_default(&tile->base.width, pass == PASS_FORWARD ? keys : bsp_min(keys, CHUNK));
    BSP_TRY(bsp_tile_require("width", tile->base.width, pass == PASS_FORWARD ? keys : LEAST_SIDE,
                             keys));
    int64_t bytes = pool_bytes(shape, pass, tile->base.height);
    int warpgroups = tile->base.height / WGMMA_M;
    int most =
        (int)bsp_min((room + GROUP_OVERHEAD) / (bytes + GROUP_OVERHEAD),
                     LANE_REGISTERS / warpgroups / needed_registers(shape, pass, tile->base.width));
    bsp_default(&tile->occupancy, bsp_max(bsp_min(most, 4 / warpgroups), 1));
    BSP_TRY(bsp_tile_require_range("residents", tile->occupancy, 1, most));
    choice->threads = warpgroups * WARPGROUP;
    choice->spec = (bsp_kernel_spec){.file = "kernels/attention/sm90/gather.cu",
                                     .entry = "attention_hopper_gather",
                                     .pool_bytes = (size_t)bytes};
    bsp_sm90_define_pass(problem, pass, tile, &choice->spec);
    bsp_define(&choice->spec, "KEYS", keys);
    bsp_attention_define_sequence(problem, shape, pass, false, false, &choice->spec);
    return BLKSP_OK;
}
