// Dense f32 and f64 products that the backend's BLAS may take over, with the tile's `clblast`.
#ifndef BSP_MATMUL_CLBLAST_H
#define BSP_MATMUL_CLBLAST_H

#include "ops/matmul/plan.h"

// Describes the first product of the batch as X·Y, without memory or factors. Declines, with the
// reason, what CLBlast cannot do.
blksp_status bsp_gemm_describe(const bsp_traits *traits, const bsp_matmul_problem *problem,
                               bsp_gemm *out);

// Runs the batch. `shape` has the origins, and `memory` is that of X, Y and C. Where this sets
// `has_run` to false, C is untouched and the plan's own kernel must do the work.
blksp_status bsp_gemm_launch(const blksp_context *context, bsp_gemm gemm, int64_t batch,
                             const matmul_arguments *shape, const bsp_memory memory[3],
                             bool *has_run);

// As a family's `emit`. The kernel's launch stays, for the runs that CLBlast leaves to it.
blksp_status bsp_gemm_emit(bsp_planner *planner, const bsp_query *query, const bsp_choice *choice,
                           const bsp_command *product);

#endif
