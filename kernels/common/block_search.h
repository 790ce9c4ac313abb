// Finding a block in a layout's BSP_TABLE_ROWS: its row offsets, then its column indices.
#ifndef COMMON_BLOCK_SEARCH_H
#define COMMON_BLOCK_SEARCH_H

#include "kernels/common/dialect.h"

// The number of a block, or -1. The block row is counted over all batches.
FUNCTION i32 find_block(GLOBAL const i32 *rows, i32 total_block_rows, i32 block_row,
                        i32 block_column) {
    GLOBAL const i32 *columns = rows + total_block_rows + 1;
    i32 low = rows[block_row], high = rows[block_row + 1];
    while (low < high) {
        i32 middle = low + ((high - low) >> 1), column = columns[middle];
        if (column == block_column)
            return middle;
        if (column < block_column)
            low = middle + 1;
        else
            high = middle;
    }
    return -1;
}

#endif
