#include "ops/common/overhang.h"

#include "base/error.h"
#include "base/host.h"
#include "layout/layout.h"

// An entry of kernels/common/clear_overhang.cl.
typedef struct edge_block {
    int32_t number, lacks_lines, has_short_lines, unused;
} edge_block;

typedef struct ragged_axes {
    bool rows, columns;
} ragged_axes;

typedef struct edge_lister {
    const blksp_layout_info *info;
    ragged_axes ragged;
    int64_t count;
} edge_lister;

bsp_kernel_spec bsp_clear_overhang_spec(int unit_bytes) {
    return bsp_unit_spec("kernels/common/clear_overhang.cl", "clear_overhang", 1, unit_bytes);
}

bool bsp_is_ragged(const bsp_matrix *matrix) {
    return matrix->layout && (matrix->rows % matrix->layout->info.block_height ||
                              matrix->columns % matrix->layout->info.block_width);
}

matrix_edges bsp_edges_of(const bsp_matrix *compressed) {
    return (matrix_edges){.rows = (i32)compressed->rows,
                          .columns = (i32)compressed->columns,
                          .block_shift = bsp_log2(compressed->layout->info.shape.block),
                          .element_shift = bsp_log2((int64_t)blksp_dtype_size(compressed->dtype))};
}

static edge_block edge_at(const blksp_layout_info *info, int32_t number, int32_t row,
                          int32_t column) {
    bool is_low = row == info->block_rows - 1, is_right = column == info->block_columns - 1;
    return bsp_is_column_major(info->shape.block) ? (edge_block){number, is_right, is_low, 0}
                                                  : (edge_block){number, is_low, is_right, 0};
}

// Counts the blocks that have an overhang, and lists them unless `out` is NULL.
static int64_t find_edge_blocks(const blksp_layout_info *info, ragged_axes ragged,
                                edge_block *out) {
    int32_t last_row = (int32_t)info->block_rows - 1,
            last_column = (int32_t)info->block_columns - 1;
    int64_t count = 0;
    for (int64_t batch = 0; batch < info->shape.batch; batch++) {
        const int32_t *row = info->row_offsets + batch * info->block_rows + last_row;
        const int32_t *column = info->column_offsets + batch * info->block_columns + last_column;
        int32_t in_row = ragged.rows ? row[1] - row[0] : 0;
        int32_t in_column = ragged.columns ? column[1] - column[0] : 0;
        if (in_row > 0 && in_column > 0 && info->row_indices[column[1] - 1] == last_row)
            in_column--; // The corner is in both.
        for (int32_t i = 0, p = row[0]; out && i < in_row; i++, p++)
            *out++ = edge_at(info, p, last_row, info->column_indices[p]);
        for (int32_t i = 0, q = column[0]; out && i < in_column; i++, q++)
            *out++ = edge_at(info, info->column_blocks[q], info->row_indices[q], last_column);
        count += in_row + in_column;
    }
    return count;
}

static int32_t *list_edge_blocks(const void *user, size_t *words) {
    const edge_lister *self = user;
    *words = (size_t)self->count * (sizeof(edge_block) / sizeof(int32_t));
    edge_block *blocks = bsp_allocate((size_t)self->count, sizeof *blocks);
    if (blocks)
        find_edge_blocks(self->info, self->ragged, blocks);
    return (int32_t *)blocks;
}

blksp_status bsp_clear_overhang(blksp_context *context, const bsp_matrix *matrix) {
    if (!bsp_is_ragged(matrix) || matrix->bytes == 0)
        return BLKSP_OK;
    const blksp_layout *layout = matrix->layout;
    i32 height = layout->info.block_height, width = layout->info.block_width;
    edge_lister lister = {.info = &layout->info,
                          .ragged = {matrix->rows % height != 0, matrix->columns % width != 0}};
    lister.count = find_edge_blocks(lister.info, lister.ragged, NULL);
    if (lister.count == 0)
        return BLKSP_OK;
    const bsp_table_recipe recipe = {list_edge_blocks, &lister, &lister.ragged,
                                     sizeof lister.ragged};
    bsp_memory blocks;
    BSP_TRY(bsp_layout_pair_table(context, layout, layout, &recipe, &blocks));

    bool by_columns = bsp_is_column_major(layout->info.shape.block);
    i32 size = (i32)blksp_dtype_size(matrix->dtype);
    i32 edge_rows = (i32)((matrix->rows - 1) % height) + 1;
    i32 edge_columns = (i32)((matrix->columns - 1) % width) + 1;
    i32 lines = by_columns ? width : height, line_bytes = (by_columns ? height : width) * size;
    i32 edge_lines = by_columns ? edge_columns : edge_rows;
    i32 edge_bytes = (by_columns ? edge_rows : edge_columns) * size;
    int unit_bytes = (int)bsp_min(matrix->alignment, line_bytes & -line_bytes);
    i32 line_units = line_bytes / unit_bytes;
    i64 offset = (i64)matrix->offset, units = lister.count * lines * line_units;
    const bsp_argument arguments[] = {BSP_ARGUMENT(matrix->memory), BSP_ARGUMENT(offset),
                                      BSP_ARGUMENT(blocks),         BSP_ARGUMENT(units),
                                      BSP_ARGUMENT(lines),          BSP_ARGUMENT(line_units),
                                      BSP_ARGUMENT(edge_lines),     BSP_ARGUMENT(edge_bytes)};
    bsp_kernel_spec spec = bsp_clear_overhang_spec(unit_bytes);
    return bsp_movement_launch(context, &spec, bsp_ceil_div(units, BSP_MOVEMENT_THREADS), arguments,
                               BSP_COUNT(arguments));
}
