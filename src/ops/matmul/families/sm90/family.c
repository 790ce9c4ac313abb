// wgmma and TMA: kernels/matmul/sm90/matmul.cu.
#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/families/cost.h"
#include "ops/matmul/families/sm90/tensor_maps.h"
#include "ops/matmul/schedule/tall.h"

enum {
    WARPGROUP = 128,
    WARP = 32,
    MOST_SUMS = 128, // Registers of a thread.
    MOST_STAGES = 16,
    SWIZZLE_ALIGNMENT = 1024,
    BARRIER_BYTES = 512,
    GROUP_OVERHEAD = 1024, // Shared memory that the driver reserves for each work-group.
    LONG_DEPTH = 1024,
    SMALL_STEP_BYTES = 12 * 1024,
    LARGE_STEP_BYTES = 32 * 1024,
};

#define LARGEST_MAP_BYTES (UINT64_C(1) << 40)

static const bsp_parameter parameters[] = {
    BSP_SIDE_PARAMETERS,
    {"group", offsetof(bsp_sm90_tile, tile.band_rows)},
    {"stages", offsetof(bsp_sm90_tile, stages)},
    {"down", offsetof(bsp_sm90_tile, down)},
    {"across", offsetof(bsp_sm90_tile, across)},
    {"residents", offsetof(bsp_sm90_tile, occupancy)},
    BSP_TILE_PARAMETER(persistent),
    {"patches", offsetof(bsp_sm90_tile, epilogue_buffers)},
    BSP_SCHEDULE_PARAMETERS,
    BSP_TILE_PARAMETER(reorder),
    BSP_TILE_PARAMETER(multicast),
    {NULL},
};

static blksp_status accept(const bsp_query *query) {
    const bsp_matmul_problem *problem = query->problem;
    if (!bsp_is_half(problem->x.dtype) || problem->y.dtype != problem->x.dtype)
        return BSP_UNSUPPORTED("it takes two inputs of f16, or two of bf16");
    int least_block = problem->y.sparse ? BSP_WGMMA_M : 16;
    if (problem->block < least_block)
        return BSP_UNSUPPORTED("it needs blocks of %d or more here, not %d", least_block,
                               problem->block);
    const bsp_operand *operands[] = {&problem->x, &problem->y, &problem->c};
    for (size_t i = 0; i < BSP_COUNT(operands); i++) {
        if (operands[i]->bytes >= LARGEST_MAP_BYTES)
            return BSP_UNSUPPORTED("%s spans 2^40 bytes or more", operands[i]->name);
        if (operands[i]->bytes > 0 && !operands[i]->access.aligned)
            return BSP_UNSUPPORTED("%s needs one contiguous axis, and its offset and other strides "
                                   "in multiples of 16 bytes",
                                   operands[i]->name);
    }
    // A tensor store would write the whole of a row's last 16 bytes.
    int64_t inner = problem->c.access.depth_major ? problem->stored_columns : problem->stored_rows;
    if (problem->c.bytes > 0 && inner * (int64_t)blksp_dtype_size(problem->c.dtype) % 16 != 0)
        return BSP_UNSUPPORTED("the contiguous axis of %s is not a multiple of 16 bytes long",
                               problem->c.name);
    const matmul_operand *x = &problem->x.access;
    if (problem->gathers && ((x->depth_major ? problem->depth : problem->rows) % 8 != 0 ||
                             bsp_max(x->line_inner, x->depth_inner) > INT32_MAX))
        return BSP_UNSUPPORTED("the rows of %s must be a multiple of 16 bytes long, and less than "
                               "2^32 bytes apart",
                               problem->x.name);
    return BLKSP_OK;
}

static int consumers(const bsp_sm90_tile *own) {
    return own->down * own->across;
}

// One warp cannot gather rows as fast as two consumers use them. Four leave each thread as many
// registers, since those are shared out by quarters of a multiprocessor.
static int producer_threads(const bsp_matmul_problem *problem, const bsp_sm90_tile *own) {
    return problem->gathers && own->down > 1 && own->occupancy == 1 ? WARPGROUP : WARP;
}

