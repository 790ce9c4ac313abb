// The layout of a matrix product.
#include <inttypes.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/host.h"
#include "layout/algebra/result_size.h"
#include "layout/builder.h"

// A row that holds more than one column in this many is put in order by a scan, not a sort.
enum {
    SCAN_DENSITY = 32
};

// One batch of an operand.
typedef struct operand {
    const int32_t *row_offsets, *column_indices, *column_offsets;
} operand;

static operand batch_of(const blksp_layout *layout, int64_t batch) {
    const blksp_layout_info *info = &layout->info;
    if (info->shape.batch == 1)
        batch = 0;
    return (operand){info->row_offsets + batch * info->block_rows, info->column_indices,
                     info->column_offsets + batch * info->block_columns};
}

static int64_t count_occupied(const int32_t *offsets, int64_t lines) {
    int64_t occupied = 0;
    for (int64_t line = 0; line < lines; line++)
        occupied += offsets[line] < offsets[line + 1];
    return occupied;
}

// The union of the rows of b that `row` of a selects. `marks` tells, for each column, the last
// row of the result that took it, counted from 1.
static blksp_status add_exact_row(bsp_builder *builder, operand a, operand b, int64_t row,
                                  int32_t *marks) {
    int64_t width = builder->grid.block_columns, length = 0;
    int32_t mark = (int32_t)builder->ended_rows + 1;
    BSP_TRY(bsp_builder_reserve(builder, width));
    int32_t *columns = builder->columns + builder->count;
    for (int32_t p = a.row_offsets[row]; p < a.row_offsets[row + 1] && length < width; p++) {
        int32_t inner = a.column_indices[p];
        for (int32_t q = b.row_offsets[inner]; q < b.row_offsets[inner + 1]; q++) {
            int32_t column = b.column_indices[q];
            if (marks[column] != mark) {
                marks[column] = mark;
                columns[length++] = column;
            }
        }
    }
    if (length * SCAN_DENSITY > width) {
        length = 0;
        for (int32_t column = 0; column < width; column++)
            if (marks[column] == mark)
                columns[length++] = column;
    }
    builder->count += length;
    bsp_builder_sort_row(builder);
    return bsp_builder_end_row(builder);
}

static blksp_status add_exact(bsp_builder *builder, const blksp_layout *a, const blksp_layout *b,
                              int32_t *marks) {
    int64_t fewest;
    BSP_TRY(bsp_fewest_product_blocks(a, b, &builder->grid, &fewest));
    BSP_TRY(bsp_builder_expect_at_least(builder, fewest));
    for (int64_t batch = 0; batch < builder->grid.shape.batch; batch++)
        for (int64_t row = 0; row < builder->grid.block_rows; row++)
            BSP_TRY(add_exact_row(builder, batch_of(a, batch), batch_of(b, batch), row, marks));
    return BLKSP_OK;
}

// These two rules can turn small layouts into a huge one, so its size is checked before it is made.
static int64_t count_by_occupancy(const blksp_layout_info *grid, const blksp_layout *a,
                                  const blksp_layout *b, blksp_product_rule rule) {
    int64_t total = 0;
    for (int64_t batch = 0; batch < grid->shape.batch; batch++) {
        int64_t rows = count_occupied(batch_of(a, batch).row_offsets, grid->block_rows);
        int64_t columns = count_occupied(batch_of(b, batch).column_offsets, grid->block_columns);
        total += rule == BLKSP_PRODUCT_FAST
                     ? rows * columns
                     : rows * grid->block_columns + (grid->block_rows - rows) * columns;
    }
    return total;
}

static blksp_status add_by_occupancy(bsp_builder *builder, const blksp_layout *a,
                                     const blksp_layout *b, blksp_product_rule rule,
                                     int32_t *occupied_columns) {
    const blksp_layout_info *grid = &builder->grid;
    BSP_TRY(bsp_builder_expect(builder, count_by_occupancy(grid, a, b, rule)));
    for (int64_t batch = 0; batch < grid->shape.batch; batch++) {
        const int32_t *row_offsets = batch_of(a, batch).row_offsets;
        const int32_t *column_offsets = batch_of(b, batch).column_offsets;
        int64_t count = 0;
        for (int32_t column = 0; column < grid->block_columns; column++)
            if (column_offsets[column] < column_offsets[column + 1])
                occupied_columns[count++] = column;
        for (int64_t row = 0; row < grid->block_rows; row++) {
            bool occupied = row_offsets[row] < row_offsets[row + 1];
            if (rule == BLKSP_PRODUCT_OUTER && occupied)
                BSP_TRY(bsp_builder_full_row(builder));
            else if (rule == BLKSP_PRODUCT_OUTER || occupied)
                BSP_TRY(bsp_builder_copy_row(builder, occupied_columns, count));
            else
                BSP_TRY(bsp_builder_end_row(builder));
        }
    }
    return BLKSP_OK;
}

static blksp_status product_shape(blksp_layout_shape a, blksp_layout_shape b,
                                  blksp_layout_shape *out) {
    BSP_TRY(bsp_require_standard_block("a", a.block));
    BSP_TRY(bsp_require_standard_block("b", b.block));
    if (a.block != b.block)
        return BSP_INVALID("a has block size %d and b has %d, but they must be the same", a.block,
                           b.block);
    if (a.columns != b.rows)
        return BSP_INVALID("Inner dimensions must agree, but a has %" PRId64
                           " columns and b has %" PRId64 " rows",
                           a.columns, b.rows);
    if (a.batch != b.batch && a.batch != 1 && b.batch != 1)
        return BSP_INVALID("Batch dimensions must agree or be 1, but a has a batch of %" PRId64
                           " and b of %" PRId64,
                           a.batch, b.batch);
    *out = (blksp_layout_shape){a.batch == 1 ? b.batch : a.batch, a.rows, b.columns, a.block};
    return BLKSP_OK;
}

blksp_status blksp_layout_product(const blksp_layout *a, const blksp_layout *b,
                                  blksp_product_rule rule, blksp_layout **out) {
    BSP_CLEAR_RESULT(out);
    BSP_REQUIRE(a);
    BSP_REQUIRE(b);
    if (rule != BLKSP_PRODUCT_EXACT && rule != BLKSP_PRODUCT_FAST && rule != BLKSP_PRODUCT_OUTER)
        return BSP_INVALID("rule is %d, but must be a blksp_product_rule", (int)rule);
    blksp_layout_shape shape;
    BSP_TRY(product_shape(a->info.shape, b->info.shape, &shape));

    bsp_builder builder;
    BSP_TRY(bsp_builder_begin_from(shape, a, b, &builder));
    int32_t *per_column = bsp_allocate((size_t)builder.grid.block_columns, sizeof *per_column);
    blksp_status status = BLKSP_ERROR_HOST_MEMORY;
    if (per_column)
        status = rule == BLKSP_PRODUCT_EXACT ? add_exact(&builder, a, b, per_column)
                                             : add_by_occupancy(&builder, a, b, rule, per_column);
    free(per_column);
    return bsp_builder_finish(&builder, status, out);
}
