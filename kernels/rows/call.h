// What a row kernel was called with, and the types that its operation works on.
#ifndef ROWS_CALL_H
#define ROWS_CALL_H

#include "kernels/common/floats.h"
#include "kernels/rows/arguments.h"

// A row, or a part of one: a centre, such as its maximum or mean, and sums taken about that.
typedef struct row_summary {
    real centre;
    real sums[MOST_SUMS];
} row_summary;

// What the operands hold at one position.
typedef struct row_element {
    real first, second, weight, bias;
} row_element;

typedef struct row_call {
    row_arguments is;
    GLOBAL const u8 *first, *second, *weight, *bias;
    GLOBAL u8 *output, *values;
    GLOBAL const i32 *row_offsets, *ranks;
    GLOBAL const scheduled_piece *schedule;
    GLOBAL row_summary *parts;
} row_call;

FUNCTION real scalar(const row_call *call, int index) {
#if DTYPE == DTYPE_F64
    union {
        i64 bits;
        double value;
    } scalar = {call->is.scalars[index]};
    return scalar.value;
#else
    return as_float((u32)call->is.scalars[index]);
#endif
}

// Units of several elements are always packed.
FUNCTION i64 unit_stride(dense_view view) {
    return UNIT_ELEMENTS > 1 ? UNIT_BYTES : view.unit_stride;
}

FUNCTION i64 view_offset(dense_view view, i32 outer, i32 inner, i32 unit) {
    return view.offset + outer * view.batch_stride + inner * view.row_stride +
           unit * unit_stride(view);
}

#endif
