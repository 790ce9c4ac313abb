// Writing through an index: in local memory where strips suit, else through global memory.
#include "base/error.h"
#include "ops/index/call.h"

enum {
    LOCAL_WORDS = 6144, // Of cells. With the map that makes 28 KB.
    QUADS_IN_FLIGHT = 2,
    OCCUPANCY = 5,
    WIDE_OCCUPANCY = 4, // With 8-byte elements or indices.
    WORD_BYTES = 4
};

// See cells.h.
static int cell_words(blksp_dtype dtype, int combine, bool local) {
    int value_words = blksp_dtype_size(dtype) > WORD_BYTES ? 2 : 1;
    switch (combine) {
    case KEEP_LAST:
        return local ? 1 + value_words : 1;
    case ADD_FIXED_POINT:
        return 2 + value_words;
    default:
        return value_words;
    }
}

static int local_cells(blksp_dtype dtype, int combine) {
    return LOCAL_WORDS / cell_words(dtype, combine, true);
}

static int passes(int combine) {
    return combine == KEEP_LAST || combine == ADD_FIXED_POINT ? 2 : 1;
}

static void define_cells(bsp_kernel_spec *spec, blksp_dtype dtype, int combine, bool local) {
    int64_t bytes = (int64_t)blksp_dtype_size(dtype);
    bsp_define(spec, "VALUE_BYTES", bytes);
    bsp_define(spec, "COMBINE", combine);
    bsp_define(spec, "PASSES", passes(combine));
    bsp_define(spec, "LOCAL_CELLS", local);
    bsp_define(spec, "CELL_WORDS", cell_words(dtype, combine, local));
    if (combine == ADD_FLOATS || combine == ADD_FIXED_POINT)
        bsp_define_floats(spec, dtype, (int)bytes);
}

bsp_kernel_spec bsp_scatter_spec(blksp_dtype dtype, blksp_dtype index, int combine) {
    bsp_kernel_spec spec = bsp_index_spec("kernels/index/scatter.cl", "scatter", index, 1);
    define_cells(&spec, dtype, combine, false);
    return spec;
}

bsp_kernel_spec bsp_scatter_strips_spec(blksp_dtype dtype, blksp_dtype index, int combine) {
    bsp_kernel_spec spec =
        bsp_index_spec("kernels/index/scatter_strips.cl", "scatter_strips", index, QUADS_IN_FLIGHT);
    bool wide = blksp_dtype_size(dtype) == 8 || index == BLKSP_I64;
    define_cells(&spec, dtype, combine, true);
    bsp_define(&spec, "CELLS", local_cells(dtype, combine));
    bsp_define(&spec, "OCCUPANCY", wide ? WIDE_OCCUPANCY : OCCUPANCY);
    spec.serial_on_cpu = true;
    return spec;
}

static size_t global_cell_bytes(const bsp_matrix *indexed, int combine) {
    return (size_t)bsp_stored_elements(indexed) * WORD_BYTES *
           (size_t)cell_words(indexed->dtype, combine, false);
}

// Clears the cells, and deposits the source in them `count` times.
static blksp_status deposit(bsp_index_call *call, const bsp_kernel_spec *spec, size_t cell_bytes,
                            int count) {
    BSP_TRY(
        bsp_clear(call->context, call->cells, (size_t)call->arguments.cells_offset, cell_bytes));
    for (call->arguments.pass = 0; call->arguments.pass < count; call->arguments.pass++)
        BSP_TRY(bsp_index_launch_bands(call, spec, &call->index));
    return BLKSP_OK;
}

static blksp_status combine_in_scratch(bsp_index_call *call, const bsp_kernel_spec *spec,
                                       int combine) {
    const bsp_matrix *output = &call->output;
    if (combine == KEEP_LAST)
        BSP_TRY(bsp_clear(call->context, output->memory, output->offset, output->bytes));
    BSP_TRY(deposit(call, spec, global_cell_bytes(output, combine), passes(combine)));
    call->arguments.pass = FINISHING_PASS;
    return combine == KEEP_LAST ? BLKSP_OK : bsp_index_launch_bands(call, spec, output);
}

