// The shape of a block, as blksp_block() packs it into an int.
#ifndef BSP_LAYOUT_BLOCK_H
#define BSP_LAYOUT_BLOCK_H

#include "blksp/layout.h"

enum {
    BSP_SMALLEST_STANDARD_BLOCK = 4,
    BSP_LARGEST_STANDARD_BLOCK = 1024,
    BSP_LONGEST_SIDE = 32 // Of any other block.
};

static inline bool bsp_is_column_major(int block) {
    return block & BLKSP_COLUMN_MAJOR;
}

// Most kernels find their elements by shifts, and so take only these.
static inline bool bsp_is_standard_block(int block) {
    return block >= BSP_SMALLEST_STANDARD_BLOCK && block <= BSP_LARGEST_STANDARD_BLOCK &&
           (block & (block - 1)) == 0;
}

// The sides change places, and the order stays.
int bsp_transposed_block(int block);

blksp_status bsp_check_block(int block);

// For an operation that takes no others. `name` is the argument that has the block.
blksp_status bsp_require_standard_block(const char *name, int block);

// For messages: "16", "2 x 5" or "3 (column-major)".
typedef struct bsp_block_name {
    char text[40];
} bsp_block_name;

bsp_block_name bsp_name_block(int block);

#endif
