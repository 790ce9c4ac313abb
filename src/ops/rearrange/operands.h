// The two tensors of a rearrangement, and its kernels.
#ifndef BSP_REARRANGE_OPERANDS_H
#define BSP_REARRANGE_OPERANDS_H

#include "ops/common/movement.h"
#include "ops/rearrange/moves.h"

#include "kernels/rearrange/arguments.h"

bsp_kernel_spec bsp_move_pieces_spec(void);
bsp_kernel_spec bsp_transpose_spec(int element_bytes);
bsp_kernel_spec bsp_move_by_lookup_spec(int unit_bytes);
bsp_kernel_spec bsp_sum_copies_spec(blksp_dtype dtype);
bsp_kernel_spec bsp_sum_by_lookup_spec(blksp_dtype dtype);

typedef struct bsp_rearrange_operands {
    bsp_matrix input, output;
} bsp_rearrange_operands;

// Both are compressed, have one dtype and lie apart. `backward` names them grad_y and grad_x.
blksp_status bsp_check_rearrange_operands(const blksp_context *context, const blksp_tensor *input,
                                          const blksp_tensor *output, bool backward,
                                          bsp_rearrange_operands *out);

// Whether both start at a multiple of BSP_WIDEST_UNIT.
bool bsp_rearrange_is_aligned(const bsp_rearrange_operands *operands);

block_storage bsp_block_storage(const bsp_matrix *tensor);

// Enqueues a kernel of kernels/rearrange/lookup.h, whose threads own `unit_bytes` of the output
// each, and whose last argument is `rule`.
blksp_status bsp_launch_lookup(blksp_context *context, const bsp_rearrange_operands *operands,
                               const bsp_kernel_spec *spec, int unit_bytes, bsp_argument rule);

#endif
