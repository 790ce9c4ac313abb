#include "ops/matmul/narrow.h"

#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/pack.h"
#include "runtime/matrix_unit.h"

enum {
    SHORTEST_ROW = 64,      // Values of k. A shorter row has too few steps to share out.
    RING_BYTES = 12 * 1024, // Of a wave.
    PLACE_BYTES = 32,       // Of a thread, for its entries in the two lists of places.
    LOOP_REGISTERS = 44,
    UNIT_REGISTERS = 64 * 1024,
};

// The values of k that an average row of C sums over.
static double row_length(const bsp_matmul_problem *problem) {
    return bsp_stored_share(&problem->x) * (double)problem->depth *
           (double)bsp_summed_batches(problem);
}

bool bsp_narrow_pays(const bsp_matmul_problem *problem) {
    // The smaller the block, the less each step of the other kernels has to do.
    int widest = 16;
    if (bsp_is_half(problem->x.dtype) && problem->block >= BSP_FRAGMENT)
        widest = problem->block == BSP_FRAGMENT ? 64 : 32;
    return problem->stored_columns <= widest && row_length(problem) >= SHORTEST_ROW;
}

static int64_t band_count(const bsp_matmul_problem *problem, int height) {
    return problem->c.batch * bsp_ceil_div(problem->stored_rows, height);
}

