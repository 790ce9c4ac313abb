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
    int64_t size = stored->shape.block, piece = pieces->shape.block, across = pieces->block_rows;
    for (int64_t line = 0, stored_row = 0; line < stored->block_count * across; line++) {
        int64_t block = line / across;
        while (stored->row_offsets[stored_row + 1] <= block)
            stored_row++;
        int64_t row = stored_row % stored->block_rows * size + line % across * piece;
        for (int32_t p = pieces->row_offsets[line]; p < pieces->row_offsets[line + 1]; p++) {
            int64_t column =
                stored->column_indices[block] * size + pieces->column_indices[p] * piece;
            batches[count] = (int32_t)(stored_row / stored->block_rows);
            rows[count] = (int32_t)(row / grid->shape.block);
            columns[count++] = (int32_t)(column / grid->shape.block);
        }
    }
    blksp_status status = blksp_layout_from_coo(grid->shape, count, batches, rows, columns, out);
    free(batches);
    return status;
}

blksp_status blksp_layout_from_compressed(blksp_context *context, const blksp_tensor *x, int block,
                                          blksp_layout **out) {
    BSP_CLEAR_RESULT(out);
    BSP_REQUIRE(context);
    bsp_matrix checked;
    blksp_layout_info grid;
    BSP_TRY(bsp_compressed_from_tensor(context, x, "x", BSP_INPUT, &checked));
    BSP_TRY(bsp_layout_grid(
        (blksp_layout_shape){checked.batch, checked.rows, checked.columns, block}, &grid));

    const blksp_layout_info *stored = &x->layout->info;
    blksp_layout *pieces;
    BSP_TRY(bsp_layout_of_pieces(context, x, &checked, (int)bsp_min(stored->shape.block, block),
                                 &pieces));
    blksp_status status = cover_pieces(stored, &pieces->info, &grid, out);
    blksp_layout_release(pieces);
    return status;
}
