// Compressed to dense storage.
#include <float.h>
#include <math.h>

#include "base/error.h"
#include "base/host.h"
#include "blksp/convert.h"
#include "ops/common/any_block.h"

enum {
    STRIP_ROWS = 16,    // The rows that share one search of the layout.
    ROWS_IN_FLIGHT = 4, // Must divide the smallest block.
    OCCUPANCY = 6,
    CACHE_LINE = 128
};

bsp_kernel_spec bsp_to_dense_spec(int unit_bytes) {
    bsp_kernel_spec spec =
        bsp_unit_spec("kernels/convert/to_dense.cl", "to_dense", ROWS_IN_FLIGHT, unit_bytes);
    bsp_define(&spec, "OCCUPANCY", OCCUPANCY);
    return spec;
}

// Each is exact in a double. For i64 that takes the highest double below 2^63.
static const struct {
    double lowest, highest;
} ranges[] = {
    [BLKSP_F16] = {-65504, 65504},
    [BLKSP_BF16] = {-0x1.fep127, 0x1.fep127},
    [BLKSP_F32] = {-FLT_MAX, FLT_MAX},
    [BLKSP_F64] = {-DBL_MAX, DBL_MAX},
    [BLKSP_BOOL] = {0, 1},
    [BLKSP_U8] = {0, UINT8_MAX},
    [BLKSP_I8] = {INT8_MIN, INT8_MAX},
    [BLKSP_I16] = {INT16_MIN, INT16_MAX},
    [BLKSP_I32] = {INT32_MIN, INT32_MAX},
    [BLKSP_I64] = {-0x1p63, 0x1.fffffffffffffp62},
};

static blksp_status check_fill(double fill, blksp_dtype dtype) {
    double lowest = ranges[dtype].lowest, highest = ranges[dtype].highest;
    if (isfinite(fill) && (fill < lowest || fill > highest))
        return BSP_INVALID("fill is %.17g, which overflows %s: its range is from %.17g to %.17g",
                           fill, blksp_dtype_name(dtype), lowest, highest);
    if (!bsp_dtype_is_float(dtype) && (!isfinite(fill) || fill != trunc(fill)))
        return BSP_INVALID("fill is %.17g, but must be a whole number for %s", fill,
                           blksp_dtype_name(dtype));
    return BLKSP_OK;
}

// A few reads among many writes make a GPU's memory turn around, which costs more than a second
// pass does, provided that the two passes share no cache line.
static bool fills_first(const blksp_context *context, const bsp_matrix *sparse,
                        const bsp_matrix *dense) {
    size_t row_bytes = (size_t)sparse->layout->info.shape.block * blksp_dtype_size(sparse->dtype);
    const bsp_traits *traits = &context->traits;
    bool leaves_gpu_cache = traits->info.is_gpu && dense->bytes > traits->info.cache_bytes;
    return (leaves_gpu_cache || traits->emulated) && dense->column_stride == 1 &&
           row_bytes >= CACHE_LINE && sparse->bytes < dense->bytes / 2;
}

blksp_status blksp_to_dense(blksp_context *context, const blksp_tensor *sparse, double fill,
                            const blksp_tensor *dense) {
    bsp_matrix source, target;
    BSP_TRY(bsp_check_conversion(context, dense, sparse, true, &target, &source));
    BSP_TRY(check_fill(fill, target.dtype));
    if (target.bytes == 0)
        return BLKSP_OK;
    uint64_t pattern = bsp_repeat_element(bsp_element_bits(fill, target.dtype), target.dtype);
    if (bsp_has_other_block(source.layout))
        return bsp_copy_any(context, &source, &target, false, pattern);

    bsp_memory rows;
    BSP_TRY(bsp_layout_table(context, source.layout, BSP_TABLE_ROWS, &rows));
    int block = source.layout->info.shape.block;
    int unit_bytes = bsp_unit_bytes(&target, block, source.alignment);
    i64 offset = (i64)source.offset;
    dense_view view = bsp_dense_view(&target, unit_bytes);
    int64_t groups;
    strip_grid grid = bsp_strip_grid(&target, block, unit_bytes, STRIP_ROWS, &groups);
    i32 kinds = ABSENT_BLOCKS | PRESENT_BLOCKS;
    const bsp_argument arguments[] = {BSP_ARGUMENT(source.memory), BSP_ARGUMENT(offset),
                                      BSP_ARGUMENT(rows),          BSP_ARGUMENT(pattern),
                                      BSP_ARGUMENT(target.memory), BSP_ARGUMENT(view),
                                      BSP_ARGUMENT(grid),          BSP_ARGUMENT(kinds)};
    bsp_kernel_spec spec = bsp_to_dense_spec(unit_bytes);
    if (fills_first(context, &source, &target)) {
        kinds = ABSENT_BLOCKS;
        BSP_TRY(bsp_movement_launch(context, &spec, groups, arguments, BSP_COUNT(arguments)));
        kinds = PRESENT_BLOCKS;
    }
    return bsp_movement_launch(context, &spec, groups, arguments, BSP_COUNT(arguments));
}
