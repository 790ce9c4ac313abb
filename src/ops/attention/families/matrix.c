// Matrix units of every vendor: kernels/attention/matrix.cl, and matrix_gather.cl.
#include "base/error.h"
#include "base/host.h"
#include "ops/attention/commands/commands.h"
#include "ops/attention/families/families.h"
#include "runtime/matrix_unit.h"

enum {
    LONGEST_SIDE = STATISTICS_GRANULE,
    MOST_STAGES = 8,
    BOOKMARK_BYTES = 32,
    PAIR_BLOCKS_BYTES = 48,
    SCHEDULERS = 4,         // Of a compute unit.
    FEATURE_REGISTERS = 24, // For a mask, a bias or dropout. Relative terms take twice that.
    MOST_SCATTERED_TOKENS = 1 << 29,
    LEAST_SHARING_HEIGHT = 64, // At 32, pairs and fusing were both slower on an H200.
    SHORT_WINDOW = 2048,
    GATHERED_KEYS = 6, // Of a block, for each packed head: where gathering breaks even.
    ENOUGH_WAVES = 8,  // On a compute unit, for one's exponentials to meet another's products.
};

typedef struct matrix_tile {
    bsp_attention_tile base; // With 2 parts, the gradients of k and v come from separate groups.
    int stages;              // Steps in local memory at once.
    int down;                // The waves that share the tile's rows.
    int occupancy;           // Work-groups on a compute unit.
    int held;                // The tile's own tensors that stay in registers.
    int across;              // 2: pairs of waves have the same keys, and one gradient each.
    int fused;               // 1: PASS_GRAD_KV also adds up the gradient of q in scratch.
} matrix_tile;
BSP_ASSERT_TILE_FITS(matrix_tile);

static const bsp_parameter parameters[] = {
    BSP_ATTENTION_PARAMETER(height),
    BSP_ATTENTION_PARAMETER(width),
    {"stages", offsetof(matrix_tile, stages)},
    {"down", offsetof(matrix_tile, down)},
    {"across", offsetof(matrix_tile, across)},
    {"residents", offsetof(matrix_tile, occupancy)},
    BSP_ATTENTION_PARAMETER(panel),
    BSP_ATTENTION_PARAMETER(split),
    {"held", offsetof(matrix_tile, held)},
    BSP_ATTENTION_PARAMETER(parts),
    {"fused", offsetof(matrix_tile, fused)},
    {"gather", offsetof(bsp_attention_tile, gathers)},
    {NULL},
};

// Whether a fragment's columns come from several granules.
static bool is_scattered(const attention_arguments *shape) {
    return bsp_attention_granule(shape) < BSP_FRAGMENT;
}

static blksp_status accept(const bsp_query *query) {
    const bsp_attention_problem *problem = query->problem;
    const attention_arguments *shape = &problem->passes[query->pass];
    BSP_TRY(bsp_attention_accept_half(query, 1));
    if (is_scattered(shape) && (problem->has_compressed_pairs ||
                                bsp_max(shape->queries, shape->keys) > MOST_SCATTERED_TOKENS))
        return BSP_UNSUPPORTED(
            "with pages or query blocks below %d, it takes no compressed mask or bias, "
            "no full_blocks, and at most 2^29 tokens",
            BSP_FRAGMENT);
    return BLKSP_OK;
}

static int64_t row_bytes(int features) {
    return bsp_ceil_div(features, 32) * 32 * 2;
}

// Heads that fill a fragment read small key blocks from the cache faster than they would write and
// read partial rows.
static bool prefers_gathering(const bsp_query *query) {
    const bsp_attention_problem *problem = query->problem;
    const attention_arguments *shape = &problem->passes[query->pass];
    int64_t slice_bytes =
        shape->keys * (row_bytes(shape->features) + row_bytes(shape->value_features));
    bool is_faster_packed = bsp_matrix_unit_get(query->traits->matrix_unit)->is_measured &&
                            query->pass == PASS_FORWARD && shape->pack >= BSP_FRAGMENT &&
                            1 << shape->other_shift < GATHERED_KEYS * shape->pack &&
                            slice_bytes <= (int64_t)query->traits->info.cache_bytes / 2;
    return bsp_attention_prefers_gathering(query) && !is_faster_packed;
}

