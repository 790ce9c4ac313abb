// Which blocks of another size hold a value of a compressed tensor.
#include <stdlib.h>

#include "base/error.h"
#include "base/host.h"
#include "blksp/rearrange.h"
#include "layout/layout.h"
#include "ops/convert/block_mask.h"

// Matrix p of `pieces` tells where block p of `stored` holds values.
static blksp_status cover_pieces(const blksp_layout_info *stored, const blksp_layout_info *pieces,
                                 const blksp_layout_info *grid, blksp_layout **out) {
    int64_t room = pieces->block_count, count = 0;
    int32_t *batches = bsp_allocate(3 * (size_t)room, sizeof *batches);
    if (!batches)
        return BLKSP_ERROR_HOST_MEMORY;
    int32_t *rows = batches + room, *columns = rows + room;
    int64_t down = pieces->block_rows;
    for (int64_t line = 0, stored_row = 0; line < stored->block_count * down; line++) {
        int64_t block = line / down;
        while (stored->row_offsets[stored_row + 1] <= block)
            stored_row++;
        int64_t row = stored_row % stored->block_rows * stored->block_height +
                      line % down * pieces->block_height;
        for (int32_t p = pieces->row_offsets[line]; p < pieces->row_offsets[line + 1]; p++) {
            int64_t column = stored->column_indices[block] * stored->block_width +
                             pieces->column_indices[p] * pieces->block_width;
            batches[count] = (int32_t)(stored_row / stored->block_rows);
            rows[count] = (int32_t)(row / grid->block_height);
            columns[count++] = (int32_t)(column / grid->block_width);
        }
    }
    blksp_status status = blksp_layout_from_coo(grid->shape, count, batches, rows, columns, out);
    free(batches);
    return status;
}

static int common_divisor(int a, int b) {
    while (b) {
        int rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

blksp_status blksp_layout_from_compressed(blksp_context *context, const blksp_tensor *x, int block,
                                          blksp_layout **out) {
    BSP_CLEAR_RESULT(out);
    BSP_REQUIRE(context);
    bsp_matrix checked;
    blksp_layout_info grid;
    BSP_TRY(bsp_compressed_from_tensor(context, x, "x", BSP_INPUT | BSP_ANY_BLOCK, &checked));
    BSP_TRY(bsp_layout_grid(
        (blksp_layout_shape){checked.batch, checked.rows, checked.columns, block}, &grid));

    const blksp_layout_info *stored = &x->layout->info;
    // The largest that lie within one block of either kind.
    int piece = blksp_block(common_divisor(stored->block_height, grid.block_height),
                            common_divisor(stored->block_width, grid.block_width));
    blksp_layout *pieces;
    BSP_TRY(bsp_layout_of_pieces(context, x, &checked, piece, &pieces));
    blksp_status status = cover_pieces(stored, &pieces->info, &grid, out);
    blksp_layout_release(pieces);
    return status;
}
