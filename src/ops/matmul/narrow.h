// Products whose Y has so few columns that reading X takes all their time. The matrix and portable
// tiers have kernels for them, in which a group's threads share out the steps of a tile.
#ifndef BSP_MATMUL_NARROW_H
#define BSP_MATMUL_NARROW_H

#include "ops/matmul/tier.h"

// Without a sparse input, X is the narrow one, and so the two must first change places.
static inline bool bsp_narrow_exchanges(const bsp_matmul_problem *problem) {
    return !problem->x.sparse && problem->rows < problem->columns;
}

bool bsp_narrow_pays(const bsp_matmul_problem *problem);

// As a tier's `configure`.
blksp_status bsp_narrow_configure(const bsp_traits *traits, const bsp_matmul_problem *problem,
                                  bsp_matmul_choice *choice);

#endif