static int sums_per_thread(const bsp_sm90_tile *own) {
    const bsp_tile *tile = &own->tile;
    return tile->height * tile->band_rows * tile->width / (consumers(own) * WARPGROUP);
}

static int64_t stage_bytes(const bsp_tile *tile) {
    int64_t x_bytes = (int64_t)tile->band_rows * tile->height * tile->depth * 2;
    return bsp_ceil_div(x_bytes, SWIZZLE_ALIGNMENT) * SWIZZLE_ALIGNMENT +
           (int64_t)tile->width * tile->depth * 2;
}

static int64_t fixed_bytes(const bsp_matmul_problem *problem, const bsp_sm90_tile *own) {
    int64_t buffer_bytes = (int64_t)BSP_WGMMA_M * bsp_matmul_boxes(problem, own).epilogue_side *
                           (int64_t)blksp_dtype_size(problem->c.dtype);
    return buffer_bytes * own->epilogue_buffers * consumers(own) + BARRIER_BYTES;
}

static blksp_status complete_tall_sides(bsp_sm90_tile *own) {
    bsp_tile *tile = &own->tile;
    bsp_default(&tile->width, BSP_TALL_WIDTH);
    bsp_default(&tile->depth, 64);
    bsp_default(&own->across, 1);
    BSP_TRY(bsp_tile_require("height", tile->height, BSP_WGMMA_M, BSP_TALL_HEIGHT));
    BSP_TRY(bsp_tile_require("width", tile->width, BSP_WGMMA_M, BSP_TALL_WIDTH));
    BSP_TRY(bsp_tile_require("depth", tile->depth, 16, 128));
    return bsp_tile_require("across", own->across, 1, 1);
}

static blksp_status complete_sides(const bsp_query *query, bsp_sm90_tile *own) {
    const bsp_matmul_problem *problem = query->problem;
    bsp_tile *tile = &own->tile;
    if (bsp_may_be_tall(problem) && tile->height > problem->block)
        return complete_tall_sides(own);
    const bsp_sides least = {.height = 16, .width = BSP_WGMMA_M, .depth = 16};
    const bsp_sides most = {.height = 128, .width = 256, .depth = 128};
    bsp_sm90_default_sides(query, tile);
    bsp_tile within_block = *tile;
    if (bsp_may_band(problem, tile) && tile->height < BSP_WGMMA_M && tile->depth > problem->block) {
        BSP_TRY(bsp_tile_require("depth", tile->depth, least.depth, 64));
        within_block.depth = problem->block;
    }
    return bsp_tile_check_sides(problem, &within_block, least, most);
}

static blksp_status complete_shape(const bsp_query *query, bsp_sm90_tile *own) {
    const bsp_matmul_problem *problem = query->problem;
    bsp_tile *tile = &own->tile;
    BSP_TRY(complete_sides(query, own));
    bsp_default(&tile->band_rows, 1);
    BSP_TRY(bsp_tile_require("group", tile->band_rows, 1,
                             bsp_may_band(problem, tile) ? 128 / tile->height : 1));

    // Rows of 64 or more lie along wgmma's m, a warpgroup for each 64. Fewer lie along its n.
    int down = tile->height >= BSP_WGMMA_M ? tile->height * tile->band_rows / BSP_WGMMA_M : 1;
    int least_across = tile->height * tile->band_rows * tile->width > down * MOST_SUMS * WARPGROUP;
    bsp_default(&own->down, down);
    bsp_default(&own->across, 1 + least_across);
    BSP_TRY(bsp_tile_require("down", own->down, down, down));
    return bsp_tile_require("across", own->across, 1 + least_across,
                            problem->is_gated ? 1 : bsp_min(2 / down, tile->width / BSP_WGMMA_M));
}

