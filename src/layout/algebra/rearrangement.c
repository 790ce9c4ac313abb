#include "layout/algebra/rearrangement.h"

#include <inttypes.h>

#include "base/error.h"

bsp_rearrangement bsp_describe_copy(blksp_layout_shape result) {
    return (bsp_rearrangement){result, {.batch_divisor = 1, .quotient_batches = 1}};
}

bsp_rearrangement bsp_describe_transpose(blksp_layout_shape source) {
    bsp_rearrangement how = bsp_describe_copy((blksp_layout_shape){
        source.batch, source.columns, source.rows, bsp_transposed_block(source.block)});
    how.map.transposed = true;
    return how;
}

// A single copy or part leaves no seam, which lets a ragged tensor keep the fast kernels.
static i32 seam(int64_t extent, int64_t count) {
    return count > 1 ? (i32)extent : 0;
}

blksp_status bsp_describe_repeat(blksp_layout_shape source, const int64_t repeats[3],
                                 bsp_rearrangement *out) {
    BSP_REQUIRE(repeats);
    BSP_TRY(bsp_require_standard_block("the source", source.block));
    // The limit also keeps the product with an extent from overflowing.
    BSP_TRY(bsp_check_extent("repeats[0]", repeats[0], 0));
    BSP_TRY(bsp_check_extent("repeats[1]", repeats[1], 0));
    BSP_TRY(bsp_check_extent("repeats[2]", repeats[2], 0));
    out->shape = (blksp_layout_shape){source.batch * repeats[0], source.rows * repeats[1],
                                      source.columns * repeats[2], source.block};
    out->map = (element_map){.batch_divisor = (i32)source.batch,
                             .remainder_batches = 1,
                             .row_period = seam(source.rows, repeats[1]),
                             .column_period = seam(source.columns, repeats[2])};
    return BLKSP_OK;
}

blksp_status bsp_describe_interleave(blksp_layout_shape source, int64_t repeats,
                                     bsp_rearrangement *out) {
    BSP_TRY(bsp_require_standard_block("the source", source.block));
    BSP_TRY(bsp_check_extent("repeats", repeats, 0));
    *out = bsp_describe_copy(source);
    out->shape.batch *= repeats;
    out->map.batch_divisor = (i32)repeats;
    return BLKSP_OK;
}

static blksp_status check_parts(blksp_layout_shape source, int divided_axis, int64_t partitions) {
    static const char *const names[] = {"batch", "number of rows", "number of columns"};
    const int64_t extents[] = {source.batch, source.rows, source.columns};
    BSP_TRY(bsp_require_standard_block("the source", source.block));
    BSP_TRY(bsp_check_extent("partitions", partitions, 1));
    if (extents[divided_axis] % partitions != 0)
        return BSP_INVALID("partitions is %" PRId64 ", but the %s, %" PRId64
                           ", must be divisible by it",
                           partitions, names[divided_axis], extents[divided_axis]);
    return BLKSP_OK;
}

blksp_status bsp_describe_split(blksp_layout_shape source, int axis, int64_t partitions,
                                bsp_rearrangement *out) {
    BSP_TRY(bsp_read_axis(&axis));
    BSP_TRY(check_parts(source, axis, partitions));
    *out = bsp_describe_copy(source);
    if (axis == 0)
        return BLKSP_OK;
    out->shape.batch *= partitions;
    out->map.batch_divisor = (i32)partitions;
    if (axis == 1) {
        out->shape.rows /= partitions;
        out->map.remainder_rows = seam(out->shape.rows, partitions);
    } else {
        out->shape.columns /= partitions;
        out->map.remainder_columns = seam(out->shape.columns, partitions);
    }
    return BLKSP_OK;
}

blksp_status bsp_describe_merge(blksp_layout_shape source, int axis, int64_t partitions,
                                bsp_rearrangement *out) {
    BSP_TRY(bsp_read_axis(&axis));
    BSP_TRY(check_parts(source, 0, partitions));
    *out = bsp_describe_copy(source);
    if (axis == 0)
        return BLKSP_OK;
    out->shape.batch /= partitions;
    out->map.quotient_batches = (i32)partitions;
    out->map.period_batches = 1;
    if (axis == 1) {
        out->shape.rows *= partitions;
        out->map.row_period = seam(source.rows, partitions);
    } else {
        out->shape.columns *= partitions;
        out->map.column_period = seam(source.columns, partitions);
    }
    return BLKSP_OK;
}

blksp_status bsp_require_result_shape(const bsp_rearrangement *how, const blksp_layout *layout,
                                      const char *name) {
    blksp_layout_shape given = layout->info.shape, wanted = how->shape;
    if (!bsp_same_shape(given, wanted))
        return BSP_INVALID("%s is " BSP_SHAPE ", but must have the shape of the result, " BSP_SHAPE,
                           name, BSP_SHAPE_VALUES(given), BSP_SHAPE_VALUES(wanted));
    return BLKSP_OK;
}
