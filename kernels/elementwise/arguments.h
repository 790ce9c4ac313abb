// Arguments of the element-wise kernel and of the column sums. The host includes this too, after
// defining i32 and i64.
#ifndef ELEMENTWISE_ARGUMENTS_H
#define ELEMENTWISE_ARGUMENTS_H

#include "kernels/common/any_block_arguments.h"

// What is computed from the inputs a, b and c. The first input of a backward is the gradient.
typedef enum formula_kind {
    FORMULA_SCALE,
    FORMULA_EXP,
    FORMULA_RELU,
    FORMULA_GELU,
    FORMULA_GELU_TANH,
    FORMULA_SILU,
    FORMULA_DROPOUT,
    FORMULA_ADD_SCALED, // The first with two inputs.
    FORMULA_MUL,
    FORMULA_DIV,
    FORMULA_FACTOR_BACKWARD, // The first backward.
    FORMULA_DIVIDEND_BACKWARD,
    FORMULA_RELU_BACKWARD,
    FORMULA_GELU_BACKWARD,
    FORMULA_GELU_TANH_BACKWARD,
    FORMULA_SILU_BACKWARD,
    FORMULA_DIVISOR_BACKWARD, // The only one with three inputs.
    FORMULA_COUNT
} formula_kind;

// How threads are laid over the output. In the first two, all tensors are stored alike.
typedef enum walk_kind {
    WALK_FLAT,   // Positions do not matter.
    WALK_LAYOUT, // They do, and the tensors are compressed.
    WALK_BLOCKS, // Any other compressed output.
    WALK_ROWS,   // Any other dense output.
    WALK_COUNT
} walk_kind;

// How the block at a position is found.
typedef enum storage_form {
    FORM_DENSE,
    FORM_FULL,     // By a formula.
    FORM_SEARCHED, // In the layout's BSP_TABLE_ROWS.
    FORM_AS_OUTPUT // It has the number of the output's block.
} storage_form;

// Offset and strides are in bytes. The strides of a compressed tensor are those within a block.
typedef struct tensor_view {
    i64 offset, batch_stride, row_stride, column_stride;
    i64 form;
} tensor_view;

// What the tensors of a launch share. The blocks mean nothing if all are dense.
typedef struct matrix_extents {
    i32 batch, rows, columns;
    i32 block_rows, block_columns, block_shift;
} matrix_extents;

// The rows of a strip, which never crosses the edge of a block.
#define STRIP_ROWS 4

typedef struct elementwise_arguments {
    tensor_view y, a, b, c;
    i64 units;                      // Of a flat walk. In the others, the threads that have work.
    i64 seed, offset, state_offset; // Of dropout, like the threshold.
    matrix_extents extents;
    i32 threshold;
    i32 formula, walk;
} elementwise_arguments;

// What map_any.cl has in place of the views and extents above.
typedef struct any_views {
    any_view y, a, b, c;
} any_views;

// The threads of a work-group that sum different columns.
#define COLUMN_LANES 32

typedef struct column_sum_arguments {
    tensor_view x;
    i64 sums_offset, sums_stride; // In bytes. Part p begins at element p·columns.
    matrix_extents extents;
    i32 sums_dtype;
    i32 tiles; // Of COLUMN_LANES units, across a row.
    // A thread's next strip lies this many batches and strips further on.
    i32 batch_step, strip_step;
} column_sum_arguments;

#endif
