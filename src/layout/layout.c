// A layout's lifetime, and the questions it answers.
#include "layout/layout.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/host.h"

blksp_layout *blksp_layout_retain(blksp_layout *layout) {
    if (layout)
        atomic_fetch_add(&layout->references, 1);
    return layout;
}

void blksp_layout_release(blksp_layout *layout) {
    if (!layout || atomic_fetch_sub(&layout->references, 1) != 1)
        return;
    bsp_layout_release_tables(layout);
    pthread_mutex_destroy(&layout->tables_lock);
    free((void *)layout->info.row_offsets);
    free((void *)layout->info.column_indices);
    free((void *)layout->info.column_offsets); // With row_indices and column_blocks.
    bsp_layout_unwatch(layout);
}

void bsp_layout_watch(const blksp_layout *layout) {
    if (layout)
        atomic_fetch_add(&((blksp_layout *)layout)->watchers, 1);
}

void bsp_layout_unwatch(const blksp_layout *layout) {
    if (layout && atomic_fetch_sub(&((blksp_layout *)layout)->watchers, 1) == 1)
        free((void *)layout);
}

bool bsp_layout_is_released(const blksp_layout *layout) {
    return atomic_load(&layout->references) == 0;
}

const blksp_layout_info *blksp_layout_get_info(const blksp_layout *layout) {
    return layout ? &layout->info : NULL;
}

int64_t blksp_layout_find(const blksp_layout *layout, int64_t batch, int64_t block_row,
                          int64_t block_column) {
    if (!layout)
        return -1;
    const blksp_layout_info *info = &layout->info;
    if (batch < 0 || batch >= info->shape.batch || block_row < 0 || block_row >= info->block_rows)
        return -1;
    const int32_t *row = info->row_offsets + batch * info->block_rows + block_row;
    int64_t block = bsp_lower_bound(info->column_indices, row[0], row[1], block_column);
    return block < row[1] && info->column_indices[block] == block_column ? block : -1;
}

blksp_status blksp_layout_to_mask(const blksp_layout *layout, uint8_t *mask, size_t bytes) {
    BSP_REQUIRE(layout);
    const blksp_layout_info *info = &layout->info;
    int64_t total_rows = info->shape.batch * info->block_rows;
    int64_t needed = total_rows * info->block_columns;
    if (bytes < (uint64_t)needed)
        return BSP_INVALID("bytes is %zu, but the mask needs %" PRId64, bytes, needed);
    if (needed == 0)
        return BLKSP_OK;
    BSP_REQUIRE(mask);
    memset(mask, 0, (size_t)needed);
    for (int64_t row = 0; row < total_rows; row++)
        for (int32_t block = info->row_offsets[row]; block < info->row_offsets[row + 1]; block++)
            mask[row * info->block_columns + info->column_indices[block]] = 1;
    return BLKSP_OK;
}

static bool same_words(const int32_t *a, const int32_t *b, int64_t count) {
    return memcmp(a, b, (size_t)count * sizeof *a) == 0;
}

blksp_status bsp_read_axis(int *axis) {
    if (*axis < -BSP_AXES || *axis >= BSP_AXES)
        return BSP_INVALID("axis is %d, but must be from -3 to 2", *axis);
    *axis = (*axis + BSP_AXES) % BSP_AXES;
    return BLKSP_OK;
}

bool bsp_layout_equal(const blksp_layout *a, const blksp_layout *b) {
    if (a == b || !a || !b)
        return a == b;
    const blksp_layout_info *x = &a->info, *y = &b->info;
    return bsp_same_shape(x->shape, y->shape) &&
           same_words(x->row_offsets, y->row_offsets, x->shape.batch * x->block_rows + 1) &&
           same_words(x->column_indices, y->column_indices, x->block_count);
}