// The sides that `most` and the problem allow, and a lower tile while there are too few bands.
static void default_sides(const bsp_matmul_problem *problem, bsp_tile least, bsp_tile most,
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
                          bsp_matmul_choice *choice) {
    // Half of the groups that fit are enough to keep the memory busy, so no sum is split for more.
    choice->workers = units * (int)bsp_ceil_div(choice->tile.residents, 2);
    bsp_matmul_define_shape(traits, problem, choice);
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

static blksp_status configure_pack(const bsp_traits *traits, const bsp_matmul_problem *problem,
                                   bsp_tile *tile) {
    bool may_pack = tile->split && bsp_pack_is_small(problem);
    bsp_default(&tile->pack,
                may_pack && (!problem->y.access.compact || is_scattered(traits, problem, tile)));
    BSP_TRY(bsp_tile_require_range("pack", tile->pack, 0, may_pack));
    if (!problem->x.access.compact || !(problem->y.access.compact || tile->pack))
        return BSP_UNSUPPORTED("slices need inputs with one contiguous axis, and with offsets and "
                               "other strides in multiples of 16 bytes");
    return BLKSP_OK;
}

// In the end, the rings' memory takes each wave's sums.
static int64_t pool_bytes(const bsp_matmul_problem *problem, const bsp_tile *tile, int wave,
                          int stages) {
    int64_t sums_bytes = bsp_matrix_staged_bytes(tile, tile->height);
    return tile->slices * (bsp_max(bsp_matrix_stage_bytes(problem, tile) * stages, sums_bytes) +
                           (int64_t)wave * PLACE_BYTES);
}

static int residents_with(const bsp_traits *traits, const bsp_matmul_problem *problem,
                          const bsp_tile *tile, int stages) {
    int wave = bsp_matrix_unit_get(traits->matrix_unit)->wave;
    int64_t registers =
        ((int64_t)tile->height * tile->width + bsp_matrix_stage_bytes(problem, tile) / 16) / wave +
        LOOP_REGISTERS;
    return bsp_matrix_residents(traits, wave * tile->slices, registers,
                                pool_bytes(problem, tile, wave, stages));
}

// A few tiles that wait for the others to finish could not keep the memory busy by themselves, so
// a stage is given up if all then run at once.
static int default_stages(const bsp_traits *traits, const bsp_matmul_problem *problem,
                          const bsp_tile *tile) {
    if (!bsp_matrix_unit_get(traits->matrix_unit)->copies_async)
        return 2;
    int stages = (int)bsp_max(2, bsp_min(4, RING_BYTES / bsp_matrix_stage_bytes(problem, tile)));
    int64_t each =
        bsp_ceil_div(band_count(problem, tile->height), bsp_matrix_compute_units(traits));
    bool one_less = stages > 2 && residents_with(traits, problem, tile, stages) < each &&
                    residents_with(traits, problem, tile, stages - 1) >= each;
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
    bsp_tile least = {.height = is_by_rows ? BSP_FRAGMENT : 32, .width = BSP_FRAGMENT};
    bsp_tile most = {
        .height = is_by_rows ? across : along, .width = 64, .depth = is_by_rows ? along : across};
    default_sides(problem, least, most, is_crowded ? units / 2 : 2 * units, tile);
}

static blksp_status configure_matrix(const bsp_traits *traits, const bsp_matmul_problem *given,
                                     bsp_matmul_choice *choice) {
    const bsp_matrix_unit_info *unit = bsp_matrix_unit_get(traits->matrix_unit);
    bsp_tile *tile = &choice->tile;
    BSP_TRY(
        bsp_tile_allow_only(tile, "height width depth stages slices pack residents panel split"));
    const bsp_tile least = {.height = BSP_FRAGMENT, .width = BSP_FRAGMENT, .depth = BSP_FRAGMENT};
    default_matrix_sides(traits, given, tile);
    BSP_TRY(bsp_tile_check_sides(given, tile, least,
                                 (bsp_tile){.height = 64, .width = 64, .depth = 128}));
    BSP_TRY(configure_pack(traits, given, tile));
    const bsp_matmul_problem problem = tile->pack ? bsp_packed(given) : *given;
    bsp_default(&tile->slices, 4);
    BSP_TRY(bsp_tile_require("slices", tile->slices, 1, BSP_MATRIX_THREADS / unit->wave));
    bsp_default(&tile->stages, default_stages(traits, &problem, tile));
    BSP_TRY(bsp_tile_require_range("stages", tile->stages, 2, 8));
    bsp_default(&tile->residents, residents_with(traits, &problem, tile, tile->stages));
    BSP_TRY(bsp_tile_require_range("residents", tile->residents, 1, BSP_MOST_RESIDENTS));

    choice->threads = unit->wave * tile->slices;
    choice->spec =
        bsp_matmul_spec("kernels/matmul/matrix_narrow.cl", "matmul_matrix_narrow", &problem);
    choice->spec.pool_bytes = (size_t)pool_bytes(&problem, tile, unit->wave, tile->stages);
    finish_choice(traits, &problem, bsp_matrix_compute_units(traits), choice);
    bsp_matrix_define_panels(traits, &problem, choice);
    return BLKSP_OK;
}

static blksp_status configure_portable(const bsp_traits *traits, const bsp_matmul_problem *problem,
                                       bsp_matmul_choice *choice) {
    bsp_tile *tile = &choice->tile;
    if (!traits->info.is_gpu && !traits->emulated)
        return BSP_UNSUPPORTED("slices are for a GPU");
    BSP_TRY(bsp_tile_allow_only(tile, "height width depth slices residents panel split"));
    bool doubles = problem->x.dtype == BLKSP_F64;
    const bsp_tile least = {.height = BSP_RUN, .width = BSP_RUN, .depth = BSP_RUN};
    // Doubles leave room for so few groups that each must use its Y on more rows.
    // A caller's `slices` may not fit the larger tile.
    const bsp_tile large = {.height = 32, .width = 16, .depth = 16};
    const bsp_tile small = {
        .height = 16, .width = 16 >> doubles >> traits->has_few_registers, .depth = 16};
    bool is_large = doubles && !traits->has_few_registers && problem->stored_columns > BSP_RUN &&
                    bsp_tile_limit_sides(problem, large).height == large.height &&
                    tile->slices == BSP_UNSET && tile->height == BSP_UNSET;
    default_sides(problem, (bsp_tile){.height = 16, .width = BSP_RUN}, is_large ? large : small, 0,
                  tile);
    BSP_TRY(bsp_tile_check_sides(problem, tile, least,
                                 (bsp_tile){.height = 64, .width = 16, .depth = 64}));
    int team = tile->height / BSP_RUN * (tile->depth / BSP_RUN);
    int64_t steps = (int64_t)row_length(problem) / tile->depth;
    // Local memory holds each team's step of Y, and in the end a square from each thread.
    int y_bytes = tile->depth * (tile->width + 1) * (doubles ? 8 : 4),
        most_slices = BSP_PORTABLE_THREADS / team;
    while (most_slices * y_bytes > BSP_PORTABLE_LOCAL_BYTES)
        most_slices /= 2;
    int usual = (int)bsp_min(most_slices, bsp_max(1, 128 / team));
    bsp_default(&tile->slices, bsp_fit_side((int)bsp_max(1, usual / 2), usual, steps));
    BSP_TRY(bsp_tile_require("slices", tile->slices, 1, most_slices));

    choice->threads = team * tile->slices;
    int registers = (BSP_RUN * tile->width + 56) * (doubles ? 2 : 1) + 40;
    int64_t fitting = UNIT_REGISTERS / (registers * bsp_max(32, choice->threads));
    bsp_default(&tile->residents, bsp_max(1, bsp_min(BSP_MOST_RESIDENTS, fitting)));
    BSP_TRY(bsp_tile_require_range("residents", tile->residents, 1, BSP_MOST_RESIDENTS));
    choice->spec =
        bsp_matmul_spec("kernels/matmul/portable_narrow.cl", "matmul_portable_narrow", problem);
    finish_choice(traits, problem, traits->info.compute_units, choice);
    return BLKSP_OK;
}

blksp_status bsp_narrow_configure(const bsp_traits *traits, const bsp_matmul_problem *problem,
                                  bsp_matmul_choice *choice) {
    if (problem->y.sparse || problem->c.sparse)
        return BSP_UNSUPPORTED("slices need a product with at most one sparse operand, an input");
    if (choice->tier == BLKSP_TIER_HOPPER)
        return BSP_UNSUPPORTED("it has no tile parameter slices");
    return choice->tier == BLKSP_TIER_MATRIX ? configure_matrix(traits, problem, choice)
                                             : configure_portable(traits, problem, choice);
}
