// Layouts from the caller's masks and index arrays, and full and transposed ones.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/host.h"
#include "layout/builder.h"

static blksp_status begin(blksp_layout_shape shape, bsp_builder *builder, blksp_layout **out) {
    BSP_CLEAR_RESULT(out);
    return bsp_builder_begin(shape, builder);
}

static blksp_status refuse_mask_row(const blksp_layout_info *grid, const uint8_t *mask,
                                    int64_t row) {
    int64_t index = row * grid->block_columns;
    while (mask[index] <= 1)
        index++;
    return BSP_INVALID("mask[%" PRId64 "] (batch %" PRId64 ", block row %" PRId64
                       ", block column %" PRId64 ") is %d, but must be either 0 or 1",
                       index, row / grid->block_rows, row % grid->block_rows,
                       index % grid->block_columns, mask[index]);
}

// Of each byte in a word.
#define LOWEST_BITS UINT64_C(0x0101010101010101)

// A bit for each of the first 64 of `count` bytes, all of which are also merged into `seen`.
static uint64_t pack_mask(const uint8_t *bytes, int64_t count, uint64_t *seen) {
    uint64_t bits = 0;
    int64_t at = 0, end = bsp_min(count, 64);
    for (; at + 8 <= end; at += 8) {
        uint64_t word;
        memcpy(&word, bytes + at, sizeof word);
        *seen |= word;
        // The product gathers the little-endian bytes' lowest bits in its top byte.
        bits |= (word & LOWEST_BITS) * UINT64_C(0x0102040810204080) >> 56 << at;
    }
    for (; at < end; at++) {
        *seen |= bytes[at];
        bits |= (uint64_t)(bytes[at] & 1) << at;
    }
    return bits;
}

static blksp_status add_mask(bsp_builder *builder, const uint8_t *mask) {
    int64_t width = builder->grid.block_columns;
    if (builder->total_rows * width > 0)
        BSP_REQUIRE(mask);
    for (int64_t row = 0; row < builder->total_rows; row++) {
        BSP_TRY(bsp_builder_reserve(builder, width));
        int32_t *next = builder->columns + builder->count;
        uint64_t seen = 0;
        for (int64_t first = 0; first < width; first += 64)
            for (uint64_t bits = pack_mask(mask + row * width + first, width - first, &seen); bits;
                 bits &= bits - 1)
                *next++ = (int32_t)first + __builtin_ctzll(bits);
        if (seen & ~LOWEST_BITS)
            return refuse_mask_row(&builder->grid, mask, row);
        builder->count = next - builder->columns;
        BSP_TRY(bsp_builder_end_row(builder));
    }
    return BLKSP_OK;
}

blksp_status blksp_layout_from_mask(blksp_layout_shape shape, const uint8_t *mask,
                                    blksp_layout **out) {
    bsp_builder builder;
    BSP_TRY(begin(shape, &builder, out));
    return bsp_builder_finish(&builder, add_mask(&builder, mask), out);
}

static blksp_status check_index(const char *name, const int32_t *indices, int64_t position,
                                int64_t limit, const char *what) {
    if (indices[position] < 0 || indices[position] >= limit)
        return BSP_INVALID("%s[%" PRId64 "] is %" PRId32 ", but must be at least 0 and less than "
                           "the number of %s, %" PRId64,
                           name, position, indices[position], what, limit);
    return BLKSP_OK;
}

static blksp_status check_row_offsets(const int32_t *row_offsets, int64_t total_rows,
                                      int64_t block_count) {
    BSP_REQUIRE(row_offsets);
    if (row_offsets[0] != 0)
        return BSP_INVALID("row_offsets[0] is %" PRId32 ", but must be 0", row_offsets[0]);
    for (int64_t row = 1; row <= total_rows; row++)
        if (row_offsets[row] < row_offsets[row - 1])
            return BSP_INVALID("row_offsets[%" PRId64 "] is %" PRId32 " after %" PRId32
                               ", but offsets must not decrease",
                               row, row_offsets[row], row_offsets[row - 1]);
    if (row_offsets[total_rows] != block_count)
        return BSP_INVALID("row_offsets[%" PRId64 "] is %" PRId32 ", but the last offset must be "
                           "block_count, %" PRId64,
                           total_rows, row_offsets[total_rows], block_count);
    return BLKSP_OK;
}

static blksp_status add_bsr(bsp_builder *builder, int64_t block_count, const int32_t *row_offsets,
                            const int32_t *column_indices) {
    BSP_TRY(check_row_offsets(row_offsets, builder->total_rows, block_count));
    if (block_count == 0)
        return BLKSP_OK;
    BSP_REQUIRE(column_indices);
    BSP_TRY(bsp_builder_expect(builder, block_count));
    for (int64_t row = 0; row < builder->total_rows; row++) {
        int32_t start = row_offsets[row], end = row_offsets[row + 1];
        for (int32_t block = start; block < end; block++) {
            BSP_TRY(check_index("column_indices", column_indices, block,
                                builder->grid.block_columns, "block columns"));
            if (block > start && column_indices[block] <= column_indices[block - 1])
                return BSP_INVALID("column_indices[%" PRId32 "] is %" PRId32 " after %" PRId32
                                   ", but the columns of a row must ascend without repeats",
                                   block, column_indices[block], column_indices[block - 1]);
        }
        BSP_TRY(bsp_builder_copy_row(builder, column_indices + start, end - start));
    }
    return BLKSP_OK;
}

blksp_status blksp_layout_from_bsr(blksp_layout_shape shape, int64_t block_count,
                                   const int32_t *row_offsets, const int32_t *column_indices,
                                   blksp_layout **out) {
    bsp_builder builder;
    BSP_TRY(begin(shape, &builder, out));
    blksp_status status = add_bsr(&builder, block_count, row_offsets, column_indices);
    return bsp_builder_finish(&builder, status, out);
}

