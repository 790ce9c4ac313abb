// Reading through an index.
#include "base/error.h"
#include "ops/index/call.h"

enum {
    STRIP_BYTES = 16384, // Of the output, and so about what a work-group needs of the cache.
    QUADS_IN_FLIGHT = 2,
    OCCUPANCY = 6,
    WIDE_OCCUPANCY = 4 // With 8-byte elements or indices.
};

bsp_kernel_spec bsp_gather_spec(blksp_dtype dtype, blksp_dtype index, bool only_winners) {
    bsp_kernel_spec spec =
        bsp_index_spec("kernels/index/gather.cl", "gather", index, BSP_MOVEMENT_THREADS, 1);
    bsp_define(&spec, "VALUE_BYTES", (int64_t)blksp_dtype_size(dtype));
    bsp_define(&spec, "ONLY_WINNERS", only_winners);
    return spec;
}

bsp_kernel_spec bsp_gather_strips_spec(blksp_dtype dtype, blksp_dtype index) {
    bsp_kernel_spec spec = bsp_index_spec("kernels/index/gather_strips.cl", "gather_strips", index,
                                          BSP_MOVEMENT_THREADS, QUADS_IN_FLIGHT);
    bool wide = blksp_dtype_size(dtype) == 8 || index == BLKSP_I64;
    bsp_define(&spec, "VALUE_BYTES", (int64_t)blksp_dtype_size(dtype));
    bsp_define(&spec, "OCCUPANCY", wide ? WIDE_OCCUPANCY : OCCUPANCY);
    spec.serial_on_cpu = true;
    return spec;
}

blksp_status blksp_gather(blksp_context *context, const blksp_tensor *x, int axis,
                          const blksp_tensor *index, const blksp_tensor *y,
                          const blksp_index_options *options) {
    bsp_index_call call;
    bsp_index_operands operands = {x, y, "x", "y", false};
    BSP_TRY(bsp_index_call_check(context, operands, axis, index, options, &call));
    if (call.arguments.axis == 2 &&
        bsp_index_choose_strips(&call, STRIP_BYTES / (int64_t)blksp_dtype_size(x->dtype), false,
                                0)) {
        bsp_kernel_spec spec = bsp_gather_strips_spec(x->dtype, index->dtype);
        const bsp_kernel *kernel;
        BSP_TRY(bsp_kernel_get(context, &spec, &kernel));
        return bsp_index_launch_strips(&call, kernel);
    }
    bsp_kernel_spec spec = bsp_gather_spec(x->dtype, index->dtype, false);
    return bsp_index_launch_bands(&call, &spec, &call.index);
}
