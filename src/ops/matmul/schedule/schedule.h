// Which work-group computes what, and in which order.
#ifndef BSP_MATMUL_SCHEDULE_H
#define BSP_MATMUL_SCHEDULE_H

#include "ops/matmul/tile.h"
#include "plan/words.h"

typedef struct bsp_schedule {
    bsp_words words; // Steps, tiles, reductions, shares: see kernels/matmul/arguments.h.
    int32_t tiles_at, reductions_at, tile_lists_at;
    int64_t reduction_count, partial_count;
    int64_t groups; // To launch.
    double flops;
} bsp_schedule;

// Refuses a product whose steps and tiles would not fit in one table.
blksp_status bsp_schedule_check_size(const bsp_matmul_problem *problem, const bsp_tile *tile,
                                     uint64_t max_buffer_bytes);

// `workers` groups run at once. The caller frees `words.data`, also after a failure.
blksp_status bsp_schedule_build(const bsp_matmul_problem *problem, const bsp_tile *tile,
                                int workers, bsp_schedule *out);

// Appends steps to `steps` and tiles to `tiles`: batch by batch, panel by panel, longest row first.
blksp_status bsp_list_tiles(const bsp_matmul_problem *problem, const bsp_tile *tile,
                            bsp_words *steps, bsp_words *tiles, double *flops);

#endif
