// The Hopper tier: kernels/matmul/sm90/matmul.cu.
#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/pairs.h"
#include "ops/matmul/steps.h"
#include "ops/matmul/tall.h"
#include "ops/matmul/tensor_maps.h"
#include "ops/matmul/tier.h"

enum {
    WGMMA_M = 64,
    WARPGROUP = 128,
    PRODUCER = 32,
    MOST_SUMS = 128, // Registers of a thread.
    MOST_STAGES = 16,
    PANEL_ALIGNMENT = 1024,
    BARRIER_BYTES = 512,
    GROUP_OVERHEAD = 1024, // Shared memory that the driver reserves for each group.
};

#define LARGEST_MAP_BYTES (UINT64_C(1) << 40)

static blksp_status accept(const bsp_traits *traits, const bsp_matmul_problem *problem) {
    (void)traits;
    if (!bsp_is_half(problem->x.dtype) || problem->y.dtype != problem->x.dtype)
        return BSP_UNSUPPORTED("it takes two inputs of f16, or two of bf16");
    int least_block = problem->y.sparse ? WGMMA_M : 16;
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
    return BLKSP_OK;
}

// The accelerator moves such blocks in rows of 32 bytes, and the matrix tier in whole cache lines.
static bool is_outrun(const bsp_matmul_problem *problem) {
    return problem->block == 16 && problem->y.layout;
}

typedef enum product_kind {
    OTHER,
    SPARSE_INPUT, // Cut into whole block rows, with enough tiles to group them.
    SHORT_SAMPLED,
    LONG_SAMPLED,
    SPARSE_INPUTS,
} product_kind;

// Measured on an H100 with the blksp-bench workloads named. Other tiles follow the rules below.
static const struct {
    product_kind kind;
    int height, width;
    const char *parameters;
} presets[] = {
    {SPARSE_INPUT, 16, 256, "group=4"},                  // weights-b16-d10
    {SPARSE_INPUT, 32, 256, "group=4"},                  // weights-b32-d10
    {SPARSE_INPUT, 64, 256, "group=2"},                  // weights-b64-d10, weights-b64-d50
    {SPARSE_INPUT, 64, 128, "group=2"},                  // values
    {SHORT_SAMPLED, 64, 128, "residents=3"},             // scores
    {LONG_SAMPLED, 32, 256, "residents=1,persistent=0"}, // weights-b32-d10, grad-a
    {LONG_SAMPLED, 64, 256, "residents=1,persistent=0"}, // weights-b64-d10, grad-a
    {SPARSE_INPUTS, 64, 64, "residents=4,persistent=0"}, // both-sparse
};

// Bound by writing C, so that what counts is how many groups write at once.
static bool is_short_sampled(const bsp_matmul_problem *problem) {
    return problem->c.sparse && !problem->x.sparse && problem->block <= 64 && problem->depth <= 128;
}

static bool may_group(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    return problem->x.sparse && !problem->y.sparse && !problem->c.sparse &&
           tile->height == problem->block;
}

// With blocks of 16, a step of one block would read such a Y in pieces of 32 bytes. Deeper steps
// read whole cache lines, which pays once a group's rows need most of those lines.
static const char *deep_steps(const bsp_matmul_problem *problem, int units) {
    if (problem->block != 16 || !problem->x.sparse || problem->y.sparse || problem->c.sparse ||
        !problem->y.access.depth_major || bsp_stored_share(&problem->x) < 0.06)
        return NULL;
    double area = (double)problem->c.batch * (double)problem->rows * (double)problem->columns;
    if (problem->columns > 128 && area >= 1.5 * units * 128 * 256)
        return "width=256,depth=64,group=8";
    return problem->columns > 64 && area >= 1.5 * units * 64 * 128 ? "width=128,depth=64,group=4"
                                                                   : NULL;
}

static blksp_status prefers(const bsp_traits *traits, const bsp_matmul_problem *problem,
                            const bsp_tile *given, const char **parameters) {
    int units = traits->info.compute_units;
    *parameters = deep_steps(problem, units);
    return *parameters ? BLKSP_OK
                       : bsp_best_tall_tile(problem, units, given->reorder != 0, parameters);
}

