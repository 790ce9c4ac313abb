// An aligned copy of Y in scratch memory, with its lines side by side, which each run makes first.
#ifndef BSP_MATMUL_PACK_H
#define BSP_MATMUL_PACK_H

#include "ops/matmul/plan.h"

enum {
    BSP_LEAST_REUSE = 8 // Of each element of Y, for a transposed copy to pay.
};

// Whether the copy would be within the limit on scratch memory.
bool bsp_may_pack(const bsp_matmul_problem *problem);

// For a narrow Y: whether the copy would be a small part of X's bytes.
bool bsp_pack_is_small(const bsp_matmul_problem *problem);

// The problem with the copy as its Y.
bsp_matmul_problem bsp_packed(const bsp_matmul_problem *problem);

bsp_kernel_spec bsp_matmul_pack_spec(blksp_dtype dtype);

// Adds the command that makes the copy, which the plan's later kernels then take as Y.
blksp_status bsp_plan_pack(bsp_planner *planner, const bsp_matmul_problem *problem);

#endif
