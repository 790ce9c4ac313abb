// The cycles of a whole product on one tile: rounds of tiles, times the cycles of each.
#include "ops/matmul/families/cost.h"
#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/families/sm90/tile.h"
#include "ops/matmul/schedule/cover.h"
#include "ops/matmul/schedule/pairs.h"
#include "ops/matmul/schedule/tall.h"

#include <math.h>

enum {
    // What a block row of the widest tile takes beyond its steps. A tall tile stores block by
    // block, with one or two warpgroups, and no other tile on its multiprocessor hides that.
    TILE_CYCLES = 320,
    TALL_TILE_CYCLES = 1600,
    LONE_TALL_TILE_CYCLES = 2400,
    // The strips of C that are looked at, to keep planning quick.
    MOST_STRIPS = 256,
    MOST_REORDERED_STRIPS = 2
};

// How much longer the rows of X take if each block row comes from a place of its own.
#define GATHER_PENALTY 1.25
// What clusters lose in all, since split-K cannot even out their last round.
#define CLUSTER_ROUNDS 0.185
// A last round of tall tiles that are cut in halves, against one of whole tiles.
#define HALVED_ROUND 0.65
#define GOLDEN_RATIO 1.618033988749895

typedef struct tally {
    int64_t tiles, blocks;
} tally;

static void count_tile(void *user, const bsp_tall_tile *tile) {
    tally *sum = user;
    sum->tiles++;
    for (int s = 0; s < tile->column_count; s++)
        for (int g = 0; g < tile->row_count; g++)
            sum->blocks += tile->blocks[s][g] >= 0;
}

// The share of their area in which tiles have blocks of a sparse C, from a sample of its strips.
static blksp_status sample_fill(const bsp_matmul_problem *problem, const bsp_tile *tile,
                                double *out) {
    int rows = bsp_tile_c_rows(problem, tile);
    // A tile of one block row skips the columns that it lacks, so it counts by halves.
    int width = rows == 1 ? (int)bsp_min(tile->width, BSP_TALL_WIDTH / 2) : tile->width;
    tally sum = {0};
    const bsp_cover cover = {problem,       rows,       (int)bsp_max(1, width / problem->block),
                             tile->reorder, count_tile, &sum};
    int64_t strips = bsp_cover_strips(&cover), all = problem->c.batch * strips;
    int64_t seen = bsp_min(all, tile->reorder ? MOST_REORDERED_STRIPS : MOST_STRIPS);
    for (int64_t i = 0; i < seen; i++) {
        // Even steps could meet the same strip of every batch.
        int64_t index = all > seen ? (int64_t)(fmod((double)i * GOLDEN_RATIO, 1) * (double)all) : i;
        BSP_TRY(bsp_cover_strip(&cover, index / strips, index % strips));
    }
    *out = sum.blocks ? (double)sum.blocks / (double)(sum.tiles * rows * cover.columns) : 0;
    return BLKSP_OK;
}

static double cycles_of_one(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    const bsp_matmul_rates *rates = &bsp_wgmma_rates;
    bool is_tall = bsp_tile_c_rows(problem, tile) > 1;
    double density = bsp_stored_share(&problem->x);
    double x_rows = density * tile->height * tile->band_rows;
    // Y is loaded for a step if any of its places has a block of X.
    int places = tile->band_rows * bsp_tile_blocks_deep(problem, tile);
    double y_columns = (1 - pow(1 - density, places)) * tile->width / bsp_tile_cluster(tile);
    // Into a sparse C, tiles that are lower than wgmma's m were timed as no faster than that.
    double x_lines = bsp_may_be_tall(problem)
                         ? fmax(x_rows, (double)BSP_WGMMA_M * tile->width / BSP_TALL_WIDTH)
                         : x_rows;
    double bytes = x_lines * bsp_load_bytes(rates, problem, &problem->x, tile->depth) *
                       (is_tall && tile->reorder ? GATHER_PENALTY : 1) +
                   y_columns * bsp_load_bytes(rates, problem, &problem->y, tile->depth);
    int fixed = !is_tall                     ? TILE_CYCLES * tile->band_rows
                : tile->height > BSP_WGMMA_M ? TALL_TILE_CYCLES
                                             : LONE_TALL_TILE_CYCLES;
    double depth = (double)problem->depth * (double)bsp_summed_batches(problem);
    return depth * bsp_matmul_cycles(rates, x_rows * tile->width, bytes) +
           (double)fixed * tile->width / BSP_TALL_WIDTH;
}

// What so many tiles for each multiprocessor amount to, with a last round that leaves some idle.
static double with_last_round(const bsp_matmul_problem *problem, const bsp_tile *tile,
                              double rounds) {
    if (tile->multicast)
        return rounds * (1 + bsp_unpaired_share(problem, tile->height)) + CLUSTER_ROUNDS;
    // Smaller tiles, split-K and tiles of unequal length keep every multiprocessor busy.
    if (!bsp_may_be_tall(problem) ||
        (bsp_tile_c_rows(problem, tile) == 1 && (rounds <= 1 || tile->width < BSP_TALL_WIDTH)))
        return rounds;
    double whole = ceil(rounds);
    if (tile->height == BSP_TALL_HEIGHT)
        return whole - rounds >= 0.5 ? whole - 1 + HALVED_ROUND : whole;
    // Lower tiles are bound by the cache, and so run faster while others are idle.
    return fmax(1, (rounds + whole) / 2);
}

blksp_status bsp_sm90_tile_cost(const bsp_query *query, const void *tile, double limit,
                                double *out) {
    const bsp_matmul_problem *problem = query->problem;
    const bsp_tile *own = tile;
    double each = cycles_of_one(problem, own), fill = 1;
    double rounds = bsp_stored_outputs(problem) / query->traits->info.compute_units /
                    (own->height * own->band_rows * own->width);
    *out = with_last_round(problem, own, rounds) * each;
    // A tile that would lose even if it were always full is not sampled.
    if (!bsp_may_be_tall(problem) || *out >= limit)
        return BLKSP_OK;
    BSP_TRY(sample_fill(problem, own, &fill));
    *out = fill > 0 ? with_last_round(problem, own, rounds / fill) * each : INFINITY;
    return BLKSP_OK;
}
