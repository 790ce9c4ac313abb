// Tall tiles cover several block rows of a sparse C, which share each load of Y. All of a tile is
// computed, and only blocks that C has are stored.
#ifndef BSP_MATMUL_TALL_H
#define BSP_MATMUL_TALL_H

#include "ops/matmul/schedule/steps.h"

enum {
    BSP_TALL_HEIGHT = 128,
    BSP_TALL_WIDTH = 256
};

static inline bool bsp_may_be_tall(const bsp_matmul_problem *problem) {
    return problem->c.sparse && !problem->x.sparse && problem->block < BSP_TALL_HEIGHT;
}

// Appends the tiles of one batch, which all have these steps, and adds their useful products.
blksp_status bsp_list_tall_tiles(const bsp_matmul_problem *problem, const bsp_tile *tile,
                                 int64_t batch, bsp_step_list steps, bsp_words *tiles,
                                 double *products);

// If the last round would leave half of the workers idle, its tiles are cut into an upper and a
// lower half.
void bsp_halve_last_round(const bsp_matmul_problem *problem, const bsp_tile *tile, int workers,
                          bsp_words *tiles);

#endif
