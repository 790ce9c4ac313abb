// Matrix units of every vendor: kernels/matmul/matrix.cl.
#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/families/cost.h"
#include "ops/matmul/families/families.h"
#include "runtime/matrix_unit.h"

enum {
    REGISTERS_BESIDE_SUMS = 80,
    SKEWED_REGISTERS = 24,
    DEEP_STEP_POOL = 96 * 1024, // Two stages of the largest tile, a cache line deep.
};

typedef struct matrix_tile {
    bsp_tile tile;
    int stages;       // Steps in local memory at once.
    int down, across; // The waves along each side.
    int occupancy;    // Work-groups on a compute unit.
} matrix_tile;
BSP_ASSERT_TILE_FITS(matrix_tile);

static const bsp_parameter parameters[] = {
    BSP_SIDE_PARAMETERS,
    {"stages", offsetof(matrix_tile, stages)},
    {"down", offsetof(matrix_tile, down)},
    {"across", offsetof(matrix_tile, across)},
    {"residents", offsetof(matrix_tile, occupancy)},
    BSP_SCHEDULE_PARAMETERS,
    {NULL},
};

blksp_status bsp_matrix_accept(const bsp_query *query) {
    const bsp_traits *traits = query->traits;
    const bsp_matmul_problem *problem = query->problem;
    blksp_dtype dtype = problem->x.dtype;
    if (problem->y.dtype != dtype)
        return BSP_UNSUPPORTED("the inputs differ in dtype");
    if (!bsp_is_half(dtype) && !(dtype == BLKSP_F32 && problem->allow_tf32))
        return BSP_UNSUPPORTED("it takes f16, bf16, or f32 with allow_tf32, not plain %s",
                               blksp_dtype_name(dtype));
    if (dtype == BLKSP_F32 && !bsp_matrix_unit_get(traits->matrix_unit)->has_tf32)
        return BSP_UNSUPPORTED("this device's matrix unit takes f16 and bf16, not TF32");
    if (problem->block < BSP_FRAGMENT)
        return BSP_UNSUPPORTED("it needs blocks of 16 or more, not %d", problem->block);
    return BLKSP_OK;
}

// Small blocks are copied whole, so that each request to the cache is for a full line.
static int span_of(const bsp_matmul_problem *problem, const bsp_operand *operand, int lines,
                   int depth) {
    int inner = operand->access.depth_major ? depth : lines;
    bool small = (size_t)problem->block * blksp_dtype_size(operand->dtype) < BSP_CACHE_LINE;
    return operand->layout && small ? (int)bsp_min(inner, problem->block) : inner;
}

static int reading_of(const bsp_matmul_problem *problem, const bsp_operand *operand) {
    const matmul_operand *access = &operand->access;
    if (access->compact)
        return READ_ALIGNED;
    bool is_gathered = problem->gathers && operand == &problem->x;
    if (is_gathered || !bsp_is_contiguous(access) || access->span > INT32_MAX)
        return READ_ELEMENTS;
    return operand->has_gaps ? READ_GAPPED : READ_SKEWED;
}

static bool is_skewed(const bsp_matmul_problem *problem) {
    return reading_of(problem, &problem->x) >= READ_SKEWED ||
           reading_of(problem, &problem->y) >= READ_SKEWED;
}

void bsp_matrix_define_loads(const bsp_traits *traits, const bsp_matmul_problem *problem,
                             int stages, bsp_choice *choice) {
    const bsp_tile *tile = bsp_tile_of(choice);
    bsp_kernel_spec *spec = &choice->spec;
    bsp_define(spec, "STAGES", stages);
    bsp_define(spec, "POOL_BYTES", (int64_t)spec->pool_bytes);
    bsp_define(spec, "X_SPAN", span_of(problem, &problem->x, tile->height, tile->depth));
    bsp_define(spec, "Y_SPAN", span_of(problem, &problem->y, tile->width, tile->depth));
    bsp_define(spec, "X_READING", reading_of(problem, &problem->x));
    bsp_define(spec, "Y_READING", reading_of(problem, &problem->y));
    bsp_matrix_unit_define(traits, spec);
}

int64_t bsp_matrix_stage_bytes(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    return ((int64_t)tile->height + tile->width) * tile->depth *
           (int64_t)blksp_dtype_size(problem->x.dtype);
}

int64_t bsp_matrix_epilogue_bytes(const bsp_tile *tile, int rows) {
    return (int64_t)rows * (tile->width + 8) * 4;
}

// The result passes through the same memory, one row of fragments from each wave at a time.
static int64_t pool_bytes(const bsp_matmul_problem *problem, const matrix_tile *own) {
    const bsp_tile *tile = &own->tile;
    return bsp_max(bsp_matrix_stage_bytes(problem, tile) * own->stages,
                   bsp_matrix_epilogue_bytes(tile, own->down * BSP_FRAGMENT));
}

