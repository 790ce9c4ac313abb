// Writing through an index: in local memory where strips suit, else through global memory.
#include "base/error.h"
#include "jit/pool_fallback.h"
#include "ops/index/call.h"

enum {
    WORD_BYTES = 4,
    SHORT_MAP_BLOCKS = 256,
    // Narrower strips are bound by the cache's requests. With two passes, they still beat atomics
    // in global memory.
    LEAST_COLUMNS = 16,
    LEAST_COLUMNS_OF_TWO_PASSES = 8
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
    bsp_kernel_spec spec =
        bsp_index_spec("kernels/index/scatter.cl", "scatter", index, BSP_MOVEMENT_THREADS, 1);
    define_cells(&spec, dtype, combine, false);
    return spec;
}

typedef struct strip_group {
    int threads, words; // The latter of cells.
    int quads_in_flight;
    int occupancy, wide_occupancy; // The latter with 8-byte elements or indices.
} strip_group;

// Tuned on an H200 with the benchmark's scatters. With the map, 6144 words make up to 29 KB.
static strip_group group_for(bsp_strip_form form) {
    if (form.is_large)
        return (strip_group){512, 21504, 1, 2, 2};
    if (form.axis == 1 || passes(form.combine) == 1)
        return (strip_group){256, 6144, 1, 6, 4};
    return form.combine == KEEP_LAST ? (strip_group){256, 6144, 2, 6, 4}
                                     : (strip_group){128, 6144, 3, 8, 5};
}

static int local_cells(bsp_strip_form form) {
    return group_for(form).words / cell_words(form.dtype, form.combine, true);
}

bsp_kernel_spec bsp_scatter_strips_spec(bsp_strip_form form) {
    strip_group group = group_for(form);
    bsp_kernel_spec spec = bsp_index_spec("kernels/index/scatter_strips.cl", "scatter_strips",
                                          form.index, group.threads, group.quads_in_flight);
    bool wide = blksp_dtype_size(form.dtype) == 8 || form.index == BLKSP_I64;
    int words = group.words + SPARE_CELLS * cell_words(form.dtype, form.combine, true);
    // One more entry than blocks, rounded up to 16 bytes.
    size_t map_entries = (form.has_short_map ? SHORT_MAP_BLOCKS : MAP_BLOCKS) + 8;
    spec.pool_bytes = (size_t)words * WORD_BYTES + map_entries * sizeof(uint16_t);
    define_cells(&spec, form.dtype, form.combine, true);
    bsp_define(&spec, "CELLS", local_cells(form));
    bsp_define(&spec, "POOL_BYTES", (int64_t)spec.pool_bytes);
    bsp_define(&spec, "AXIS", form.axis);
    bsp_define(&spec, "BACKWARD", form.is_backward);
    bsp_define(&spec, "OCCUPANCY", wide ? group.wide_occupancy : group.occupancy);
    spec.serial_on_cpu = true;
    return spec;
}

typedef struct strip_choice {
    bsp_index_call *call;
    bsp_strip_form form;
    bsp_kernel_spec spec;
} strip_choice;

static bool suits_strips(bsp_index_call *call, bsp_strip_form form) {
    int columns = passes(form.combine) == 1 ? LEAST_COLUMNS : LEAST_COLUMNS_OF_TWO_PASSES;
    return bsp_index_choose_strips(call, local_cells(form), true, columns);
}

static blksp_status choose_strips(const bsp_traits *traits, void *user,
                                  const bsp_kernel_spec **spec) {
    strip_choice *choice = user;
    bsp_strip_form form = choice->form;
    bool suits = suits_strips(choice->call, form);
    form.is_large = !suits && form.axis == 1 && traits->nvidia_sm;
    choice->spec = bsp_scatter_strips_spec(form);
    if (form.is_large && choice->spec.pool_bytes <= traits->chip_local_bytes)
        suits = suits_strips(choice->call, form);
    choice->call->threads = group_for(form).threads;
    *spec = suits ? &choice->spec : NULL;
    return BLKSP_OK;
}

// Does nothing unless strips suit the call.
static blksp_status try_strips(bsp_index_call *call, int combine, bool is_backward, bool *is_done) {
    int axis = call->arguments.axis;
    i32 blocks =
        axis == 1 ? call->arguments.indexed.block_rows : call->arguments.indexed.block_columns;
    strip_choice choice = {call,
                           .form = {call->output.dtype, call->index.dtype, combine, axis,
                                    is_backward, .has_short_map = blocks <= SHORT_MAP_BLOCKS}};
    const bsp_kernel *kernel;
    BSP_TRY(bsp_kernel_choose(call->context, choose_strips, &choice, &kernel));
    *is_done = kernel != NULL;
    return *is_done ? bsp_index_launch_strips(call, kernel) : BLKSP_OK;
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
    bool is_done;
    BSP_TRY(try_strips(call, combine, false, &is_done));
    if (is_done)
        return BLKSP_OK;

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
    bool is_done;
    BSP_TRY(try_strips(&call, KEEP_LAST, true, &is_done));
    if (is_done)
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
