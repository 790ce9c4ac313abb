// The parameters that a product's schedule depends on. Every family's own tile begins with them.
#ifndef BSP_MATMUL_TILE_H
#define BSP_MATMUL_TILE_H

#include "ops/matmul/problem.h"
#include "plan/parameters.h"

// Those that a family does not declare stay 0.
typedef struct bsp_tile {
    int height, width, depth;
    int panel;       // Columns of C that are finished before the next are begun.
    int split;       // 1: allows split-K, and other uses of scratch memory.
    int band_rows;   // Block rows of `height` that share each load of Y. Users call it `group`.
    int reorder;     // 1: the block rows of a band or a tall tile need not be neighbours.
    int multicast;   // 1: two work-groups share each load of Y.
    int persistent;  // 1: resident work-groups loop over tiles. 0: a work-group for each tile.
    bool has_shares; // The kernel looks up its tiles in the schedule's list of shares.
    bool exchanges;  // The tile is for bsp_matmul_exchanged() of the problem.
} bsp_tile;

// Limits on a tile's sides.
typedef struct bsp_sides {
    int height, width, depth;
} bsp_sides;

// The rows for a list of parameters, of a family whose tile begins with a bsp_tile.
#define BSP_TILE_PARAMETER(name) \
    { #name, offsetof(bsp_tile, name) }
#define BSP_SIDE_PARAMETERS \
    BSP_TILE_PARAMETER(height), BSP_TILE_PARAMETER(width), BSP_TILE_PARAMETER(depth)
#define BSP_SCHEDULE_PARAMETERS BSP_TILE_PARAMETER(panel), BSP_TILE_PARAMETER(split)

// Cuts `most` down to what the blocks of the sparse operands allow.
bsp_sides bsp_tile_limit_sides(const bsp_matmul_problem *problem, bsp_sides most);

// Checks the three sides against a family's limits, and that a step stays within one block of each
// sparse operand.
blksp_status bsp_tile_check_sides(const bsp_matmul_problem *problem, const bsp_tile *tile,
                                  bsp_sides least, bsp_sides most);

// Halves `most` while that still covers `extent`, but not below `least`.
int bsp_fit_side(int least, int most, int64_t extent);

// Defaults the three sides to `most`, less what the problem forbids or could not fill, and smaller
// still, down to `modest`, while there would be fewer tiles than `workers`.
void bsp_tile_default_sides(const bsp_matmul_problem *problem, bsp_sides least, bsp_sides modest,
                            bsp_sides most, int workers, bsp_tile *tile);

// Defaults and checks `panel` and `split`.
blksp_status bsp_tile_complete_schedule(const bsp_traits *traits, const bsp_matmul_problem *problem,
                                        bsp_tile *tile);

// The columns of one segment.
int bsp_tile_segment(const bsp_matmul_problem *problem, const bsp_tile *tile);

// The block rows of a sparse C that a tall tile covers. 1 for any other tile.
int bsp_tile_c_rows(const bsp_matmul_problem *problem, const bsp_tile *tile);

// The rows of X that lie together, of those in a tile's `height`.
static inline int bsp_x_piece(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    return tile->height / (tile->reorder > 0 ? bsp_tile_c_rows(problem, tile) : 1);
}

// The blocks of a sparse X that lie along the depth of a step. At least 1.
static inline int bsp_tile_blocks_deep(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    return problem->x.sparse && tile->depth > problem->block ? tile->depth / problem->block : 1;
}

// Of each tile in the schedule.
size_t bsp_tile_words(const bsp_matmul_problem *problem, const bsp_tile *tile);

static inline int bsp_tile_band_rows(const bsp_tile *tile) {
    return tile->band_rows > 1 ? tile->band_rows : 1;
}

// The work-groups that run side by side and share loads.
static inline int bsp_tile_cluster(const bsp_tile *tile) {
    return tile->multicast > 0 ? 2 : 1;
}

#endif
