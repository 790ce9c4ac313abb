// What the two kernels of the sm_90 family share.
#ifndef BSP_ATTENTION_SM90_TILE_H
#define BSP_ATTENTION_SM90_TILE_H

#include "ops/attention/families/families.h"

enum {
    WGMMA_M = 64,
    WARPGROUP = 128,
    LEAST_SIDE = 16, // Of a tile, and of a granule.
    CHUNK = 64,      // Features in a row of shared memory.
    ROW_BYTES = 128,
    MOST_STAGES = 12,
    MAILBOX_BYTES = 512,
    GROUP_OVERHEAD = 1024, // Shared memory that the driver reserves for each group.
    LANE_REGISTERS = 512,  // What the warpgroups of a multiprocessor share, for each lane.
    MOST_REGISTERS = 240,
    LOOP_REGISTERS = 32, // What a consumer needs besides its sums and scores.
};

typedef struct sm90_tile {
    bsp_attention_tile base;
    int stages;     // Tensors of steps in shared memory at once. A step has two.
    int occupancy;  // Work-groups on a multiprocessor.
    int persistent; // 1: resident work-groups take items from a counter. 0: one for each item.
    int turns;      // 1: two warpgroups take turns at the matrix unit.
    int fused;      // 1: PASS_GRAD_KV also adds up the gradient of q in scratch.
} sm90_tile;
BSP_ASSERT_TILE_FITS(sm90_tile);

// The options that both kernels have, once the tile and `spec->pool_bytes` are set.
void bsp_sm90_define_pass(const bsp_attention_problem *problem, int pass, const sm90_tile *tile,
                          bsp_kernel_spec *spec);

// sums.c

blksp_status bsp_sm90_reserve_sums(bsp_planner *planner, attention_arguments *shape);
blksp_status bsp_sm90_plan_rounding(bsp_planner *planner, const attention_arguments *shape);

// gather.c

bool bsp_sm90_gathers_by_default(const bsp_query *query);
blksp_status bsp_sm90_complete_gathering(const bsp_query *query, bsp_choice *choice);

#endif
