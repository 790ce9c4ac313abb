// Matrix units of every vendor: kernels/matmul/matrix.cl. Its forms for f64 and for blocks of 8 are
// families of their own, since they leave some problems to the portable tier.
#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/families/cost.h"
#include "ops/matmul/families/families.h"
#include "ops/matmul/families/pack.h"
#include "runtime/matrix_unit.h"

enum {
    REGISTERS_BESIDE_SUMS = 80,
    SKEWED_REGISTERS = 24,
    DEEP_STEP_POOL = 96 * 1024,   // Two stages of the largest tile, a cache line deep.
    SMALL_STAGE_BYTES = 8 * 1024, // Of Y with small blocks: what a step loads at block 16.
    LARGE_SIDE = 128,             // Of a tile that gains by prefetching.
    LONG_SUM = 512,               // Values of k that repay its longer start.
    PREFETCH_STAGES = 3, // With two, a wave would wait for the copies that it has just begun.
};

typedef struct matrix_tile {
    bsp_tile tile;
    int stages;       // The length of the ring in local memory.
    int down, across; // The waves along each side.
    int occupancy;    // Work-groups on a compute unit.
    int prefetch;     // 1: a wave loads its next fragments while it multiplies.
    int steps;        // In each stage. With small blocks only, like the next.
    int pack;         // 1: Y is first copied to scratch memory, with its columns together.
} matrix_tile;
BSP_ASSERT_TILE_FITS(matrix_tile);

#define MATRIX_PARAMETERS                                                                 \
    BSP_SIDE_PARAMETERS, {"stages", offsetof(matrix_tile, stages)},                       \
        {"down", offsetof(matrix_tile, down)}, {"across", offsetof(matrix_tile, across)}, \
        {"residents", offsetof(matrix_tile, occupancy)}, BSP_SCHEDULE_PARAMETERS

static const bsp_parameter parameters[] = {
    MATRIX_PARAMETERS,
    {"prefetch", offsetof(matrix_tile, prefetch)},
    {NULL},
};

static const bsp_parameter small_block_parameters[] = {
    MATRIX_PARAMETERS,
    {"steps", offsetof(matrix_tile, steps)},
    {"pack", offsetof(matrix_tile, pack)},
    {NULL},
};

static const bsp_family *family_of(const bsp_matmul_problem *problem) {
    if (problem->block == BSP_SMALL_BLOCK)
        return &bsp_matmul_matrix_small;
    return problem->x.dtype == BLKSP_F64 ? &bsp_matmul_matrix_f64 : &bsp_matmul_matrix;
}

static blksp_status accept_as(const bsp_query *query, const bsp_family *family) {
    const bsp_matmul_problem *problem = query->problem;
    blksp_dtype dtype = problem->x.dtype;
    if (problem->y.dtype != dtype)
        return BSP_UNSUPPORTED("the inputs differ in dtype");
    if (dtype == BLKSP_F32 && !problem->allow_tf32)
        return BSP_UNSUPPORTED("it takes f32 with allow_tf32, not plain f32");
    if (!bsp_matrix_unit_takes(query->traits, dtype))
        return BSP_UNSUPPORTED("this device's matrix unit takes f16 and bf16, not %s",
                               dtype == BLKSP_F32 ? "TF32" : blksp_dtype_name(dtype));
    if (problem->y.sparse && problem->block < BSP_FRAGMENT)
        return BSP_UNSUPPORTED("with two sparse inputs it needs blocks of 16 or more, not %d",
                               problem->block);
    if (problem->block < BSP_SMALL_BLOCK)
        return BSP_UNSUPPORTED("it needs blocks of 8 or more, not %d", problem->block);
    return family_of(problem) == family
               ? BLKSP_OK
               : BSP_UNSUPPORTED("another of its kernels takes the product");
}

blksp_status bsp_matrix_accept(const bsp_query *query) {
    return accept_as(query, &bsp_matmul_matrix);
}

static blksp_status accept_f64(const bsp_query *query) {
    return accept_as(query, &bsp_matmul_matrix_f64);
}

static blksp_status accept_small_blocks(const bsp_query *query) {
    return accept_as(query, &bsp_matmul_matrix_small);
}

