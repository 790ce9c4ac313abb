// Plain arithmetic: kernels/matmul/portable.cl on a GPU, and kernels/matmul/cpu.cl elsewhere. Each
// also stands behind CLBlast, for the runs that it cannot do.
#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/families/clblast.h"
#include "ops/matmul/families/families.h"

typedef struct portable_tile {
    bsp_tile tile;
    int down, across; // The threads along each side.
    int occupancy;    // Work-groups on a compute unit.
    int clblast;      // 1: CLBlast does the work.
} portable_tile;
BSP_ASSERT_TILE_FITS(portable_tile);

static const bsp_parameter gpu_parameters[] = {
    BSP_SIDE_PARAMETERS,
    {"down", offsetof(portable_tile, down)},
    {"across", offsetof(portable_tile, across)},
    {"residents", offsetof(portable_tile, occupancy)},
    BSP_SCHEDULE_PARAMETERS,
    {"clblast", offsetof(portable_tile, clblast)},
    {NULL},
};

static const bsp_parameter cpu_parameters[] = {
    BSP_SIDE_PARAMETERS,
    BSP_SCHEDULE_PARAMETERS,
    {"clblast", offsetof(portable_tile, clblast)},
    {NULL},
};

enum {
    // Of a compute unit. They leave each thread 168 registers, or 128 in the largest work-groups.
    RESIDENT_THREADS = 384
};

static const bsp_sides least = {.height = BSP_RUN, .width = BSP_RUN, .depth = BSP_RUN};

blksp_status bsp_portable_accept(const bsp_query *query) {
    const bsp_traits *traits = query->traits;
    const bsp_matmul_problem *problem = query->problem;
    if (problem->x.dtype == BLKSP_F64 && !traits->info.has_f64)
        return BSP_UNSUPPORTED("%s (%s) has no f64", traits->info.selector, traits->info.name);
    return BLKSP_OK;
}

// What both kernels begin with. `clblast` is set only where it could be 1, which is how the tuner
// learns of it.
static blksp_status complete_common(const bsp_query *query, portable_tile *own) {
    bsp_gemm gemm;
    BSP_TRY(bsp_tile_complete_schedule(query->traits, query->problem, &own->tile));
    blksp_status status = bsp_gemm_describe(query->traits, query->problem, &gemm);
    if (status != BLKSP_OK)
        return own->clblast > 0 ? status : BLKSP_OK;
    bsp_default(&own->clblast, 0);
    return bsp_tile_require_range("clblast", own->clblast, 0, 1);
}

static blksp_status complete_cpu(const bsp_query *query, bsp_choice *choice) {
    const bsp_traits *traits = query->traits;
    const bsp_matmul_problem *problem = query->problem;
    portable_tile *own = (portable_tile *)&choice->tile;
    bsp_tile *tile = &own->tile;
    const bsp_sides most = {.height = 64, .width = 64, .depth = 64};
    BSP_TRY(complete_common(query, own));
    choice->threads = 1;
    choice->workers = traits->info.compute_units;
    bsp_tile_default_sides(problem, least, most, most, choice->workers, tile);
    choice->spec = bsp_matmul_spec("kernels/matmul/cpu.cl", "matmul_cpu", problem);
    return bsp_tile_check_sides(problem, tile, least, most);
}

static void default_gpu_tile(const bsp_traits *traits, const bsp_matmul_problem *problem,
                             portable_tile *own) {
    bsp_tile *tile = &own->tile;
    bool doubles = problem->x.dtype == BLKSP_F64;
    // A sparse C would leave wide tiles partly unused.
    bool short_tiles = problem->x.sparse && !problem->c.sparse && problem->block <= 32;
    // Steps of 16 wherever blocks allow, and no tile below 16 x 32, keep the variants few.
    int side = (int)bsp_min(16, problem->block);
    bsp_sides smallest = {.height = side, .width = 32, .depth = side};
    bsp_sides modest = {.height = 32, .width = 64};
    bsp_sides most = {.height = 128, .width = short_tiles ? 256 : 128, .depth = 16};
    if (doubles)
        most = (bsp_sides){.height = 64, .width = short_tiles ? 128 : 64, .depth = 16};
    if (traits->has_few_registers)
        most.height = 64;
    bsp_tile_default_sides(problem, smallest, modest, most, 2 * traits->info.compute_units, tile);
    bool large = !doubles && (int64_t)tile->height * tile->width >= 4096;
    // With gating, a thread has a square in each segment.
    int columns = large || problem->is_gated ? 2 * BSP_RUN : BSP_RUN;
    int rows = large && !traits->has_few_registers ? 2 * BSP_RUN : BSP_RUN;
    bsp_default(&own->down, bsp_max(1, tile->height / rows));
    bsp_default(&own->across, bsp_max(1, tile->width / columns));
    int64_t threads = bsp_max(32, (int64_t)own->down * own->across);
    bsp_default(&own->occupancy, threads >= BSP_PORTABLE_THREADS ? 2 : RESIDENT_THREADS / threads);
}

