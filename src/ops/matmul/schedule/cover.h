// Covers the blocks of a sparse C with few tall tiles, by choosing the rows and the columns of
// each freely. On a random pattern, such tiles are about half again as full as those of
// neighbouring rows.
#ifndef BSP_MATMUL_COVER_H
#define BSP_MATMUL_COVER_H

#include "ops/matmul/schedule/overlap.h"

enum {
    BSP_MOST_TALL_COLUMNS = 16
};

// The block rows and block columns of a tall tile.
typedef struct bsp_tall_tile {
    int row_count, column_count;
    int32_t rows[BSP_MOST_BAND_ROWS], columns[BSP_MOST_TALL_COLUMNS];
    int32_t blocks[BSP_MOST_TALL_COLUMNS][BSP_MOST_BAND_ROWS]; // -1 where the tile has none.
} bsp_tall_tile;

// A strip is a run of block rows whose tiles stay within it.
typedef struct bsp_cover {
    const bsp_matmul_problem *problem;
    int rows, columns; // The most of a tile, in blocks.
    bool reorders;     // If not, a strip is as high as one tile.
    void (*take)(void *user, const bsp_tall_tile *tile);
    void *user;
} bsp_cover;

// Of each batch.
int64_t bsp_cover_strips(const bsp_cover *cover);

// Hands over tiles that hold each block of the strip once.
blksp_status bsp_cover_strip(const bsp_cover *cover, int64_t batch, int64_t strip);

#endif
