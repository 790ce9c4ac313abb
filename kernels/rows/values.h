// Operands that hold one value for each row, or for each column.
#ifndef ROWS_VALUES_H
#define ROWS_VALUES_H

#include "kernels/rows/piece.h"

// The offset of the row's value, or -1 if it has none.
FUNCTION i64 find_row_value(const row_call *call, const row_piece *piece) {
    row_values_view view = call->is.values;
    row_geometry geometry = call->is.geometry;
    if (view.form == NO_VALUES || piece->row_length == 0)
        return -1;
    if (view.form == VALUES_BY_BATCH)
        return view.offset + piece->batch * view.outer_stride + piece->row * view.row_stride;
    i32 outer = piece->batch * geometry.block_rows + (piece->row >> geometry.block_shift);
    if (view.form == VALUES_BY_RANK) {
        if (call->ranks[outer] == call->ranks[outer + 1])
            return -1;
        outer = call->ranks[outer];
    }
    return view.offset + outer * view.outer_stride + piece->inner * view.row_stride;
}

FUNCTION real load_row_value(const row_call *call, const row_piece *piece, real absent) {
    i64 offset = find_row_value(call, piece);
    return offset < 0 ? absent : load_real(call->values, offset);
}

// The same for the one thread that writes it, and -1 for the others.
FUNCTION i64 claim_row_value(const row_call *call, const row_piece *piece) {
    return piece->team.lane == 0 && piece->part == 0 ? find_row_value(call, piece) : -1;
}

FUNCTION void store_row_value(const row_call *call, const row_piece *piece, real value) {
    i64 offset = claim_row_value(call, piece);
    if (offset >= 0)
        store_real(call->values, offset, value);
}

// For a valid unit. Without weight or bias, the host passes no table to look the column up in.
FUNCTION i32 weight_column(const row_call *call, const row_piece *piece, int index) {
    bool has_columns = call->is.weight.is_present || call->is.bias.is_present;
    return has_columns ? unit_column(call, piece, index) : 0;
}

// The values of a unit's columns, which are all within the matrix.
FUNCTION real_unit load_column_values(GLOBAL const u8 *memory, column_values_view view, i32 column,
                                      real absent) {
    if (!view.is_present)
        return repeat_real(absent);
    i64 offset = view.offset + column * view.stride;
#if ELEMENT_BYTES == 2
    if (view.is_f32) {
        real_unit values;
#if UNIT_ELEMENTS == 1
        values.at[0] = *(GLOBAL const float *)(memory + offset);
#else
        UNROLL
        for (int i = 0; i < UNIT_ELEMENTS; i += 4) {
            float4 quad = *(GLOBAL const float4 *)(memory + offset + 4 * i);
            values.at[i] = quad.x;
            values.at[i + 1] = quad.y;
            values.at[i + 2] = quad.z;
            values.at[i + 3] = quad.w;
        }
#endif
        return values;
    }
#endif
    return load_reals(memory, offset);
}

#endif
