// Grouped products, which run on matmul's kernels from a schedule that the device writes.
//
// The call's A is always X, and its transposes are not used: pass bsp_transposed() views instead.
// With grouped rows B has a matrix for each group, and with a grouped depth C has.
#ifndef BSP_MATMUL_GROUPED_H
#define BSP_MATMUL_GROUPED_H

#include "ops/matmul/plan.h"

bsp_matrix bsp_transposed(bsp_matrix dense);

// Fails unless a tensor with that many groups or experts is within the limit.
blksp_status bsp_check_group_count(const char *name, int64_t count);

void bsp_grouped_describe(const bsp_matmul_call *call, bsp_matmul_problem *out);
blksp_status bsp_grouped_emit(bsp_planner *planner);
bsp_kernel_spec bsp_grouped_schedule_spec(void);

#endif
