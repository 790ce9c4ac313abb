// What the host hands to the small kernels around the passes. Both sides include this file.
#ifndef ATTENTION_HELPERS_ARGUMENTS_H
#define ATTENTION_HELPERS_ARGUMENTS_H

#include "kernels/attention/arguments.h"

#define HELPER_THREADS 256
#define CHECK_THREADS 64
#define REPAIR_THREADS 32
#define REPAIR_OCCUPANCY 16
#define STATISTICS_ROWS 64 // The queries of a work-group. It divides STATISTICS_GRANULE.
#define PRODUCT_SIDE 64    // Of a work-group's tile.

// out = left·right for each slice. A view's tokens are its rows, and its features its columns.
// Each `chunk` of the depth has a result of its own, which follows the last slice of the previous.
typedef struct product_arguments {
    attention_view left, right, out;
    i32 left_dtype, right_dtype, out_dtype;
    i32 heads, slices, rows, columns, depth, chunk;
    i32 adds;        // To what `out` holds.
    i32 skips_zeros; // A 0 in `left` gives nothing, whatever it meets.
} product_arguments;

// The sum of `copies` packed arrays of floats in scratch.
typedef struct sum_arguments {
    attention_view out;
    i64 copies_at, copies, elements;
    i32 heads, rows, columns, dtype;
} sum_arguments;

// What one slice writes of an output: the matrix at its place in `view`, which `group` slices
// share.
typedef struct slice_output {
    attention_view view;
    i64 rows, columns; // 0 if there is no such output.
    i32 group, dtype;
} slice_output;

#define MOST_OUTPUTS 6

typedef struct bounds_arguments {
    // The last is the gradient of the bias. If that is compressed, each block is a row.
    slice_output outputs[MOST_OUTPUTS];
    attention_bounds query_bounds, key_bounds, pages;
    i64 alarm_at;
    i32 query_operand, key_operand; // For the report.
    i32 heads, documents;
    i32 bias_block_rows; // Of a compressed gradient of the bias, else 0.
    i32 first_tokens;
} bounds_arguments;

#endif
