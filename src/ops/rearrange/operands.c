#include "ops/rearrange/operands.h"

#include "base/error.h"
#include "base/host.h"

blksp_status bsp_check_rearrange_operands(const blksp_context *context, const blksp_tensor *input,
                                          const blksp_tensor *output, bool backward,
                                          bsp_rearrange_operands *out) {
    BSP_REQUIRE(context);
    BSP_TRY(bsp_compressed_from_tensor(context, input, backward ? "grad_y" : "x",
                                       BSP_INPUT | BSP_ANY_BLOCK, &out->input));
    BSP_TRY(bsp_compressed_from_tensor(context, output, backward ? "grad_x" : "y",
                                       BSP_OUTPUT | BSP_ANY_BLOCK, &out->output));
    BSP_TRY(bsp_require_same_dtype(&out->input, &out->output));
    return bsp_require_disjoint(&out->output, &out->input);
}

bool bsp_rearrange_is_aligned(const bsp_rearrange_operands *operands) {
    return bsp_min(operands->input.alignment, operands->output.alignment) == BSP_WIDEST_UNIT;
}

block_storage bsp_block_storage(const bsp_matrix *tensor) {
    const blksp_layout_info *info = &tensor->layout->info;
    return (block_storage){.offset = (i64)tensor->offset,
                           .block_shift = bsp_log2(info->shape.block),
                           .element_shift = bsp_log2((int64_t)blksp_dtype_size(tensor->dtype)),
                           .rows = (i32)tensor->rows,
                           .columns = (i32)tensor->columns,
                           .block_rows = (i32)info->block_rows,
                           .total_block_rows = (i32)(tensor->batch * info->block_rows),
                           .block_count = info->block_count};
}

blksp_status bsp_launch_lookup(blksp_context *context, const bsp_rearrange_operands *operands,
                               const bsp_kernel_spec *spec, int unit_bytes, bsp_argument rule) {
    const bsp_matrix *input = &operands->input, *output = &operands->output;
    bsp_memory rows, coordinates;
    BSP_TRY(bsp_layout_table(context, input->layout, BSP_TABLE_ROWS, &rows));
    BSP_TRY(bsp_layout_table(context, output->layout, BSP_TABLE_COORDINATES, &coordinates));
    block_storage source = bsp_block_storage(input), target = bsp_block_storage(output);
    const bsp_argument arguments[] = {BSP_ARGUMENT(input->memory),
                                      BSP_ARGUMENT(source),
                                      BSP_ARGUMENT(output->memory),
                                      BSP_ARGUMENT(target),
                                      BSP_ARGUMENT(rows),
                                      BSP_ARGUMENT(coordinates),
                                      rule};
    int64_t groups = bsp_ceil_div((int64_t)output->bytes / unit_bytes, BSP_MOVEMENT_THREADS);
    return bsp_movement_launch(context, spec, groups, arguments, BSP_COUNT(arguments));
}