static double cost(const bsp_query *query) {
    static const bsp_attention_rates rates = {BSP_FRAGMENT, .products = 1700, .memory_bytes = 15};
    return bsp_attention_cost(query, &rates, prefers_gathering(query));
}

typedef struct design {
    const bsp_traits *traits;
    const bsp_matrix_unit_info *unit;
    const bsp_attention_problem *problem;
    const attention_arguments *shape;
    int pass;
    bool gathers;
} design;

static bool has_pair_blocks(const design *d) {
    return d->problem->has_mask || d->problem->has_mask_function || d->problem->has_bias;
}

// The granules of the other side that the kernel lists at a time. With the bookmark that says where
// the next list starts, they fill whole rows of local memory banks.
static int listed(const design *d) {
    return is_scattered(d->shape) ? 1016 : d->gathers ? 120 : has_pair_blocks(d) ? 56 : 248;
}

// As kernels/attention/matrix/shape.h lays it out.
static int64_t pool_bytes(const design *d, const matrix_tile *tile) {
    int64_t first = row_bytes(d->shape->features), second = row_bytes(d->shape->value_features);
    int64_t own_second = d->pass == PASS_FORWARD ? 0 : second;
    int64_t unheld = (tile->held < 1 ? first : 0) + (tile->held < 2 ? own_second : 0);
    bool owns_keys = d->pass == PASS_GRAD_KV, scatters = is_scattered(d->shape);
    int64_t stage = tile->base.width * (first + second + (owns_keys && !scatters ? 8 : 0));
    int64_t notes = BOOKMARK_BYTES + listed(d) * 4 + (int64_t)tile->base.height * 16;
    if (owns_keys ? scatters : bsp_is_paged(d->shape) || d->problem->has_key_counts)
        notes += (listed(d) + 8) * INT64_C(8);
    if (has_pair_blocks(d))
        notes += (int64_t)(scatters ? 8 : listed(d)) * PAIR_BLOCKS_BYTES;
    if (d->problem->has_relative_terms && d->pass == PASS_GRAD_Q)
        notes += (int64_t)tile->base.height * (tile->base.width + 2) * 4;
    notes += (2 * (tile->across - 1) + tile->fused) * (int64_t)tile->base.height *
             row_bytes(tile->base.width);
    int64_t own = tile->base.height * bsp_max(first + own_second, second);
    if (d->gathers)
        return notes + (int64_t)PIECE_QUERIES * 4 + 2 * own + tile->stages * stage;
    return notes + bsp_max(tile->base.height * unheld + tile->stages * stage * tile->across, own);
}

static int64_t lane_registers(const design *d, const matrix_tile *tile) {
    int64_t first = bsp_ceil_div(d->shape->features, BSP_FRAGMENT) * BSP_FRAGMENT;
    int64_t second = bsp_ceil_div(d->shape->value_features, BSP_FRAGMENT) * BSP_FRAGMENT;
    int64_t sums = d->pass == PASS_FORWARD                ? second
                   : d->pass == PASS_GRAD_Q               ? first
                   : tile->base.parts * tile->across == 1 ? first + second
                                                          : bsp_max(first, second);
    bool has_slope = d->shape->soft_cap != 0 || d->problem->has_derivative;
    int scores = d->pass == PASS_FORWARD ? 1 : has_slope ? 3 : 2;
    int64_t held = ((tile->held > 0 ? first : 0) + (tile->held > 1 ? second : 0)) / 2;
    // Loads and draws for a step's pairs are on their way together.
    int64_t row_words = sums +
                        (int64_t)(scores + bsp_has_pair_features(d->problem)) * tile->base.width +
                        held * d->unit->held_copies;
    return row_words * (tile->base.height / tile->down) / d->unit->wave + d->unit->loop_registers +
           (int64_t)(bsp_has_pair_features(d->problem) + d->problem->has_relative_terms) *
               FEATURE_REGISTERS;
}

static int waves_of(const matrix_tile *tile) {
    return tile->down * tile->across;
}

