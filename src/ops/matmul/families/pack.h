// An aligned copy of a narrow Y in scratch memory, which each run makes first.
#ifndef BSP_MATMUL_PACK_H
#define BSP_MATMUL_PACK_H

#include "ops/matmul/plan.h"

// Whether the copy would be a small part of X's bytes.
bool bsp_pack_is_small(const bsp_matmul_problem *problem);

// The problem with the copy as its Y.
bsp_matmul_problem bsp_packed(const bsp_matmul_problem *problem);

bsp_kernel_spec bsp_matmul_pack_spec(blksp_dtype dtype);

// Adds the command that makes the copy, which the plan's later kernels then take as Y.
blksp_status bsp_plan_pack(bsp_planner *planner, const bsp_matmul_problem *problem);

// Its first half: sets the scratch aside, and has the product read Y there.
blksp_status bsp_reserve_packed(bsp_planner *planner, const bsp_matmul_problem *problem);

#endif
