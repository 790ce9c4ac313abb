// Checking indices of INDEX_BYTES, and reporting the bad ones.
#ifndef INDEX_INDICES_H
#define INDEX_INDICES_H

#include "kernels/common/quad.h"

#include "kernels/common/place.h"
#include "kernels/common/report.h"
#include "kernels/index/arguments.h"

// Every kernel takes these; those that it has no use for are null. `index_table` holds the lines of
// the index's layout for a kernel that works on strips, else its coordinates.
#define INDEX_PARAMETERS                                                                  \
    index_call call, GLOBAL const u8 *RESTRICT index_memory,                              \
        GLOBAL const i32 *RESTRICT index_table, GLOBAL const i32 *RESTRICT indexed_table, \
        GLOBAL const u8 *RESTRICT source_memory, GLOBAL u8 *RESTRICT output_memory,       \
        GLOBAL u8 *RESTRICT cells_memory, GLOBAL bad_index_record *RESTRICT report

// In place of a bad index, and of the overhang.
#define NOWHERE (-1)

FUNCTION i64 index_from_bits(u64 bits) {
    return INDEX_BYTES == 8   ? (i64)bits
           : INDEX_BYTES == 4 ? (i64)(i32)bits
           : INDEX_BYTES == 2 ? (i64)(i16)bits
           : INDEX_IS_SIGNED  ? (i64)(i8)bits
                              : (i64)bits;
}

FUNCTION bool is_within(i64 index, i32 extent) {
    return INDEX_BYTES == 8 ? (u64)index < (u64)extent : (u32)index < (u32)extent;
}

// Gives four indices, or NOWHERE for each. The first lies at `first`, and each of the others
// `row_step` and `column_step` further on.
FUNCTION void check_indices(index_call call, GLOBAL bad_index_record *report, const u64 bits[QUAD],
                            element_place first, i32 row_step, i32 column_step, i32 indices[QUAD]) {
    i32 bad = -1;
    UNROLL
    for (int i = 0; i < QUAD; i++) {
        i64 index = index_from_bits(bits[i]);
        bool counts = first.row + i * row_step < call.index.rows &&
                      first.column + i * column_step < call.index.columns;
        bool good = is_within(index, call.extent);
        indices[i] = counts && good ? (i32)index : NOWHERE;
        bad = counts && !good ? i : bad;
    }
    if (bad >= 0 && report) {
        first.row += bad * row_step;
        first.column += bad * column_step;
        u64 value = bad == 0 ? bits[0] : bad == 1 ? bits[1] : bad == 2 ? bits[2] : bits[3];
        bad_index_record record = {1,         OPERAND_INDEX, index_from_bits(value),
                                   call.axis, call.extent,   first.batch,
                                   first.row, first.column};
        file_report(report, record);
    }
}

#endif
