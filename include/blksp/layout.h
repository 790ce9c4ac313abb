// Which blocks of a batch of matrices are present.
#ifndef BLKSP_LAYOUT_H
#define BLKSP_LAYOUT_H

#include "blksp/status.h"

#ifdef __cplusplus
extern "C" {
#endif

// Immutable, reference-counted, tied to no device, and safe to share between threads. Its memory
// grows with the present blocks and with the block rows and columns, not with the grid.
//
// Present blocks are numbered in order of batch, block row, block column. A compressed tensor holds
// them in that order without padding, each row-major unless it is BLKSP_COLUMN_MAJOR. Where the
// rows or columns do not divide by the block, an edge block has an overhang. That of an input may
// hold anything, NaN included: no result depends on it. That of an output is written as 0.
typedef struct blksp_layout blksp_layout;

// The limit of each extent, and of a layout's blocks, block rows and block columns over all
// batches.
#define BLKSP_MAX_EXTENT INT64_C(2147418112)

// Wherever a `block` is asked for, n means n x n, and this gives the value for any two sides.
//
// The standard blocks are the square, row-major powers of two from 4 to 1024, and every operation
// takes them. Any other block has sides from 1 to 32. It serves in convert.h, elementwise.h and
// layout_algebra.h, for transposing and blksp_adapt_layout(), and as the one compressed operand of
// a product.
BLKSP_API int blksp_block(int height, int width);
#define BLKSP_BLOCK_HEIGHT(block) (((block)&1 << 24 ? (block) >> 12 : (block)) & 0xfff)
#define BLKSP_BLOCK_WIDTH(block) ((block)&0xfff)

// Added to a block, as in `3 | BLKSP_COLUMN_MAJOR`: it is stored column by column, as PETSc's are.
#define BLKSP_COLUMN_MAJOR (1 << 25)

typedef struct blksp_layout_shape {
    int64_t batch, rows, columns; // In elements. Any of them may be 0.
    int block;                    // See blksp_block().
} blksp_layout_shape;

// Owned by the layout.
typedef struct blksp_layout_info {
    blksp_layout_shape shape;
    int64_t block_rows, block_columns; // Of one batch, rounded up.
    int64_t block_count;
    // Block row r of batch b holds the blocks from row_offsets[b * block_rows + r] up to the next
    // offset. Block p lies in block column column_indices[p], ascending within a row.
    const int32_t *row_offsets;
    const int32_t *column_indices;
    // The same by columns: entry q, from column_offsets[b * block_columns + c] up to the next
    // offset, is block column_blocks[q], in block row row_indices[q], ascending within a column.
    const int32_t *column_offsets;
    const int32_t *row_indices;
    const int32_t *column_blocks;
    // For attention: the batch is batch / heads sequences of this many heads. 0 if nothing says so.
    int64_t heads;
    int block_height, block_width; // The sides of shape.block.
} blksp_layout_info;

// `mask` has batch x block rows x block columns bytes, each 0 or 1.
BLKSP_API blksp_status blksp_layout_from_mask(blksp_layout_shape shape, const uint8_t *mask,
                                              blksp_layout **out);

// `row_offsets` (batch x block rows + 1 entries, from 0 to `block_count`) and `column_indices` are
// as in blksp_layout_info. Columns must ascend within a row, since they fix the order of the data.
BLKSP_API blksp_status blksp_layout_from_bsr(blksp_layout_shape shape, int64_t block_count,
                                             const int32_t *row_offsets,
                                             const int32_t *column_indices, blksp_layout **out);

// Block coordinates in any order; repeats count once. `batches` may be NULL, for all 0.
// blksp_layout_find() tells where each block's data belongs.
BLKSP_API blksp_status blksp_layout_from_coo(blksp_layout_shape shape, int64_t count,
                                             const int32_t *batches, const int32_t *block_rows,
                                             const int32_t *block_columns, blksp_layout **out);

// Every block is present.
BLKSP_API blksp_status blksp_layout_full(blksp_layout_shape shape, blksp_layout **out);

// The same blocks, with a batch that attention reads as sequences of `heads` matrices each: 1 for a
// layout for each sequence, and the batch for a layout for each head. 0 leaves that open. A layout
// that is made from others keeps their heads if it keeps their batch.
BLKSP_API blksp_status blksp_layout_with_heads(const blksp_layout *layout, int64_t heads,
                                               blksp_layout **out);

// The layout of the transposed matrices.
BLKSP_API blksp_status blksp_layout_transpose(const blksp_layout *layout, blksp_layout **out);

// When block (r, c) of a product is present.
typedef enum blksp_product_rule {
    BLKSP_PRODUCT_EXACT = 0, // Some k has both a(r, k) and b(k, c).
    BLKSP_PRODUCT_FAST = 1,  // Row r of a and column c of b both hold a block.
    BLKSP_PRODUCT_OUTER = 2  // Row r of a or column c of b holds a block.
} blksp_product_rule;

// The layout of a·b. Inner extents and the standard blocks must agree; a batch of 1 is broadcast.
BLKSP_API blksp_status blksp_layout_product(const blksp_layout *a, const blksp_layout *b,
                                            blksp_product_rule rule, blksp_layout **out);

// Returns `layout`, with one more reference.
BLKSP_API blksp_layout *blksp_layout_retain(blksp_layout *layout);
BLKSP_API void blksp_layout_release(blksp_layout *layout);

// NULL if `layout` is.
BLKSP_API const blksp_layout_info *blksp_layout_get_info(const blksp_layout *layout);

// The number of a block, or -1 if it is absent or outside the grid.
BLKSP_API int64_t blksp_layout_find(const blksp_layout *layout, int64_t batch, int64_t block_row,
                                    int64_t block_column);

// Writes the mask that blksp_layout_from_mask() reads. `bytes` is the room in `mask`.
BLKSP_API blksp_status blksp_layout_to_mask(const blksp_layout *layout, uint8_t *mask,
                                            size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
