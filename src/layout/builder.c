#include "layout/builder.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/host.h"

blksp_status bsp_check_extent(const char *name, int64_t extent, int least) {
    if (extent < least || extent > BLKSP_MAX_EXTENT)
        return BSP_INVALID("%s is %" PRId64 ", but must be from %d to %" PRId64, name, extent,
                           least, BLKSP_MAX_EXTENT);
    return BLKSP_OK;
}

static blksp_status check_total(const char *what, int64_t total) {
    if (total > BLKSP_MAX_EXTENT)
        return BSP_INVALID("the layout would have %" PRId64 " %s over all batches, but the limit "
                           "is %" PRId64,
                           total, what, BLKSP_MAX_EXTENT);
    return BLKSP_OK;
}

blksp_status bsp_layout_grid(blksp_layout_shape shape, blksp_layout_info *out) {
    BSP_TRY(bsp_check_block(shape.block));
    BSP_TRY(bsp_check_extent("shape.batch", shape.batch, 0));
    BSP_TRY(bsp_check_extent("shape.rows", shape.rows, 0));
    BSP_TRY(bsp_check_extent("shape.columns", shape.columns, 0));
    int height = BLKSP_BLOCK_HEIGHT(shape.block), width = BLKSP_BLOCK_WIDTH(shape.block);
    *out = (blksp_layout_info){.shape = shape,
                               .block_rows = bsp_ceil_div(shape.rows, height),
                               .block_columns = bsp_ceil_div(shape.columns, width),
                               .block_height = height,
                               .block_width = width};
    BSP_TRY(check_total("block rows", shape.batch * out->block_rows));
    return check_total("block columns", shape.batch * out->block_columns);
}

blksp_status bsp_builder_begin(blksp_layout_shape shape, bsp_builder *builder) {
    *builder = (bsp_builder){0};
    BSP_TRY(bsp_layout_grid(shape, &builder->grid));
    builder->total_rows = shape.batch * builder->grid.block_rows;
    builder->row_offsets = bsp_allocate((size_t)builder->total_rows + 1, sizeof(int32_t));
    return builder->row_offsets ? BLKSP_OK : BLKSP_ERROR_HOST_MEMORY;
}

static blksp_status set_capacity(bsp_builder *builder, int64_t capacity) {
    int32_t *columns = bsp_reallocate(builder->columns, (size_t)capacity, sizeof *columns);
    if (!columns)
        return BLKSP_ERROR_HOST_MEMORY;
    builder->columns = columns;
    builder->capacity = capacity;
    return BLKSP_OK;
}

static int64_t kept_heads(const blksp_layout *source, int64_t batch) {
    return source && source->info.shape.batch == batch ? source->info.heads : 0;
}

blksp_status bsp_builder_begin_from(blksp_layout_shape shape, const blksp_layout *a,
                                    const blksp_layout *b, bsp_builder *builder) {
    int64_t of_a = kept_heads(a, shape.batch), of_b = kept_heads(b, shape.batch);
    if (of_a && of_b && of_a != of_b)
        return BSP_INVALID("a has %" PRId64 " heads and b has %" PRId64 ", but their matrices must "
                           "stand for the same sequences and heads",
                           of_a, of_b);
    BSP_TRY(bsp_builder_begin(shape, builder));
    builder->grid.heads = of_a ? of_a : of_b;
    return BLKSP_OK;
}

blksp_status bsp_builder_reserve(bsp_builder *builder, int64_t more) {
    if (builder->columns && more <= builder->capacity - builder->count)
        return BLKSP_OK;
    return set_capacity(builder, bsp_max(builder->count + more, 2 * builder->capacity));
}

blksp_status bsp_builder_expect(bsp_builder *builder, int64_t block_count) {
    BSP_TRY(check_total("blocks", block_count));
    return bsp_builder_reserve(builder, block_count);
}

blksp_status bsp_builder_expect_at_least(bsp_builder *builder, int64_t block_count) {
    BSP_TRY(check_total("or more blocks", block_count));
    return bsp_builder_reserve(builder, block_count);
}

static int compare_columns(const void *left, const void *right) {
    return *(const int32_t *)left - *(const int32_t *)right;
}

