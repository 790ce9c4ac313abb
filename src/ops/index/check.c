// Checking the arguments of gather and scatter.
#include "base/error.h"
#include "base/host.h"
#include "layout/layout.h"
#include "ops/index/call.h"

static blocked_shape blocked(const blksp_layout_info *info) {
    return (blocked_shape){(i32)info->shape.batch,   (i32)info->shape.rows,
                           (i32)info->shape.columns, (i32)info->block_rows,
                           (i32)info->block_columns, (i32)info->block_count};
}

blksp_status bsp_index_call_begin(blksp_context *context, int axis, const blksp_tensor *index,
                                  const blksp_index_options *options, bsp_index_call *call) {
    BSP_REQUIRE(context);
    blksp_index_options settings;
    BSP_TRY(bsp_read_struct("options", options, &settings, sizeof settings));
    *call = (bsp_index_call){.context = context,
                             .threads = BSP_MOVEMENT_THREADS,
                             .deterministic = settings.deterministic};
    BSP_TRY(bsp_index_report_memory(context, settings.report, &call->report));
    BSP_TRY(bsp_read_axis(&axis));
    BSP_TRY(bsp_compressed_from_tensor(context, index, "index", BSP_INPUT, &call->index));
    if (bsp_dtype_is_float(index->dtype) || index->dtype == BLKSP_BOOL)
        return BSP_INVALID("index.dtype is %s, but must be an integer dtype",
                           blksp_dtype_name(index->dtype));
    const blksp_layout_info *info = &index->layout->info;
    call->arguments = (index_call){.index_offset = (i64)index->offset,
                                   .index = blocked(info),
                                   .axis = axis,
                                   .block_shift = bsp_log2(info->shape.block)};
    return BLKSP_OK;
}

blksp_status bsp_index_call_aim(bsp_index_call *call, const char *name,
                                const blksp_layout_info *indexed) {
    blksp_layout_shape own = call->index.layout->info.shape, other = indexed->shape;
    BSP_TRY(bsp_require_standard_block(name, other.block));
    if (own.block != other.block)
        return BSP_INVALID("index has blocks of %d and %s of %d, but they must have one block size",
                           own.block, name, other.block);
    const int64_t extents[] = {own.batch, own.rows, own.columns};
    const int64_t limits[] = {other.batch, other.rows, other.columns};
    for (int axis = 0; axis < BSP_AXES; axis++)
        if (axis != call->arguments.axis && extents[axis] > limits[axis])
            return BSP_INVALID("dimension %d of index is %" PRId64 " and that of %s is %" PRId64
                               ", but index may be larger only along the axis, %d",
                               axis, extents[axis], name, limits[axis], call->arguments.axis);
    call->arguments.indexed = blocked(indexed);
    call->arguments.extent = (i32)limits[call->arguments.axis];
    return BLKSP_OK;
}

blksp_status bsp_index_call_check(blksp_context *context, bsp_index_operands operands, int axis,
                                  const blksp_tensor *index, const blksp_index_options *options,
                                  bsp_index_call *call) {
    BSP_TRY(bsp_index_call_begin(context, axis, index, options, call));
    if (index->dtype != BLKSP_I32 && index->dtype != BLKSP_I64)
        return BSP_INVALID("index.dtype is %s, but must be an integer dtype of i32 or i64",
                           blksp_dtype_name(index->dtype));
    bsp_matrix *source = &call->source, *output = &call->output;
    BSP_TRY(bsp_compressed_from_tensor(context, operands.source, operands.source_name, BSP_INPUT,
                                       source));
    BSP_TRY(bsp_compressed_from_tensor(context, operands.output, operands.output_name, BSP_OUTPUT,
                                       output));
    BSP_TRY(bsp_require_same_dtype(source, output));
    const bsp_matrix *indexed = operands.scatters ? output : source;
    const bsp_matrix *partner = operands.scatters ? source : output;
    if (!bsp_layout_equal(partner->layout, index->layout))
        return BSP_INVALID("%s.layout and index.layout differ, but must have the same shape and "
                           "blocks",
                           partner->name);
    BSP_TRY(bsp_index_call_aim(call, indexed->name, &indexed->layout->info));
    call->indexed = indexed->layout;
    call->arguments.source_offset = (i64)source->offset;
    call->arguments.output_offset = (i64)output->offset;
    BSP_TRY(bsp_require_disjoint(output, source));
    return bsp_require_disjoint(output, &call->index);
}