// In f64 and with small blocks, only the portable tier has a kernel for narrow products.
static bool beats_portable(const bsp_query *query) {
    const bsp_matmul_problem *problem = query->problem;
    int64_t columns =
        problem->x.sparse ? problem->columns : bsp_min(problem->rows, problem->columns);
    return columns > BSP_NARROW_COLUMNS &&
           (problem->x.dtype != BLKSP_F64 || bsp_matrix_unit_has_fast_f64(query->traits));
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

// Whether its contiguous axis ends with a unit of 16 bytes. A group may end anywhere.
static bool has_whole_units(const bsp_matmul_problem *problem, const bsp_operand *operand) {
    bool along_depth = operand->access.depth_major;
    int grouping = along_depth ? GROUPED_DEPTH : operand == &problem->x ? GROUPED_ROWS : -1;
    int64_t extent = along_depth ? operand->depth : operand->lines;
    return problem->grouping != grouping &&
           extent * (int64_t)blksp_dtype_size(operand->dtype) % 16 == 0;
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

// The 32-bit words of a sum.
static int sum_words(const bsp_matmul_problem *problem) {
    return problem->x.dtype == BLKSP_F64 ? 2 : 1;
}

// What the waves multiply in a round, which is made of whole fragments.
static bsp_tile stage_of(const matrix_tile *own) {
    return (bsp_tile){.height = (int)bsp_max(own->tile.height, BSP_FRAGMENT),
                      .width = own->tile.width,
                      .depth = own->tile.depth * (int)bsp_max(own->steps, 1)};
}

// The result passes through the same memory, one row of fragments from each wave at a time.
static int64_t pool_bytes(const bsp_matmul_problem *problem, const matrix_tile *own) {
    const bsp_tile stage = stage_of(own);
    return bsp_max(bsp_matrix_stage_bytes(problem, &stage) * own->stages,
                   bsp_matrix_epilogue_bytes(&stage, own->down * BSP_FRAGMENT) *
                       sum_words(problem));
}

// The values of k that an average tile sums over.
static double sum_length(const bsp_matmul_problem *problem) {
    double parts = problem->grouping == GROUPED_DEPTH ? (double)bsp_max(1, problem->groups) : 1;
    return bsp_stored_share(&problem->x) * bsp_stored_share(&problem->y) * (double)problem->depth *
           (double)bsp_summed_batches(problem) / parts;
}

// Whether the stages fit, and leave room for a second work-group wherever two stages would.
static bool has_room_to_prefetch(const bsp_traits *traits, int64_t stage_bytes) {
    return PREFETCH_STAGES * stage_bytes <= (int64_t)traits->chip_local_bytes &&
           bsp_matrix_occupancy(traits, 1, 1, PREFETCH_STAGES * stage_bytes) >=
               bsp_min(2, bsp_matrix_occupancy(traits, 1, 1, 2 * stage_bytes));
}

static blksp_status complete_prefetch(const bsp_traits *traits, const bsp_matmul_problem *problem,
                                      matrix_tile *own) {
    const bsp_tile *tile = &own->tile;
    bool may_prefetch = bsp_matrix_unit_get(traits->matrix_unit)->copies_async &&
                        problem->x.access.compact && problem->y.access.compact &&
                        !(problem->gathers && problem->grouping == GROUPED_DEPTH);
    bool has_stages = own->stages == BSP_UNSET
                          ? has_room_to_prefetch(traits, bsp_matrix_stage_bytes(problem, tile))
                          : own->stages >= PREFETCH_STAGES;
    bsp_default(&own->prefetch, may_prefetch && has_stages && bsp_is_half(problem->x.dtype) &&
                                    bsp_min(tile->height, tile->width) >= LARGE_SIDE &&
                                    sum_length(problem) >= LONG_SUM);
    if (own->prefetch)
        bsp_default(&own->stages, PREFETCH_STAGES);
    return bsp_tile_require_range("prefetch", own->prefetch, 0, may_prefetch);
}

static void default_waves(const bsp_traits *traits, const bsp_matmul_problem *problem,
                          matrix_tile *own) {
    const bsp_tile stage = stage_of(own), *tile = &stage;
    const bsp_matrix_unit_info *unit = bsp_matrix_unit_get(traits->matrix_unit);
    int wave_width =
        tile->height < unit->wave_height ? unit->wave_width : unit->wave_width / sum_words(problem);
    // The largest waves, but four of them if the tile has that many fragments of 32 x 32.
    int down = (int)bsp_max(1, tile->height / unit->wave_height);
    int across = (int)bsp_max(1, tile->width / wave_width);
    while (down * across < 4 && bsp_max(tile->height / down, tile->width / across) > 32) {
        if (tile->height / down > tile->width / across)
            down *= 2;
        else
            across *= 2;
    }
    bsp_default(&own->down, down);
    bsp_default(&own->across, across);
    int64_t budget = bsp_min(unit->pool_bytes, (int64_t)traits->chip_local_bytes);
    // With deep steps, occupancy hides latency better than more stages do. Sums in f64 leave
    // registers for little of it.
    bool deep = (size_t)tile->depth * blksp_dtype_size(problem->x.dtype) >= BSP_CACHE_LINE;
    // Groups of a few rows are bound by reading Y, of which more must be on its way.
    bool streams = problem->grouping == GROUPED_ROWS && tile->height <= 2 * BSP_FRAGMENT;
    int most = !unit->copies_async             ? 2
               : !deep || streams              ? 4
               : problem->x.dtype == BLKSP_F64 ? 3
                                               : 2;
    bsp_default(&own->stages,
                bsp_max(2, bsp_min(most, budget / bsp_matrix_stage_bytes(problem, tile))));
}

static void default_occupancy(const bsp_traits *traits, const bsp_matmul_problem *problem,
                              int threads, matrix_tile *own) {
    const bsp_tile stage = stage_of(own);
    int64_t registers =
        (int64_t)stage.height * stage.width * sum_words(problem) / threads + REGISTERS_BESIDE_SUMS;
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
    if (problem->x.dtype == BLKSP_F64)
        return problem->x.sparse && problem->block <= 32;
    return problem->x.sparse ? problem->block <= 64 : problem->c.sparse && problem->block == 64;
}

// A Y that is contiguous along k gives each small block only a sector or less of every line.
static blksp_status complete_pack(const bsp_matmul_problem *problem, matrix_tile *own) {
    const bsp_operand *y = &problem->y;
    bool may_pack = own->tile.split && problem->x.sparse && !y->layout && y->access.depth_major &&
                    bsp_may_pack(problem);
    double reuse = (double)problem->batch / (double)bsp_max(1, y->batch) *
                   bsp_stored_share(&problem->x) * (double)problem->rows / BSP_SMALL_BLOCK;
    bsp_default(&own->pack, may_pack && y->dtype != BLKSP_F64 && reuse >= BSP_LEAST_REUSE);
    return bsp_tile_require_range("pack", own->pack, 0, may_pack);
}

// A fragment of 16-bit inputs is two small blocks deep.
static blksp_status complete_steps(const bsp_matmul_problem *problem, matrix_tile *own) {
    const bsp_tile *tile = &own->tile;
    int least = bsp_is_half(problem->x.dtype) && tile->depth < BSP_FRAGMENT ? 2 : 1;
    int y_bytes = tile->width * tile->depth * (int)blksp_dtype_size(problem->y.dtype);
    bsp_default(&own->steps,
                bsp_max(least, problem->x.sparse ? bsp_min(4, SMALL_STAGE_BYTES / y_bytes) : 1));
    return bsp_tile_require("steps", own->steps, least, 8);
}

static blksp_status complete_sides(const bsp_traits *traits, const bsp_matmul_problem *problem,
                                   matrix_tile *own) {
    bsp_sides least = bsp_tile_limit_sides(
        problem, (bsp_sides){.height = BSP_FRAGMENT, .width = BSP_FRAGMENT, .depth = BSP_FRAGMENT});
    if (problem->x.dtype == BLKSP_F64)
        least.depth = BSP_FRAGMENT / 2;
    const bsp_sides smallest = {.height = BSP_FRAGMENT, .width = 64, .depth = 32};
    const bsp_sides modest = {.height = 64, .width = 64};
    int step_bytes =
        traits->chip_local_bytes >= DEEP_STEP_POOL ? BSP_CACHE_LINE : BSP_CACHE_LINE / 2;
    // A caller's `across` above 8 fits only the wider tile.
    bsp_sides most = {.height = 128,
                      .width = is_wide(problem) || own->across > 8 ? 256 : 128,
                      .depth = step_bytes / (int)blksp_dtype_size(problem->x.dtype)};
    bsp_tile_default_sides(problem, smallest, modest, most, 2 * bsp_matrix_compute_units(traits),
                           &own->tile);
    return bsp_tile_check_sides(problem, &own->tile, least,
                                (bsp_sides){.height = 256, .width = 512, .depth = 128});
}

static blksp_status complete(const bsp_query *query, bsp_choice *choice) {
    const bsp_traits *traits = query->traits;
    const bsp_matmul_problem *given = query->problem;
    matrix_tile *own = (matrix_tile *)&choice->tile;
    bsp_tile *tile = &own->tile;
    bool has_small_blocks = choice->family->has_small_blocks;
    int wave = bsp_matrix_unit_get(traits->matrix_unit)->wave, waves = BSP_MATRIX_THREADS / wave;
    BSP_TRY(bsp_tile_complete_schedule(traits, given, tile));
    if (has_small_blocks)
        BSP_TRY(complete_pack(given, own));
    const bsp_matmul_problem read = own->pack ? bsp_packed(given) : *given, *problem = &read;
    BSP_TRY(complete_sides(traits, problem, own));
    BSP_TRY(has_small_blocks ? complete_steps(problem, own)
                             : complete_prefetch(traits, problem, own));
    default_waves(traits, problem, own);
    BSP_TRY(bsp_tile_require("down", own->down, bsp_max(1, tile->height / 128),
                             bsp_min(stage_of(own).height / BSP_FRAGMENT, waves)));
    BSP_TRY(bsp_tile_require("across", own->across, bsp_max(1, tile->width / 128),
                             bsp_min(tile->width / BSP_FRAGMENT, waves / own->down)));
    BSP_TRY(bsp_tile_require_range("stages", own->stages, 2, 8));
    choice->threads = wave * own->down * own->across;
    default_occupancy(traits, problem, choice->threads, own);
    BSP_TRY(bsp_tile_require_range("residents", own->occupancy, 1, BSP_MOST_OCCUPANCY));
    choice->workers = bsp_matrix_compute_units(traits) * own->occupancy;

    bsp_kernel_spec *spec = &choice->spec;
    *spec = bsp_matmul_spec("kernels/matmul/matrix.cl", "matmul_matrix", problem);
    spec->pool_bytes = (size_t)pool_bytes(problem, own);
    bsp_matmul_define_shape(traits, problem, own->occupancy, choice);
    bsp_define(spec, "PREFETCH", own->prefetch);
    bsp_define(spec, "WHOLE_UNITS",
               has_whole_units(problem, &problem->x) && has_whole_units(problem, &problem->y));
    bsp_define(spec, "DOWN", own->down);
    bsp_define(spec, "ACROSS", own->across);
    if (has_small_blocks)
        bsp_define(spec, "STEPS", own->steps);
    bsp_matrix_define_loads(traits, problem, own->stages, choice);
    return BLKSP_OK;
}

static blksp_status emit_small_blocks(bsp_planner *planner, const bsp_query *query,
                                      const bsp_choice *choice, const bsp_command *product) {
    if (((const matrix_tile *)&choice->tile)->pack)
        BSP_TRY(bsp_plan_pack(planner, query->problem));
    return bsp_plan_add(planner, NULL, *product);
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

const bsp_family bsp_matmul_matrix_f64 = {
    .name = "matrix-unit",
    .tier = BLKSP_TIER_MATRIX,
    .needs = BSP_FEATURE_MATRIX_UNIT,
    .parameters = parameters,
    .accept = accept_f64,
    .pays = beats_portable,
    .complete = complete,
};

const bsp_family bsp_matmul_matrix_small = {
    .name = "matrix-unit",
    .tier = BLKSP_TIER_MATRIX,
    .needs = BSP_FEATURE_MATRIX_UNIT,
    .parameters = small_block_parameters,
    .has_small_blocks = true,
    .accept = accept_small_blocks,
    .pays = beats_portable,
    .complete = complete,
    .emit = emit_small_blocks,
};
