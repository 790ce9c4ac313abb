// Puts block rows of a sparse X that have many columns in common into one group, which then loads
// fewer steps of Y.
#ifndef BSP_MATMUL_GROUPING_H
#define BSP_MATMUL_GROUPING_H

#include "ops/matmul/problem.h"

// Reorders `rows`, which comes as 0 to `count` - 1, so that each run of `group` is a group. `deep`
// neighbouring block columns count as one.
blksp_status bsp_group_rows(const bsp_matmul_problem *problem, int64_t batch, int group, int deep,
                            int32_t *rows, int64_t count);

#endif
