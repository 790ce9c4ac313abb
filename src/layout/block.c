#include "layout/block.h"

#include "base/error.h"
#include "base/host.h"

// An oblong block has a mark above its two sides, which the header's macros read.
enum {
    SIDE_BITS = 12,
    SIDE_MASK = (1 << SIDE_BITS) - 1,
    OBLONG = 1 << 2 * SIDE_BITS
};

int blksp_block(int height, int width) {
    // A side that does not fit stays out of range, and is refused where the block is used.
    height = (int)bsp_max(0, bsp_min(height, SIDE_MASK));
    width = (int)bsp_max(0, bsp_min(width, SIDE_MASK));
    return height == width ? height : OBLONG | height << SIDE_BITS | width;
}

static int with_sides(int block, int height, int width) {
    return blksp_block(height, width) | (block & BLKSP_COLUMN_MAJOR);
}

int bsp_transposed_block(int block) {
    return with_sides(block, BLKSP_BLOCK_WIDTH(block), BLKSP_BLOCK_HEIGHT(block));
}

static bool is_well_formed(int block) {
    return block == with_sides(block, BLKSP_BLOCK_HEIGHT(block), BLKSP_BLOCK_WIDTH(block));
}

bsp_block_name bsp_name_block(int block) {
    bsp_block_name name;
    const char *order = bsp_is_column_major(block) ? " (column-major)" : "";
    int height = BLKSP_BLOCK_HEIGHT(block), width = BLKSP_BLOCK_WIDTH(block);
    if (!is_well_formed(block))
        bsp_format(name.text, sizeof name.text, "%d", block);
    else if (height == width)
        bsp_format(name.text, sizeof name.text, "%d%s", height, order);
    else
        bsp_format(name.text, sizeof name.text, "%d x %d%s", height, width, order);
    return name;
}

blksp_status bsp_check_block(int block) {
    int height = BLKSP_BLOCK_HEIGHT(block), width = BLKSP_BLOCK_WIDTH(block);
    if (bsp_is_standard_block(block) || (is_well_formed(block) && bsp_min(height, width) >= 1 &&
                                         bsp_max(height, width) <= BSP_LONGEST_SIDE))
        return BLKSP_OK;
    return BSP_INVALID("block is %s, but must be a power of 2 from %d to %d that is square and "
                       "row-major, or have sides from 1 to %d",
                       bsp_name_block(block).text, BSP_SMALLEST_STANDARD_BLOCK,
                       BSP_LARGEST_STANDARD_BLOCK, BSP_LONGEST_SIDE);
}

blksp_status bsp_require_standard_block(const char *name, int block) {
    if (bsp_is_standard_block(block))
        return BLKSP_OK;
    return BSP_INVALID("%s has blocks of %s, but this operation needs a power of 2 from %d to %d "
                       "that is square and row-major: adapt_layout changes a tensor's blocks",
                       name, bsp_name_block(block).text, BSP_SMALLEST_STANDARD_BLOCK,
                       BSP_LARGEST_STANDARD_BLOCK);
}
