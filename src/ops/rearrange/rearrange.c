// Reblocking, transposing, repeating, splitting and merging: copies that differ only in their map.
#include "blksp/rearrange.h"

#include "base/error.h"
#include "base/host.h"
#include "ops/common/any_block.h"
#include "ops/common/overhang.h"
#include "ops/rearrange/operands.h"

enum {
    UNITS_PER_THREAD = 4, // Fixed by the kernels.
    TILE_ROW_BYTES = 128, // Of a transpose, at most: one row spans the banks of local memory.
    // A table of smaller pieces, between two block sizes, would rival the data in size.
    SMALLEST_LISTED_PIECE = 8
};

bsp_kernel_spec bsp_move_pieces_spec(void) {
    return bsp_unit_spec("kernels/rearrange/move.cl", "move_pieces", UNITS_PER_THREAD,
                         BSP_WIDEST_UNIT);
}

bsp_kernel_spec bsp_transpose_spec(int element_bytes) {
    bsp_kernel_spec spec = bsp_unit_spec("kernels/rearrange/transpose.cl", "transpose_blocks",
                                         UNITS_PER_THREAD, BSP_WIDEST_UNIT);
    bsp_define(&spec, "ELEMENT_BYTES", element_bytes);
    spec.serial_on_cpu = true;
    return spec;
}

bsp_kernel_spec bsp_move_by_lookup_spec(int unit_bytes) {
    return bsp_unit_spec("kernels/rearrange/move_by_lookup.cl", "move_by_lookup", 1, unit_bytes);
}

static int element_bytes(const bsp_rearrange_operands *operands) {
    return (int)blksp_dtype_size(operands->input.dtype);
}

static bool can_list(const bsp_rearrange_operands *operands, const bsp_route *route) {
    int piece = bsp_piece_size(route);
    bool same_size = route->source->info.shape.block == route->target->info.shape.block;
    return bsp_rearrange_is_aligned(operands) && bsp_moves_whole_pieces(route) &&
           piece * element_bytes(operands) >= BSP_WIDEST_UNIT &&
           (same_size || piece >= SMALLEST_LISTED_PIECE);
}

static blksp_status move_by_list(blksp_context *context, const bsp_rearrange_operands *operands,
                                 const bsp_route *route) {
    const bsp_matrix *input = &operands->input, *output = &operands->output;
    bsp_memory moves;
    BSP_TRY(bsp_move_table(context, route, &moves));
    bsp_kernel_spec spec = bsp_move_pieces_spec();
    int side = bsp_piece_size(route);
    if (route->map.transposed) {
        spec = bsp_transpose_spec(element_bytes(operands));
        side = (int)bsp_min(side, TILE_ROW_BYTES / element_bytes(operands));
    }
    square shape = {bsp_log2(side), bsp_block_units_shift(input->dtype, side, BSP_WIDEST_UNIT)};
    block_storage x = bsp_block_storage(input), y = bsp_block_storage(output);
    i64 threads = (i64)output->bytes / (BSP_WIDEST_UNIT * UNITS_PER_THREAD);
    const bsp_argument arguments[] = {BSP_ARGUMENT(input->memory),  BSP_ARGUMENT(x),
                                      BSP_ARGUMENT(output->memory), BSP_ARGUMENT(y),
                                      BSP_ARGUMENT(moves),          BSP_ARGUMENT(threads),
                                      BSP_ARGUMENT(shape)};
    int64_t groups = bsp_ceil_div(threads, BSP_MOVEMENT_THREADS);
    return bsp_movement_launch(context, &spec, groups, arguments, BSP_COUNT(arguments));
}

static blksp_status move_by_lookup(blksp_context *context, const bsp_rearrange_operands *operands,
                                   const bsp_route *route) {
    int elements = route->map.transposed ? 1 : bsp_column_grain(route);
    int unit_bytes = (int)bsp_min(elements * element_bytes(operands),
                                  bsp_min(operands->input.alignment, operands->output.alignment));
    bsp_kernel_spec spec = bsp_move_by_lookup_spec(unit_bytes);
    const bsp_argument rule = BSP_ARGUMENT(route->map);
    return bsp_launch_lookup(context, operands, &spec, unit_bytes, rule);
}

