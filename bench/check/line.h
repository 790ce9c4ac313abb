// The stored elements of one row or column, as a problem small enough for tests/reference.
#ifndef BENCH_CHECK_LINE_H
#define BENCH_CHECK_LINE_H

#include "data/operand.h"

enum {
    LINE_ARRAYS = 6
};

typedef struct line {
    // One row of the line's logical length, which begins with its stored elements, closed up.
    ref_pattern pattern;
    int64_t count;
    int64_t own;                 // Which of them the line was selected through, or -1.
    int64_t *places, *indices;   // Of each: along the line, and in the operand's storage.
    double *arrays[LINE_ARRAYS]; // For the reference's inputs and outputs.
} line;

// Makes room for the rows and columns of `shape`.
bool line_open(blksp_layout_shape shape, line *out);

// The line through `at`: a column for axis 1, and a row for axis 2.
void line_select(line *l, const operand *x, position at, int axis);

// Reads the line into one of the arrays. `x` has the layout of the operand that selected it.
double *line_read(line *l, const operand *x, int array);

// The sum of the line's values, and in `magnitude` that of their absolute values.
double line_sum(line *l, const operand *x, double *magnitude);

#endif
