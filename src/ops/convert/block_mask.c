// Which blocks of a dense tensor hold a value, as a mask or as a layout.
#include "ops/convert/block_mask.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/host.h"
#include "blksp/convert.h"
#include "ops/common/any_block.h"
#include "ops/common/overhang.h"

enum {
    STRIP_ROWS = 64, // The taller a strip, the more of a present block is left unread.
    ROWS_IN_FLIGHT = 8,
    OCCUPANCY = 4
};

bsp_kernel_spec bsp_block_mask_spec(int unit_bytes, bool ragged) {
    bsp_kernel_spec spec =
        bsp_unit_spec("kernels/convert/block_mask.cl", "block_mask", ROWS_IN_FLIGHT, unit_bytes);
    bsp_define(&spec, "OCCUPANCY", OCCUPANCY);
    bsp_define(&spec, "RAGGED", ragged);
    return spec;
}

bsp_kernel_spec bsp_block_mask_any_spec(int element_bytes) {
    return bsp_unit_spec("kernels/convert/block_mask_any.cl", "block_mask_any", 1, element_bytes);
}

static blksp_status check_dense(const blksp_context *context, const blksp_tensor *dense, int block,
                                bsp_matrix *source, blksp_layout_info *grid) {
    BSP_REQUIRE(context);
    BSP_TRY(bsp_matrix_from_tensor(context, dense, "dense", BSP_INPUT, source));
    BSP_TRY(bsp_require_dense(source));
    return bsp_layout_grid(
        (blksp_layout_shape){source->batch, source->rows, source->columns, block}, grid);
}

static size_t mask_bytes(const blksp_layout_info *grid) {
    return (size_t)(grid->shape.batch * grid->block_rows * grid->block_columns);
}

static blksp_status check_mask(const bsp_matrix *mask, const blksp_layout_info *grid) {
    BSP_TRY(bsp_require_dense(mask));
    if (mask->dtype != BLKSP_BOOL)
        return BSP_INVALID("mask.dtype is %s, but must be bool", blksp_dtype_name(mask->dtype));
    if (mask->batch != grid->shape.batch || mask->rows != grid->block_rows ||
        mask->columns != grid->block_columns)
        return BSP_INVALID("mask is %" PRId64 " x %" PRId64 " x %" PRId64
                           ", but must have the shape "
                           "of the grid of blocks, %" PRId64 " x %" PRId64 " x %" PRId64,
                           mask->batch, mask->rows, mask->columns, grid->shape.batch,
                           grid->block_rows, grid->block_columns);
    bool packed = (mask->columns == 1 || mask->column_stride == 1) &&
                  (mask->rows == 1 || mask->row_stride == mask->columns) &&
                  (mask->batch == 1 || mask->batch_stride == mask->rows * mask->columns);
    if (!packed && mask->bytes > 0)
        return BSP_INVALID("mask has strides %" PRId64 ", %" PRId64 ", %" PRId64
                           ", but must be packed and row-major",
                           mask->batch_stride, mask->row_stride, mask->column_stride);
    return BLKSP_OK;
}

// An element is zero if it has none of these: all its bits, but for the sign of a float.
static uint64_t value_bits(blksp_dtype dtype) {
    if (!bsp_dtype_is_float(dtype))
        return UINT64_MAX;
    return bsp_repeat_element(UINT64_MAX >> (65 - 8 * blksp_dtype_size(dtype)), dtype);
}

static blksp_status enqueue_any_mask(blksp_context *context, const bsp_matrix *source,
                                     const blksp_layout_info *blocks, bsp_memory mask,
                                     size_t offset) {
    bsp_memory coordinates;
    BSP_TRY(bsp_table_if_compressed(context, source, BSP_TABLE_COORDINATES, &coordinates));
    BSP_TRY(bsp_clear(context, mask, offset, mask_bytes(blocks)));
    any_view view = bsp_any_view(source);
    uint64_t bits = value_bits(source->dtype);
    i64 mask_offset = (i64)offset;
    const bsp_argument arguments[] = {BSP_ARGUMENT(source->memory),
                                      BSP_ARGUMENT(view),
                                      BSP_ARGUMENT(coordinates),
                                      BSP_ARGUMENT(bits),
                                      BSP_ARGUMENT(mask),
                                      BSP_ARGUMENT(mask_offset),
                                      BSP_ARGUMENT(blocks->block_height),
                                      BSP_ARGUMENT(blocks->block_width)};
    bsp_kernel_spec spec = bsp_block_mask_any_spec((int)blksp_dtype_size(source->dtype));
    return bsp_movement_launch(context, &spec, bsp_ceil_div(view.elements, BSP_MOVEMENT_THREADS),
                               arguments, BSP_COUNT(arguments));
}