static int occupancy(const design *d, const matrix_tile *tile) {
    // Each scheduler has its own registers, and gives them to whole waves.
    int64_t share = d->unit->unit_registers / SCHEDULERS / d->unit->wave;
    int64_t waves = share / bsp_min(lane_registers(d, tile), d->unit->lane_registers);
    return bsp_matrix_occupancy(d->traits, waves_of(tile) * d->unit->wave, share / waves,
                                pool_bytes(d, tile));
}

static bool is_too_wide(const design *d, const matrix_tile *tile) {
    int64_t features = bsp_max(d->shape->features, d->shape->value_features);
    return d->unit->step_elements > 0 && tile->base.width > BSP_FRAGMENT &&
           tile->base.width * features > d->unit->step_elements;
}

// 0 if the tile cannot run, 1 if it would spill, and more the better it fills a compute unit.
static int64_t merit(const design *d, const matrix_tile *tile) {
    if (pool_bytes(d, tile) > (int64_t)d->traits->chip_local_bytes)
        return 0;
    if (lane_registers(d, tile) > d->unit->lane_registers || is_too_wide(d, tile))
        return 1;
    return 1 + bsp_min(ENOUGH_WAVES, (int64_t)occupancy(d, tile) * waves_of(tile));
}

// Without timings, this decides among tiles that all spill.
static bool spills_less(const design *d, const matrix_tile *tile, const matrix_tile *other) {
    return !d->unit->is_measured && merit(d, tile) == 1 && merit(d, other) == 1 &&
           lane_registers(d, tile) < lane_registers(d, other);
}

// What one wave does in a step. Shapes that are `paired` or `fused` share their weights with other
// waves: see kernels/attention/matrix/sharing.h.
typedef struct wave_shape {
    int rows, width, held;
    bool paired, fused;
} wave_shape;

// In order of preference: the fewer products, and fragments loaded for each, the better.
static const wave_shape wave_shapes[] = {
    {32, 32, .fused = true},  {32, 32, .paired = true, .fused = true},
    {32, 64, .held = 2},      {32, 64, .held = 0},
    {32, 32, .held = 2},      {32, 32, .held = 0},
    {32, 32, .paired = true}, {16, 64, .held = 2},
    {16, 64, .held = 0},      {16, 32, .held = 2},
    {16, 32, .held = 1},      {16, 32, .held = 0},
    {16, 16, .held = 2},      {16, 16, .held = 1},
    {16, 16, .held = 0},      {16, 32, .paired = true, .fused = true},
    {16, 32, .paired = true},
};

static int most_held(const design *d) {
    return d->gathers ? 0 : d->pass == PASS_FORWARD ? 1 : 2;
}

static int most_height(const design *d) {
    int rows = d->gathers ? LONGEST_SIDE : bsp_attention_block_rows(d->shape);
    return (int)bsp_max(BSP_FRAGMENT, bsp_min(rows, LONGEST_SIDE));
}

static int most_width(const design *d) {
    // AMD's compiler would load all of a wide step that has no loop around it, and spill.
    int widest = d->unit->is_measured ? LONGEST_SIDE : 2 * BSP_FRAGMENT;
    return d->gathers ? (int)bsp_min(widest, 1 << d->shape->other_shift) : LONGEST_SIDE;
}

static int most_parts(const design *d) {
    return d->pass == PASS_GRAD_KV ? 2 : 1;
}

// Only NVIDIA's unit has been timed with shared weights.
static bool may_share(const design *d) {
    return d->pass == PASS_GRAD_KV && d->traits->matrix_unit == BSP_MATRIX_UNIT_NVIDIA &&
           !is_scattered(d->shape);
}

static bool may_pair(const design *d) {
    return may_share(d) && d->shape->features == d->shape->value_features;
}

// The gradient of q must be all that PASS_GRAD_Q would give.
static bool may_fuse(const design *d) {
    const bsp_attention_problem *problem = d->problem;
    return may_share(d) && !problem->deterministic && problem->passes[PASS_GRAD_Q].out.present &&
           !problem->has_bias && !problem->has_relative_terms && !problem->tensor_gradients;
}

