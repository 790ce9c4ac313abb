// Products with one compressed operand whose blocks have any shape, by kernels/matmul/bsr.
#ifndef BSP_MATMUL_BSR_H
#define BSP_MATMUL_BSR_H

#include "ops/matmul/families/families.h"

#include "kernels/matmul/bsr/arguments.h"

extern const bsp_family bsp_matmul_bsr;

typedef struct bsp_bsr_tile {
    bsp_tile tile;            // Its height is the block's, and no parameter.
    int bsr;                  // 1: this family does the work.
    int down, across, slices; // The threads of a team along the rows, the columns and k.
    int teams;                // In a work-group.
    int stages;               // Steps that a thread loads before it uses any.
    int occupancy;            // Work-groups on a compute unit.
    int pack;                 // 1: Y is first copied to scratch memory, with its columns together.
} bsp_bsr_tile;
BSP_ASSERT_TILE_FITS(bsp_bsr_tile);

// The sides of a compressed operand's blocks, along its lines and along its depth.
static inline int bsp_block_lines(const bsp_operand *operand) {
    return operand->flipped ? operand->layout->info.block_width
                            : operand->layout->info.block_height;
}

static inline int bsp_block_depth(const bsp_operand *operand) {
    return operand->flipped ? operand->layout->info.block_height
                            : operand->layout->info.block_width;
}

// bsp_choose(), which also knows that this family alone takes blocks that are not standard.
blksp_status bsp_choose_for_blocks(const bsp_traits *traits, const bsp_request *request,
                                   bsp_choice *out);

// Builds and uploads the schedule, and adds the commands. The plan's state has the shape.
blksp_status bsp_bsr_emit(bsp_planner *planner, const bsp_matmul_problem *problem,
                          const bsp_choice *choice, const bsp_kernel *kernel);

bsp_kernel_spec bsp_bsr_reduction_spec(blksp_dtype c_dtype);

#endif
