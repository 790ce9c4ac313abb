// The weights are fitted to `blksp-bench sweep 'operands-*-c-*' 'pattern-*-c-*'` on an H100.
#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/cover.h"
#include "ops/matmul/tall.h"

#include <math.h>

#define GOLDEN_RATIO 1.618033988749895

enum {
    MOST_STRIPS = 256, // That are looked at, to keep planning quick.
    MOST_REORDERED_STRIPS = 2
};

// A tile's time is proportional to `weight` times its depth plus `writing`.
typedef struct tile_kind {
    const char *parameters;
    int height;
    bool reorders;
    double weight, writing;
} tile_kind;

typedef struct tally {
    int64_t tiles, blocks;
} tally;

static void count_selection(void *user, const bsp_selection *tile) {
    tally *sum = user;
    sum->tiles++;
    for (int s = 0; s < tile->column_count; s++)
        for (int g = 0; g < tile->row_count; g++)
            sum->blocks += tile->blocks[s][g] >= 0;
}

// Counted at the tall width. A tile of one block row also comes at half of that, and so costs half.
static blksp_status count_tiles(const bsp_matmul_problem *problem, tile_kind kind, double *tiles) {
    int rows = kind.height / problem->block, halves = rows == 1 ? 2 : 1;
    tally sum = {0};
    const bsp_cover cover = {
        problem,         rows, BSP_TALL_WIDTH / problem->block / halves, kind.reorders,
        count_selection, &sum};
    int64_t strips = bsp_cover_strips(&cover), all = problem->c.batch * strips;
    int64_t seen = bsp_min(all, kind.reorders ? MOST_REORDERED_STRIPS : MOST_STRIPS);
    for (int64_t i = 0; i < seen; i++) {
        // Even steps could meet the same strip of every batch.
        int64_t index = all > seen ? (int64_t)(fmod((double)i * GOLDEN_RATIO, 1) * (double)all) : i;
        BSP_TRY(bsp_cover_strip(&cover, index / strips, index % strips));
    }
    double blocks = (double)problem->c.layout->info.block_count;
    *tiles = sum.blocks ? (double)sum.tiles * blocks / (double)(sum.blocks * halves) : INFINITY;
    return BLKSP_OK;
}

static double time_of(const bsp_matmul_problem *problem, tile_kind kind, double rounds) {
    double depth = (double)problem->depth * (double)bsp_summed_batches(problem);
    // Lower tiles are bound by the cache, and so run faster in a last round that leaves units idle.
    // Those of one block row are made smaller, or split, until none is idle.
    if (kind.height == BSP_TALL_HEIGHT)
        rounds = ceil(rounds) - (ceil(rounds) - rounds >= 0.5 ? 0.35 : 0);
    else if (kind.height > problem->block || rounds > 1)
        rounds = fmax(1, (rounds + ceil(rounds)) / 2);
    return rounds * kind.weight * (depth + kind.writing);
}

blksp_status bsp_best_tall_tile(const bsp_matmul_problem *problem, int units, bool may_reorder,
                                const char **parameters) {
    const tile_kind kinds[] = {
        {NULL, problem->block, false, 1.02, 40},
        {"height=64", BSP_TALL_HEIGHT / 2, false, 1, 300},
        {"height=128", BSP_TALL_HEIGHT, false, 1.25, 160},
        {"height=128,reorder=1", BSP_TALL_HEIGHT, true, 1.35, 160},
    };
    *parameters = NULL;
    if (!bsp_may_be_tall(problem) || problem->c.bytes == 0)
        return BLKSP_OK;
    double least = INFINITY;
    double area = (double)problem->c.layout->info.block_count * problem->block * problem->block;
    for (size_t i = 0; i < BSP_COUNT(kinds) && (may_reorder || !kinds[i].reorders); i++) {
        // A kind that would lose even with full tiles is not counted.
        double tiles = area / (kinds[i].height * BSP_TALL_WIDTH);
        if (i > 0 && (kinds[i].height <= problem->block ||
                      time_of(problem, kinds[i], tiles / units) >= least))
            continue;
        BSP_TRY(count_tiles(problem, kinds[i], &tiles));
        double time = time_of(problem, kinds[i], tiles / units);
        *parameters = time < least ? kinds[i].parameters : *parameters;
        least = fmin(least, time);
    }
    return BLKSP_OK;
}
