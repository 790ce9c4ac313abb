#include "ops/matmul/tile.h"

#include "base/error.h"
#include "base/host.h"

enum {
    WIDEST_PANEL = 1 << 30,
    NARROWEST_PANEL = 512,
    MOST_SEGMENTS = 8, // So that a warp can hold a tile's words, one in each lane.
};

// Below this share of busy workers, idle units cost more than the loads that smaller tiles repeat.
#define LEAST_BUSY_SHARE 0.7

bsp_sides bsp_tile_limit_sides(const bsp_matmul_problem *problem, bsp_sides most) {
    if (problem->x.sparse || problem->c.sparse)
        most.height = (int)bsp_min(most.height, problem->block);
    if (problem->c.sparse)
        most.width = (int)bsp_min(most.width, (int64_t)problem->block * MOST_SEGMENTS);
    if (problem->y.sparse)
        most.width = (int)bsp_min(most.width, problem->block);
    if (problem->x.sparse)
        most.depth = (int)bsp_min(most.depth, problem->block);
    return most;
}

blksp_status bsp_tile_check_sides(const bsp_matmul_problem *problem, const bsp_tile *tile,
                                  bsp_sides least, bsp_sides most) {
    most = bsp_tile_limit_sides(problem, most);
    BSP_TRY(bsp_tile_require("height", tile->height, least.height, most.height));
    BSP_TRY(bsp_tile_require("width", tile->width, least.width << problem->is_gated, most.width));
    return bsp_tile_require("depth", tile->depth, least.depth, most.depth);
}

int bsp_fit_side(int least, int most, int64_t extent) {
    while (most > least && most / 2 >= extent)
        most /= 2;
    return most;
}

void bsp_tile_default_sides(const bsp_matmul_problem *problem, bsp_sides least, bsp_sides modest,
                            bsp_sides most, int workers, bsp_tile *tile) {
    most = bsp_tile_limit_sides(problem, most);
    int gated = problem->is_gated;
    modest.width <<= gated;
    int64_t groups =
        problem->grouping == GROUPED_ROWS ? bsp_min(problem->groups, problem->rows) : 0;
    // Groups differ, and one that needs a second tile loads its Y again.
    int height = bsp_fit_side(least.height, most.height,
                              groups > 1 ? 2 * problem->rows / groups : problem->rows);
    int width = bsp_fit_side(least.width << gated, most.width, problem->columns << gated);
    // Each group leaves about half a tile unused.
    double outputs =
        (bsp_stored_outputs(problem) + (double)(groups * height * problem->columns) / 2) *
        (1 + gated);
    while (outputs < LEAST_BUSY_SHARE * workers * height * width) {
        if (width > modest.width && (width >= height || height <= modest.height))
            width /= 2;
        else if (height > modest.height)
            height /= 2;
        else
            break;
    }
    bsp_default(&tile->height, height);
    bsp_default(&tile->width, width);
    bsp_default(&tile->depth, bsp_fit_side(least.depth, most.depth, problem->depth));
}

blksp_status bsp_tile_complete_schedule(const bsp_traits *traits, const bsp_matmul_problem *problem,
                                        bsp_tile *tile) {
    // A panel of Y should stay in the cache while X and C stream through it. X is read once for
    // each panel, so panels are narrower where it can stay there too.
    bool x_stays = !problem->y.sparse && !problem->c.sparse &&
                   problem->x.bytes <= traits->info.cache_bytes / 2;
    double room = (double)traits->info.cache_bytes / (x_stays ? 6 : 3);
    double column_bytes = bsp_stored_share(&problem->y) * (double)problem->depth *
                          (double)blksp_dtype_size(problem->y.dtype);
    int panel = x_stays ? NARROWEST_PANEL : 2 * NARROWEST_PANEL;
    while (panel < problem->columns && panel < WIDEST_PANEL && 2 * panel * column_bytes <= room)
        panel *= 2;
    bsp_default(&tile->panel, panel);
    bsp_default(&tile->split, 1);
    BSP_TRY(bsp_tile_require("panel", tile->panel, 1, INT32_MAX));
    return bsp_tile_require_range("split", tile->split, 0, 1);
}

int bsp_tile_segment(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    return problem->c.sparse ? (int)bsp_min(tile->width, problem->block)
                             : tile->width >> problem->is_gated;
}

int bsp_tile_c_rows(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    return problem->c.sparse && tile->height > problem->block ? tile->height / problem->block : 1;
}

size_t bsp_tile_words(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    size_t segments = (size_t)(tile->width / bsp_tile_segment(problem, tile));
    return WORDS_OF_TILE(segments, (size_t)bsp_tile_c_rows(problem, tile),
                         (size_t)bsp_tile_band_rows(tile));
}
