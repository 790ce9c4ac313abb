// Which units of the output a thread owns, and where each tensor stores them. It has IN_FLIGHT of
// them, evenly spaced and within one block, and neighbouring threads have neighbouring units.
#ifndef ELEMENTWISE_WALK_H
#define ELEMENTWISE_WALK_H

#include "kernels/convert/cast_lines.h"
#include "kernels/elementwise/locate.h"

#if IN_FLIGHT != STRIP_ROWS
#error "A unit per row of a strip: the smallest block has four rows."
#endif

typedef struct share {
    i32 stored;          // How many of the units the output has.
    i64 offset, step;    // In bytes from the output's start, unless the walk is by rows.
    element_place first; // Unless the walk is flat, like the next.
    i32 row_step;
} share;

FUNCTION share flat_share(i64 units) {
    i64 unit = (i64)group_id() * (THREADS * IN_FLIGHT) + local_id(), left = units - unit;
    share own = {0, unit * UNIT_BYTES, THREADS * UNIT_BYTES, {0, 0, 0}, 0};
    own.stored = left > THREADS * IN_FLIGHT ? IN_FLIGHT : ((i32)left + THREADS - 1) / THREADS;
    return own;
}

// A block's rows are cut into IN_FLIGHT bands, and the thread owns one place in each.
FUNCTION share block_share(i64 thread, GLOBAL const int4 *coordinates, i32 block_shift) {
    i32 band_shift = 2 * block_shift - 2;
    i64 element = thread * UNIT_ELEMENTS, block = element >> band_shift;
    i32 place = (i32)element & ((1 << band_shift) - 1);
    int4 at = coordinates[block];
    share own = {IN_FLIGHT,
                 ((block << 2 * block_shift) + place) * ELEMENT_BYTES,
                 ELEMENT_BYTES << band_shift,
                 {at.x, (at.y << block_shift) + (place >> block_shift),
                  (at.z << block_shift) + (place & ((1 << block_shift) - 1))},
                 1 << (block_shift - 2)};
    return own;
}

// The thread owns one place in each row of a strip.
FUNCTION share strip_share(i64 thread, matrix_extents extents) {
    i32 row_units = extents.columns / UNIT_ELEMENTS;
    i32 strips = (extents.rows + STRIP_ROWS - 1) / STRIP_ROWS;
    i64 strip = quotient(thread, row_units), batch = quotient(strip, strips);
    element_place first = {(i32)batch, (i32)(strip - batch * strips) * STRIP_ROWS,
                           (i32)(thread - strip * row_units) * UNIT_ELEMENTS};
    share own = {min(IN_FLIGHT, extents.rows - first.row), 0, 0, first, 1};
    return own;
}

// How many elements of the thread's unit `k` lie within the matrix. May be beyond either limit.
FUNCTION i32 elements_within(i32 walk, share own, int k, matrix_extents extents) {
    if (walk == WALK_FLAT || walk == WALK_ROWS)
        return UNIT_ELEMENTS;
    return own.first.row + k * own.row_step < extents.rows ? extents.columns - own.first.column : 0;
}

// The thread's units in one tensor. Those from `count` on are absent, or beyond a dense matrix.
typedef struct units_place {
    i64 offset, step;
    i32 count;
} units_place;

FUNCTION units_place place_output(i32 walk, share own, tensor_view view) {
    units_place place = {view.offset + own.offset, own.step, own.stored};
    if (walk == WALK_ROWS) {
        place.offset = locate_dense(view, own.first);
        place.step = view.row_stride;
    }
    return place;
}

FUNCTION units_place place_input(i32 walk, share own, tensor_view view, GLOBAL const i32 *rows,
                                 matrix_extents extents) {
    units_place place = {view.offset + own.offset, own.step, own.stored};
    if (walk == WALK_FLAT || walk == WALK_LAYOUT ||
        (walk == WALK_BLOCKS && view.form == FORM_AS_OUTPUT))
        return place;
    place.offset = locate(view, rows, extents, own.first);
    place.step = own.row_step * view.row_stride;
    if (walk == WALK_BLOCKS) {
        i32 rows_left = own.first.column < extents.columns ? extents.rows - own.first.row : 0;
        place.count = (rows_left + own.row_step - 1) >> (extents.block_shift - 2);
    }
    if (place.offset == ABSENT)
        place.count = 0;
    return place;
}

#endif
