// A move takes a square piece from one block to another. It is four words: the source block, or -1
// for zeros, and the piece's first element within it; then the same two for the target.
//
// A square's rows are cut into four bands. A thread owns the unit at one place of each band, so it
// reads one move for four loads, and a work-group is as busy with many small squares as with part
// of a large one.
#ifndef REARRANGE_MOVES_H
#define REARRANGE_MOVES_H

#include "kernels/common/dialect.h"
#include "kernels/common/unit.h"
#include "kernels/rearrange/arguments.h"

#if IN_FLIGHT != 4
#error "A load per band: the smallest block has four rows."
#endif
#define BANDS_SHIFT 2

// Where a thread's units lie in a tensor, in bytes.
typedef struct band_units {
    i64 first;
    i32 step;
} band_units;

// For the square that starts at `element` of `block`.
FUNCTION band_units find_units(block_storage tensor, i32 block, i32 element, square shape,
                               i32 place) {
    i32 pitch_shift = tensor.block_shift + tensor.element_shift;
    i32 in_block = (element << tensor.element_shift) + (place >> shape.units_shift << pitch_shift) +
                   (place & ((1 << shape.units_shift) - 1)) * UNIT_BYTES;
    band_units units = {tensor.offset + ((i64)block << (tensor.block_shift + pitch_shift)) +
                            in_block,
                        1 << (shape.rows_shift - BANDS_SHIFT + pitch_shift)};
    return units;
}

// A band has 2^this units, and so a square as many threads.
FUNCTION i32 places_shift(square shape) {
    return shape.rows_shift - BANDS_SHIFT + shape.units_shift;
}

FUNCTION void load_bands(GLOBAL const u8 *memory, band_units units, bool present,
                         unit_bits values[IN_FLIGHT]) {
    UNROLL
    for (int band = 0; band < IN_FLIGHT; band++)
        values[band] = unit_from_pattern(0);
    if (!present)
        return;
    UNROLL
    for (int band = 0; band < IN_FLIGHT; band++)
        values[band] = load_unit(memory, units.first + band * units.step);
}

#endif
