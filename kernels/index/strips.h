// The walk for indices that stay within their line: a row if AXIS is 2, a column if it is 1.
//
// A work-group owns a strip: a few neighbouring lines, through all the blocks that they cross. So
// it alone touches those lines of the indexed tensor, and one map in local memory finds their
// blocks. The work-items take the quads of the strip in turn, IN_FLIGHT at a time. A quad always
// lies along a row, so a strip of columns has at least four.
#ifndef INDEX_STRIPS_H
#define INDEX_STRIPS_H

#include "kernels/index/indices.h"

#define OF_ROWS (AXIS == 2)
#define LEAST_LINES_SHIFT (OF_ROWS ? 0 : 2)

// In one tensor.
typedef struct strip {
    i32 batch, line; // The first line.
    i32 lines_shift; // It has 2^this lines.
    i32 first, blocks;
    // From entry `first` on, these have each block's place along the axis, and for columns its
    // number.
    GLOBAL const i32 *places, *numbers;
} strip;

FUNCTION i32 block_lines(blocked_shape shape) {
    return OF_ROWS ? shape.block_rows : shape.block_columns;
}

// The work-group's strip in a tensor of `shape`, when the work-groups cover one of shape `covered`.
// It has no blocks if it lies outside the tensor.
FUNCTION strip find_strip(index_call call, blocked_shape covered, blocked_shape shape,
                          GLOBAL const i32 *table) {
    u32 per_batch = (u32)block_lines(covered) << (call.block_shift - call.lines_shift);
    strip own;
    own.batch = (i32)((u32)group_id() / per_batch);
    own.line = (i32)((u32)group_id() % per_batch) << call.lines_shift;
    own.lines_shift = call.lines_shift;
    own.first = own.blocks = 0;
    i32 block_line = own.line >> call.block_shift;
    if (own.batch < shape.batch && block_line < block_lines(shape)) {
        GLOBAL const i32 *offsets = table + own.batch * block_lines(shape) + block_line;
        own.first = offsets[0];
        own.blocks = offsets[1] - offsets[0];
    }
    own.places = table + shape.batch * block_lines(shape) + 1;
    own.numbers = own.places + shape.block_count;
    return own;
}

FUNCTION i32 low_bits(i32 value, i32 count) {
    return value & ((1 << count) - 1);
}

// The strip's elements in one block number 2^this.
FUNCTION i32 run_shift(index_call call, strip own) {
    return own.lines_shift + call.block_shift;
}

// A strip's elements are numbered in the order of storage.
FUNCTION i32 strip_elements(index_call call, strip own) {
    return own.blocks << run_shift(call, own);
}

// An element's line within the strip.
FUNCTION i32 line_of(index_call call, strip own, i32 element) {
    return low_bits(OF_ROWS ? element >> call.block_shift : element, own.lines_shift);
}

// Its place along the axis, within its block.
FUNCTION i32 step_of(index_call call, strip own, i32 element) {
    return low_bits(OF_ROWS ? element : element >> own.lines_shift, call.block_shift);
}

// An element is stored at the sum of this and its distance.
FUNCTION i64 strip_start(index_call call, strip own) {
    i32 shift = call.block_shift, line = low_bits(own.line, shift);
    return OF_ROWS ? ((i64)own.first << 2 * shift) + (line << shift) : line;
}

FUNCTION u64 strip_distance(index_call call, strip own, i32 element) {
    i32 shift = call.block_shift, block = element >> run_shift(call, own);
    if (OF_ROWS)
        return ((u32)block << 2 * shift) + (u32)low_bits(element, run_shift(call, own));
    return ((u64)(u32)own.numbers[own.first + block] << 2 * shift) +
           (u32)((step_of(call, own, element) << shift) + line_of(call, own, element));
}

#define ABSENT 0xffffu

// For NOWHERE and then each block along the axis, which of the strip's blocks lies there, shifted
// left by `shift`, or ABSENT. A barrier must follow.
FUNCTION void build_map(index_call call, strip indexed, i32 shift, LOCAL u16 *map) {
    i32 places = OF_ROWS ? call.indexed.block_columns : call.indexed.block_rows;
    NO_UNROLL
    for (i32 i = local_id(); i <= places; i += WORK_ITEMS(THREADS))
        map[i] = ABSENT;
    group_barrier();
    NO_UNROLL
    for (i32 i = local_id(); i < indexed.blocks; i += WORK_ITEMS(THREADS))
        map[1 + indexed.places[indexed.first + i]] = (u16)(i << shift);
}

FUNCTION u32 map_index(index_call call, LOCAL const u16 *map, i32 index) {
    return map[1 + (index >> call.block_shift)];
}

// A quad of indices as it was loaded, with the place of its block.
typedef struct index_quad {
    quad_bits bits;
    i32 place;
} index_quad;

// `start` is the index at strip_start().
FUNCTION index_quad load_index_quad(index_call call, strip own, GLOBAL const u8 *start,
                                    i32 element) {
    index_quad quad = {
        load_quad(start + strip_distance(call, own, element) * INDEX_BYTES, INDEX_BYTES),
        own.places[own.first + (element >> run_shift(call, own))]};
    return quad;
}

FUNCTION void check_index_quad(index_call call, GLOBAL bad_index_record *report, strip own,
                               index_quad quad, i32 element, i32 indices[QUAD]) {
    u64 bits[QUAD];
    UNROLL
    for (int i = 0; i < QUAD; i++)
        bits[i] = quad_element(quad.bits, INDEX_BYTES, i);
    i32 line = own.line + line_of(call, own, element);
    i32 step = (quad.place << call.block_shift) + step_of(call, own, element);
    element_place at = {own.batch, OF_ROWS ? line : step, OF_ROWS ? step : line};
    check_indices(call, report, bits, at, 0, 1, indices);
}

#endif
