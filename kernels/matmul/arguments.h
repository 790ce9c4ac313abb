// What the host hands to every matmul kernel. Both sides include this file.
//
// A kernel computes C[row, column] = sum over k of X[row, k] · Y[k, column]. A "line" is a row of X
// or C, or a column of Y; the other axis of each is its "depth". X is the sparse input, if only one
// is. A tile is `height` rows by `width` columns of C, and its columns come in segments, which may
// lie apart when C is sparse. A step adds the products of `step_depth` values of k to a tile, and a
// panel is a step's part of X or Y in fast memory. The schedule is an array of words that lists the
// tiles and their steps. With split-K, several tiles share the steps of one part of C: each leaves
// a partial sum in scratch, and reduce.cl reduces those.
#ifndef MATMUL_ARGUMENTS_H
#define MATMUL_ARGUMENTS_H

// The words of a step. Steps fill the start of the schedule.
#define STEP_K 0
#define STEP_BATCH 1   // Added to the tile's batch.
#define STEP_Y_BLOCK 2 // A block's number, or 0 unless the operand is sparse.
#define STEP_X_BLOCK 3
// A Hopper step may have room for several blocks of X: block row by block row, along the depth. It
// then has a word for each, which list the present blocks, and a bit for each in this word.
#define STEP_X_MASK STEP_Y_BLOCK

// The words of a tile.
#define TILE_FIRST_STEP 0
#define TILE_STEP_COUNT 1
#define TILE_BATCH 2
#define TILE_PARTIAL 3 // Which partial sum of split-K this is, or -1 if it goes to C.
#define TILE_ROW 4
#define TILE_COLUMN(segment) (5 + (segment)) // -1 if the segment is unused.
#define TILE_C_BLOCK(segments, segment) (5 + (segments) + (segment))
#define TILE_WORDS(segments) TILE_C_BLOCK(segments, segments)

// A tile of several block rows has the first row of each in place of C's blocks, or -1 if it is
// unused. With a sparse C (SDDMM) such a tile is called tall, and goes on with a block of C for
// each of its rows, segment by segment, or -1 where it stores none.
#define TILE_LISTED_ROW(segments, index) (5 + (segments) + (index))
#define TALL_C_BLOCK(segments, c_rows, index) TILE_LISTED_ROW(segments, (c_rows) + (index))
#define WORDS_OF_TILE(segments, c_rows, group)                            \
    ((c_rows) > 1 ? TALL_C_BLOCK(segments, c_rows, (segments) * (c_rows)) \
                  : TILE_LISTED_ROW(segments, (group) * (segments)))

// In TILE_PARTIAL: the tile stores nothing, and only does its half of a cluster's multicast loads.
#define PARTIAL_UNWANTED (-2)

// An entry of the split-K reduction has the words of a tile of one block row, with partial sums in
// place of steps. A tile of several block rows leaves a partial sum for each, so those of one entry
// lie PARTIAL_STRIDE apart.
#define PARTIAL_STRIDE TILE_PARTIAL

// A grouped product cuts one axis of dense operands into groups, whose ends are device memory. A
// tile's batch is its group, which picks a matrix of the one operand that has several.
#define GROUPED_ROWS 1  // Of X and C. Each group has its own Y.
#define GROUPED_DEPTH 2 // Each group has its own C.
// schedule.cl writes its schedule into scratch, with no list of steps: TILE_FIRST_STEP is a tile's
// first k. The tiles follow a header.
#define TILE_GROUP_END(segments) TILE_C_BLOCK(segments, 0)
#define HEADER_WORDS 4
#define HEADER_TILES (-1)
#define HEADER_REDUCTIONS (-2)
#define HEADER_IS_BAD (-3) // The ends are out of order, so all of C becomes NaN.
// The entries that the reduction works on at once. There may be many, but usually there are none.
#define GROUPED_REDUCTIONS 32

// What schedule.cl is told.
typedef struct grouping_task {
    i64 ends_origin, ends_stride;
    i32 grouping, groups;
    i32 extent;       // Of the grouped axis.
    i32 has_rest;     // Whether the rows after the last group get tiles, without steps.
    i32 down, across; // The tiles of a band of rows, or of a group's C.
    i32 panel;        // In tiles.
    i32 height, segment, segments, step_depth;
    i32 steps;        // Of the whole depth.
    i32 longest_part; // Of the depth. A longer group gets split-K.
    i32 tiles_at, reductions_at, unused;
} grouping_task;

// How the matrix tier reads an input.
#define READ_ELEMENTS 0 // One by one, at any strides.
#define READ_ALIGNED 1  // In runs of 16 bytes.
#define READ_SKEWED 2   // In runs that do not start on 16 bytes.
#define READ_GAPPED 3   // The same, where what lies between two rows may not be read.

// What a work-group of pack.cl moves.
#define PACK_LINES 16
#define PACK_DEPTH 64

// Strides in elements. Each axis has one stride between blocks (outer) and one within them (inner),
// so that one formula serves dense and compressed storage. A sparse operand has no outer strides.
typedef struct matmul_operand {
    i64 origin, batch, line_outer, line_inner, depth_outer, depth_inner;
    i64 up;          // With gating, from a gate's element to its partner's: in Y, or in C's copy.
    i64 span;        // From its first element to just past its last.
    i32 streams;     // Whether it is too large to stay in the cache.
    i32 depth_major; // Whether neighbours in memory lie along the depth.
    i32 aligned;     // Whether they are contiguous, in runs that start on 16 bytes.
    i32 compact;     // Whether it is aligned, and spans fewer than 2^33 elements.
} matmul_operand;

// A bias is a vector of C's dtype that is added to every batch of C, or one for each group.
#define BIAS_NONE 0
#define BIAS_PER_ROW 1
#define BIAS_PER_COLUMN 2

typedef struct matmul_bias {
    i64 origin, stride, batch, up; // In elements, as for an operand.
    i32 axis;                      // One of the BIAS_ values.
    i32 aligned;                   // Whether it is contiguous, and starts on 16 bytes.
} matmul_bias;

typedef struct matmul_arguments {
    matmul_operand x, y, c;
    matmul_bias bias;
    i64 copy_shift;    // From an element's offset in C to that in the copy.
    i64 x_rows_origin; // Of the list of rows that X gathers.
    i32 rows, columns, depth;
    i32 stored_rows, stored_columns; // Of C, with the overhang of its edge blocks.
    i32 block_shift;
    i32 height, width, segment, step_depth;
    i32 tiles_at, reductions_at; // In words of the schedule.
    i32 tile_lists_at;           // Work-group g runs the tiles from word g here up to word g + 1.
    i32 step_limit;              // 0 when alpha is, so that X and Y stay unread.
    i32 grouping;                // 0, or one of the GROUPED_ values.
    i32 gathers;                 // Along the grouped axis, X is the rows that a list names.
    i32 is_gated, activation, keeps_copy, unused; // See epilogue.h.
} matmul_arguments;

// The tensor map of an operand that is cut into groups has this many rows, which slide over the
// matrix in its third dimension. So a box can end with its group.
#define WINDOW_ROWS 256

// How a position in an operand becomes the coordinates of its tensor map.
typedef struct matmul_map_axes {
    i32 inner_shift, outer_shift; // The bits of each axis that stay within a box's own dimension.
    i32 batched;                  // 0 for a broadcast operand.
    i32 box_chunks;               // How many chunks of a panel one box holds.
} matmul_map_axes;

#endif