static blksp_status apply_preset(const bsp_traits *traits, const bsp_matmul_problem *problem,
                                 bsp_tile *tile) {
    double grouped_tiles = (double)problem->c.batch * (double)problem->rows *
                           (double)problem->columns / (128.0 * tile->width);
    product_kind kind = OTHER;
    if (problem->y.sparse)
        kind = SPARSE_INPUTS;
    else if (is_short_sampled(problem))
        kind = SHORT_SAMPLED;
    else if (problem->c.sparse && !problem->x.sparse && problem->depth > 1024)
        kind = LONG_SAMPLED;
    else if (may_group(problem, tile) && grouped_tiles >= 1.5 * traits->info.compute_units)
        kind = SPARSE_INPUT;
    for (size_t i = 0; i < BSP_COUNT(presets); i++)
        if (presets[i].kind == kind && presets[i].height == tile->height &&
            presets[i].width == tile->width)
            return bsp_tile_default_from(presets[i].parameters, tile);
    return BLKSP_OK;
}

static int consumers(const bsp_tile *tile) {
    return tile->down * tile->across;
}

static int sums_per_thread(const bsp_tile *tile) {
    return tile->height * tile->group * tile->width / (consumers(tile) * WARPGROUP);
}

static int64_t stage_bytes(const bsp_tile *tile) {
    int64_t x_bytes = (int64_t)tile->group * tile->height * tile->depth * 2;
    return bsp_ceil_div(x_bytes, PANEL_ALIGNMENT) * PANEL_ALIGNMENT +
           (int64_t)tile->width * tile->depth * 2;
}

static int64_t fixed_bytes(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    int64_t patch_bytes = (int64_t)WGMMA_M * bsp_matmul_boxes(problem, tile).patch_side *
                          (int64_t)blksp_dtype_size(problem->c.dtype);
    return patch_bytes * tile->patches * consumers(tile) + BARRIER_BYTES;
}

static blksp_status configure_tall_sides(bsp_tile *tile) {
    bsp_default(&tile->width, BSP_TALL_WIDTH);
    bsp_default(&tile->depth, 64);
    bsp_default(&tile->across, 1);
    BSP_TRY(bsp_tile_require("height", tile->height, WGMMA_M, BSP_TALL_HEIGHT));
    BSP_TRY(bsp_tile_require("width", tile->width, WGMMA_M, BSP_TALL_WIDTH));
    BSP_TRY(bsp_tile_require("depth", tile->depth, 16, 128));
    return bsp_tile_require("across", tile->across, 1, 1);
}

static blksp_status configure_sides(const bsp_traits *traits, const bsp_matmul_problem *problem,
                                    bsp_tile *tile) {
    if (bsp_may_be_tall(problem) && tile->height > problem->block)
        return configure_tall_sides(tile);
    const bsp_tile least = {.height = 16, .width = WGMMA_M, .depth = 16};
    const bsp_tile smallest = {.height = 16, .width = WGMMA_M, .depth = 64};
    const bsp_tile modest = {.height = WGMMA_M, .width = WGMMA_M};
    bsp_tile most = {.height = 128, .width = is_short_sampled(problem) ? 128 : 256, .depth = 64};
    bsp_tile_default_sides(problem, smallest, modest, most, traits->info.compute_units, tile);
    most = (bsp_tile){.height = 128, .width = 256, .depth = 128};
    bsp_tile within_block = *tile;
    if (may_group(problem, tile) && tile->height < WGMMA_M && tile->depth > problem->block) {
        BSP_TRY(bsp_tile_require("depth", tile->depth, least.depth, 64));
        within_block.depth = problem->block;
    }
    BSP_TRY(bsp_tile_check_sides(problem, &within_block, least, most));
    return apply_preset(traits, problem, tile);
}

static blksp_status configure_shape(const bsp_traits *traits, const bsp_matmul_problem *problem,
                                    bsp_tile *tile) {
    BSP_TRY(configure_sides(traits, problem, tile));
    bsp_default(&tile->group, 1);
    BSP_TRY(bsp_tile_require("group", tile->group, 1,
                             may_group(problem, tile) ? 128 / tile->height : 1));

    // Rows of 64 or more lie along wgmma's m, a warpgroup for each 64. Fewer lie along its n.
    int down = tile->height >= WGMMA_M ? tile->height * tile->group / WGMMA_M : 1;
    int least_across = tile->height * tile->group * tile->width > down * MOST_SUMS * WARPGROUP;
    bsp_default(&tile->down, down);
    bsp_default(&tile->across, 1 + least_across);
    BSP_TRY(bsp_tile_require("down", tile->down, down, down));
    return bsp_tile_require("across", tile->across, 1 + least_across,
                            bsp_min(2 / down, tile->width / WGMMA_M));
}

