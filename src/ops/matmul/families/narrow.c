// Products whose Y has so few columns that reading X takes all their time. In their kernels, the
// threads of a work-group share out the steps of a tile.
#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/families/families.h"
#include "ops/matmul/families/pack.h"
#include "runtime/matrix_unit.h"

enum {
    SHORTEST_ROW = 64,      // Values of k. A shorter row has too few steps to share out.
    RING_BYTES = 12 * 1024, // Of a wave.
    PLACE_BYTES = 32,       // Of a thread, for its entries in the two lists of places.
    LOOP_REGISTERS = 44,
    UNIT_REGISTERS = 64 * 1024,
};

typedef struct narrow_tile {
    bsp_tile tile;
    int stages;    // Steps in a wave's local memory at once.
    int occupancy; // Work-groups on a compute unit.
    int slices;    // The waves or teams that take the tile's steps in turn.
    int pack;      // 1: Y is first copied to aligned scratch memory.
} narrow_tile;
BSP_ASSERT_TILE_FITS(narrow_tile);

static const bsp_parameter matrix_parameters[] = {
    BSP_SIDE_PARAMETERS,
    {"stages", offsetof(narrow_tile, stages)},
    {"residents", offsetof(narrow_tile, occupancy)},
    BSP_SCHEDULE_PARAMETERS,
    {"slices", offsetof(narrow_tile, slices)},
    {"pack", offsetof(narrow_tile, pack)},
    {NULL},
};

static const bsp_parameter portable_parameters[] = {
    BSP_SIDE_PARAMETERS,
    {"residents", offsetof(narrow_tile, occupancy)},
    BSP_SCHEDULE_PARAMETERS,
    {"slices", offsetof(narrow_tile, slices)},
    {NULL},
};

// The values of k that an average row of C sums over.
static double row_length(const bsp_matmul_problem *problem) {
    return bsp_stored_share(&problem->x) * (double)problem->depth *
           (double)bsp_summed_batches(problem);
}

static bool is_narrow(const bsp_matmul_problem *problem) {
    // The smaller the block, the less each step of the other kernels has to do.
    int widest = BSP_NARROW_COLUMNS;
    if (bsp_is_half(problem->x.dtype) && problem->block >= BSP_FRAGMENT)
        widest = problem->block == BSP_FRAGMENT ? 64 : 32;
    return problem->stored_columns <= widest && row_length(problem) >= SHORTEST_ROW;
}

// Without a sparse input, X and Y change places if that makes Y the narrow one.
static blksp_status orient(const bsp_query *query, narrow_tile *own, bsp_matmul_problem *out) {
    const bsp_matmul_problem *given = query->problem;
    if (given->y.sparse || given->c.sparse)
        return BSP_UNSUPPORTED("slices need a product with at most one sparse operand, an input");
    own->tile.exchanges = !given->x.sparse && given->rows < given->columns;
    *out = own->tile.exchanges ? bsp_matmul_exchanged(given) : *given;
    if (own->slices == BSP_UNSET && !is_narrow(out))
        return BSP_UNSUPPORTED("the product is not narrow");
    return bsp_tile_complete_schedule(query->traits, out, &own->tile);
}

static int64_t band_count(const bsp_matmul_problem *problem, int height) {
    return problem->c.batch * bsp_ceil_div(problem->stored_rows, height);
}

// The sides that `most` and the problem allow, and a lower tile while there are too few bands.
static void default_sides(const bsp_matmul_problem *problem, bsp_sides least, bsp_sides most,
                          int least_bands, bsp_tile *tile) {
    most = bsp_tile_limit_sides(problem, most);
    int height = most.height;
    while (height > least.height && band_count(problem, height) < least_bands)
        height /= 2;
    bsp_default(&tile->height, height);
    bsp_default(&tile->width, bsp_fit_side(least.width, most.width, problem->stored_columns));
    bsp_default(&tile->depth, most.depth);
}

static void finish_choice(const bsp_traits *traits, const bsp_matmul_problem *problem, int units,
                          bsp_choice *choice) {
    const narrow_tile *own = (const narrow_tile *)&choice->tile;
    // Half of the groups that fit are enough to keep the memory busy, so no sum is split for more.
    choice->workers = units * (int)bsp_ceil_div(own->occupancy, 2);
    bsp_matmul_define_shape(traits, problem, own->occupancy, choice);
    bsp_define(&choice->spec, "SLICES", own->slices);
}

// Whether a step asks for Y in so many small pieces, beside so little of X, that a copy of Y saves
// more than its launch costs.
static bool is_scattered(const bsp_traits *traits, const bsp_matmul_problem *problem,
                         const bsp_tile *tile) {
    const bsp_operand *y = &problem->y;
    bool has_small_pieces = y->access.depth_major ? tile->depth == BSP_FRAGMENT && y->lines >= 8
                                                  : y->access.depth_inner < BSP_FRAGMENT;
    return has_small_pieces && tile->height == BSP_FRAGMENT && !y->layout &&
           bsp_is_half(y->dtype) &&
           problem->x.bytes * (size_t)(tile->width / BSP_FRAGMENT) >= traits->info.cache_bytes;
}

