// Making a layout, one block row after another over all batches.
#ifndef BSP_LAYOUT_BUILDER_H
#define BSP_LAYOUT_BUILDER_H

#include "base/error.h"
#include "layout/layout.h"

// To add a row: reserve room, append to `columns` at `count`, and end the row.
typedef struct bsp_builder {
    blksp_layout_info grid;
    int64_t total_rows, ended_rows;
    int32_t *row_offsets;
    int32_t *columns;
    int64_t count, capacity;
} bsp_builder;

// For a function that makes one layout from another: refuses NULL, and clears `*out`.
static inline blksp_status bsp_builder_check_source(const blksp_layout *layout,
                                                    blksp_layout **out) {
    BSP_CLEAR_RESULT(out);
    BSP_REQUIRE(layout);
    return BLKSP_OK;
}

// Checks the shape. If this succeeds, bsp_builder_finish() must follow.
blksp_status bsp_builder_begin(blksp_layout_shape shape, bsp_builder *builder);

// The same for a layout that is made from `a`, and from `b` unless that is NULL. It takes the heads
// of those whose batch it keeps, and refuses two that differ.
blksp_status bsp_builder_begin_from(blksp_layout_shape shape, const blksp_layout *a,
                                    const blksp_layout *b, bsp_builder *builder);

// Makes room for `more` columns after the present ones.
blksp_status bsp_builder_reserve(bsp_builder *builder, int64_t more);

// The same for a number of blocks that is known in advance, which may be refused as too many.
blksp_status bsp_builder_expect(bsp_builder *builder, int64_t block_count);

// The same for a lower bound on it.
blksp_status bsp_builder_expect_at_least(bsp_builder *builder, int64_t block_count);

// Sorts the columns of the row in progress and drops its repeats.
void bsp_builder_sort_row(bsp_builder *builder);

// The row's columns must ascend. Fails if the layout now has too many blocks.
blksp_status bsp_builder_end_row(bsp_builder *builder);

// Adds a whole row, of `count` ascending columns or of all of them.
blksp_status bsp_builder_copy_row(bsp_builder *builder, const int32_t *columns, int64_t count);
blksp_status bsp_builder_full_row(bsp_builder *builder);

// Releases the builder. Makes the layout if `status` is BLKSP_OK, and otherwise returns `status`.
// Either every row has been ended, or none, which gives a layout without blocks.
blksp_status bsp_builder_finish(bsp_builder *builder, blksp_status status, blksp_layout **out);

#endif