// The tiles of two sparse inputs and of a short SDDMM have few steps, so they spend their time on
// starting and storing. Those of one warpgroup then run as many at once as fit with two stages.
static bool has_few_steps(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    return tile->height == BSP_WGMMA_M &&
           (problem->y.sparse ? tile->width == BSP_WGMMA_M
                              : bsp_is_short_sddmm(problem) && tile->width == BSP_TALL_WIDTH / 2);
}

// Otherwise only small steps need several producers on a multiprocessor to keep it fed.
static int default_occupancy(const bsp_matmul_problem *problem, const bsp_sm90_tile *own) {
    int64_t step = stage_bytes(&own->tile);
    if (has_few_steps(problem, &own->tile))
        return problem->y.sparse ? 4 : 3;
    if (consumers(own) > 1 || step > LARGE_STEP_BYTES)
        return 1;
    return step > SMALL_STEP_BYTES || sums_per_thread(own) > MOST_SUMS / 2 ? 2 : 4;
}

// Tiles that gather long inputs differ in what they find in the cache, and so are not given to a
// work-group in advance.
static bool has_uncertain_time(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    bool gathers = bsp_tile_c_rows(problem, tile) > 1
                       ? tile->reorder
                       : tile->height <= BSP_WGMMA_M && tile->width == BSP_TALL_WIDTH;
    return problem->c.sparse && !problem->x.sparse && gathers && problem->depth > LONG_DEPTH;
}

static blksp_status complete_pipeline(const bsp_query *query, bsp_sm90_tile *own) {
    const bsp_matmul_problem *problem = query->problem;
    bsp_tile *tile = &own->tile;
    bsp_default(&own->epilogue_buffers, 2);
    BSP_TRY(bsp_tile_require_range("patches", own->epilogue_buffers, 2, 8));
    int64_t step = stage_bytes(tile);
    bsp_default(&own->occupancy, default_occupancy(problem, own));
    BSP_TRY(bsp_tile_require_range("residents", own->occupancy, 1, 6));
    // A quarter of a multiprocessor has 512 registers for each lane of its warps.
    int64_t warps = bsp_ceil_div((int64_t)own->occupancy * (4 * consumers(own) + 1), 4);
    if (512 / warps / 8 * 8 < sums_per_thread(own) + 32)
        return BSP_UNSUPPORTED("%d residents leave the tile too few registers", own->occupancy);

    int64_t room = ((int64_t)query->traits->chip_local_bytes + GROUP_OVERHEAD) / own->occupancy -
                   GROUP_OVERHEAD - fixed_bytes(problem, own);
    bsp_default(&own->stages, bsp_max(2, bsp_min(MOST_STAGES, room / step)));
    BSP_TRY(bsp_tile_require_range("stages", own->stages, 2, MOST_STAGES));
    if (own->stages * step > room)
        return BSP_UNSUPPORTED("%d residents leave no shared memory for %d stages", own->occupancy,
                               own->stages);
    bsp_default(&tile->persistent, !has_uncertain_time(problem, tile));
    return bsp_tile_require_range("persistent", tile->persistent, 0, 1);
}

static blksp_status complete_sharing(const bsp_matmul_problem *problem, bsp_tile *tile) {
    bool is_tall = bsp_tile_c_rows(problem, tile) > 1, may_pair = !is_tall && !problem->x.sparse;
    bsp_default(&tile->reorder, tile->band_rows > 1 && !problem->sum_batches);
    BSP_TRY(bsp_tile_require_range("reorder", tile->reorder, 0, tile->band_rows > 1 || is_tall));
    bsp_default(&tile->multicast, 0);
    return bsp_tile_require_range("multicast", tile->multicast, 0, may_pair);
}