static blksp_status configure_pipeline(const bsp_traits *traits, const bsp_matmul_problem *problem,
                                       bsp_tile *tile) {
    bsp_default(&tile->patches, 2);
    BSP_TRY(bsp_tile_require_range("patches", tile->patches, 2, 8));
    // Small steps need several producers on a multiprocessor to keep it fed.
    int64_t step = stage_bytes(tile);
    bsp_default(&tile->residents, consumers(tile) > 1 || step > 32768          ? 1
                                  : step > 12288 || sums_per_thread(tile) > 64 ? 2
                                                                               : 4);
    BSP_TRY(bsp_tile_require_range("residents", tile->residents, 1, 6));
    // A quarter of a multiprocessor has 512 registers for each lane of its warps.
    int64_t warps = bsp_ceil_div((int64_t)tile->residents * (4 * consumers(tile) + 1), 4);
    if (512 / warps / 8 * 8 < sums_per_thread(tile) + 32)
        return BSP_UNSUPPORTED("%d residents leave the tile too few registers", tile->residents);

    int64_t room = ((int64_t)traits->chip_local_bytes + GROUP_OVERHEAD) / tile->residents -
                   GROUP_OVERHEAD - fixed_bytes(problem, tile);
    bsp_default(&tile->stages, bsp_max(2, bsp_min(MOST_STAGES, room / step)));
    BSP_TRY(bsp_tile_require_range("stages", tile->stages, 2, MOST_STAGES));
    if (tile->stages * step > room)
        return BSP_UNSUPPORTED("%d residents leave no shared memory for %d stages", tile->residents,
                               tile->stages);
    bsp_default(&tile->persistent, 1);
    return bsp_tile_require_range("persistent", tile->persistent, 0, 1);
}

static blksp_status configure_sharing(const bsp_traits *traits, const bsp_matmul_problem *problem,
                                      bsp_tile *tile) {
    bool is_tall = bsp_tile_c_rows(problem, tile) > 1, may_pair = !is_tall && !problem->x.sparse;
    bsp_default(&tile->reorder, tile->group > 1 && !problem->sum_batches);
    BSP_TRY(bsp_tile_require_range("reorder", tile->reorder, 0, tile->group > 1 || is_tall));
    // Such tiles differ in what they find in the cache, so none is given to a group in advance.
    if (is_tall && tile->reorder && problem->depth > 1024)
        bsp_default(&tile->persistent, 0);
    if (tile->multicast == BSP_UNSET)
        tile->multicast = may_pair && bsp_pairs_pay(problem, tile, traits->info.compute_units);
    return bsp_tile_require_range("multicast", tile->multicast, 0, may_pair);
}

static blksp_status configure(const bsp_traits *traits, const bsp_matmul_problem *problem,
                              bsp_matmul_choice *choice) {
    bsp_tile *tile = &choice->tile;
    BSP_TRY(bsp_tile_allow_only(tile, "height width depth group reorder multicast stages down "
                                      "across residents persistent patches panel split"));
    BSP_TRY(configure_shape(traits, problem, tile));
    BSP_TRY(configure_sharing(traits, problem, tile));
    BSP_TRY(configure_pipeline(traits, problem, tile));
    choice->threads = consumers(tile) * WARPGROUP + PRODUCER;
    choice->workers = traits->info.compute_units * tile->residents;

    bsp_boxes boxes = bsp_matmul_boxes(problem, tile);
    bsp_kernel_spec *spec = &choice->spec;
    *spec = bsp_matmul_spec("kernels/matmul/sm90/matmul.cu", "matmul_hopper", problem);
    spec->pool_bytes = (size_t)(stage_bytes(tile) * tile->stages + fixed_bytes(problem, tile));
    bsp_matmul_define_shape(traits, problem, choice);
    bsp_define(spec, "GROUP", tile->group);
    bsp_define(spec, "C_ROWS", bsp_tile_c_rows(problem, tile));
    bsp_define(spec, "X_PIECE", bsp_x_piece(problem, tile));
    bsp_define(spec, "MULTICAST", tile->multicast);
    bsp_define(spec, "BLOCKS_DEEP", bsp_tile_blocks_deep(problem, tile));
    bsp_define(spec, "STAGES", tile->stages);
    bsp_define(spec, "PATCHES", tile->patches);
    bsp_define(spec, "PATCH_SIDE", boxes.patch_side);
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

const bsp_matmul_tier bsp_hopper_tier = {accept, is_outrun, prefers, configure};