// Unless `compressed` is NULL, the matrices of `source` are its blocks.
static blksp_status enqueue_mask(blksp_context *context, const bsp_matrix *source,
                                 const bsp_matrix *compressed, const blksp_layout_info *blocks,
                                 bsp_memory mask, size_t offset) {
    if (!bsp_is_standard_block(blocks->shape.block) ||
        (compressed && bsp_has_other_block(compressed->layout)))
        return enqueue_any_mask(context, compressed ? compressed : source, blocks, mask, offset);
    const bsp_matrix *ragged = compressed && bsp_is_ragged(compressed) ? compressed : NULL;
    bsp_memory coordinates = NULL;
    matrix_edges edges = {0};
    if (ragged) {
        edges = bsp_edges_of(ragged);
        BSP_TRY(bsp_layout_table(context, ragged->layout, BSP_TABLE_COORDINATES, &coordinates));
    }
    BSP_TRY(bsp_clear(context, mask, offset, mask_bytes(blocks)));

    int block = blocks->shape.block;
    int unit_bytes = bsp_unit_bytes(source, block, BSP_WIDEST_UNIT);
    dense_view view = bsp_dense_view(source, unit_bytes);
    int64_t groups;
    strip_grid grid = bsp_strip_grid(source, block, unit_bytes, STRIP_ROWS, &groups);
    uint64_t bits = value_bits(source->dtype);
    i64 mask_offset = (i64)offset;
    i32 block_columns = (i32)blocks->block_columns;
    const bsp_argument arguments[] = {
        BSP_ARGUMENT(source->memory), BSP_ARGUMENT(view),        BSP_ARGUMENT(grid),
        BSP_ARGUMENT(bits),           BSP_ARGUMENT(mask),        BSP_ARGUMENT(mask_offset),
        BSP_ARGUMENT(block_columns),  BSP_ARGUMENT(coordinates), BSP_ARGUMENT(edges)};
    bsp_kernel_spec spec = bsp_block_mask_spec(unit_bytes, ragged != NULL);
    return bsp_movement_launch(context, &spec, groups, arguments, BSP_COUNT(arguments));
}

blksp_status blksp_block_mask(blksp_context *context, const blksp_tensor *dense, int block,
                              const blksp_tensor *mask) {
    bsp_matrix source, target;
    blksp_layout_info grid;
    BSP_TRY(check_dense(context, dense, block, &source, &grid));
    BSP_TRY(bsp_matrix_from_tensor(context, mask, "mask", BSP_OUTPUT, &target));
    BSP_TRY(check_mask(&target, &grid));
    BSP_TRY(bsp_require_disjoint(&target, &source));
    if (target.bytes == 0)
        return BLKSP_OK;
    return enqueue_mask(context, &source, NULL, &grid, target.memory, target.offset);
}

static blksp_status read_mask(blksp_context *context, const bsp_matrix *source,
                              const bsp_matrix *compressed, const blksp_layout_info *grid,
                              uint8_t *mask) {
    const bsp_device *device = context->device;
    bsp_scratch scratch;
    BSP_TRY(bsp_scratch_acquire(context, mask_bytes(grid), false, &scratch));
    blksp_status status = enqueue_mask(context, source, compressed, grid, scratch.memory, 0);
    if (status == BLKSP_OK)
        status = device->backend->read(device->native, context->queue, scratch.memory, 0, mask,
                                       mask_bytes(grid));
    bsp_scratch_release(context, &scratch);
    return status;
}

static blksp_status find_layout(blksp_context *context, const blksp_tensor *dense,
                                const bsp_matrix *compressed, int block, blksp_layout **out) {
    bsp_matrix source;
    blksp_layout_info grid;
    BSP_TRY(check_dense(context, dense, block, &source, &grid));
    uint8_t *mask = bsp_allocate(mask_bytes(&grid), 1);
    if (!mask)
        return BLKSP_ERROR_HOST_MEMORY;
    blksp_status status =
        source.bytes > 0 ? read_mask(context, &source, compressed, &grid, mask) : BLKSP_OK;
    if (status == BLKSP_OK)
        status = blksp_layout_from_mask(grid.shape, mask, out);
    free(mask);
    return status;
}

blksp_status blksp_layout_from_dense(blksp_context *context, const blksp_tensor *dense, int block,
                                     blksp_layout **out) {
    BSP_CLEAR_RESULT(out);
    return find_layout(context, dense, NULL, block, out);
}

blksp_status bsp_layout_of_pieces(blksp_context *context, const blksp_tensor *x,
                                  const bsp_matrix *checked, int piece, blksp_layout **out) {
    const blksp_layout_info *stored = &x->layout->info;
    blksp_tensor blocks = blksp_tensor_dense(x->buffer, x->dtype, stored->block_count,
                                             stored->block_height, stored->block_width);
    blocks.offset = x->offset;
    return find_layout(context, &blocks, checked, piece, out);
}
