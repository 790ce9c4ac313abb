// What the operations along rows share: checks, and launching the kernels of kernels/rows.
#ifndef BSP_ROWS_JOB_H
#define BSP_ROWS_JOB_H

#include "ops/rows/schedule.h"

typedef enum bsp_row_kernel {
    BSP_ROW_SOFTMAX,
    BSP_ROW_SOFTMAX_BACKWARD,
    BSP_ROW_SUM,
    BSP_ROW_MAX,
    BSP_ROW_MAX_BACKWARD,
    BSP_ROW_ADD,
    BSP_ROW_NORM,
    BSP_ROW_NORM_BACKWARD,
    BSP_ROW_KERNELS
} bsp_row_kernel;

// How the parts of a split row work: see kernels/rows/meeting.h.
typedef enum bsp_row_parts {
    BSP_PARTS_APART,
    BSP_PARTS_MEET,
    BSP_LARGE_PARTS_MEET // Twice the size, which hides their waiting better. Only for a softmax.
} bsp_row_parts;

bool bsp_row_parts_can_meet(const bsp_traits *traits, bsp_row_kernel kernel);

// With `ragged_units`, the edge of the matrix may lie within a unit.
bsp_kernel_spec bsp_row_spec(const bsp_traits *traits, bsp_row_kernel kernel, blksp_dtype dtype,
                             int unit_bytes, bool ragged_units, bsp_row_parts form);
bsp_kernel_spec bsp_norm_columns_spec(blksp_dtype dtype, int unit_bytes);
bsp_kernel_spec bsp_norm_reduce_spec(blksp_dtype dtype);

// One checked call. An operand that it lacks is NULL, or zeroed.
typedef struct bsp_row_job {
    bsp_row_kernel kernel;
    const bsp_matrix *first, *second, *output;
    const bsp_matrix *weight, *bias; // One row each.
    bsp_memory values, ranks;
    row_values_view values_view;
    double scalars[2];
    bool zero_masked_rows;
} bsp_row_job;

// Does nothing if the matrices have no elements.
blksp_status bsp_row_job_run(blksp_context *context, const bsp_row_job *job);

// The widest unit that suits every operand of the job.
int bsp_row_unit_bytes(const bsp_row_job *job);

// Both are zeroed for NULL.
dense_view bsp_row_view(const bsp_matrix *matrix, int unit_bytes);
column_values_view bsp_column_values_view(const bsp_matrix *vector);

// Checks the first matrix of a call, which the others must match.
blksp_status bsp_check_rows(const blksp_context *context, const blksp_tensor *tensor,
                            const char *name, unsigned flags, bsp_matrix *out);

// Checks a matrix that must have the dtype, and the layout or dense shape, of `model`.
blksp_status bsp_check_matching_rows(const blksp_context *context, const blksp_tensor *tensor,
                                     const char *name, unsigned flags, const bsp_matrix *model,
                                     bsp_matrix *out);

// The kernels count the rows of a dense tensor in 32 bits.
blksp_status bsp_require_countable_rows(const bsp_matrix *matrix);

#endif
