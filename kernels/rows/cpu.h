// How a CPU holds a piece, which is one row or a part of one: widened, in arrays that its compiler
// can vectorise over. registers.h is the same for a GPU.
#ifndef ROWS_CPU_H
#define ROWS_CPU_H

#include "kernels/rows/values.h"

#define MOST_ELEMENTS (IN_FLIGHT * UNIT_ELEMENTS)
// Elements go to this many sums in turn, which also keeps the chains of roundings short.
#define LANES 64

typedef struct held_units {
    real first[MOST_ELEMENTS], second[INPUTS == 2 ? MOST_ELEMENTS : 1];
#if WEIGHTED
    real weight[MOST_ELEMENTS], bias[MOST_ELEMENTS];
#endif
} held_units;

FUNCTION i64 find_unit(const row_call *call, const row_piece *piece, dense_view view, i32 unit) {
    row_geometry geometry = call->is.geometry;
    i32 earlier_units = geometry.block_rows ? 0 : piece->part << part_shift(geometry);
    return view_offset(view, piece->outer, piece->inner,
                       earlier_units + distance_to_unit(geometry, unit));
}

FUNCTION void keep_unit(real *elements, i32 unit, real_unit values) {
    UNROLL
    for (int i = 0; i < UNIT_ELEMENTS; i++)
        elements[unit * UNIT_ELEMENTS + i] = values.at[i];
}

FUNCTION void load_units(const row_call *call, const row_piece *piece, GLOBAL const u8 *memory,
                         dense_view view, i32 count, real *elements) {
    for (i32 unit = 0; unit < count; unit++)
        keep_unit(elements, unit, load_reals(memory, find_unit(call, piece, view, unit)));
    for (i32 unit = count; unit < piece->valid_units; unit++)
        keep_unit(elements, unit, repeat_real(0));
}

#if WEIGHTED
FUNCTION void load_weights(const row_call *call, const row_piece *piece, held_units *held) {
    for (i32 unit = 0; unit < piece->valid_units; unit++) {
        i32 column = weight_column(call, piece, unit);
        keep_unit(held->weight, unit, load_column_values(call->weight, call->is.weight, column, 1));
        keep_unit(held->bias, unit, load_column_values(call->bias, call->is.bias, column, 0));
    }
}
#endif

FUNCTION row_element element_of(const held_units *held, i32 i) {
    row_element element = {held->first[i], INPUTS == 2 ? held->second[i] : 0, 0, 0};
#if WEIGHTED
    element.weight = held->weight[i];
    element.bias = held->bias[i];
#endif
    return element;
}

#if CENTRE
FUNCTION real fold_centre(const row_call *call, const row_piece *piece, const held_units *held,
                          real centre) {
    i32 length = part_length(call->is.geometry, piece, piece->part);
    real lanes[LANES];
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = centre;
    for (i32 first = 0; first < length; first += LANES)
        for (i32 lane = 0; lane < min(length - first, LANES); lane++)
            lanes[lane] = combine(CENTRE == MAXIMUM, lanes[lane],
                                  centre_term(call, element_of(held, first + lane)));
    for (i32 lane = 0; lane < min(length, LANES); lane++)
        centre = combine(CENTRE == MAXIMUM, centre, lanes[lane]);
    return centre;
}
#endif

#if SUMS
FUNCTION void fold_sums(const row_call *call, const row_piece *piece, const held_units *held,
                        row_summary *summary) {
    i32 length = part_length(call->is.geometry, piece, piece->part);
    real lanes[SUMS][LANES] = {{0}};
    for (i32 first = 0; first < length; first += LANES) {
        for (i32 lane = 0; lane < min(length - first, LANES); lane++) {
            row_summary terms = {summary->centre, {0, 0, 0, 0}};
            add_element(call, &terms, element_of(held, first + lane));
            UNROLL
            for (int i = 0; i < SUMS; i++)
                lanes[i][lane] += terms.sums[i];
        }
    }
    for (i32 lane = 0; lane < min(length, LANES); lane++) {
        UNROLL
        for (int i = 0; i < SUMS; i++)
            summary->sums[i] += lanes[i][lane];
    }
}
#endif

#if WRITES_ROWS
// The results take the place of the first input.
FUNCTION void write_piece(const row_call *call, const row_piece *piece, held_units *held,
                          row_factors factors) {
    if (!call->is.has_output)
        return;
    i32 length = part_length(call->is.geometry, piece, piece->part);
    for (i32 i = 0; i < length; i++)
        held->first[i] = result(call, factors, element_of(held, i));
    for (i32 i = length; i < piece->held_units * UNIT_ELEMENTS; i++)
        held->first[i] = 0;
    for (i32 unit = 0; unit < piece->held_units; unit++) {
        real_unit results;
        UNROLL
        for (int i = 0; i < UNIT_ELEMENTS; i++)
            results.at[i] = held->first[unit * UNIT_ELEMENTS + i];
        store_reals(call->output, find_unit(call, piece, call->is.output, unit), results);
    }
}
#endif

#endif
