// The tile of the kernel for sm_90, and the choice of its shape.
#ifndef BSP_MATMUL_SM90_TILE_H
#define BSP_MATMUL_SM90_TILE_H

#include "ops/matmul/families/families.h"

enum {
    BSP_WGMMA_M = 64
};

typedef struct bsp_sm90_tile {
    bsp_tile tile;
    int stages;           // Steps in shared memory at once.
    int down, across;     // The warpgroups along each side.
    int occupancy;        // Work-groups on a multiprocessor.
    int epilogue_buffers; // Pieces of C that a warpgroup may have on their way to memory.
} bsp_sm90_tile;
BSP_ASSERT_TILE_FITS(bsp_sm90_tile);

// A product of dense inputs into a sparse C, which is bound by writing that.
static inline bool bsp_is_short_sddmm(const bsp_matmul_problem *problem) {
    return problem->c.sparse && !problem->x.sparse && problem->block <= 64 && problem->depth <= 128;
}

static inline bool bsp_may_band(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    return problem->x.sparse && !problem->y.sparse && !problem->c.sparse &&
           tile->height == problem->block;
}

// Those of a tile of one block row.
void bsp_sm90_default_sides(const bsp_query *query, bsp_tile *tile);

// As in bsp_family.
int bsp_sm90_candidates(const bsp_query *query, const void *given,
                        bsp_any_tile out[BSP_MOST_CANDIDATES]);
blksp_status bsp_sm90_tile_cost(const bsp_query *query, const void *tile, double limit,
                                double *out);

#endif
