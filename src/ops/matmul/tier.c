#include "ops/matmul/tier.h"

#include "base/error.h"
#include "ops/matmul/narrow.h"

static const bsp_matmul_tier *const tiers[] = {
    [BLKSP_TIER_PORTABLE] = &bsp_portable_tier,
    [BLKSP_TIER_MATRIX] = &bsp_matrix_tier,
    [BLKSP_TIER_HOPPER] = &bsp_hopper_tier,
};

static blksp_status accept(const bsp_traits *traits, const bsp_matmul_problem *problem,
                           blksp_tier tier) {
    BSP_TRY(bsp_require_tier(traits, tier));
    return tiers[tier]->accept(traits, problem);
}

static bool suits(const bsp_traits *traits, const bsp_matmul_problem *problem, blksp_tier tier) {
    return accept(traits, problem, tier) == BLKSP_OK &&
           !(tiers[tier]->is_outrun && tiers[tier]->is_outrun(problem));
}

static blksp_status configure(const bsp_traits *traits, const bsp_matmul_problem *problem,
                              bool narrow, bsp_matmul_choice *choice) {
    bsp_tile_default_schedule(traits, problem, &choice->tile);
    BSP_TRY(bsp_tile_require("panel", choice->tile.panel, 1, INT32_MAX));
    BSP_TRY(bsp_tile_require_range("split", choice->tile.split, 0, 1));
    BSP_TRY(
        (narrow ? bsp_narrow_configure : tiers[choice->tier]->configure)(traits, problem, choice));
    return bsp_tile_require_room(traits, choice->threads, choice->spec.pool_bytes);
}

static blksp_tier first_suitable(const bsp_traits *traits, const bsp_matmul_problem *problem,
                                 bool narrow) {
    blksp_tier tier = traits->info.best_tier;
    if (narrow && tier == BLKSP_TIER_HOPPER)
        tier--;
    while (tier > BLKSP_TIER_PORTABLE && !suits(traits, problem, tier))
        tier--;
    return tier;
}

// The tier's preferred parameters give way to any of the caller's that do not suit them.
static blksp_status configure_preferred(const bsp_traits *traits, const bsp_matmul_problem *problem,
                                        bsp_matmul_choice *choice) {
    const bsp_matmul_tier *tier = tiers[choice->tier];
    bool is_open = choice->tile.height == BSP_UNSET && choice->tile.group == BSP_UNSET;
    const char *preferred = NULL;
    if (tier->prefers && is_open)
        BSP_TRY(tier->prefers(traits, problem, &choice->tile, &preferred));
    const bsp_matmul_choice given = *choice;
    if (preferred && bsp_tile_default_from(preferred, &choice->tile) == BLKSP_OK &&
        configure(traits, problem, false, choice) == BLKSP_OK)
        return BLKSP_OK;
    *choice = given;
    return configure(traits, problem, false, choice);
}

static blksp_status choose(const bsp_traits *traits, const bsp_matmul_problem *problem,
                           blksp_tier tier, bsp_tile tile, bool narrow, bsp_matmul_choice *out) {
    *out = (bsp_matmul_choice){.tier = tier ? tier : first_suitable(traits, problem, narrow),
                               .tile = tile};
    blksp_status status = accept(traits, problem, out->tier);
    if (status == BLKSP_OK)
        status = narrow ? configure(traits, problem, true, out)
                        : configure_preferred(traits, problem, out);
    if (status != BLKSP_OK && status != BLKSP_ERROR_HOST_MEMORY)
        bsp_set_error("the %s tier declines: %s", blksp_tier_name(out->tier), blksp_last_error());
    return status;
}

// A narrow kernel comes first where it pays, and gives way to parameters that it cannot use.
blksp_status bsp_matmul_choose(const bsp_traits *traits, const bsp_matmul_problem *problem,
                               const blksp_matmul_options *options, bsp_matmul_choice *out) {
    *out = (bsp_matmul_choice){.tier = options->tier};
    BSP_TRY(bsp_tile_parse(options->tile, &out->tile));
    bsp_tile tile = out->tile;
    bool exchanges = bsp_narrow_exchanges(problem);
    const bsp_matmul_problem narrow = exchanges ? bsp_matmul_exchanged(problem) : *problem;
    if (tile.slices == BSP_UNSET ? bsp_narrow_pays(&narrow) : tile.slices > 0) {
        blksp_status status = choose(traits, &narrow, options->tier, tile, true, out);
        out->exchanges = exchanges;
        if (status == BLKSP_OK || tile.slices > 0)
            return status;
    }
    tile.slices = BSP_UNSET;
    return choose(traits, problem, options->tier, tile, false, out);
}

bsp_kernel_spec bsp_matmul_join_spec(blksp_dtype c_dtype) {
    bsp_kernel_spec spec = {.file = "kernels/matmul/join.cl", .entry = "matmul_join"};
    bsp_define(&spec, "C_DTYPE", c_dtype);
    bsp_define(&spec, "THREADS", BSP_JOIN_THREADS);
    return spec;
}

bsp_kernel_spec bsp_matmul_spec(const char *file, const char *entry,
                                const bsp_matmul_problem *problem) {
    bsp_kernel_spec spec = {.file = file, .entry = entry};
    bsp_define(&spec, "X_DTYPE", problem->x.dtype);
    bsp_define(&spec, "Y_DTYPE", problem->y.dtype);
    bsp_define(&spec, "C_DTYPE", problem->c.dtype);
    return spec;
}

void bsp_matmul_define_shape(const bsp_traits *traits, const bsp_matmul_problem *problem,
                             bsp_matmul_choice *choice) {
    bsp_kernel_spec *spec = &choice->spec;
    bsp_define(spec, "EMULATED", traits->emulated);
    bsp_define(spec, "HEIGHT", choice->tile.height);
    bsp_define(spec, "WIDTH", choice->tile.width);
    bsp_define(spec, "DEPTH", choice->tile.depth);
    bsp_define(spec, "SEGMENT", bsp_tile_segment(problem, &choice->tile));
    if (choice->tile.slices == BSP_UNSET) {
        bsp_define(spec, "DOWN", choice->tile.down);
        bsp_define(spec, "ACROSS", choice->tile.across);
    } else {
        bsp_define(spec, "SLICES", choice->tile.slices);
    }
    bsp_define(spec, "RESIDENTS", choice->tile.residents);
    bsp_define(spec, "X_DEPTH_MAJOR", problem->x.access.depth_major);
    bsp_define(spec, "Y_DEPTH_MAJOR", problem->y.access.depth_major);
    bsp_define(spec, "BIAS_AXIS", bsp_bias_axis(problem));
}