void bsp_builder_sort_row(bsp_builder *builder) {
    int32_t start = builder->row_offsets[builder->ended_rows];
    int32_t *row = builder->columns + start;
    int64_t length = builder->count - start, kept = 1;
    while (kept < length && row[kept - 1] < row[kept])
        kept++;
    if (kept >= length)
        return;
    qsort(row, (size_t)length, sizeof *row, compare_columns);
    kept = 1;
    for (int64_t i = 1; i < length; i++)
        if (row[i] != row[kept - 1])
            row[kept++] = row[i];
    builder->count = start + kept;
}

blksp_status bsp_builder_end_row(bsp_builder *builder) {
    BSP_TRY(check_total("or more blocks", builder->count));
    builder->row_offsets[++builder->ended_rows] = (int32_t)builder->count;
    return BLKSP_OK;
}

blksp_status bsp_builder_copy_row(bsp_builder *builder, const int32_t *columns, int64_t count) {
    BSP_TRY(bsp_builder_reserve(builder, count));
    if (count > 0)
        memcpy(builder->columns + builder->count, columns, (size_t)count * sizeof *columns);
    builder->count += count;
    return bsp_builder_end_row(builder);
}

blksp_status bsp_builder_full_row(bsp_builder *builder) {
    BSP_TRY(bsp_builder_reserve(builder, builder->grid.block_columns));
    for (int32_t column = 0; column < builder->grid.block_columns; column++)
        builder->columns[builder->count++] = column;
    return bsp_builder_end_row(builder);
}

// A counting sort of each batch's blocks by column. The three arrays are one allocation.
static blksp_status index_columns(blksp_layout_info *info) {
    int64_t total_columns = info->shape.batch * info->block_columns;
    int32_t *offsets =
        bsp_allocate((size_t)(total_columns + 1 + 2 * info->block_count), sizeof *offsets);
    if (!offsets)
        return BLKSP_ERROR_HOST_MEMORY;
    int32_t *rows = offsets + total_columns + 1, *blocks = rows + info->block_count;

    for (int64_t batch = 0; batch < info->shape.batch; batch++) {
        const int32_t *row_offsets = info->row_offsets + batch * info->block_rows;
        // Each entry is first the column's length, then its start, and at last its end.
        int32_t *ends = offsets + batch * info->block_columns + 1;
        for (int32_t block = row_offsets[0]; block < row_offsets[info->block_rows]; block++)
            ends[info->column_indices[block]]++;
        int32_t start = row_offsets[0];
        for (int64_t column = 0; column < info->block_columns; column++) {
            int32_t length = ends[column];
            ends[column] = start;
            start += length;
        }
        for (int32_t row = 0; row < info->block_rows; row++) {
            for (int32_t block = row_offsets[row]; block < row_offsets[row + 1]; block++) {
                int32_t entry = ends[info->column_indices[block]]++;
                rows[entry] = row;
                blocks[entry] = block;
            }
        }
    }
    info->column_offsets = offsets;
    info->row_indices = rows;
    info->column_blocks = blocks;
    return BLKSP_OK;
}

blksp_status bsp_builder_finish(bsp_builder *builder, blksp_status status, blksp_layout **out) {
    static _Atomic uint64_t next_id = 1;
    if (status == BLKSP_OK)
        status = set_capacity(builder, builder->count);
    blksp_layout *layout = status == BLKSP_OK ? bsp_allocate(1, sizeof *layout) : NULL;
    if (!layout) {
        free(builder->row_offsets);
        free(builder->columns);
        return status == BLKSP_OK ? BLKSP_ERROR_HOST_MEMORY : status;
    }
    layout->info = builder->grid;
    if (layout->info.shape.batch <= 1) // So that equal patterns stay equal.
        layout->info.heads = 0;
    layout->info.block_count = builder->count;
    layout->info.row_offsets = builder->row_offsets;
    layout->info.column_indices = builder->columns;
    layout->id = atomic_fetch_add(&next_id, 1);
    atomic_init(&layout->references, 1);
    atomic_init(&layout->watchers, 1);
    pthread_mutex_init(&layout->tables_lock, NULL);

    status = index_columns(&layout->info);
    if (status == BLKSP_OK)
        *out = layout;
    else
        blksp_layout_release(layout);
    return status;
}
