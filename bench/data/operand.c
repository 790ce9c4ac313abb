#include "data/operand.h"

#include "base/numbers.h"
#include "base/outcome.h"

#include <string.h>

// A prime, so that no stride or block offset leads back to the same values.
#define RANDOM_PERIOD 524287

bool operand_create(session *s, blksp_dtype dtype, blksp_layout_shape shape, blksp_layout *layout,
                    operand *out) {
    *out = (operand){.shape = shape, .layout = layout};
    out->tensor = layout ? blksp_tensor_compressed(NULL, dtype, layout)
                         : blksp_tensor_dense(NULL, dtype, shape.batch, shape.rows, shape.columns);
    size_t bytes;
    if (!succeeded(blksp_tensor_bytes(&out->tensor, &bytes)))
        return false;
    out->count = (int64_t)(bytes / blksp_dtype_size(dtype));
    return s->has_no_data || session_allocate(s, bytes, &out->tensor.buffer);
}

size_t operand_bytes(const operand *x) {
    return (size_t)x->count * blksp_dtype_size(x->tensor.dtype);
}

bool operand_allocate_values(operand *x) {
    x->period = x->count;
    x->values = allocate((size_t)x->count, blksp_dtype_size(x->tensor.dtype));
    return x->values != NULL;
}

bool operand_upload(const session *s, const operand *x) {
    blksp_buffer *buffer = x->tensor.buffer;
    size_t done = (size_t)x->period * blksp_dtype_size(x->tensor.dtype), total = operand_bytes(x);
    bool ok = succeeded(blksp_buffer_write(s->context, buffer, 0, x->values, done));
    for (; ok && done < total; done *= 2) {
        size_t bytes = done < total - done ? done : total - done;
        ok = succeeded(blksp_buffer_copy(s->context, buffer, done, buffer, 0, bytes));
    }
    return ok;
}

bool operand_download(const session *s, operand *x) {
    return operand_allocate_values(x) &&
           succeeded(
               blksp_buffer_read(s->context, x->tensor.buffer, 0, x->values, operand_bytes(x)));
}

// The zeros of the overhang break the period, so a ragged operand is spelled out on the host.
static bool clear_overhang(operand *x) {
    size_t size = blksp_dtype_size(x->tensor.dtype);
    char *all = allocate((size_t)x->count, size);
    if (!all)
        return false;
    int64_t height = BLKSP_BLOCK_HEIGHT(x->shape.block), width = BLKSP_BLOCK_WIDTH(x->shape.block);
    for (int64_t first = 0; first < x->count; first += height * width) {
        position corner;
        operand_position(x, first, &corner);
        int64_t rows = smaller(height, x->shape.rows - corner.row);
        int64_t columns = smaller(width, x->shape.columns - corner.column);
        for (int64_t index = first; index < first + rows * width; index += width)
            operand_copy_values(x, index, columns, all + (size_t)index * size);
    }
    x->values = all;
    x->period = x->count;
    return true;
}

bool operand_fill_random(const session *s, operand *x, uint64_t seed) {
    if (s->has_no_data)
        return true;
    x->period = smaller(x->count, RANDOM_PERIOD);
    x->values = allocate((size_t)x->period, blksp_dtype_size(x->tensor.dtype));
    if (!x->values)
        return false;
    for (int64_t i = 0; i < x->period; i++)
        store_element(x->tensor.dtype, x->values, i, random_normal(seed, (uint64_t)i));
    bool ragged = x->layout && (x->shape.rows % BLKSP_BLOCK_HEIGHT(x->shape.block) ||
                                x->shape.columns % BLKSP_BLOCK_WIDTH(x->shape.block));
    return (!ragged || clear_overhang(x)) && operand_upload(s, x);
}

blksp_tensor operand_as_vector(const operand *x, int rank) {
    blksp_tensor view = x->tensor;
    view.rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        view.shape[axis] = x->tensor.shape[3 - rank + axis];
        view.strides[axis] = x->tensor.strides[3 - rank + axis];
    }
    return view;
}

int64_t operand_index(const operand *x, position at) {
    if (!x->layout)
        return (at.batch * x->shape.rows + at.row) * x->shape.columns + at.column;
    int64_t height = BLKSP_BLOCK_HEIGHT(x->shape.block), width = BLKSP_BLOCK_WIDTH(x->shape.block);
    int64_t number = blksp_layout_find(x->layout, at.batch, at.row / height, at.column / width);
    return number < 0 ? -1 : (number * height + at.row % height) * width + at.column % width;
}

// The block row, counted over all batches, that holds a block.
static int64_t block_row_of(const blksp_layout_info *info, int64_t number) {
    int64_t low = 0, high = info->shape.batch * info->block_rows;
    while (high - low > 1) {
        int64_t middle = (low + high) / 2;
        if (info->row_offsets[middle] <= number)
            low = middle;
        else
            high = middle;
    }
    return low;
}

bool operand_position(const operand *x, int64_t index, position *out) {
    if (!x->layout) {
        int64_t row = index / x->shape.columns;
        *out = (position){row / x->shape.rows, row % x->shape.rows, index % x->shape.columns};
        return true;
    }
    const blksp_layout_info *info = blksp_layout_get_info(x->layout);
    int64_t height = info->block_height, width = info->block_width,
            number = index / (height * width);
    int64_t block_row = block_row_of(info, number);
    *out = (position){block_row / info->block_rows,
                      block_row % info->block_rows * height + index / width % height,
                      info->column_indices[number] * width + index % width};
    return out->row < x->shape.rows && out->column < x->shape.columns;
}

int64_t operand_row_stride(const operand *x) {
    return x->layout ? BLKSP_BLOCK_WIDTH(x->shape.block) : x->shape.columns;
}

double operand_value(const operand *x, int64_t index) {
    // Dividing by a constant is several times faster, and a reference does little else.
    int64_t wrapped = index < x->period ? index : index % RANDOM_PERIOD;
    return load_element(x->tensor.dtype, x->values, wrapped);
}

double value_at(const operand *x, position at) {
    int64_t index = operand_index(x, at);
    return index < 0 ? 0 : operand_value(x, index);
}

void operand_copy_values(const operand *x, int64_t first, int64_t count, void *target) {
    size_t size = blksp_dtype_size(x->tensor.dtype);
    for (int64_t done = 0; done < count;) {
        int64_t start = (first + done) % x->period, run = smaller(count - done, x->period - start);
        memcpy((char *)target + (size_t)done * size, (const char *)x->values + (size_t)start * size,
               (size_t)run * size);
        done += run;
    }
}

double count_elements(const blksp_layout *layout) {
    const blksp_layout_info *info = blksp_layout_get_info(layout);
    int64_t height = info->block_height, width = info->block_width, elements = 0;
    for (int64_t line = 0; line < info->shape.batch * info->block_rows; line++) {
        int64_t rows = smaller(height, info->shape.rows - line % info->block_rows * height);
        for (int64_t i = info->row_offsets[line]; i < info->row_offsets[line + 1]; i++)
            elements +=
                rows * smaller(width, info->shape.columns - info->column_indices[i] * width);
    }
    return (double)elements;
}
