// Where each element of a rearranged tensor comes from. The host includes this too, after defining
// i32, i64, u32 and FUNCTION.
#ifndef REARRANGE_ELEMENT_MAP_H
#define REARRANGE_ELEMENT_MAP_H

#include "kernels/common/place.h"

typedef struct element_map {
    // The target's batch number is divided by this. A step of the quotient or of the remainder
    // moves so many batches in the source, and a step of the remainder so many rows and columns.
    i32 batch_divisor, quotient_batches, remainder_batches, remainder_rows, remainder_columns;
    // Rows and columns start again after a period, unless it is 0, and then move so many batches.
    i32 row_period, column_period, period_batches;
    i32 transposed;
} element_map;

FUNCTION i32 whole_periods(i32 index, i32 period) {
    return period ? (i32)((u32)index / (u32)period) : 0;
}

// `target` lies within the target's shape. The result may lie beyond the source's rows or columns.
FUNCTION element_place source_of(element_map map, element_place target) {
    i32 quotient = whole_periods(target.batch, map.batch_divisor);
    i32 remainder = target.batch - quotient * map.batch_divisor;
    i32 down = whole_periods(target.row, map.row_period);
    i32 across = whole_periods(target.column, map.column_period);
    i32 row = target.row - down * map.row_period + remainder * map.remainder_rows;
    i32 column = target.column - across * map.column_period + remainder * map.remainder_columns;
    element_place source = {quotient * map.quotient_batches + remainder * map.remainder_batches +
                                down * map.period_batches + across * map.period_batches,
                            map.transposed ? column : row, map.transposed ? row : column};
    return source;
}

#endif