static blksp_status rearrange(blksp_context *context, const bsp_rearrange_operands *operands,
                              const bsp_rearrangement *how) {
    BSP_TRY(bsp_require_result_shape(how, operands->output.layout, "y"));
    const bsp_matrix *output = &operands->output;
    if (operands->input.bytes == 0 || output->bytes == 0)
        return bsp_clear(context, output->memory, output->offset, output->bytes);
    // Only adapting and transposing get this far with such blocks.
    if (!bsp_is_standard_block(operands->input.layout->info.shape.block) ||
        !bsp_is_standard_block(how->shape.block))
        return bsp_copy_any(context, &operands->input, output, how->map.transposed, 0);
    bsp_route route = {operands->input.layout, operands->output.layout, how->map};
    BSP_TRY(can_list(operands, &route) ? move_by_list(context, operands, &route)
                                       : move_by_lookup(context, operands, &route));
    // Pieces and units reach past the edges of x, and so bring some of its overhang along.
    return bsp_clear_overhang(context, output);
}

static bool agree_when_padded(int64_t extent, int block, int64_t other, int other_block) {
    return extent == other || extent == bsp_ceil_div(other, block) * block ||
           other == bsp_ceil_div(extent, other_block) * other_block;
}

blksp_status blksp_adapt_layout(blksp_context *context, const blksp_tensor *x,
                                const blksp_tensor *y) {
    bsp_rearrange_operands operands;
    BSP_TRY(bsp_check_rearrange_operands(context, x, y, false, &operands));
    blksp_layout_shape from = x->layout->info.shape, to = y->layout->info.shape;
    if (from.batch != to.batch ||
        !agree_when_padded(from.rows, BLKSP_BLOCK_HEIGHT(from.block), to.rows,
                           BLKSP_BLOCK_HEIGHT(to.block)) ||
        !agree_when_padded(from.columns, BLKSP_BLOCK_WIDTH(from.block), to.columns,
                           BLKSP_BLOCK_WIDTH(to.block)))
        return BSP_INVALID("x is " BSP_SHAPE " and y is " BSP_SHAPE ", but they must have the same "
                           "shape, except for padding to whole blocks",
                           BSP_SHAPE_VALUES(from), BSP_SHAPE_VALUES(to));
    bsp_rearrangement how = bsp_describe_copy(to);
    // The padding of y is cleared with its overhang.
    operands.output.rows = bsp_min(from.rows, to.rows);
    operands.output.columns = bsp_min(from.columns, to.columns);
    return rearrange(context, &operands, &how);
}

blksp_status blksp_transpose(blksp_context *context, const blksp_tensor *x, const blksp_tensor *y) {
    bsp_rearrange_operands operands;
    BSP_TRY(bsp_check_rearrange_operands(context, x, y, false, &operands));
    bsp_rearrangement how = bsp_describe_transpose(x->layout->info.shape);
    return rearrange(context, &operands, &how);
}

blksp_status blksp_repeat(blksp_context *context, const blksp_tensor *x, const int64_t repeats[3],
                          const blksp_tensor *y) {
    bsp_rearrange_operands operands;
    bsp_rearrangement how;
    BSP_TRY(bsp_check_rearrange_operands(context, x, y, false, &operands));
    BSP_TRY(bsp_describe_repeat(x->layout->info.shape, repeats, &how));
    return rearrange(context, &operands, &how);
}

blksp_status blksp_repeat_interleave(blksp_context *context, const blksp_tensor *x, int64_t repeats,
                                     const blksp_tensor *y) {
    bsp_rearrange_operands operands;
    bsp_rearrangement how;
    BSP_TRY(bsp_check_rearrange_operands(context, x, y, false, &operands));
    BSP_TRY(bsp_describe_interleave(x->layout->info.shape, repeats, &how));
    return rearrange(context, &operands, &how);
}

blksp_status blksp_split(blksp_context *context, const blksp_tensor *x, int axis,
                         int64_t partitions, const blksp_tensor *y) {
    bsp_rearrange_operands operands;
    bsp_rearrangement how;
    BSP_TRY(bsp_check_rearrange_operands(context, x, y, false, &operands));
    BSP_TRY(bsp_describe_split(x->layout->info.shape, axis, partitions, &how));
    return rearrange(context, &operands, &how);
}

blksp_status blksp_merge(blksp_context *context, const blksp_tensor *x, int axis,
                         int64_t partitions, const blksp_tensor *y) {
    bsp_rearrange_operands operands;
    bsp_rearrangement how;
    BSP_TRY(bsp_check_rearrange_operands(context, x, y, false, &operands));
    BSP_TRY(bsp_describe_merge(x->layout->info.shape, axis, partitions, &how));
    return rearrange(context, &operands, &how);
}