static bool shares(const matrix_tile *tile) {
    return tile->across > 1 || tile->fused > 0;
}

static int most_waves(const design *d) {
    return BSP_MATRIX_THREADS / d->unit->wave;
}

// Groups of few waves, because separate groups drift apart, and so use the matrix unit in turns.
// But a tall fused tile has half the atomics, which pays unless a short window wastes its corners.
static int usual_down(const design *d, const matrix_tile *tile, wave_shape wave) {
    bool has_short_walks = d->shape->window > 0 && d->shape->window < SHORT_WINDOW;
    if (tile->across == 1 || (tile->fused && !has_short_walks))
        return d->unit->group_waves;
    return LEAST_SHARING_HEIGHT / wave.rows;
}

static matrix_tile with_defaults(const design *d, matrix_tile tile, wave_shape wave, int tallest,
                                 int parts) {
    bsp_default(&tile.across, 1 + wave.paired);
    bsp_default(&tile.fused, wave.fused);
    int waves = tile.down == BSP_UNSET ? usual_down(d, &tile, wave) : tile.down;
    bsp_default(&tile.base.height, bsp_min(tallest, (int64_t)waves * wave.rows));
    bsp_default(&tile.down,
                bsp_max(1, bsp_min(tile.base.height / wave.rows, most_waves(d) / tile.across)));
    bsp_default(&tile.base.width, bsp_min(wave.width, most_width(d)));
    bsp_default(&tile.held, shares(&tile) ? 0 : bsp_min(wave.held, most_held(d)));
    bsp_default(&tile.base.parts, shares(&tile) ? 1 : parts);
    bsp_default(&tile.stages, 2);
    if (d->gathers)
        tile.stages = (1 << d->shape->other_shift) / (int)bsp_max(tile.base.width, 1);
    return tile;
}

// Whether a tile that was made from `wave` can share as that does, and is tall enough to gain by
// it.
static bool suits(const design *d, const matrix_tile *tile, wave_shape wave, int parts) {
    if (!wave.paired && !wave.fused)
        return true;
    return (!wave.paired || (tile->across == 2 && may_pair(d))) &&
           (!wave.fused || (tile->fused && may_fuse(d))) && parts == 1 && tile->base.parts == 1 &&
           tile->held == 0 && tile->base.height >= LEAST_SHARING_HEIGHT &&
           tile->base.height == tile->down * wave.rows && waves_of(tile) <= most_waves(d);
}

// The first of the best tiles that agree with `given`.
static matrix_tile choose_tile(const design *d, matrix_tile given) {
    int own = bsp_attention_own_rows(d->shape, d->pass);
    int shortest = BSP_FRAGMENT * (int)bsp_max(1, given.down);
    int tallest = most_height(d);
    while (tallest > shortest && tallest / 2 >= own)
        tallest /= 2;
    matrix_tile best = with_defaults(d, given, (wave_shape){16, 16, .held = 0}, shortest, 1);
    int64_t best_merit = 0;
    // Two parts repeat a product and every load, so they only serve to avoid spills.
    for (int parts = 1; parts <= most_parts(d) && best_merit <= 1; parts++)
        for (int height = tallest; height >= shortest; height /= 2)
            for (size_t i = 0; i < BSP_COUNT(wave_shapes); i++) {
                matrix_tile tile = with_defaults(d, given, wave_shapes[i], height, parts);
                if (suits(d, &tile, wave_shapes[i], parts) &&
                    (merit(d, &tile) > best_merit || spills_less(d, &tile, &best))) {
                    best = tile;
                    best_merit = merit(d, &tile);
                }
            }
    return best;
}

