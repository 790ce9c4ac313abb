// The sum of each column over all rows and batches, in a fixed order.
#ifndef BSP_LINEAR_COLUMN_SUMS_H
#define BSP_LINEAR_COLUMN_SUMS_H

#include "ops/elementwise/view.h"

// `sums` is one dense row, of f64 if and only if x is. Adds beta times what it holds, which is not
// read if beta is 0. Only the last launch writes it.
blksp_status bsp_column_sums(blksp_context *context, const bsp_matrix *x, double beta,
                             const bsp_matrix *sums);

bsp_kernel_spec bsp_column_sums_spec(blksp_dtype dtype, int unit_bytes);

#endif