static blksp_status scatter(bsp_index_call *call, int combine) {
    const bsp_matrix *output = &call->output;
    blksp_dtype dtype = output->dtype;
    if (call->index.bytes == 0)
        return bsp_clear(call->context, output->memory, output->offset, output->bytes);
    if (bsp_index_choose_strips(call, local_cells(dtype, combine), true)) {
        bsp_kernel_spec spec = bsp_scatter_strips_spec(dtype, call->index.dtype, combine);
        return bsp_index_launch_strips(call, &spec);
    }

    bsp_kernel_spec spec = bsp_scatter_spec(dtype, call->index.dtype, combine);
    if (combine == ADD_INTEGERS || (combine == ADD_FLOATS && dtype == BLKSP_F32)) {
        // These cells are the finished elements.
        call->cells = output->memory;
        call->arguments.cells_offset = call->arguments.output_offset;
        return deposit(call, &spec, output->bytes, passes(combine));
    }
    bsp_scratch scratch;
    BSP_TRY(
        bsp_scratch_acquire(call->context, global_cell_bytes(output, combine), false, &scratch));
    call->cells = scratch.memory;
    blksp_status status = combine_in_scratch(call, &spec, combine);
    bsp_scratch_release(call->context, &scratch);
    return status;
}

blksp_status blksp_scatter(blksp_context *context, const blksp_tensor *x, int axis,
                           const blksp_tensor *index, const blksp_tensor *y,
                           const blksp_index_options *options) {
    bsp_index_call call;
    bsp_index_operands operands = {x, y, "x", "y", true};
    BSP_TRY(bsp_index_call_check(context, operands, axis, index, options, &call));
    return scatter(&call, KEEP_LAST);
}

blksp_status blksp_scatter_sum(blksp_context *context, const blksp_tensor *x, int axis,
                               const blksp_tensor *index, const blksp_tensor *y,
                               const blksp_index_options *options) {
    bsp_index_call call;
    bsp_index_operands operands = {x, y, "x", "y", true};
    BSP_TRY(bsp_index_call_check(context, operands, axis, index, options, &call));
    blksp_dtype dtype = x->dtype;
    if (dtype == BLKSP_I32 || dtype == BLKSP_I64)
        return scatter(&call, ADD_INTEGERS);
    if (!bsp_dtype_is_float(dtype))
        return BSP_INVALID("x.dtype is %s, but a scatter's sum does not support %s: it takes "
                           "f16, bf16, f32, f64, i32 or i64",
                           blksp_dtype_name(dtype), blksp_dtype_name(dtype));
    BSP_TRY(bsp_require_arithmetic(context, &call.source));
    // Adding f64 in place would need 64-bit atomics, which OpenCL leaves optional.
    return scatter(&call, call.deterministic || dtype == BLKSP_F64 ? ADD_FIXED_POINT : ADD_FLOATS);
}

blksp_status blksp_scatter_backward(blksp_context *context, const blksp_tensor *grad_y, int axis,
                                    const blksp_tensor *index, const blksp_tensor *grad_x,
                                    const blksp_index_options *options) {
    bsp_index_call call;
    bsp_index_operands operands = {grad_y, grad_x, "grad_y", "grad_x", false};
    BSP_TRY(bsp_index_call_check(context, operands, axis, index, options, &call));
    if (call.index.bytes == 0)
        return BLKSP_OK;
    size_t cell_bytes = global_cell_bytes(&call.source, KEEP_LAST);
    bsp_scratch scratch;
    BSP_TRY(bsp_scratch_acquire(context, cell_bytes, false, &scratch));
    call.cells = scratch.memory;
    // The forward's first pass finds the winners, and touches no tensor but the index.
    bsp_kernel_spec spec = bsp_scatter_spec(grad_y->dtype, index->dtype, KEEP_LAST);
    blksp_status status = deposit(&call, &spec, cell_bytes, 1);
    spec = bsp_gather_spec(grad_y->dtype, index->dtype, true);
    if (status == BLKSP_OK)
        status = bsp_index_launch_bands(&call, &spec, &call.index);
    bsp_scratch_release(context, &scratch);
    return status;
}
