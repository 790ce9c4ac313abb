#include "layout/tensor.h"

#include <inttypes.h>

#include "base/error.h"
#include "layout/layout.h"
#include "runtime/buffer.h"

enum {
    WIDEST_ALIGNMENT = 16
};

blksp_tensor blksp_tensor_dense(blksp_buffer *buffer, blksp_dtype dtype, int64_t batch,
                                int64_t rows, int64_t columns) {
    // Unsigned, since extents that overflow here are refused only when the tensor is used.
    int64_t batch_stride = (int64_t)((uint64_t)rows * (uint64_t)columns);
    return (blksp_tensor){.buffer = buffer,
                          .dtype = dtype,
                          .rank = 3,
                          .shape = {batch, rows, columns},
                          .strides = {batch_stride, columns, 1}};
}

blksp_tensor blksp_tensor_compressed(blksp_buffer *buffer, blksp_dtype dtype,
                                     const blksp_layout *layout) {
    // With a NULL layout, rank 0 would pass for a dense scalar.
    return (blksp_tensor){
        .buffer = buffer, .dtype = dtype, .rank = layout ? 0 : -1, .layout = layout};
}

static void describe_compressed(const blksp_layout_info *info, bsp_array *array) {
    int64_t height = info->block_height, width = info->block_width;
    bool by_columns = bsp_is_column_major(info->shape.block);
    array->shape[1] = info->block_count;
    array->shape[2] = height;
    array->shape[3] = width;
    array->strides[1] = info->block_count > 1 ? height * width : 0;
    array->strides[2] = height == 1 ? 0 : by_columns ? 1 : width;
    array->strides[3] = width == 1 ? 0 : by_columns ? height : 1;
    array->matrix.batch = info->shape.batch;
    array->matrix.rows = info->shape.rows;
    array->matrix.columns = info->shape.columns;
}

static blksp_status describe_dense(const blksp_tensor *tensor, bsp_array *array) {
    bsp_matrix *matrix = &array->matrix;
    if (tensor->rank < 0 || tensor->rank > BLKSP_MAX_RANK)
        return BSP_INVALID(
            "%s has rank %d and no layout, but a dense tensor's rank is from 0 to %d", matrix->name,
            tensor->rank, BLKSP_MAX_RANK);
    array->rank = tensor->rank;
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t extent = tensor->shape[axis];
        if (extent < 0 || extent > BLKSP_MAX_EXTENT)
            return BSP_INVALID("%s.shape[%d] is %" PRId64 ", but must be from 0 to %" PRId64,
                               matrix->name, axis, extent, BLKSP_MAX_EXTENT);
        array->shape[BLKSP_MAX_RANK - tensor->rank + axis] = extent;
    }
    // Second, since a bad extent spoils the strides that are derived from it.
    for (int axis = 0; axis < tensor->rank; axis++) {
        int64_t stride = tensor->shape[axis] > 1 ? tensor->strides[axis] : 0;
        if (stride < 0)
            return BSP_INVALID("%s.strides[%d] is %" PRId64 ", but must not be negative",
                               matrix->name, axis, stride);
        array->strides[BLKSP_MAX_RANK - tensor->rank + axis] = stride;
    }
    matrix->batch = array->shape[1];
    matrix->rows = array->shape[2];
    matrix->columns = array->shape[3];
    matrix->batch_stride = array->strides[1];
    matrix->row_stride = array->strides[2];
    matrix->column_stride = array->strides[3];
    return BLKSP_OK;
}

static blksp_status measure(bsp_array *array) {
    int64_t elements = 1, reach, bytes;
    bool overflow = false;
    for (int axis = 0; axis < BLKSP_MAX_RANK; axis++) {
        if (array->shape[axis] == 0)
            return BLKSP_OK;
        overflow |= __builtin_mul_overflow(array->shape[axis] - 1, array->strides[axis], &reach);
        overflow |= __builtin_add_overflow(elements, reach, &elements);
    }
    overflow |= __builtin_mul_overflow(elements, blksp_dtype_size(array->matrix.dtype), &bytes);
    if (overflow || __builtin_add_overflow(bytes, 0, &array->matrix.bytes))
        return BSP_INVALID(
            "the shape and strides of %s overflow: they must span less than 2^63 bytes",
            array->matrix.name);
    return BLKSP_OK;
}

