// Plain arithmetic: kernels/attention/portable.cl on a GPU, kernels/attention/cpu.cl elsewhere.
#include "base/error.h"
#include "base/host.h"
#include "ops/attention/families/families.h"

enum {
    CPU_HEIGHT = 16,
    CPU_WIDTH = 32,
    CPU_PART = 256,
    GPU_WIDTH = 64,
    LEAST_GPU_HEIGHT = 16,
    MOST_GPU_HEIGHT = 64,
    THREADS_PER_ROW = 4,
};

typedef struct portable_tile {
    bsp_attention_tile tile;
    int occupancy; // Work-groups on a compute unit.
} portable_tile;
BSP_ASSERT_TILE_FITS(portable_tile);

static const bsp_parameter gpu_parameters[] = {
    BSP_ATTENTION_PARAMETER(height),
    BSP_ATTENTION_PARAMETER(width),
    {"residents", offsetof(portable_tile, occupancy)},
    BSP_ATTENTION_PARAMETER(panel),
    BSP_ATTENTION_PARAMETER(split),
    {NULL},
};

static const bsp_parameter cpu_parameters[] = {
    BSP_ATTENTION_PARAMETER(height),
    BSP_ATTENTION_PARAMETER(width),
    BSP_ATTENTION_PARAMETER(panel),
    BSP_ATTENTION_PARAMETER(split),
    {NULL},
};

static int output_features(const attention_arguments *shape, int pass) {
    if (pass == PASS_FORWARD)
        return shape->value_features;
    return (int)bsp_max(shape->out.present ? shape->features : 0,
                        shape->second_out.present ? shape->value_features : 0);
}

// Where a program takes seconds to build, one with all the features serves every problem.
static void define_variant(const bsp_attention_problem *problem, int pass, int part, bool has_all,
                           bsp_choice *choice) {
    const attention_arguments *shape = &problem->passes[pass];
    bsp_kernel_spec *spec = &choice->spec;
    bsp_attention_tile *tile = bsp_attention_tile_of(choice);
    tile->parts = (int)bsp_max(bsp_ceil_div(output_features(shape, pass), part), 1);
    bsp_define(spec, "PASS", pass);
    bsp_define(spec, "WIDTH", tile->width);
    bsp_define(spec, "PART", part);
    bsp_define(spec, "DTYPE", has_all ? 0 : problem->dtype);
    bsp_attention_define_scores(problem, pass, has_all, spec);
    bsp_attention_define_sequence(problem, shape, pass, has_all, false, spec);
}

static blksp_status complete_cpu(const bsp_query *query, bsp_choice *choice) {
    const bsp_traits *traits = query->traits;
    const bsp_attention_problem *problem = query->problem;
    int pass = query->pass;
    bsp_attention_tile *tile = bsp_attention_tile_of(choice);
    int height = (int)bsp_min(CPU_HEIGHT, bsp_attention_block_rows(&problem->passes[pass]));
    BSP_TRY(bsp_attention_check_schedule(pass, tile));
    bsp_default(&tile->height, height);
    bsp_default(&tile->width, CPU_WIDTH);
    BSP_TRY(bsp_tile_require("height", tile->height, height, height));
    BSP_TRY(bsp_tile_require("width", tile->width, CPU_WIDTH, CPU_WIDTH));
    choice->threads = 1;
    choice->workers = traits->info.compute_units;
    choice->spec = (bsp_kernel_spec){.file = "kernels/attention/cpu.cl", .entry = "attention_cpu"};
    define_variant(problem, pass, CPU_PART, true, choice);
    return BLKSP_OK;
}

static blksp_status complete_gpu(const bsp_query *query, bsp_choice *choice) {
    const bsp_traits *traits = query->traits;
    const bsp_attention_problem *problem = query->problem;
    int pass = query->pass;
    const attention_arguments *shape = &problem->passes[pass];
    portable_tile *own = (portable_tile *)&choice->tile;
    bsp_attention_tile *tile = &own->tile;
    int tokens = bsp_attention_own_rows(shape, pass);
    int least = (int)bsp_min(LEAST_GPU_HEIGHT, bsp_attention_block_rows(shape));
    int most = (int)bsp_min(MOST_GPU_HEIGHT, bsp_attention_block_rows(shape));
    BSP_TRY(bsp_attention_check_schedule(pass, tile));
    bool is_short = tokens <= least || most * THREADS_PER_ROW > traits->max_threads;
    bsp_default(&tile->height, is_short ? least : most);
    bsp_default(&tile->width, GPU_WIDTH);
    BSP_TRY(bsp_tile_require("height", tile->height, least, most));
    BSP_TRY(bsp_tile_require("width", tile->width, GPU_WIDTH, GPU_WIDTH));
    // The kernel leaves its rows beyond a small block idle.
    int height = (int)bsp_max(tile->height, LEAST_GPU_HEIGHT);
    choice->threads = height * THREADS_PER_ROW;
    // Leaves each thread 168 registers, or 128 in the largest groups.
    bsp_default(&own->occupancy, height == MOST_GPU_HEIGHT ? 2 : 384 / choice->threads);
    BSP_TRY(bsp_tile_require_range("residents", own->occupancy, 1, 8));
    choice->workers = traits->info.compute_units * own->occupancy;

    choice->spec =
        (bsp_kernel_spec){.file = "kernels/attention/portable.cl", .entry = "attention_portable"};
    bool is_narrow = (output_features(shape, pass) <= GPU_WIDTH || traits->has_few_registers) &&
                     !traits->emulated;
    define_variant(problem, pass, is_narrow ? GPU_WIDTH : 2 * GPU_WIDTH, traits->emulated, choice);
    bsp_define(&choice->spec, "EMULATED", traits->emulated);
    bsp_define(&choice->spec, "HEIGHT", height);
    bsp_define(&choice->spec, "OCCUPANCY", own->occupancy);
    if (pass != PASS_FORWARD)
        bsp_ask_for_registers(traits, &choice->spec);
    return BLKSP_OK;
}

const bsp_family bsp_attention_portable = {
    .name = "portable",
    .tier = BLKSP_TIER_PORTABLE,
    .needs = BSP_FEATURE_GPU,
    .parameters = gpu_parameters,
    .complete = complete_gpu,
};

const bsp_family bsp_attention_cpu = {
    .name = "CPU",
    .tier = BLKSP_TIER_PORTABLE,
    .needs = BSP_FEATURE_CPU,
    .parameters = cpu_parameters,
    .complete = complete_cpu,
};
