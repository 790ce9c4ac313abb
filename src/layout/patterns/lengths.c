// Causal self-attention over padded sequences, as a layout and an element mask.
#include <string.h>

#include "base/host.h"
#include "layout/patterns/pattern.h"

static blksp_status check_sequences(blksp_layout_shape shape, const int32_t *lengths,
                                    int64_t window) {
    BSP_TRY(bsp_require_standard_block("layout", shape.block));
    if (shape.rows != shape.columns)
        return BSP_INVALID("the shape is " BSP_SHAPE
                           ", but self-attention needs as many rows as columns",
                           BSP_SHAPE_VALUES(shape));
    if (shape.batch > 0)
        BSP_REQUIRE(lengths);
    for (int64_t batch = 0; batch < shape.batch; batch++)
        if (lengths[batch] < 0 || lengths[batch] > shape.rows)
            return BSP_INVALID("lengths[%" PRId64 "] is %" PRId32
                               ", but must be between zero and %" PRId64,
                               batch, lengths[batch], shape.rows);
    return bsp_pattern_check_least("window", window, 0);
}

static void add_valid_tokens(bsp_pattern_row *row, const void *lengths) {
    bsp_span valid = {0, ((const int32_t *)lengths)[row->batch]};
    bsp_pattern_add_sequence(row, valid, valid);
}

blksp_status blksp_layout_causal_lengths(blksp_layout_shape shape, const int32_t *lengths,
                                         int64_t window, blksp_layout **out) {
    blksp_pattern_options options;
    BSP_TRY(bsp_pattern_check(shape, &(blksp_pattern_options){.causal = true, .window = window},
                              &options, out));
    BSP_TRY(check_sequences(shape, lengths, window));
    return bsp_pattern_build(shape, &options, add_valid_tokens, lengths, true, out);
}

static blksp_status add_masked_blocks(bsp_builder *builder, const blksp_layout_info *info,
                                      const int32_t *lengths, int64_t window) {
    int64_t block = info->shape.block;
    for (int64_t number = 0; number < builder->total_rows; number++) {
        int64_t batch = number / info->block_rows, row = number % info->block_rows;
        int32_t first = info->row_offsets[number], end = info->row_offsets[number + 1];
        BSP_TRY(bsp_builder_reserve(builder, end - first));
        for (int32_t entry = first; entry < end; entry++) {
            int32_t column = info->column_indices[entry];
            if (column > row || row * block >= lengths[batch])
                return BSP_INVALID("layout has the block at batch %" PRId64 ", block row %" PRId64
                                   ", block column %" PRId32 ", but must lie within the causal "
                                   "layout of that batch's %" PRId32 " tokens",
                                   batch, row, column, lengths[batch]);
            int64_t greatest_distance = (row - column + 1) * block - 1;
            if (column == row || (row + 1) * block > lengths[batch] ||
                (window && greatest_distance >= window))
                builder->columns[builder->count++] = column;
        }
        BSP_TRY(bsp_builder_end_row(builder));
    }
    return BLKSP_OK;
}

blksp_status blksp_layout_causal_mask(const blksp_layout *layout, const int32_t *lengths,
                                      int64_t window, blksp_layout **out) {
    BSP_TRY(bsp_builder_check_source(layout, out));
    BSP_TRY(check_sequences(layout->info.shape, lengths, window));
    bsp_builder builder;
    BSP_TRY(bsp_builder_begin_from(layout->info.shape, layout, NULL, &builder));
    return bsp_builder_finish(&builder, add_masked_blocks(&builder, &layout->info, lengths, window),
                              out);
}

static void fill_block(blksp_layout_shape shape, int64_t first_query, int64_t first_key,
                       int64_t length, int64_t window, uint8_t *mask) {
    int64_t rows = bsp_min(shape.block, shape.rows - first_query);
    int64_t columns = bsp_min(shape.block, shape.columns - first_key);
    memset(mask, 0, (size_t)shape.block * (size_t)shape.block);
    for (int64_t row = 0; row < rows; row++, mask += shape.block) {
        int64_t query = first_query + row;
        int64_t first = bsp_max(0, window && window <= query ? query - window + 1 - first_key : 0);
        int64_t end = bsp_min(columns, query + 1 - first_key);
        memset(mask, 1, (size_t)columns);
        if (query < length && first < end)
            memset(mask + first, 0, (size_t)(end - first));
    }
}

blksp_status blksp_causal_mask(const blksp_layout *layout, const int32_t *lengths, int64_t window,
                               uint8_t *mask, size_t bytes) {
    BSP_REQUIRE(layout);
    const blksp_layout_info *info = &layout->info;
    BSP_TRY(check_sequences(info->shape, lengths, window));
    int64_t block = info->shape.block, needed = info->block_count * block * block;
    if (needed == 0)
        return BLKSP_OK;
    BSP_REQUIRE(mask);
    if (bytes < (uint64_t)needed)
        return BSP_INVALID("bytes is %zu, but the mask needs %" PRId64, bytes, needed);
    for (int64_t number = 0; number < info->shape.batch * info->block_rows; number++)
        for (int32_t at = info->row_offsets[number]; at < info->row_offsets[number + 1]; at++)
            fill_block(info->shape, number % info->block_rows * block,
                       info->column_indices[at] * block, lengths[number / info->block_rows], window,
                       mask + at * block * block);
    return BLKSP_OK;
}
