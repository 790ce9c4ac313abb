// The kernels of the outer sum and difference, and of their gradients.
#ifndef BSP_BROADCAST_H
#define BSP_BROADCAST_H

#include "ops/common/movement.h"

bsp_kernel_spec bsp_broadcast_outer_spec(blksp_dtype dtype);
bsp_kernel_spec bsp_broadcast_tile_sums_spec(blksp_dtype dtype, bool ragged);
bsp_kernel_spec bsp_broadcast_reduce_spec(blksp_dtype dtype);

#endif
