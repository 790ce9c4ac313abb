// Moving the elements of tensors whose blocks are not standard.
#ifndef BSP_OPS_ANY_BLOCK_H
#define BSP_OPS_ANY_BLOCK_H

#include "layout/layout.h"
#include "ops/common/movement.h"

#include "kernels/common/any_block_arguments.h"

bsp_kernel_spec bsp_copy_any_spec(int element_bytes);

any_view bsp_any_view(const bsp_matrix *matrix);

// bsp_layout_table() for the matrix's layout, or NULL if it is dense.
blksp_status bsp_table_if_compressed(blksp_context *context, const bsp_matrix *matrix,
                                     bsp_layout_table_kind kind, bsp_memory *out);

// Enqueues kernels/convert/copy_any.cl. `fill` has an element's bits.
blksp_status bsp_copy_any(blksp_context *context, const bsp_matrix *source,
                          const bsp_matrix *target, bool transposed, uint64_t fill);

#endif