// All but where the tensor lies.
static blksp_status describe(const blksp_tensor *tensor, const char *name, bsp_array *array) {
    if (!tensor)
        return BSP_INVALID("%s is NULL", name);
    if (blksp_dtype_size(tensor->dtype) == 0)
        return BSP_INVALID("%s.dtype is %d, but must be a blksp_dtype", name, (int)tensor->dtype);
    *array = (bsp_array){.matrix = {.name = name, .dtype = tensor->dtype, .layout = tensor->layout},
                         .shape = {1, 1, 1, 1}};
    if (tensor->layout)
        describe_compressed(&tensor->layout->info, array);
    else
        BSP_TRY(describe_dense(tensor, array));
    return measure(array);
}

void bsp_axes_by_stride(const bsp_array *array, int axes[BLKSP_MAX_RANK]) {
    for (int axis = 0; axis < BLKSP_MAX_RANK; axis++) {
        int place = axis;
        for (; place > 0 && array->strides[axes[place - 1]] > array->strides[axis]; place--)
            axes[place] = axes[place - 1];
        axes[place] = axis;
    }
}

// Each axis must step over all the axes of smaller stride. That also refuses the rare strides that
// interleave axes without overlap, which no slice or permutation of a packed array has.
static blksp_status check_no_self_overlap(const bsp_array *array, int rank) {
    int axes[BLKSP_MAX_RANK];
    bsp_axes_by_stride(array, axes);
    int64_t span = 1;
    for (int i = 0; i < BLKSP_MAX_RANK; i++) {
        int64_t extent = array->shape[axes[i]], stride = array->strides[axes[i]];
        if (extent > 1 && stride < span)
            return BSP_INVALID("%s.strides[%d] is %" PRId64 ", but must be at least %" PRId64
                               ": an output must not overlap itself",
                               array->matrix.name, axes[i] - (BLKSP_MAX_RANK - rank), stride, span);
        span += (extent - 1) * stride;
    }
    return BLKSP_OK;
}

static blksp_status locate(const blksp_context *context, const blksp_tensor *tensor, unsigned flags,
                           bsp_matrix *matrix) {
    const blksp_buffer *buffer = tensor->buffer;
    const char *name = matrix->name;
    size_t element_bytes = blksp_dtype_size(matrix->dtype), offset = tensor->offset;
    if (!buffer && matrix->bytes > 0 && !(flags & BSP_BUFFER_OPTIONAL))
        return BSP_INVALID("%s.buffer is NULL, but the tensor spans %zu bytes", name,
                           matrix->bytes);
    if (buffer && buffer->context_id != context->id)
        return BSP_INVALID("%s.buffer belongs to another context, but must be this context's",
                           name);
    if (buffer && buffer->is_read_only && (flags & BSP_OUTPUT))
        return BSP_INVALID("%s.buffer is CL_MEM_READ_ONLY, but %s is an output", name, name);
    if (offset & (element_bytes - 1))
        return BSP_INVALID("%s.offset is %zu, but must be a multiple of the element size, %zu",
                           name, offset, element_bytes);
    if (buffer && matrix->bytes > 0 &&
        (offset > buffer->bytes || matrix->bytes > buffer->bytes - offset))
        return BSP_INVALID("%s spans %zu bytes from offset %zu, but its buffer has only %zu", name,
                           matrix->bytes, offset, buffer->bytes);

    uint64_t address = (buffer ? buffer->start : 0) + offset;
    matrix->alignment = 1 << __builtin_ctzll(address | WIDEST_ALIGNMENT);
    if ((size_t)matrix->alignment < element_bytes)
        return BSP_INVALID("%s.buffer is aligned to %d bytes, but must be to the element size, %zu",
                           name, matrix->alignment, element_bytes);
    matrix->buffer = buffer;
    matrix->offset = offset;
    matrix->memory = buffer ? buffer->memory : NULL;
    return BLKSP_OK;
}

