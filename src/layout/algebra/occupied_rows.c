// The block rows of a layout that hold a block.
#include "base/error.h"
#include "blksp/layout_algebra.h"
#include "layout/builder.h"

static int64_t total_rows(const blksp_layout *layout) {
    return layout->info.shape.batch * layout->info.block_rows;
}

static int32_t row_length(const blksp_layout *layout, int64_t row) {
    return layout->info.row_offsets[row + 1] - layout->info.row_offsets[row];
}

int64_t blksp_layout_occupied_row_count(const blksp_layout *layout) {
    int64_t count = 0;
    for (int64_t row = 0; layout && row < total_rows(layout); row++)
        count += row_length(layout, row) > 0;
    return count;
}

bool blksp_layout_is_row_striped(const blksp_layout *layout) {
    return layout && layout->info.block_count ==
                         blksp_layout_occupied_row_count(layout) * layout->info.block_columns;
}

static blksp_status add_stripes(bsp_builder *builder, const blksp_layout *layout) {
    BSP_TRY(bsp_builder_expect(builder, blksp_layout_occupied_row_count(layout) *
                                            builder->grid.block_columns));
    for (int64_t row = 0; row < builder->total_rows; row++)
        BSP_TRY(row_length(layout, row) > 0 ? bsp_builder_full_row(builder)
                                            : bsp_builder_end_row(builder));
    return BLKSP_OK;
}

blksp_status blksp_layout_row_stripes(const blksp_layout *layout, int64_t columns,
                                      blksp_layout **out) {
    BSP_TRY(bsp_builder_check_source(layout, out));
    blksp_layout_shape shape = layout->info.shape;
    shape.columns = columns;
    bsp_builder builder;
    BSP_TRY(bsp_builder_begin_from(shape, layout, NULL, &builder));
    return bsp_builder_finish(&builder, add_stripes(&builder, layout), out);
}

static blksp_status add_occupied_rows(bsp_builder *builder, const blksp_layout *layout) {
    const blksp_layout_info *info = &layout->info;
    for (int64_t row = 0; row < total_rows(layout); row++)
        if (row_length(layout, row) > 0)
            BSP_TRY(bsp_builder_copy_row(builder, info->column_indices + info->row_offsets[row],
                                         row_length(layout, row)));
    return BLKSP_OK;
}

blksp_status blksp_layout_without_empty_rows(const blksp_layout *layout, blksp_layout **out) {
    BSP_TRY(bsp_builder_check_source(layout, out));
    blksp_layout_shape shape = layout->info.shape;
    shape.batch = 1;
    shape.rows = blksp_layout_occupied_row_count(layout) * layout->info.block_height;
    bsp_builder builder;
    BSP_TRY(bsp_builder_begin(shape, &builder));
    return bsp_builder_finish(&builder, add_occupied_rows(&builder, layout), out);
}