static blksp_status complete_gpu(const bsp_query *query, bsp_choice *choice) {
    const bsp_traits *traits = query->traits;
    const bsp_matmul_problem *problem = query->problem;
    portable_tile *own = (portable_tile *)&choice->tile;
    bsp_tile *tile = &own->tile;
    BSP_TRY(complete_common(query, own));
    default_gpu_tile(traits, problem, own);
    BSP_TRY(bsp_tile_check_sides(problem, tile, least,
                                 (bsp_sides){.height = 128, .width = 512, .depth = 32}));
    BSP_TRY(bsp_tile_require("down", own->down, bsp_max(1, tile->height / (4 * BSP_RUN)),
                             tile->height / BSP_RUN));
    BSP_TRY(bsp_tile_require(
        "across", own->across, bsp_max(1, tile->width / (4 * BSP_RUN)),
        bsp_min(tile->width / BSP_RUN >> problem->is_gated, BSP_PORTABLE_THREADS / own->down)));
    BSP_TRY(bsp_tile_require_range("residents", own->occupancy, 1, 16));
    int local_bytes = (tile->height + tile->width + 2 * BSP_RUN) * tile->depth *
                      (problem->x.dtype == BLKSP_F64 ? 8 : 4);
    if (local_bytes > BSP_PORTABLE_LOCAL_BYTES)
        return BSP_UNSUPPORTED("the tile needs %d bytes of local memory, but the limit is %d",
                               local_bytes, BSP_PORTABLE_LOCAL_BYTES);
    choice->threads = own->down * own->across;
    choice->workers = traits->info.compute_units * own->occupancy;
    choice->spec = bsp_matmul_spec("kernels/matmul/portable.cl", "matmul_portable", problem);
    bsp_matmul_define_shape(traits, problem, own->occupancy, choice);
    bsp_define(&choice->spec, "DOWN", own->down);
    bsp_define(&choice->spec, "ACROSS", own->across);
    return BLKSP_OK;
}

static blksp_status complete_clblast(const bsp_query *query, bsp_choice *choice) {
    if (((const portable_tile *)&choice->tile)->clblast == BSP_UNSET)
        return BSP_UNSUPPORTED("CLBlast is used only with clblast=1");
    return (bsp_takes_gpu_kernels(query->traits) ? complete_gpu : complete_cpu)(query, choice);
}

const bsp_family bsp_matmul_portable = {
    .name = "portable",
    .tier = BLKSP_TIER_PORTABLE,
    .needs = BSP_FEATURE_GPU,
    .parameters = gpu_parameters,
    .accept = bsp_portable_accept,
    .complete = complete_gpu,
};

const bsp_family bsp_matmul_cpu = {
    .name = "CPU",
    .tier = BLKSP_TIER_PORTABLE,
    .needs = BSP_FEATURE_CPU,
    .parameters = cpu_parameters,
    .accept = bsp_portable_accept,
    .complete = complete_cpu,
};

const bsp_family bsp_matmul_clblast_gpu = {
    .name = "CLBlast",
    .tier = BLKSP_TIER_PORTABLE,
    .needs = BSP_FEATURE_GPU | BSP_FEATURE_OPENCL,
    .parameters = gpu_parameters,
    .selector = "clblast",
    .accept = bsp_portable_accept,
    .complete = complete_clblast,
    .emit = bsp_gemm_emit,
};

const bsp_family bsp_matmul_clblast_cpu = {
    .name = "CLBlast",
    .tier = BLKSP_TIER_PORTABLE,
    .needs = BSP_FEATURE_CPU | BSP_FEATURE_OPENCL,
    .parameters = cpu_parameters,
    .selector = "clblast",
    .accept = bsp_portable_accept,
    .complete = complete_clblast,
    .emit = bsp_gemm_emit,
};
