// The overhang of a compressed tensor's edge blocks. An input's may hold anything.
#ifndef BSP_OVERHANG_H
#define BSP_OVERHANG_H

#include "ops/common/movement.h"

bsp_kernel_spec bsp_clear_overhang_spec(int unit_bytes);

// Whether the matrix is compressed, and its rows or columns end within a block.
bool bsp_is_ragged(const bsp_matrix *matrix);

// For kernels/common/edges.h.
matrix_edges bsp_edges_of(const bsp_matrix *compressed);

// Enqueues setting the overhang to 0, for an operation that moves whole blocks and so passes its
// input's on. The matrix may have fewer rows or columns than its layout, within the last block.
blksp_status bsp_clear_overhang(blksp_context *context, const bsp_matrix *matrix);

#endif
