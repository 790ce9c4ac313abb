// The layout of the blocks that an index points into.
#include <stdlib.h>

#include "base/error.h"
#include "base/host.h"
#include "layout/layout.h"
#include "ops/index/call.h"

bsp_kernel_spec bsp_distribution_spec(blksp_dtype index) {
    return bsp_index_spec("kernels/index/distribution.cl", "distribution", index,
                          BSP_MOVEMENT_THREADS, 1);
}

// Runs for an empty grid too, where every index is bad.
static blksp_status mark_blocks(bsp_index_call *call, bsp_memory marks, uint8_t *mask,
                                size_t bytes) {
    const bsp_device *device = call->context->device;
    bsp_kernel_spec spec = bsp_distribution_spec(call->index.dtype);
    call->output.memory = marks;
    BSP_TRY(bsp_clear(call->context, marks, 0, bytes));
    BSP_TRY(bsp_index_launch_bands(call, &spec, &call->index));
    return bytes == 0
               ? BLKSP_OK
               : device->backend->read(device->native, call->context->queue, marks, 0, mask, bytes);
}

blksp_status blksp_layout_from_index(blksp_context *context, blksp_layout_shape shape, int axis,
                                     const blksp_tensor *index, const blksp_index_options *options,
                                     blksp_layout **out) {
    BSP_CLEAR_RESULT(out);
    bsp_index_call call;
    blksp_layout_info grid;
    BSP_TRY(bsp_index_call_begin(context, axis, index, options, &call));
    BSP_TRY(bsp_layout_grid(shape, &grid));
    BSP_TRY(bsp_index_call_aim(&call, "shape", &grid));

    size_t bytes = (size_t)(shape.batch * grid.block_rows * grid.block_columns);
    bsp_scratch scratch;
    BSP_TRY(bsp_scratch_acquire(context, bytes, false, &scratch));
    uint8_t *mask = bsp_allocate(bytes, 1);
    blksp_status status =
        mask ? mark_blocks(&call, scratch.memory, mask, bytes) : BLKSP_ERROR_HOST_MEMORY;
    bsp_scratch_release(context, &scratch);
    if (status == BLKSP_OK)
        status = blksp_layout_from_mask(shape, mask, out);
    free(mask);
    return status;
}
