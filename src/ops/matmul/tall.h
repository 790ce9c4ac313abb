// Tall tiles cover several block rows of a sparse C. Their segments are the block columns that any
// of those rows has, so the rows share each load of Y. All of a tile is computed, and only the
// blocks that C has are stored.
#ifndef BSP_MATMUL_TALL_H
#define BSP_MATMUL_TALL_H

#include "ops/matmul/problem.h"

enum {
    BSP_TALL_HEIGHT = 128,
    BSP_TALL_WIDTH = 256
};

static inline bool bsp_may_be_tall(const bsp_matmul_problem *problem) {
    return problem->c.sparse && !problem->x.sparse && problem->block < BSP_TALL_HEIGHT;
}

// The height that would finish first on an H100 with that many units, or 0 if that is one block.
int bsp_best_tall_height(const bsp_matmul_problem *problem, int units);

#endif
