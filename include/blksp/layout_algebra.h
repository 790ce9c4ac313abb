// Layouts made from other layouts, and questions about them. All of it runs on the host, in time
// that follows the present blocks and the block rows and columns, not the grid.
#ifndef BLKSP_LAYOUT_ALGEBRA_H
#define BLKSP_LAYOUT_ALGEBRA_H

#include "blksp/layout.h"

#ifdef __cplusplus
extern "C" {
#endif

// The blocks of either layout, of both, or of a alone. Rows, columns and block sizes must agree; a
// batch of 1 is broadcast. blksp_adapt_layout() moves a tensor onto the result.
BLKSP_API blksp_status blksp_layout_union(const blksp_layout *a, const blksp_layout *b,
                                          blksp_layout **out);
BLKSP_API blksp_status blksp_layout_intersection(const blksp_layout *a, const blksp_layout *b,
                                                 blksp_layout **out);
BLKSP_API blksp_status blksp_layout_difference(const blksp_layout *a, const blksp_layout *b,
                                               blksp_layout **out);

// Whether b has exactly, or at least, the blocks of a. False if the shapes or block sizes differ,
// or for NULL.
BLKSP_API bool blksp_layout_is_equal(const blksp_layout *a, const blksp_layout *b);
BLKSP_API bool blksp_layout_is_subset(const blksp_layout *a, const blksp_layout *b);

// Whether each block row is full or empty. False for NULL.
BLKSP_API bool blksp_layout_is_row_striped(const blksp_layout *layout);

// The layout of `columns` columns whose block rows are full where those of `layout` hold a block,
// and otherwise empty.
BLKSP_API blksp_status blksp_layout_row_stripes(const blksp_layout *layout, int64_t columns,
                                                blksp_layout **out);

// How many block rows hold a block, over all batches. 0 for NULL.
BLKSP_API int64_t blksp_layout_occupied_row_count(const blksp_layout *layout);

// One matrix of just those block rows, each of full height. Its blocks keep their numbers, so it
// describes the same storage, and converting to dense on it passes over the empty rows. The
// overhang below a ragged matrix thereby becomes rows of this one.
BLKSP_API blksp_status blksp_layout_without_empty_rows(const blksp_layout *layout,
                                                       blksp_layout **out);

// The last three write tables. `capacity` is the room in the array, in entries.

// b x block rows + r for each block row r of batch b that holds a block, ascending.
BLKSP_API blksp_status blksp_layout_to_occupied_rows(const blksp_layout *layout, int64_t *rows,
                                                     size_t capacity);

// Three entries for each block, in order: its batch, block row and block column.
BLKSP_API blksp_status blksp_layout_to_coordinates(const blksp_layout *layout, int64_t *coordinates,
                                                   size_t capacity);

// blksp_layout_find() for each place of the grid, batch x block rows x block columns. This one
// does take time in proportion to the grid.
BLKSP_API blksp_status blksp_layout_to_reverse_lut(const blksp_layout *layout, int64_t *numbers,
                                                   size_t capacity);

#ifdef __cplusplus
}
#endif

#endif
