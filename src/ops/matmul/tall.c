// The weights are fitted to `blksp-bench sweep 'operands-*-c-*' 'pattern-*-c-*'` on an H100.
#include "ops/matmul/tall.h"

#include "host.h"
#include "ops/matmul/overlap.h"

#include <math.h>

#define GOLDEN_RATIO 1.618033988749895

enum {
    MOST_BANDS = 256 // That are looked at, to keep planning quick.
};

// A tile's time is proportional to `weight` times its depth plus `writing`.
typedef struct tile_kind {
    int height;
    double weight, writing;
} tile_kind;

// Counted at the tall width. A tile of one block row also comes at half of that, and so costs half.
static double count_tiles(const bsp_matmul_problem *problem, int height) {
    int rows = height / problem->block, halves = rows == 1 ? 2 : 1;
    int segments = BSP_TALL_WIDTH / problem->block / halves;
    int64_t bands = bsp_ceil_div(problem->rows, height), all = problem->c.batch * bands;
    int64_t seen = bsp_min(all, MOST_BANDS), tiles = 0;
    for (int64_t i = 0; i < seen; i++) {
        // Even steps could meet the same band of every batch.
        int64_t index = all > seen ? (int64_t)(fmod((double)i * GOLDEN_RATIO, 1) * (double)all) : i;
        int64_t columns = 0;
        bsp_union walk = bsp_union_start(&problem->c, index / bands, index % bands * rows, rows);
        int32_t blocks[BSP_LARGEST_GROUP];
        while (rows > 1 && bsp_union_next(&walk, blocks) >= 0)
            columns++;
        tiles += bsp_ceil_div(rows > 1 ? columns : walk.lines[0].count, segments);
    }
    return (double)tiles * (double)all / (double)(seen * halves);
}

static double time_of(const bsp_matmul_problem *problem, tile_kind kind, int units) {
    double rounds = count_tiles(problem, kind.height) / units;
    double depth = (double)problem->depth * (double)bsp_summed_batches(problem);
    // Lower tiles are bound by the cache, and so run faster in a last round that leaves units idle.
    // Those of one block row are made smaller, or split, until none is idle.
    if (kind.height == BSP_TALL_HEIGHT)
        rounds = ceil(rounds);
    else if (kind.height > problem->block || rounds > 1)
        rounds = fmax(1, (rounds + ceil(rounds)) / 2);
    return rounds * kind.weight * (depth + kind.writing);
}

int bsp_best_tall_height(const bsp_matmul_problem *problem, int units) {
    static const tile_kind kinds[] = {{BSP_TALL_HEIGHT, 1.25, 160}, {BSP_TALL_HEIGHT / 2, 1, 300}};
    if (!bsp_may_be_tall(problem) || problem->c.bytes == 0)
        return 0;
    double least = time_of(problem, (tile_kind){problem->block, 1.02, 40}, units);
    int best = 0;
    for (size_t i = 0; i < BSP_COUNT(kinds) && kinds[i].height > problem->block; i++) {
        double time = time_of(problem, kinds[i], units);
        best = time < least ? kinds[i].height : best;
        least = fmin(least, time);
    }
    return best;
}
