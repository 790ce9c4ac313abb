// A layout's state.
#ifndef BSP_LAYOUT_H
#define BSP_LAYOUT_H

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>

#include "layout/block.h"
#include "runtime/context.h"

struct blksp_layout {
    blksp_layout_info info;
    uint64_t id; // Never reused, so a cache can name a layout without keeping it alive.
    atomic_long references;
    atomic_long watchers;              // Weak references, plus 1 while there is any strong one.
    struct bsp_uploaded_table *tables; // The copies on devices, which grow in a const layout too.
    pthread_mutex_t tables_lock;
};

// A watched layout loses its contents with its last reference as usual, but keeps its address, so
// that the watcher can ask whether it is released. The first two accept NULL.
void bsp_layout_watch(const blksp_layout *layout);
void bsp_layout_unwatch(const blksp_layout *layout);
bool bsp_layout_is_released(const blksp_layout *layout);

static inline bool bsp_layout_is_full(const blksp_layout *layout) {
    const blksp_layout_info *info = &layout->info;
    return info->block_count == info->shape.batch * info->block_rows * info->block_columns;
}

// False for NULL, which stands for a dense tensor.
static inline bool bsp_has_other_block(const blksp_layout *layout) {
    return layout && !bsp_is_standard_block(layout->info.shape.block);
}

// The block size counts too.
static inline bool bsp_same_shape(blksp_layout_shape a, blksp_layout_shape b) {
    return a.batch == b.batch && a.rows == b.rows && a.columns == b.columns && a.block == b.block;
}

// A shape in a message: its format, and the values for that.
#define BSP_SHAPE "%" PRId64 " x %" PRId64 " x %" PRId64 " in blocks of %s"
#define BSP_SHAPE_VALUES(shape) \
    (shape).batch, (shape).rows, (shape).columns, bsp_name_block((shape).block).text

enum {
    BSP_AXES = 3 // Batch, rows and columns.
};

// Checks the caller's axis, and turns one that counts from the end into one from 0 to 2.
blksp_status bsp_read_axis(int *axis);

// The same shape and blocks. NULL equals only itself.
bool bsp_layout_equal(const blksp_layout *a, const blksp_layout *b);

// Fails unless the argument `name` is from `least` to BLKSP_MAX_EXTENT.
blksp_status bsp_check_extent(const char *name, int64_t extent, int least);

// Checks the block size and the limits, and fills in the shape and the grid. The rest is 0.
blksp_status bsp_layout_grid(blksp_layout_shape shape, blksp_layout_info *out);

typedef enum bsp_layout_table_kind {
    BSP_TABLE_ROWS,       // row_offsets, then column_indices.
    BSP_TABLE_COLUMNS,    // column_offsets, then column_blocks.
    BSP_TABLE_COORDINATES // Four words a block: batch, block row, block column, 0.
} bsp_layout_table_kind;

// A table on the context's device, uploaded on first use. It lives as long as the layout.
blksp_status bsp_layout_table(blksp_context *context, const blksp_layout *layout,
                              bsp_layout_table_kind kind, bsp_memory *out);

// Returns `*count` words from bsp_allocate(), or NULL if memory ran out.
typedef int32_t *bsp_table_lister(const void *user, size_t *count);

enum {
    BSP_TABLE_KEY_BYTES = 48
};

// `key` holds whatever the words depend on besides `list` and the layouts, without padding.
typedef struct bsp_table_recipe {
    bsp_table_lister *list;
    const void *user;
    const void *key;
    size_t key_bytes; // At most BSP_TABLE_KEY_BYTES.
} bsp_table_recipe;

// The same for a table that follows from two layouts, in this order. It lives while both do.
blksp_status bsp_layout_pair_table(blksp_context *context, const blksp_layout *first,
                                   const blksp_layout *second, const bsp_table_recipe *recipe,
                                   bsp_memory *out);

void bsp_layout_release_tables(blksp_layout *layout);

#endif
