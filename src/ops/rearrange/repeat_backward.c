// The gradients of repeating: sums over copies.
#include "base/error.h"
#include "base/host.h"
#include "blksp/rearrange.h"
#include "ops/common/overhang.h"
#include "ops/rearrange/operands.h"

enum {
    SUM_IN_FLIGHT = 4, // Even: a thread loads two units of each copy.
    SUM_OCCUPANCY = 6,
    // Lists are shared among slices until there are this many threads. It is no property of the
    // device, so that the order of a sum is the same on each.
    ENOUGH_THREADS = 1 << 17,
    FEWEST_COPIES_PER_SLICE = 4,
    MOST_SLICES = 32 // Which leaves each slice 128 neighbouring bytes.
};

bsp_kernel_spec bsp_sum_copies_spec(blksp_dtype dtype) {
    bsp_kernel_spec spec =
        bsp_movement_spec("kernels/rearrange/sum_copies.cl", "sum_copies", SUM_IN_FLIGHT);
    bsp_define_floats(&spec, dtype, BSP_WIDEST_UNIT);
    bsp_define(&spec, "OCCUPANCY", SUM_OCCUPANCY);
    spec.serial_on_cpu = true;
    return spec;
}

bsp_kernel_spec bsp_sum_by_lookup_spec(blksp_dtype dtype) {
    bsp_kernel_spec spec =
        bsp_movement_spec("kernels/rearrange/sum_by_lookup.cl", "sum_by_lookup", 1);
    bsp_define_floats(&spec, dtype, (int)blksp_dtype_size(dtype));
    return spec;
}

static blksp_status sum_by_list(blksp_context *context, const bsp_rearrange_operands *operands,
                                const bsp_route *route) {
    const bsp_matrix *grad_y = &operands->input, *grad_x = &operands->output;
    bsp_memory lists;
    BSP_TRY(bsp_copy_table(context, route, &lists));
    int64_t threads = (int64_t)grad_x->bytes / (2 * BSP_WIDEST_UNIT), slices = 1;
    int64_t copies = (int64_t)(grad_y->bytes / grad_x->bytes);
    while (slices < MOST_SLICES && threads * slices < ENOUGH_THREADS &&
           copies >= 2 * slices * FEWEST_COPIES_PER_SLICE)
        slices *= 2;

    i64 y_offset = (i64)grad_y->offset;
    block_storage x = bsp_block_storage(grad_x);
    i32 slice_shift = bsp_log2(slices);
    const bsp_argument arguments[] = {BSP_ARGUMENT(grad_y->memory), BSP_ARGUMENT(y_offset),
                                      BSP_ARGUMENT(grad_x->memory), BSP_ARGUMENT(x),
                                      BSP_ARGUMENT(lists),          BSP_ARGUMENT(slice_shift)};
    bsp_kernel_spec spec = bsp_sum_copies_spec(grad_x->dtype);
    int64_t groups = bsp_ceil_div(threads * slices, BSP_MOVEMENT_THREADS);
    BSP_TRY(bsp_movement_launch(context, &spec, groups, arguments, BSP_COUNT(arguments)));
    return bsp_clear_overhang(context, grad_x);
}

static blksp_status sum_copies(blksp_context *context, const bsp_rearrange_operands *operands,
                               const bsp_rearrangement *how, copy_counts copies) {
    blksp_dtype dtype = operands->input.dtype;
    BSP_TRY(bsp_require_result_shape(how, operands->input.layout, "grad_y"));
    BSP_TRY(bsp_require_floats(context, &operands->input));
    const bsp_matrix *output = &operands->output;
    if (operands->input.bytes == 0 || output->bytes == 0)
        return bsp_clear(context, output->memory, output->offset, output->bytes);

    bsp_route route = {operands->output.layout, operands->input.layout, how->map};
    if (bsp_rearrange_is_aligned(operands) && bsp_moves_whole_pieces(&route))
        return sum_by_list(context, operands, &route);
    bsp_kernel_spec spec = bsp_sum_by_lookup_spec(dtype);
    const bsp_argument rule = BSP_ARGUMENT(copies);
    return bsp_launch_lookup(context, operands, &spec, (int)blksp_dtype_size(dtype), rule);
}

blksp_status blksp_repeat_backward(blksp_context *context, const blksp_tensor *grad_y,
                                   const int64_t repeats[3], const blksp_tensor *grad_x) {
    bsp_rearrange_operands operands;
    bsp_rearrangement how;
    BSP_TRY(bsp_check_rearrange_operands(context, grad_y, grad_x, true, &operands));
    BSP_TRY(bsp_describe_repeat(grad_x->layout->info.shape, repeats, &how));
    copy_counts copies = {(i32)repeats[0], (i32)repeats[1], (i32)repeats[2], .matrix_step = 1,
                          .copy_step = (i32)operands.output.batch};
    return sum_copies(context, &operands, &how, copies);
}

blksp_status blksp_repeat_interleave_backward(blksp_context *context, const blksp_tensor *grad_y,
                                              int64_t repeats, const blksp_tensor *grad_x) {
    bsp_rearrange_operands operands;
    bsp_rearrangement how;
    BSP_TRY(bsp_check_rearrange_operands(context, grad_y, grad_x, true, &operands));
    BSP_TRY(bsp_describe_interleave(grad_x->layout->info.shape, repeats, &how));
    copy_counts copies = {(i32)repeats, 1, 1, .matrix_step = (i32)repeats, .copy_step = 1};
    return sum_copies(context, &operands, &how, copies);
}