static void default_waves(const bsp_traits *traits, const bsp_matmul_problem *problem,
                          matrix_tile *own) {
    const bsp_tile *tile = &own->tile;
    const bsp_matrix_unit_info *unit = bsp_matrix_unit_get(traits->matrix_unit);
    // The largest waves, but four of them if the tile has that many fragments of 32 x 32.
    int down = (int)bsp_max(1, tile->height / unit->wave_height);
    int across = (int)bsp_max(1, tile->width / unit->wave_width);
    while (down * across < 4 && bsp_max(tile->height / down, tile->width / across) > 32) {
        if (tile->height / down > tile->width / across)
            down *= 2;
        else
            across *= 2;
    }
    bsp_default(&own->down, down);
    bsp_default(&own->across, across);
    int64_t budget = bsp_min(unit->pool_bytes, (int64_t)traits->chip_local_bytes);
    // With deep steps, occupancy hides latency better than more stages do.
    bool deep = (size_t)tile->depth * blksp_dtype_size(problem->x.dtype) >= BSP_CACHE_LINE;
    bsp_default(&own->stages, bsp_max(2, bsp_min(deep || !unit->copies_async ? 2 : 4,
                                                 budget / bsp_matrix_stage_bytes(problem, tile))));
}

static void default_occupancy(const bsp_traits *traits, const bsp_matmul_problem *problem,
                              int threads, matrix_tile *own) {
    const bsp_tile *tile = &own->tile;
    int64_t registers = (int64_t)tile->height * tile->width / threads + REGISTERS_BESIDE_SUMS;
    if (is_skewed(problem))
        registers += SKEWED_REGISTERS;
    bsp_default(&own->occupancy,
                bsp_matrix_occupancy(traits, threads, registers, pool_bytes(problem, own)));
}

// Tiles that small blocks keep low make up for it in width, unless their copies take registers or
// they would gather many segments.
static bool is_wide(const bsp_matmul_problem *problem) {
    if (is_skewed(problem))
        return false;
    return problem->x.sparse ? problem->block <= 64 : problem->c.sparse && problem->block == 64;
}

static blksp_status complete(const bsp_query *query, bsp_choice *choice) {
    const bsp_traits *traits = query->traits;
    const bsp_matmul_problem *problem = query->problem;
    matrix_tile *own = (matrix_tile *)&choice->tile;
    bsp_tile *tile = &own->tile;
    const bsp_sides least = {.height = BSP_FRAGMENT, .width = BSP_FRAGMENT, .depth = BSP_FRAGMENT};
    const bsp_sides smallest = {.height = BSP_FRAGMENT, .width = 64, .depth = 32};
    const bsp_sides modest = {.height = 64, .width = 64};
    int wave = bsp_matrix_unit_get(traits->matrix_unit)->wave, waves = BSP_MATRIX_THREADS / wave;
    int units = bsp_matrix_compute_units(traits);
    BSP_TRY(bsp_tile_complete_schedule(traits, problem, tile));

    int step_bytes =
        traits->chip_local_bytes >= DEEP_STEP_POOL ? BSP_CACHE_LINE : BSP_CACHE_LINE / 2;
    // A caller's `across` above 8 fits only the wider tile.
    bsp_sides most = {.height = 128,
                      .width = is_wide(problem) || own->across > 8 ? 256 : 128,
                      .depth = step_bytes / (int)blksp_dtype_size(problem->x.dtype)};
    bsp_tile_default_sides(problem, smallest, modest, most, 2 * units, tile);
    BSP_TRY(bsp_tile_check_sides(problem, tile, least,
                                 (bsp_sides){.height = 256, .width = 512, .depth = 128}));
    default_waves(traits, problem, own);
    BSP_TRY(bsp_tile_require("down", own->down, bsp_max(1, tile->height / 128),
                             bsp_min(tile->height / BSP_FRAGMENT, waves)));
    BSP_TRY(bsp_tile_require("across", own->across, bsp_max(1, tile->width / 128),
                             bsp_min(tile->width / BSP_FRAGMENT, waves / own->down)));
    BSP_TRY(bsp_tile_require_range("stages", own->stages, 2, 8));
    choice->threads = wave * own->down * own->across;
    default_occupancy(traits, problem, choice->threads, own);
    BSP_TRY(bsp_tile_require_range("residents", own->occupancy, 1, BSP_MOST_OCCUPANCY));
    choice->workers = units * own->occupancy;

    bsp_kernel_spec *spec = &choice->spec;
    *spec = bsp_matmul_spec("kernels/matmul/matrix.cl", "matmul_matrix", problem);
    spec->pool_bytes = (size_t)pool_bytes(problem, own);
    bsp_matmul_define_shape(traits, problem, own->occupancy, choice);
    bsp_define(spec, "DOWN", own->down);
    bsp_define(spec, "ACROSS", own->across);
    bsp_matrix_define_loads(traits, problem, own->stages, choice);
    return BLKSP_OK;
}

static double cost(const bsp_query *query) {
    return bsp_matmul_family_cost(&bsp_matrix_unit_rates, query->problem);
}

const bsp_family bsp_matmul_matrix = {
    .name = "matrix-unit",
    .tier = BLKSP_TIER_MATRIX,
    .needs = BSP_FEATURE_MATRIX_UNIT,
    .parameters = parameters,
    .accept = bsp_matrix_accept,
    .cost = cost,
    .complete = complete,
};
