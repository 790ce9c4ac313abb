// Dense to compressed storage.
#include "base/error.h"
#include "base/host.h"
#include "blksp/convert.h"
#include "ops/common/any_block.h"

enum {
    UNITS_PER_THREAD = 4 // Fixed by the kernel.
};

bsp_kernel_spec bsp_to_sparse_spec(int unit_bytes) {
    return bsp_unit_spec("kernels/convert/to_sparse.cl", "to_sparse", UNITS_PER_THREAD, unit_bytes);
}

blksp_status blksp_to_sparse(blksp_context *context, const blksp_tensor *dense,
                             const blksp_tensor *sparse) {
    bsp_matrix source, target;
    BSP_TRY(bsp_check_conversion(context, dense, sparse, false, &source, &target));
    if (target.bytes == 0)
        return BLKSP_OK;
    if (bsp_has_other_block(target.layout))
        return bsp_copy_any(context, &source, &target, false, 0);

    bsp_memory coordinates;
    BSP_TRY(bsp_layout_table(context, target.layout, BSP_TABLE_COORDINATES, &coordinates));
    int block = target.layout->info.shape.block;
    int unit_bytes = bsp_unit_bytes(&source, block, target.alignment);
    dense_view view = bsp_dense_view(&source, unit_bytes);
    i64 offset = (i64)target.offset, units = (i64)target.bytes / unit_bytes;
    i32 block_count = (i32)target.layout->info.block_count, block_shift = bsp_log2(block);
    i32 block_units_shift = bsp_block_units_shift(source.dtype, block, unit_bytes);
    const bsp_argument arguments[] = {BSP_ARGUMENT(source.memory), BSP_ARGUMENT(view),
                                      BSP_ARGUMENT(target.memory), BSP_ARGUMENT(offset),
                                      BSP_ARGUMENT(coordinates),   BSP_ARGUMENT(block_count),
                                      BSP_ARGUMENT(block_shift),   BSP_ARGUMENT(block_units_shift)};
    bsp_kernel_spec spec = bsp_to_sparse_spec(unit_bytes);
    int64_t groups = bsp_ceil_div(units, BSP_MOVEMENT_THREADS * UNITS_PER_THREAD);
    return bsp_movement_launch(context, &spec, groups, arguments, BSP_COUNT(arguments));
}