typedef struct coordinates {
    int64_t count;
    const int32_t *batches, *block_rows, *block_columns;
} coordinates;

static blksp_status check_coordinates(const blksp_layout_info *grid, int64_t count,
                                      const int32_t *batches, const int32_t *block_rows,
                                      const int32_t *block_columns) {
    if (count < 0)
        return BSP_INVALID("count is %" PRId64 ", but must not be negative", count);
    if (count == 0)
        return BLKSP_OK;
    BSP_REQUIRE(block_rows);
    BSP_REQUIRE(block_columns);
    if (grid->shape.batch == 0)
        return BSP_INVALID("count is %" PRId64 ", but a batch of 0 has no blocks", count);
    for (int64_t i = 0; i < count; i++) {
        if (batches)
            BSP_TRY(check_index("batches", batches, i, grid->shape.batch, "batches"));
        BSP_TRY(check_index("block_rows", block_rows, i, grid->block_rows, "block rows"));
        BSP_TRY(
            check_index("block_columns", block_columns, i, grid->block_columns, "block columns"));
    }
    return BLKSP_OK;
}

static int64_t row_over_batches(const bsp_builder *builder, const coordinates *blocks, int64_t i) {
    int64_t batch = blocks->batches ? blocks->batches[i] : 0;
    return batch * builder->grid.block_rows + blocks->block_rows[i];
}

// A counting sort by row. Row r then has the columns from ends[r - 1] up to ends[r].
static void group_by_row(const bsp_builder *builder, const coordinates *blocks, int64_t *ends,
                         int32_t *columns) {
    for (int64_t i = 0; i < blocks->count; i++)
        ends[row_over_batches(builder, blocks, i) + 1]++;
    for (int64_t row = 0; row < builder->total_rows; row++)
        ends[row + 1] += ends[row];
    for (int64_t i = 0; i < blocks->count; i++)
        columns[ends[row_over_batches(builder, blocks, i)]++] = blocks->block_columns[i];
}

static blksp_status add_coordinates(bsp_builder *builder, const coordinates *blocks) {
    BSP_TRY(bsp_builder_reserve(builder, blocks->count));
    int64_t *ends = bsp_allocate((size_t)builder->total_rows + 1, sizeof *ends);
    if (!ends)
        return BLKSP_ERROR_HOST_MEMORY;
    group_by_row(builder, blocks, ends, builder->columns);
    blksp_status status = BLKSP_OK;
    // Rows move down in place, over the gaps that dropped repeats leave.
    for (int64_t row = 0, next = 0; row < builder->total_rows && status == BLKSP_OK; row++) {
        while (next < ends[row])
            builder->columns[builder->count++] = builder->columns[next++];
        bsp_builder_sort_row(builder);
        status = bsp_builder_end_row(builder);
    }
    free(ends);
    return status;
}

blksp_status blksp_layout_from_coo(blksp_layout_shape shape, int64_t count, const int32_t *batches,
                                   const int32_t *block_rows, const int32_t *block_columns,
                                   blksp_layout **out) {
    bsp_builder builder;
    BSP_TRY(begin(shape, &builder, out));
    blksp_status status =
        check_coordinates(&builder.grid, count, batches, block_rows, block_columns);
    if (status == BLKSP_OK)
        status =
            add_coordinates(&builder, &(coordinates){count, batches, block_rows, block_columns});
    return bsp_builder_finish(&builder, status, out);
}

blksp_status blksp_layout_full(blksp_layout_shape shape, blksp_layout **out) {
    bsp_builder builder;
    BSP_TRY(begin(shape, &builder, out));
    blksp_status status =
        bsp_builder_expect(&builder, builder.total_rows * builder.grid.block_columns);
    for (int64_t row = 0; row < builder.total_rows && status == BLKSP_OK; row++)
        status = bsp_builder_full_row(&builder);
    return bsp_builder_finish(&builder, status, out);
}

// From arrays that are known to be sound.
static blksp_status copy_rows(blksp_layout_shape shape, int64_t heads, const int32_t *offsets,
                              const int32_t *columns, blksp_layout **out) {
    bsp_builder builder;
    BSP_TRY(bsp_builder_begin(shape, &builder));
    builder.grid.heads = heads;
    blksp_status status = bsp_builder_expect(&builder, offsets[builder.total_rows]);
    for (int64_t row = 0; row < builder.total_rows && status == BLKSP_OK; row++)
        status =
            bsp_builder_copy_row(&builder, columns + offsets[row], offsets[row + 1] - offsets[row]);
    return bsp_builder_finish(&builder, status, out);
}

blksp_status blksp_layout_with_heads(const blksp_layout *layout, int64_t heads,
                                     blksp_layout **out) {
    BSP_TRY(bsp_builder_check_source(layout, out));
    const blksp_layout_info *info = &layout->info;
    if (heads < 0 || (heads > 0 && info->shape.batch % heads != 0))
        return BSP_INVALID("heads is %" PRId64
                           ", but must be 0 or divide the layout's batch, %" PRId64,
                           heads, info->shape.batch);
    return copy_rows(info->shape, heads, info->row_offsets, info->column_indices, out);
}

blksp_status blksp_layout_transpose(const blksp_layout *layout, blksp_layout **out) {
    BSP_TRY(bsp_builder_check_source(layout, out));
    const blksp_layout_info *info = &layout->info;
    blksp_layout_shape shape = info->shape;
    shape.rows = info->shape.columns;
    shape.columns = info->shape.rows;
    shape.block = bsp_transposed_block(shape.block);
    return copy_rows(shape, info->heads, info->column_offsets, info->row_indices, out);
}
