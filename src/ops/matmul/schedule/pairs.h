// With `multicast`, two work-groups take tiles that lie one above the other, and share their loads
// of Y. Both inputs are dense, so all tiles have the same steps.
#ifndef BSP_MATMUL_PAIRS_H
#define BSP_MATMUL_PAIRS_H

#include "ops/matmul/schedule/steps.h"

// Puts a partner after each of one batch's tiles, which come row by row from `first_word`. A tile
// that finds none gets a copy of itself that stores nothing.
blksp_status bsp_pair_tiles(const bsp_matmul_problem *problem, const bsp_tile *tile,
                            size_t first_word, bsp_words *tiles);

// The share of C in lines of tiles that differ from their partners.
double bsp_unpaired_share(const bsp_matmul_problem *problem, int height);

#endif
