#ifndef BSP_BLOCK_MASK_H
#define BSP_BLOCK_MASK_H

#include "layout/tensor.h"

// blksp_layout_from_dense() of the batch of x's blocks, without their overhang. Waits.
blksp_status bsp_layout_of_pieces(blksp_context *context, const blksp_tensor *x,
                                  const bsp_matrix *checked, int piece, blksp_layout **out);

#endif