static blksp_status complete_pack(const bsp_traits *traits, const bsp_matmul_problem *problem,
                                  narrow_tile *own) {
    const bsp_tile *tile = &own->tile;
    bool may_pack = tile->split && bsp_pack_is_small(problem);
    bsp_default(&own->pack,
                may_pack && (!problem->y.access.compact || is_scattered(traits, problem, tile)));
    BSP_TRY(bsp_tile_require_range("pack", own->pack, 0, may_pack));
    if (!problem->x.access.compact || !(problem->y.access.compact || own->pack))
        return BSP_UNSUPPORTED("slices need inputs with one contiguous axis, and with offsets and "
                               "other strides in multiples of 16 bytes");
    return BLKSP_OK;
}

// In the end, the rings' memory takes each wave's sums.
static int64_t pool_bytes(const bsp_matmul_problem *problem, const narrow_tile *own, int wave,
                          int stages) {
    const bsp_tile *tile = &own->tile;
    int64_t sums_bytes = bsp_matrix_epilogue_bytes(tile, tile->height);
    return own->slices * (bsp_max(bsp_matrix_stage_bytes(problem, tile) * stages, sums_bytes) +
                          (int64_t)wave * PLACE_BYTES);
}

static int occupancy_with(const bsp_traits *traits, const bsp_matmul_problem *problem,
                          const narrow_tile *own, int stages) {
    const bsp_tile *tile = &own->tile;
    int wave = bsp_matrix_unit_get(traits->matrix_unit)->wave;
    int64_t registers =
        ((int64_t)tile->height * tile->width + bsp_matrix_stage_bytes(problem, tile) / 16) / wave +
        LOOP_REGISTERS;
    return bsp_matrix_occupancy(traits, wave * own->slices, registers,
                                pool_bytes(problem, own, wave, stages));
}

// A few tiles that wait for the others to finish could not keep the memory busy by themselves, so
// a stage is given up if all then run at once.
static int default_stages(const bsp_traits *traits, const bsp_matmul_problem *problem,
                          const narrow_tile *own) {
    const bsp_tile *tile = &own->tile;
    if (!bsp_matrix_unit_get(traits->matrix_unit)->copies_async)
        return 2;
    int stages = (int)bsp_max(2, bsp_min(4, RING_BYTES / bsp_matrix_stage_bytes(problem, tile)));
    int64_t each =
        bsp_ceil_div(band_count(problem, tile->height), bsp_matrix_compute_units(traits));
    bool one_less = stages > 2 && occupancy_with(traits, problem, own, stages) < each &&
                    occupancy_with(traits, problem, own, stages - 1) >= each;
    return stages - one_less;
}

// A step has whole cache lines along X's contiguous axis, where copies need no registers.
static void default_matrix_sides(const bsp_traits *traits, const bsp_matmul_problem *problem,
                                 bsp_tile *tile) {
    int bytes = bsp_matrix_unit_get(traits->matrix_unit)->copies_async ? BSP_CACHE_LINE
                                                                       : BSP_CACHE_LINE / 2;
    int along = bytes / (int)blksp_dtype_size(problem->x.dtype);
    int units = bsp_matrix_compute_units(traits);
    bool is_by_rows = problem->x.access.depth_major;
    // The rows of a nearly full X all ask for the same step of Y at once, so fewer are better.
    bool is_crowded = bsp_stored_share(&problem->x) > 0.5;
    bool is_low = is_by_rows && problem->block >= 64 && problem->stored_columns <= BSP_FRAGMENT;
    int across = is_crowded ? 64 : is_low ? BSP_FRAGMENT : 32;
    bsp_sides least = {.height = is_by_rows ? BSP_FRAGMENT : 32, .width = BSP_FRAGMENT};
    bsp_sides most = {
        .height = is_by_rows ? across : along, .width = 64, .depth = is_by_rows ? along : across};
    default_sides(problem, least, most, is_crowded ? units / 2 : 2 * units, tile);
}