static blksp_status complete(const bsp_query *query, bsp_choice *choice) {
    const bsp_traits *traits = query->traits;
    const bsp_matmul_problem *problem = query->problem;
    bsp_sm90_tile *own = (bsp_sm90_tile *)&choice->tile;
    bsp_tile *tile = &own->tile;
    tile->has_shares = true;
    BSP_TRY(bsp_tile_complete_schedule(traits, problem, tile));
    BSP_TRY(complete_shape(query, own));
    BSP_TRY(complete_sharing(problem, tile));
    BSP_TRY(complete_pipeline(query, own));
    choice->threads = consumers(own) * WARPGROUP + producer_threads(problem, own);
    choice->workers = traits->info.compute_units * own->occupancy;

    bsp_boxes boxes = bsp_matmul_boxes(problem, own);
    bsp_kernel_spec *spec = &choice->spec;
    *spec = bsp_matmul_spec("kernels/matmul/sm90/matmul.cu", "matmul_hopper", problem);
    spec->pool_bytes = (size_t)(stage_bytes(tile) * own->stages + fixed_bytes(problem, own));
    bsp_matmul_define_shape(traits, problem, own->occupancy, choice);
    bsp_define(spec, "DOWN", own->down);
    bsp_define(spec, "ACROSS", own->across);
    bsp_define(spec, "PRODUCERS", producer_threads(problem, own));
    bsp_define(spec, "ROW_GROUP", tile->band_rows);
    bsp_define(spec, "C_ROWS", bsp_tile_c_rows(problem, tile));
    bsp_define(spec, "X_PIECE", bsp_x_piece(problem, tile));
    bsp_define(spec, "MULTICAST", tile->multicast);
    bsp_define(spec, "BLOCKS_DEEP", bsp_tile_blocks_deep(problem, tile));
    bsp_define(spec, "STAGES", own->stages);
    bsp_define(spec, "EPILOGUE_STAGES", own->epilogue_buffers);
    bsp_define(spec, "SUBTILE_N", boxes.epilogue_side);
    bsp_define(spec, "POOL_BYTES", (int64_t)spec->pool_bytes);
    bsp_define(spec, "X_SPAN", boxes.x.span);
    bsp_define(spec, "Y_SPAN", boxes.y.span);
    bsp_define(spec, "X_EDGE_DEPTH", bsp_edge_depth(problem, tile, &problem->x));
    bsp_define(spec, "Y_EDGE_DEPTH", bsp_edge_depth(problem, tile, &problem->y));
    bsp_define(spec, "C_SPAN", boxes.c.span);
    bsp_define(spec, "C_BOX_OUTER", boxes.c.outer);
    bsp_define(spec, "C_DEPTH_MAJOR", problem->c.access.depth_major);
    bsp_define(spec, "X_SPARSE", problem->x.sparse);
    bsp_define(spec, "Y_SPARSE", problem->y.sparse);
    bsp_define(spec, "C_SPARSE", problem->c.sparse);
    return BLKSP_OK;
}

static double cost(const bsp_query *query) {
    return bsp_matmul_family_cost(&bsp_wgmma_rates, query->problem);
}

static blksp_status enqueue_product(bsp_run *run, const bsp_command *command) {
    bsp_operand_maps maps;
    BSP_TRY(bsp_matmul_maps_aim(run, command->data, &maps));
    return bsp_matmul_launch(run, command, &BSP_ARGUMENT(maps));
}

static blksp_status emit(bsp_planner *planner, const bsp_query *query, const bsp_choice *choice,
                         const bsp_command *product) {
    bsp_matmul_maps maps;
    bsp_matmul_maps_describe(query->problem, (const bsp_sm90_tile *)&choice->tile, &maps);
    bsp_command command = *product;
    command.enqueue = enqueue_product;
    return bsp_plan_add_with_data(planner, command, &maps, sizeof maps);
}

const bsp_family bsp_matmul_sm90 = {
    .name = "sm_90",
    .tier = BLKSP_TIER_HOPPER,
    .needs = BSP_FEATURE_WGMMA | BSP_FEATURE_TMA,
    .parameters = parameters,
    .accept = accept,
    .cost = cost,
    .complete = complete,
    .candidates = bsp_sm90_candidates,
    .tile_cost = bsp_sm90_tile_cost,
    .emit = emit,
};
