// An aligned copy of a narrow Y in scratch memory, which each run makes first.
#ifndef BSP_MATMUL_PACK_H
#define BSP_MATMUL_PACK_H

#include "jit/program.h"
#include "ops/matmul/problem.h"

// Whether the copy would be a small part of X's bytes.
bool bsp_pack_is_small(const bsp_matmul_problem *problem);

// The problem with the copy as its Y.
bsp_matmul_problem bsp_packed(const bsp_matmul_problem *problem);

bsp_kernel_spec bsp_matmul_pack_spec(blksp_dtype dtype);

typedef struct bsp_pack {
    const bsp_kernel *kernel; // NULL in a plan that makes no copy.
    matmul_operand copy;
    int32_t batches;
} bsp_pack;

// Puts the copy after the `scratch_bytes` so far, and adds its own.
blksp_status bsp_pack_prepare(blksp_context *context, const bsp_matmul_problem *problem,
                              size_t *scratch_bytes, bsp_pack *out);

// Also makes the copy the Y of `shape`.
blksp_status bsp_pack_launch(blksp_context *context, const bsp_pack *pack, bsp_memory y,
                             bsp_memory scratch, matmul_arguments *shape);

#endif
