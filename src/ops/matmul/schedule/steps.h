// Lists of the products that exist. Many tiles may share one list.
#ifndef BSP_MATMUL_STEPS_H
#define BSP_MATMUL_STEPS_H

#include "base/host.h"
#include "ops/matmul/schedule/overlap.h"
#include "ops/matmul/tile.h"
#include "plan/words.h"

enum {
    BSP_MOST_PLACES = 32
};

typedef struct bsp_step_list {
    int32_t first, count;
    double products; // For each column of C.
} bsp_step_list;

typedef struct bsp_step_writer {
    const bsp_matmul_problem *problem;
    const bsp_tile *tile;
    bsp_words *words;
} bsp_step_writer;

// For inputs that lack no block. `products` is for one row.
bsp_step_list bsp_steps_for_all(const bsp_step_writer *writer);

// The first row of each member of a band, which has a tile's `height` of them.
typedef struct bsp_band_rows {
    int count;
    int32_t rows[BSP_MOST_BAND_ROWS];
} bsp_band_rows;

// For the tiles of those rows, when X alone is sparse.
bsp_step_list bsp_steps_for_rows(const bsp_step_writer *writer, int64_t batch,
                                 const bsp_band_rows *band);

// The summed batches in which X has blocks in one row. A shared weight's gradient may have many
// others, which would cost time for each block of C.
typedef struct bsp_row_batches {
    int64_t count;
    int32_t *summed; // With room for all.
} bsp_row_batches;

void bsp_find_row_batches(const bsp_matmul_problem *problem, int64_t batch, int64_t row,
                          bsp_row_batches *out);

// For the tiles within one block column, when Y is sparse too. A band then has one block row.
bsp_step_list bsp_steps_for_block(const bsp_step_writer *writer, int64_t batch, int64_t row,
                                  const bsp_row_batches *batches, int64_t block_column);

// Appends a tile of `size` words without columns, and gives them, or NULL after a failure.
int32_t *bsp_add_tile(bsp_words *tiles, size_t size, int64_t batch, int32_t row,
                      bsp_step_list steps);

// How many of the `size` places from `start` lie below `extent`.
static inline int64_t bsp_within(int64_t start, int64_t size, int64_t extent) {
    return start >= extent ? 0 : start + size > extent ? extent - start : size;
}

// The steps that cover the block at `position` along the depth.
static inline int64_t bsp_steps_in_block(const bsp_matmul_problem *problem, const bsp_tile *tile,
                                         int64_t position) {
    int64_t length = bsp_within(position * problem->block, problem->block, problem->depth);
    return (length + tile->depth - 1) >> bsp_log2(tile->depth);
}

#endif