static blksp_status check_overrides(const design *d, matrix_tile tile) {
    int tallest = most_height(d);
    bsp_default(&tile.occupancy, 1);
    bsp_default(&tile.base.height, tallest);
    BSP_TRY(bsp_tile_require("height", tile.base.height, BSP_FRAGMENT, tallest));
    bsp_default(&tile.across, 1);
    BSP_TRY(bsp_tile_require_range("across", tile.across, 1, 1 + may_pair(d)));
    tile = with_defaults(d, tile, (wave_shape){32, 64, .held = 2}, tallest, 1);
    BSP_TRY(bsp_tile_require_range("fused", tile.fused, 0, may_fuse(d)));
    BSP_TRY(
        bsp_tile_require("down", tile.down, 1,
                         bsp_min(tile.base.height / BSP_FRAGMENT, most_waves(d) / tile.across)));
    BSP_TRY(bsp_tile_require("width", tile.base.width, BSP_FRAGMENT, most_width(d)));
    if (!d->gathers)
        BSP_TRY(bsp_tile_require_range("stages", tile.stages, 2, MOST_STAGES));
    BSP_TRY(bsp_tile_require_range("held", tile.held, 0, shares(&tile) ? 0 : 2));
    BSP_TRY(bsp_tile_require_range("parts", tile.base.parts, 1, shares(&tile) ? 1 : 2));
    return bsp_tile_require_range("residents", tile.occupancy, 1, BSP_MOST_OCCUPANCY);
}

// Whether rows can move in runs of 16 bytes, with a stride of 32 bits.
static bool is_aligned(const attention_arguments *shape, int pass) {
    const attention_view *views[] = {&shape->q,      &shape->k,   &shape->v,
                                     &shape->grad_o, &shape->out, &shape->second_out};
    bool aligned = shape->features % 8 == 0 && shape->value_features % 8 == 0;
    for (size_t i = 0; i < BSP_COUNT(views) - (pass == PASS_FORWARD); i++)
        aligned &=
            !views[i]->present || (views[i]->aligned && (uint64_t)views[i]->token <= INT32_MAX);
    return aligned;
}

static void describe_kernel(const design *d, const matrix_tile *tile, bsp_kernel_spec *spec) {
    const bsp_attention_problem *problem = d->problem;
    *spec = (bsp_kernel_spec){.file = d->gathers ? "kernels/attention/matrix_gather.cl"
                                                 : "kernels/attention/matrix.cl",
                              .entry = d->gathers ? "attention_matrix_gather" : "attention_matrix",
                              .pool_bytes = (size_t)pool_bytes(d, tile)};
    bsp_matrix_unit_define(d->traits, spec);
    bsp_define(spec, "EMULATED", d->traits->emulated);
    bsp_define(spec, "DTYPE", problem->dtype);
    bsp_define(spec, "PASS", d->pass);
    bsp_define(spec, "FEATURES", d->shape->features);
    bsp_define(spec, "VALUE_FEATURES", d->shape->value_features);
    bsp_define(spec, "ALIGNED", is_aligned(d->shape, d->pass));
    bsp_define(spec, "HEIGHT", tile->base.height);
    bsp_define(spec, "WIDTH", tile->base.width);
    // Scattered queries are listed one by one, with their statistics.
    int granule =
        is_scattered(d->shape) && d->pass == PASS_GRAD_KV ? 1 : bsp_attention_granule(d->shape);
    bsp_define(spec, "GRANULE_SHIFT", bsp_log2(bsp_min(tile->base.width, granule)));
    bsp_define(spec, "DOWN", tile->down);
    bsp_define(spec, "ACROSS", tile->across);
    bsp_define(spec, "FUSED", tile->fused);
    bsp_define(spec, "BEFORE_PTX_8_1", d->traits->is_before_ptx_8_1);
    bsp_define(spec, "STAGES", tile->stages);
    bsp_define(spec, "HELD", tile->held);
    bsp_define(spec, "PARTS", tile->base.parts);
    bsp_define(spec, "OCCUPANCY", tile->occupancy);
    bsp_define(spec, "LISTED", listed(d));
    bsp_define(spec, "POOL_BYTES", (int64_t)spec->pool_bytes);
    bsp_define(spec, "POSITIVE_SCALE", d->shape->scale > 0);
    bsp_attention_define_scores(problem, d->pass, false, spec);
    bsp_attention_define_sequence(problem, d->shape, d->pass, false,
                                  !d->gathers && bsp_attention_block_rows(d->shape) < BSP_FRAGMENT,
                                  spec);
}

