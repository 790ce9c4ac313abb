// How a GPU holds a piece: each thread has its units in registers, as they were loaded.
#ifndef ROWS_REGISTERS_H
#define ROWS_REGISTERS_H

#include "kernels/rows/values.h"

typedef struct held_units {
    unit_bits first[IN_FLIGHT], second[IN_FLIGHT];
} held_units;

typedef struct element_unit {
    real_unit first, second, weight, bias;
} element_unit;

FUNCTION void load_units(const row_call *call, const row_piece *piece, GLOBAL const u8 *memory,
                         dense_view view, i32 count, unit_bits *units) {
    i64 offsets[IN_FLIGHT];
    find_units(call->is.geometry, piece, view, offsets);
    UNROLL
    for (int index = 0; index < IN_FLIGHT; index++) {
        units[index] = unit_from_pattern(0);
        if (index < count)
            units[index] = load_unit(memory, offsets[index]);
    }
}

// Keeps the compiler from holding widened halves between passes, in twice the registers.
FUNCTION unit_bits packed(unit_bits bits) {
#if ELEMENT_BYTES == 2 && UNIT_BYTES == 16
    return make_uint4(opaque(bits.x), opaque(bits.y), opaque(bits.z), opaque(bits.w));
#else
    return bits;
#endif
}

// For a valid unit.
FUNCTION element_unit widen_held(const row_call *call, const row_piece *piece,
                                 const held_units *held, int index) {
    element_unit unit;
    unit.first = widen_unit(packed(held->first[index]));
    unit.second = INPUTS == 2 ? widen_unit(packed(held->second[index])) : repeat_real(0);
#if WEIGHTED
    i32 column = weight_column(call, piece, index);
    unit.weight = load_column_values(call->weight, call->is.weight, column, 1);
    unit.bias = load_column_values(call->bias, call->is.bias, column, 0);
#else
    unit.weight = unit.bias = repeat_real(0);
#endif
    return unit;
}

FUNCTION row_element element_of(const element_unit *unit, int i) {
    row_element element = {unit->first.at[i], unit->second.at[i], unit->weight.at[i],
                           unit->bias.at[i]};
    return element;
}

#if CENTRE
FUNCTION real fold_centre(const row_call *call, const row_piece *piece, const held_units *held,
                          real centre) {
    UNROLL
    for (int index = 0; index < IN_FLIGHT; index++) {
        if (index >= piece->valid_units)
            SKIP_THE_REST;
        element_unit unit = widen_held(call, piece, held, index);
        UNROLL
        for (int i = 0; i < UNIT_ELEMENTS; i++)
            if (counts(call, piece, index, i))
                centre =
                    combine(CENTRE == MAXIMUM, centre, centre_term(call, element_of(&unit, i)));
    }
    return centre;
}
#endif

#if SUMS
FUNCTION void fold_sums(const row_call *call, const row_piece *piece, const held_units *held,
                        row_summary *summary) {
    UNROLL
    for (int index = 0; index < IN_FLIGHT; index++) {
        if (index >= piece->valid_units)
            SKIP_THE_REST;
        element_unit unit = widen_held(call, piece, held, index);
        UNROLL
        for (int i = 0; i < UNIT_ELEMENTS; i++)
            if (counts(call, piece, index, i))
                add_element(call, summary, element_of(&unit, i));
    }
}
#endif

#if WRITES_ROWS
FUNCTION void write_piece(const row_call *call, const row_piece *piece, const held_units *held,
                          row_factors factors) {
    i32 units = call->is.has_output ? piece->held_units : 0;
    i64 offsets[IN_FLIGHT];
    find_units(call->is.geometry, piece, call->is.output, offsets);
    UNROLL
    for (int index = 0; index < IN_FLIGHT; index++) {
        if (index >= units)
            SKIP_THE_REST;
        real_unit results = repeat_real(0);
        if (index < piece->valid_units) {
            element_unit unit = widen_held(call, piece, held, index);
            UNROLL
            for (int i = 0; i < UNIT_ELEMENTS; i++) {
                real value = result(call, factors, element_of(&unit, i));
                results.at[i] = counts(call, piece, index, i) ? value : 0;
            }
        }
        store_reals(call->output, offsets[index], results);
    }
}
#endif

#endif