static blksp_status complete_matrix(const bsp_query *query, bsp_choice *choice) {
    const bsp_traits *traits = query->traits;
    narrow_tile *own = (narrow_tile *)&choice->tile;
    bsp_tile *tile = &own->tile;
    const bsp_matrix_unit_info *unit = bsp_matrix_unit_get(traits->matrix_unit);
    bsp_matmul_problem given;
    BSP_TRY(orient(query, own, &given));
    const bsp_sides least = {.height = BSP_FRAGMENT, .width = BSP_FRAGMENT, .depth = BSP_FRAGMENT};
    default_matrix_sides(traits, &given, tile);
    BSP_TRY(bsp_tile_check_sides(&given, tile, least,
                                 (bsp_sides){.height = 64, .width = 64, .depth = 128}));
    BSP_TRY(complete_pack(traits, &given, own));
    const bsp_matmul_problem problem = own->pack ? bsp_packed(&given) : given;
    bsp_default(&own->slices, 4);
    BSP_TRY(bsp_tile_require("slices", own->slices, 1, BSP_MATRIX_THREADS / unit->wave));
    bsp_default(&own->stages, default_stages(traits, &problem, own));
    BSP_TRY(bsp_tile_require_range("stages", own->stages, 2, 8));
    bsp_default(&own->occupancy, occupancy_with(traits, &problem, own, own->stages));
    BSP_TRY(bsp_tile_require_range("residents", own->occupancy, 1, BSP_MOST_OCCUPANCY));

    choice->threads = unit->wave * own->slices;
    choice->spec =
        bsp_matmul_spec("kernels/matmul/matrix_narrow.cl", "matmul_matrix_narrow", &problem);
    choice->spec.pool_bytes = (size_t)pool_bytes(&problem, own, unit->wave, own->stages);
    finish_choice(traits, &problem, bsp_matrix_compute_units(traits), choice);
    bsp_matrix_define_loads(traits, &problem, own->stages, choice);
    return BLKSP_OK;
}

static blksp_status emit_matrix(bsp_planner *planner, const bsp_query *query,
                                const bsp_choice *choice, const bsp_command *product) {
    if (((const narrow_tile *)&choice->tile)->pack)
        BSP_TRY(bsp_plan_pack(planner, query->problem));
    return bsp_plan_add(planner, NULL, *product);
}

static blksp_status complete_portable(const bsp_query *query, bsp_choice *choice) {
    const bsp_traits *traits = query->traits;
    narrow_tile *own = (narrow_tile *)&choice->tile;
    bsp_tile *tile = &own->tile;
    bsp_matmul_problem oriented;
    BSP_TRY(orient(query, own, &oriented));
    const bsp_matmul_problem *problem = &oriented;
    bool doubles = problem->x.dtype == BLKSP_F64;
    const bsp_sides least = {.height = BSP_RUN, .width = BSP_RUN, .depth = BSP_RUN};
    // Doubles leave room for so few groups that each must use its Y on more rows.
    // A caller's `slices` may not fit the larger tile.
    const bsp_sides large = {.height = 32, .width = 16, .depth = 16};
    const bsp_sides small = {
        .height = 16, .width = 16 >> doubles >> traits->has_few_registers, .depth = 16};
    bool is_large = doubles && !traits->has_few_registers && problem->stored_columns > BSP_RUN &&
                    bsp_tile_limit_sides(problem, large).height == large.height &&
                    own->slices == BSP_UNSET && tile->height == BSP_UNSET;
    default_sides(problem, (bsp_sides){.height = 16, .width = BSP_RUN}, is_large ? large : small, 0,
                  tile);
    BSP_TRY(bsp_tile_check_sides(problem, tile, least,
                                 (bsp_sides){.height = 64, .width = 16, .depth = 64}));
    int team = tile->height / BSP_RUN * (tile->depth / BSP_RUN);
    int64_t steps = (int64_t)row_length(problem) / tile->depth;
    // Local memory holds each team's step of Y, and in the end a square from each thread.
    int y_bytes = tile->depth * (tile->width + 1) * (doubles ? 8 : 4),
        most_slices = BSP_PORTABLE_THREADS / team;
    while (most_slices * y_bytes > BSP_PORTABLE_LOCAL_BYTES)
        most_slices /= 2;
    int usual = (int)bsp_min(most_slices, bsp_max(1, 128 / team));
    bsp_default(&own->slices, bsp_fit_side((int)bsp_max(1, usual / 2), usual, steps));
    BSP_TRY(bsp_tile_require("slices", own->slices, 1, most_slices));

    choice->threads = team * own->slices;
    int registers = (BSP_RUN * tile->width + 56) * (doubles ? 2 : 1) + 40;
    int64_t fitting = UNIT_REGISTERS / (registers * bsp_max(32, choice->threads));
    bsp_default(&own->occupancy, bsp_max(1, bsp_min(BSP_MOST_OCCUPANCY, fitting)));
    BSP_TRY(bsp_tile_require_range("residents", own->occupancy, 1, BSP_MOST_OCCUPANCY));
    choice->spec =
        bsp_matmul_spec("kernels/matmul/portable_narrow.cl", "matmul_portable_narrow", problem);
    finish_choice(traits, problem, traits->info.compute_units, choice);
    return BLKSP_OK;
}

const bsp_family bsp_matmul_matrix_narrow = {
    .name = "narrow",
    .tier = BLKSP_TIER_MATRIX,
    .needs = BSP_FEATURE_MATRIX_UNIT,
    .parameters = matrix_parameters,
    .selector = "slices",
    .accept = bsp_matrix_accept,
    .complete = complete_matrix,
    .emit = emit_matrix,
};

const bsp_family bsp_matmul_portable_narrow = {
    .name = "narrow",
    .tier = BLKSP_TIER_PORTABLE,
    .needs = BSP_FEATURE_GPU,
    .parameters = portable_parameters,
    .selector = "slices",
    .accept = bsp_portable_accept,
    .complete = complete_portable,
};
