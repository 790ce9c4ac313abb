// The matrix-unit tier: kernels/matmul/matrix.cl.
#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/tier.h"
#include "runtime/matrix_unit.h"

enum {
    REGISTERS_BESIDE_SUMS = 80,
    SKEWED_REGISTERS = 24,
    DEEP_STEP_POOL = 96 * 1024, // Two stages of the largest tile, a cache line deep.
};

static blksp_status accept(const bsp_traits *traits, const bsp_matmul_problem *problem) {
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

static int reading_of(const bsp_operand *operand) {
    const matmul_operand *access = &operand->access;
    if (access->compact)
        return READ_ALIGNED;
    if (!bsp_is_contiguous(access) || access->span > INT32_MAX)
        return READ_ELEMENTS;
    return operand->has_gaps ? READ_GAPPED : READ_SKEWED;
}

static bool is_skewed(const bsp_matmul_problem *problem) {
    return reading_of(&problem->x) >= READ_SKEWED || reading_of(&problem->y) >= READ_SKEWED;
}

void bsp_matrix_define_panels(const bsp_traits *traits, const bsp_matmul_problem *problem,
                              bsp_matmul_choice *choice) {
    const bsp_tile *tile = &choice->tile;
    bsp_kernel_spec *spec = &choice->spec;
    bsp_define(spec, "STAGES", tile->stages);
    bsp_define(spec, "POOL_BYTES", (int64_t)spec->pool_bytes);
    bsp_define(spec, "X_SPAN", span_of(problem, &problem->x, tile->height, tile->depth));
    bsp_define(spec, "Y_SPAN", span_of(problem, &problem->y, tile->width, tile->depth));
    bsp_define(spec, "X_READING", reading_of(&problem->x));
    bsp_define(spec, "Y_READING", reading_of(&problem->y));
    bsp_matrix_unit_define(traits, spec);
}

int64_t bsp_matrix_stage_bytes(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    return ((int64_t)tile->height + tile->width) * tile->depth *
           (int64_t)blksp_dtype_size(problem->x.dtype);
}

int64_t bsp_matrix_staged_bytes(const bsp_tile *tile, int rows) {
    return (int64_t)rows * (tile->width + 8) * 4;
}

// The result passes through the same memory, one row of fragments from each wave at a time.
static int64_t pool_bytes(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    return bsp_max(bsp_matrix_stage_bytes(problem, tile) * tile->stages,
                   bsp_matrix_staged_bytes(tile, tile->down * BSP_FRAGMENT));
}

static void default_waves(const bsp_traits *traits, const bsp_matmul_problem *problem,
                          bsp_tile *tile) {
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
    bsp_default(&tile->down, down);
    bsp_default(&tile->across, across);
    int64_t budget = bsp_min(unit->pool_bytes, (int64_t)traits->chip_local_bytes);
    // With deep steps, more groups in residence hide latency better than more stages do.
    bool deep = (size_t)tile->depth * blksp_dtype_size(problem->x.dtype) >= BSP_CACHE_LINE;
    bsp_default(&tile->stages, bsp_max(2, bsp_min(deep || !unit->copies_async ? 2 : 4,
                                                  budget / bsp_matrix_stage_bytes(problem, tile))));
}

static void default_residents(const bsp_traits *traits, const bsp_matmul_problem *problem,
                              int threads, bsp_tile *tile) {
    int64_t registers = (int64_t)tile->height * tile->width / threads + REGISTERS_BESIDE_SUMS;
    if (is_skewed(problem))
        registers += SKEWED_REGISTERS;
    bsp_default(&tile->residents,
                bsp_matrix_residents(traits, threads, registers, pool_bytes(problem, tile)));
}

// Tiles that small blocks keep low make up for it in width, unless their copies take registers or
// they would gather many segments.
static bool is_wide(const bsp_matmul_problem *problem) {
    if (is_skewed(problem))
        return false;
    return problem->x.sparse ? problem->block <= 64 : problem->c.sparse && problem->block == 64;
}

static blksp_status configure(const bsp_traits *traits, const bsp_matmul_problem *problem,
                              bsp_matmul_choice *choice) {
    const bsp_tile least = {.height = BSP_FRAGMENT, .width = BSP_FRAGMENT, .depth = BSP_FRAGMENT};
    const bsp_tile smallest = {.height = BSP_FRAGMENT, .width = 64, .depth = 32};
    const bsp_tile modest = {.height = 64, .width = 64};
    int wave = bsp_matrix_unit_get(traits->matrix_unit)->wave, waves = BSP_MATRIX_THREADS / wave;
    int units = bsp_matrix_compute_units(traits);
    bsp_tile *tile = &choice->tile;
    BSP_TRY(
        bsp_tile_allow_only(tile, "height width depth stages down across residents panel split"));

    int step_bytes =
        traits->chip_local_bytes >= DEEP_STEP_POOL ? BSP_CACHE_LINE : BSP_CACHE_LINE / 2;
    // A caller's `across` above 8 fits only the wider tile.
    bsp_tile most = {.height = 128,
                     .width = is_wide(problem) || tile->across > 8 ? 256 : 128,
                     .depth = step_bytes / (int)blksp_dtype_size(problem->x.dtype)};
    bsp_tile_default_sides(problem, smallest, modest, most, 2 * units, tile);
    BSP_TRY(bsp_tile_check_sides(problem, tile, least,
                                 (bsp_tile){.height = 256, .width = 512, .depth = 128}));
    default_waves(traits, problem, tile);
    BSP_TRY(bsp_tile_require("down", tile->down, bsp_max(1, tile->height / 128),
                             bsp_min(tile->height / BSP_FRAGMENT, waves)));
    BSP_TRY(bsp_tile_require("across", tile->across, bsp_max(1, tile->width / 128),
                             bsp_min(tile->width / BSP_FRAGMENT, waves / tile->down)));
    BSP_TRY(bsp_tile_require_range("stages", tile->stages, 2, 8));
    choice->threads = wave * tile->down * tile->across;
    default_residents(traits, problem, choice->threads, tile);
    BSP_TRY(bsp_tile_require_range("residents", tile->residents, 1, BSP_MOST_RESIDENTS));
    choice->workers = units * tile->residents;

    bsp_kernel_spec *spec = &choice->spec;
    *spec = bsp_matmul_spec("kernels/matmul/matrix.cl", "matmul_matrix", problem);
    spec->pool_bytes = (size_t)pool_bytes(problem, tile);
    bsp_matmul_define_shape(traits, problem, choice);
    bsp_matrix_define_panels(traits, problem, choice);
    return BLKSP_OK;
}

const bsp_matmul_tier bsp_matrix_tier = {.accept = accept, .configure = configure};