static bool gathering_fits(const design *d, matrix_tile given) {
    if (check_overrides(d, given) != BLKSP_OK)
        return false;
    given = choose_tile(d, given);
    return merit(d, &given) > 0;
}

static blksp_status choose_form(const bsp_query *query, design *d, matrix_tile *tile) {
    const design gathering = {d->traits, d->unit, d->problem, &d->problem->unpacked, d->pass, true};
    bool fits = prefers_gathering(query) && gathering_fits(&gathering, *tile);
    BSP_TRY(bsp_attention_settle_gathering(query, fits, &tile->base));
    if (tile->base.gathers > 0)
        *d = gathering;
    return BLKSP_OK;
}

static blksp_status complete(const bsp_query *query, bsp_choice *choice) {
    const bsp_traits *traits = query->traits;
    const bsp_attention_problem *problem = query->problem;
    int pass = query->pass;
    design d = {traits,  bsp_matrix_unit_get(traits->matrix_unit),
                problem, &problem->passes[pass],
                pass,    false};
    matrix_tile *tile = (matrix_tile *)&choice->tile;
    BSP_TRY(bsp_attention_check_schedule(pass, &tile->base));
    if (pass != PASS_GRAD_KV)
        tile->across = tile->fused = BSP_UNSET;
    BSP_TRY(choose_form(query, &d, tile));
    BSP_TRY(check_overrides(&d, *tile));
    // One override serves all passes.
    tile->held = (int)bsp_min(tile->held, most_held(&d));
    tile->base.parts = (int)bsp_min(tile->base.parts, most_parts(&d));
    *tile = choose_tile(&d, *tile);
    bsp_default(&tile->occupancy, occupancy(&d, tile));
    choice->threads = waves_of(tile) * d.unit->wave;
    choice->workers = bsp_matrix_compute_units(traits) * tile->occupancy;
    describe_kernel(&d, tile, &choice->spec);
    if (pass != PASS_GRAD_KV) // So that the plan does not list them.
        tile->across = tile->fused = BSP_UNSET;
    return BLKSP_OK;
}

bsp_kernel_spec bsp_attention_matrix_grad_q_spec(const bsp_traits *traits, blksp_dtype dtype,
                                                 int features) {
    bsp_kernel_spec spec = {.file = "kernels/attention/matrix_grad_q.cl",
                            .entry = "attention_matrix_grad_q"};
    bsp_define(&spec, "DTYPE", dtype);
    bsp_define(&spec, "FEATURES", features);
    bsp_define(&spec, "BEFORE_PTX_8_1", traits->is_before_ptx_8_1);
    return spec;
}

static blksp_status emit(bsp_planner *planner, const bsp_query *query, const bsp_choice *choice,
                         const bsp_command *command) {
    bsp_attention_state *state = bsp_state_of(planner->plan);
    attention_arguments *shape = &state->passes[query->pass].shape;
    state->is_fused = ((const matrix_tile *)&choice->tile)->fused > 0;
    BSP_TRY(bsp_reserve_zeros(planner, state->is_fused ? shape->slices : 0, shape->padded_queries,
                              2 * row_bytes(shape->features), &shape->fused_sums_at));
    BSP_TRY(bsp_plan_clearing(planner));
    BSP_TRY(bsp_plan_add(planner, NULL, *command));
    if (!state->is_fused)
        return BLKSP_OK;
    const bsp_kernel_spec spec =
        bsp_attention_matrix_grad_q_spec(query->traits, shape->dtype, shape->features);
    int64_t threads = shape->padded_queries / 2 * bsp_ceil_div(shape->features, 8);
    int64_t groups = shape->slices * bsp_ceil_div(threads, HELPER_THREADS);
    return bsp_plan_add(
        planner, &spec,
        (bsp_command){bsp_enqueue_grad_q, .threads = HELPER_THREADS, .groups = groups});
}

const bsp_family bsp_attention_matrix = {
    .name = "matrix-unit",
    .tier = BLKSP_TIER_MATRIX,
    .needs = BSP_FEATURE_MATRIX_UNIT,
    .parameters = parameters,
    .accept = accept,
    .cost = cost,
    .complete = complete,
    .emit = emit,
};
