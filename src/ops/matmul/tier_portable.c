// The portable tier: kernels/matmul/portable.cl on a GPU, kernels/matmul/cpu.cl elsewhere.
#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/gemm.h"
#include "ops/matmul/tier.h"

static const bsp_tile least = {.height = BSP_RUN, .width = BSP_RUN, .depth = BSP_RUN};

static blksp_status accept(const bsp_traits *traits, const bsp_matmul_problem *problem) {
    if (problem->x.dtype == BLKSP_F64 && !traits->info.has_f64)
        return BSP_UNSUPPORTED("%s (%s) has no f64", traits->info.selector, traits->info.name);
    return BLKSP_OK;
}

static blksp_status configure_cpu(const bsp_traits *traits, const bsp_matmul_problem *problem,
                                  bsp_matmul_choice *choice) {
    const bsp_tile most = {.height = 64, .width = 64, .depth = 64};
    BSP_TRY(bsp_tile_allow_only(&choice->tile, "height width depth panel split clblast"));
    choice->threads = 1;
    choice->workers = traits->info.compute_units;
    bsp_tile_default_sides(problem, least, most, most, choice->workers, &choice->tile);
    choice->spec = bsp_matmul_spec("kernels/matmul/cpu.cl", "matmul_cpu", problem);
    return bsp_tile_check_sides(problem, &choice->tile, least, most);
}

static void default_gpu_tile(const bsp_traits *traits, const bsp_matmul_problem *problem,
                             bsp_tile *tile) {
    bool doubles = problem->x.dtype == BLKSP_F64;
    // A sparse C would leave wide tiles partly unused.
    bool short_tiles = problem->x.sparse && !problem->c.sparse && problem->block <= 32;
    // Steps of 16 wherever blocks allow, and no tile below 16 x 32, keep the variants few.
    int side = (int)bsp_min(16, problem->block);
    bsp_tile smallest = {.height = side, .width = 32, .depth = side};
    bsp_tile modest = {.height = 32, .width = 64};
    bsp_tile most = {.height = 128, .width = short_tiles ? 256 : 128, .depth = 16};
    if (doubles)
        most = (bsp_tile){.height = 64, .width = short_tiles ? 128 : 64, .depth = 16};
    if (traits->has_few_registers)
        most.height = 64;
    bsp_tile_default_sides(problem, smallest, modest, most, 2 * traits->info.compute_units, tile);
    bool large = !doubles && (int64_t)tile->height * tile->width >= 4096;
    int columns = large ? 2 * BSP_RUN : BSP_RUN,
        rows = traits->has_few_registers ? BSP_RUN : columns;
    bsp_default(&tile->down, bsp_max(1, tile->height / rows));
    bsp_default(&tile->across, bsp_max(1, tile->width / columns));
    // Leaves each thread 168 registers, or 128 in the largest groups.
    int64_t threads = bsp_max(32, (int64_t)tile->down * tile->across);
    bsp_default(&tile->residents, threads >= BSP_PORTABLE_THREADS ? 2 : 384 / threads);
}

static blksp_status configure_gpu(const bsp_traits *traits, const bsp_matmul_problem *problem,
                                  bsp_matmul_choice *choice) {
    bsp_tile *tile = &choice->tile;
    BSP_TRY(
        bsp_tile_allow_only(tile, "height width depth down across residents panel split clblast"));
    default_gpu_tile(traits, problem, tile);
    BSP_TRY(bsp_tile_check_sides(problem, tile, least,
                                 (bsp_tile){.height = 128, .width = 512, .depth = 32}));
    BSP_TRY(bsp_tile_require("down", tile->down, bsp_max(1, tile->height / (4 * BSP_RUN)),
                             tile->height / BSP_RUN));
    BSP_TRY(bsp_tile_require("across", tile->across, bsp_max(1, tile->width / (4 * BSP_RUN)),
                             bsp_min(tile->width / BSP_RUN, BSP_PORTABLE_THREADS / tile->down)));
    BSP_TRY(bsp_tile_require_range("residents", tile->residents, 1, 16));
    int local_bytes = (tile->height + tile->width + 2 * BSP_RUN) * tile->depth *
                      (problem->x.dtype == BLKSP_F64 ? 8 : 4);
    if (local_bytes > BSP_PORTABLE_LOCAL_BYTES)
        return BSP_UNSUPPORTED("the tile needs %d bytes of local memory, but the limit is %d",
                               local_bytes, BSP_PORTABLE_LOCAL_BYTES);
    choice->threads = tile->down * tile->across;
    choice->workers = traits->info.compute_units * tile->residents;
    choice->spec = bsp_matmul_spec("kernels/matmul/portable.cl", "matmul_portable", problem);
    bsp_matmul_define_shape(traits, problem, choice);
    return BLKSP_OK;
}

static blksp_status configure(const bsp_traits *traits, const bsp_matmul_problem *problem,
                              bsp_matmul_choice *choice) {
    // Shown only where it could be 1, which is how the tuner learns of it.
    bsp_gemm gemm;
    int *clblast = &choice->tile.clblast;
    blksp_status status = bsp_gemm_describe(traits, problem, &gemm);
    if (status == BLKSP_OK)
        bsp_default(clblast, 0);
    else if (*clblast > 0)
        return status;
    if (*clblast != BSP_UNSET)
        BSP_TRY(bsp_tile_require_range("clblast", *clblast, 0, 1));
    if (traits->info.is_gpu || traits->emulated)
        return configure_gpu(traits, problem, choice);
    return configure_cpu(traits, problem, choice);
}

const bsp_matmul_tier bsp_portable_tier = {.accept = accept, .configure = configure};
