// With `multicast`, two work-groups take tiles that lie one above the other, and share their loads
// of Y. Both inputs are dense, so all tiles have the same steps.
#ifndef BSP_MATMUL_PAIRS_H
#define BSP_MATMUL_PAIRS_H

#include "ops/matmul/steps.h"

// Puts a partner after each of one batch's tiles, which come row by row from `first_word`. A tile
// that finds none gets a copy of itself that stores nothing.
blksp_status bsp_pair_tiles(const bsp_matmul_problem *problem, const bsp_tile *tile,
                            size_t first_word, bsp_words *tiles);

// Whether pairs of this tile would be faster on an H100 with that many units.
bool bsp_pairs_pay(const bsp_matmul_problem *problem, const bsp_tile *tile, int units);

#endif
