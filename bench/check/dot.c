#include "check/dot.h"

#include "base/numbers.h"
#include "reference/matmul.h"

enum {
    LONGEST_RUN = 1024 // The largest block.
};

static int64_t index_of(factor x, int64_t k) {
    return operand_index(x.of, x.is_row ? (position){x.batch, x.number, k}
                                        : (position){x.batch, k, x.number});
}

// Adds up to `most` terms, which lie within one block of each compressed operand.
static void add_run(dot_product *dot, factor x, factor y, int64_t first, int64_t most) {
    int64_t x_index = index_of(x, first), y_index = index_of(y, first);
    if (x_index < 0 || y_index < 0)
        return;
    int64_t x_stride = x.is_row ? 1 : operand_row_stride(x.of);
    int64_t y_stride = y.is_row ? 1 : operand_row_stride(y.of);
    int64_t run = smaller(most, (x.is_row ? x.of->shape.columns : x.of->shape.rows) - first);
    double row[LONGEST_RUN], column[LONGEST_RUN];
    int64_t count = 0;
    for (int64_t k = 0; k < run; k++) {
        row[count] = operand_value(x.of, x_index + k * x_stride);
        column[count] = operand_value(y.of, y_index + k * y_stride);
        count += row[count] * column[count] != 0;
    }
    ref_matmul(&(ref_matrix){{1, 1, .columns = count}, row},
               &(ref_matrix){{1, count, .columns = 1}, column}, &(ref_pattern){1, 1, .columns = 1},
               &(ref_sums){&dot->sum, &dot->magnitude, &dot->terms});
}

dot_product dot_of(factor x, factor y) {
    dot_product dot = {0};
    factor sparse = x.of->layout ? x : y;
    if (!sparse.of->layout) {
        for (int64_t k = 0; k < (x.is_row ? x.of->shape.columns : x.of->shape.rows);
             k += LONGEST_RUN)
            add_run(&dot, x, y, k, LONGEST_RUN);
        return dot;
    }
    const blksp_layout_info *info = blksp_layout_get_info(sparse.of->layout);
    const int32_t *offsets = sparse.is_row ? info->row_offsets : info->column_offsets;
    const int32_t *indices = sparse.is_row ? info->column_indices : info->row_indices;
    int64_t across = sparse.is_row ? info->block_height : info->block_width;
    int64_t along = sparse.is_row ? info->block_width : info->block_height;
    int64_t at = sparse.batch * (sparse.is_row ? info->block_rows : info->block_columns) +
                 sparse.number / across;
    for (int64_t entry = offsets[at]; entry < offsets[at + 1]; entry++)
        add_run(&dot, x, y, indices[entry] * along, along);
    return dot;
}
