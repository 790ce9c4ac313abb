// The layouts of reblocked, repeated, split and merged tensors.
#include "base/error.h"
#include "base/host.h"
#include "blksp/rearrange.h"
#include "layout/algebra/rearrangement.h"
#include "layout/algebra/result_size.h"
#include "layout/builder.h"

// How far the source goes on from `index` before its block or its matrix ends.
static int64_t run_length(int64_t index, int block, int64_t extent) {
    return bsp_min(block - index % block, extent - index);
}

// Adds the blocks that hold the columns from `first` up to `end`.
static blksp_status add_columns(bsp_builder *builder, int64_t first, int64_t end) {
    int block = builder->grid.block_width;
    int64_t column = first / block, last = (end - 1) / block;
    BSP_TRY(bsp_builder_reserve(builder, last - column + 1));
    bool has_columns = builder->count > builder->row_offsets[builder->ended_rows];
    if (has_columns && builder->columns[builder->count - 1] == column)
        column++;
    for (; column <= last; column++)
        builder->columns[builder->count++] = (int32_t)column;
    return BLKSP_OK;
}

// Adds the blocks in which one row of elements, starting at `target`, has anything stored.
static blksp_status add_line(bsp_builder *builder, const blksp_layout_info *source, element_map map,
                             element_place target) {
    int64_t columns = builder->grid.shape.columns, block = source->block_width;
    int64_t width = map.column_period ? map.column_period : columns;
    for (; target.column < columns; target.column += (i32)width) {
        element_place from = source_of(map, target);
        const int32_t *row =
            source->row_offsets + from.batch * source->block_rows + from.row / source->block_height;
        if (row[0] == row[1] && map.period_batches == 0)
            break; // Every later period reads the same empty row.
        int64_t end = from.column + width, shift = target.column - from.column;
        for (int64_t p =
                 bsp_lower_bound(source->column_indices, row[0], row[1], from.column / block);
             p < row[1] && source->column_indices[p] * block < end; p++) {
            int64_t start = source->column_indices[p] * block;
            BSP_TRY(add_columns(builder, bsp_max(start, from.column) + shift,
                                bsp_min(start + block, end) + shift));
        }
    }
    return BLKSP_OK;
}

static element_place row_start(const blksp_layout_info *grid, int64_t row_over_batches) {
    return (element_place){(i32)(row_over_batches / grid->block_rows),
                           (i32)(row_over_batches % grid->block_rows * grid->block_height), 0};
}

static blksp_status add_all(bsp_builder *builder, const blksp_layout_info *source,
                            element_map map) {
    blksp_layout_shape shape = builder->grid.shape;
    for (int64_t row = 0; row < builder->total_rows; row++) {
        element_place line = row_start(&builder->grid, row);
        for (int64_t end = bsp_min(line.row + builder->grid.block_height, shape.rows);
             line.row < end;) {
            BSP_TRY(add_line(builder, source, map, line));
            line.row +=
                (i32)run_length(source_of(map, line).row, source->block_height, source->shape.rows);
        }
        if (builder->count > builder->row_offsets[row])
            bsp_builder_sort_row(builder);
        BSP_TRY(bsp_builder_end_row(builder));
    }
    return BLKSP_OK;
}

// Whether the source stores any element of the block at `corner`.
static bool has_source(const blksp_layout *source, const bsp_rearrangement *how,
                       element_place corner) {
    blksp_layout_shape own = source->info.shape;
    int64_t row_end = bsp_min(corner.row + how->shape.block, how->shape.rows);
    int64_t column_end = bsp_min(corner.column + how->shape.block, how->shape.columns);
    for (element_place line = corner; line.row < row_end;) {
        for (element_place at = line; at.column < column_end;) {
            element_place from = source_of(how->map, at);
            if (blksp_layout_find(source, from.batch, from.row / own.block,
                                  from.column / own.block) >= 0)
                return true;
            at.column += (i32)run_length(from.column, own.block, own.columns);
        }
        line.row += (i32)run_length(source_of(how->map, line).row, own.block, own.rows);
    }
    return false;
}

static blksp_status add_within(bsp_builder *builder, const blksp_layout *source,
                               const bsp_rearrangement *how, const blksp_layout_info *within) {
    BSP_TRY(bsp_builder_reserve(builder, within->block_count));
    for (int64_t row = 0; row < builder->total_rows; row++) {
        element_place corner = row_start(within, row);
        for (int32_t p = within->row_offsets[row]; p < within->row_offsets[row + 1]; p++) {
            corner.column = within->column_indices[p] * within->shape.block;
            if (has_source(source, how, corner))
                builder->columns[builder->count++] = within->column_indices[p];
        }
        BSP_TRY(bsp_builder_end_row(builder));
    }
    return BLKSP_OK;
}

static blksp_status add_blocks(bsp_builder *builder, const blksp_layout *source,
                               const bsp_rearrangement *how, const blksp_layout *within) {
    if (source->info.block_count == 0)
        return BLKSP_OK;
    if (within)
        return add_within(builder, source, how, &within->info);
    int64_t fewest;
    BSP_TRY(bsp_fewest_copied_blocks(&source->info, &builder->grid, &fewest));
    BSP_TRY(bsp_builder_expect(builder, fewest));
    return add_all(builder, &source->info, how->map);
}

static blksp_status build(const blksp_layout *source, const bsp_rearrangement *how,
                          const blksp_layout *within, blksp_layout **out) {
    if (within)
        BSP_TRY(bsp_require_result_shape(how, within, "within"));
    bsp_builder builder;
    BSP_TRY(bsp_builder_begin_from(how->shape, source, NULL, &builder));
    return bsp_builder_finish(&builder, add_blocks(&builder, source, how, within), out);
}

blksp_status blksp_layout_adapt(const blksp_layout *layout, int block, blksp_layout **out) {
    BSP_TRY(bsp_builder_check_source(layout, out));
    bsp_rearrangement how = bsp_describe_copy(layout->info.shape);
    how.shape.block = block;
    return build(layout, &how, NULL, out);
}

blksp_status blksp_layout_repeat(const blksp_layout *layout, const int64_t repeats[3],
                                 const blksp_layout *within, blksp_layout **out) {
    bsp_rearrangement how;
    BSP_TRY(bsp_builder_check_source(layout, out));
    BSP_TRY(bsp_describe_repeat(layout->info.shape, repeats, &how));
    return build(layout, &how, within, out);
}

blksp_status blksp_layout_repeat_interleave(const blksp_layout *layout, int64_t repeats,
                                            const blksp_layout *within, blksp_layout **out) {
    bsp_rearrangement how;
    BSP_TRY(bsp_builder_check_source(layout, out));
    BSP_TRY(bsp_describe_interleave(layout->info.shape, repeats, &how));
    return build(layout, &how, within, out);
}

blksp_status blksp_layout_split(const blksp_layout *layout, int axis, int64_t partitions,
                                blksp_layout **out) {
    bsp_rearrangement how;
    BSP_TRY(bsp_builder_check_source(layout, out));
    BSP_TRY(bsp_describe_split(layout->info.shape, axis, partitions, &how));
    return build(layout, &how, NULL, out);
}

blksp_status blksp_layout_merge(const blksp_layout *layout, int axis, int64_t partitions,
                                blksp_layout **out) {
    bsp_rearrangement how;
    BSP_TRY(bsp_builder_check_source(layout, out));
    BSP_TRY(bsp_describe_merge(layout->info.shape, axis, partitions, &how));
    return build(layout, &how, NULL, out);
}
