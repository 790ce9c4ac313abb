// Checked tensors in the terms of kernels/elementwise/arguments.h.
#ifndef BSP_ELEMENTWISE_VIEW_H
#define BSP_ELEMENTWISE_VIEW_H

#include "ops/common/movement.h"

#include "kernels/elementwise/arguments.h"

// bsp_operand_from_tensor() and bsp_require_floats().
blksp_status bsp_read_floats(const blksp_context *context, const blksp_tensor *tensor,
                             const char *name, unsigned flags, bsp_matrix *out);

// Whether every row can be cut into aligned units of BSP_WIDEST_UNIT bytes.
bool bsp_has_wide_units(const bsp_matrix *matrix);

matrix_extents bsp_extents_of(const bsp_matrix *matrix);

// `rows` is set to the table that the view needs, if it needs one.
blksp_status bsp_view_of(blksp_context *context, const bsp_matrix *matrix, tensor_view *view,
                         bsp_memory *rows);

#endif