blksp_status bsp_array_from_tensor(const blksp_context *context, const blksp_tensor *tensor,
                                   const char *name, unsigned flags, bsp_array *out) {
    BSP_TRY(describe(tensor, name, out));
    if (tensor->layout && !(flags & BSP_ANY_BLOCK))
        BSP_TRY(bsp_require_standard_block(name, tensor->layout->info.shape.block));
    if ((flags & BSP_OUTPUT) && !tensor->layout && out->matrix.bytes > 0)
        BSP_TRY(check_no_self_overlap(out, tensor->rank));
    return locate(context, tensor, flags, &out->matrix);
}

blksp_status bsp_matrix_from_tensor(const blksp_context *context, const blksp_tensor *tensor,
                                    const char *name, unsigned flags, bsp_matrix *out) {
    if (tensor && !tensor->layout && tensor->rank != 2 && tensor->rank != 3)
        return BSP_INVALID("%s has rank %d and no layout, but a dense matrix has rank 2 or 3", name,
                           tensor->rank);
    bsp_array array;
    BSP_TRY(bsp_array_from_tensor(context, tensor, name, flags, &array));
    *out = array.matrix;
    return BLKSP_OK;
}

blksp_status bsp_compressed_from_tensor(const blksp_context *context, const blksp_tensor *tensor,
                                        const char *name, unsigned flags, bsp_matrix *out) {
    if (tensor && !tensor->layout)
        return BSP_INVALID("%s.layout is NULL, but %s must be a compressed tensor", name, name);
    return bsp_matrix_from_tensor(context, tensor, name, flags, out);
}

blksp_status bsp_require_disjoint(const bsp_matrix *output, const bsp_matrix *other) {
    if (!output->buffer || !other->buffer || output->bytes == 0 || other->bytes == 0 ||
        output->buffer->space != other->buffer->space)
        return BLKSP_OK;
    uint64_t output_start = output->buffer->start + output->offset;
    uint64_t other_start = other->buffer->start + other->offset;
    if (output_start >= other_start + other->bytes || other_start >= output_start + output->bytes)
        return BLKSP_OK;
    return BSP_INVALID("%s (%zu bytes at offset %zu) overlaps %s (%zu bytes at offset %zu), but an "
                       "output must lie apart from the other tensors",
                       output->name, output->bytes, output->offset, other->name, other->bytes,
                       other->offset);
}

blksp_status blksp_tensor_bytes(const blksp_tensor *tensor, size_t *out) {
    BSP_REQUIRE(out);
    bsp_array array;
    BSP_TRY(describe(tensor, "tensor", &array));
    *out = array.matrix.bytes;
    return BLKSP_OK;
}

blksp_status blksp_tensor_allocate(blksp_context *context, blksp_tensor *tensor) {
    size_t bytes;
    blksp_buffer *buffer;
    BSP_TRY(blksp_tensor_bytes(tensor, &bytes));
    BSP_TRY(blksp_buffer_create(context, bytes, &buffer));
    tensor->buffer = buffer;
    tensor->offset = 0;
    return BLKSP_OK;
}

// How far the array reaches from its start, in bytes, with steps of whole periods left out.
static uint64_t reach_in_period(const bsp_array *array, uint64_t period) {
    uint64_t element = blksp_dtype_size(array->matrix.dtype), reach = element;
    for (int axis = 0; axis < BLKSP_MAX_RANK; axis++) {
        uint64_t stride = (uint64_t)array->strides[axis] * element;
        if (stride % period != 0)
            reach += (uint64_t)(array->shape[axis] - 1) * stride;
    }
    return reach;
}

bool bsp_are_interleaved(const bsp_array *a, const bsp_array *b) {
    if (!a->matrix.buffer || !b->matrix.buffer || !a->matrix.bytes || !b->matrix.bytes)
        return false;
    uint64_t a_start = a->matrix.buffer->start + a->matrix.offset;
    uint64_t b_start = b->matrix.buffer->start + b->matrix.offset;
    for (int axis = 0; axis < BLKSP_MAX_RANK; axis++) {
        uint64_t period = (uint64_t)a->strides[axis] * blksp_dtype_size(a->matrix.dtype);
        if (period == 0)
            continue;
        uint64_t lead = (b_start % period + period - a_start % period) % period;
        if (reach_in_period(a, period) <= lead && lead + reach_in_period(b, period) <= period)
            return true;
    }
    return false;
}
