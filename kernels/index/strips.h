// The walk for indices along the last axis, which stay within their row.
//
// A work-group owns a strip: a few neighbouring rows, across all the blocks of their block row. So
// it alone touches those rows of the indexed tensor, and one map in local memory finds their
// blocks. The work-items take the quads of the strip in turn, IN_FLIGHT at a time.
#ifndef INDEX_STRIPS_H
#define INDEX_STRIPS_H

#include "kernels/index/indices.h"

// In one tensor.
typedef struct strip {
    i32 batch, row;   // The first row.
    i32 height_shift; // It has 2^this rows.
    i32 first_block, blocks;
    GLOBAL const i32 *columns; // Of those blocks.
} strip;

// The work-group's strip in a tensor of `shape`, when the work-groups cover one of shape `covered`.
// It has no blocks if it lies outside the tensor.
FUNCTION strip find_strip(index_call call, blocked_shape covered, blocked_shape shape,
                          GLOBAL const i32 *rows) {
    u32 per_batch = (u32)covered.block_rows << (call.block_shift - call.height_shift);
    strip own;
    own.batch = (i32)((u32)group_id() / per_batch);
    own.row = (i32)((u32)group_id() % per_batch) << call.height_shift;
    own.height_shift = call.height_shift;
    own.first_block = own.blocks = 0;
    i32 block_row = own.row >> call.block_shift;
    if (own.batch < shape.batch && block_row < shape.block_rows) {
        GLOBAL const i32 *offsets = rows + own.batch * shape.block_rows + block_row;
        own.first_block = offsets[0];
        own.blocks = offsets[1] - offsets[0];
    }
    own.columns = rows + shape.batch * shape.block_rows + 1 + own.first_block;
    return own;
}

// The strip's elements in one block, which are neighbours in storage, number 2^this.
FUNCTION i32 run_shift(index_call call, strip own) {
    return own.height_shift + call.block_shift;
}

// A strip's elements are numbered in the order of storage.
FUNCTION i32 strip_elements(index_call call, strip own) {
    return own.blocks << run_shift(call, own);
}

// Where the strip's first element is stored.
FUNCTION i64 strip_start(index_call call, strip own) {
    i32 shift = call.block_shift;
    return ((i64)own.first_block << 2 * shift) + ((own.row & ((1 << shift) - 1)) << shift);
}

// How far on from there an element is stored.
FUNCTION u32 strip_distance(index_call call, strip own, i32 element) {
    i32 shift = run_shift(call, own);
    return ((u32)(element >> shift) << 2 * call.block_shift) + (element & ((1 << shift) - 1));
}

// The distance from the strip's first row to an element's, within one block.
FUNCTION i32 row_distance(index_call call, strip own, i32 element) {
    return element & ((1 << run_shift(call, own)) - (1 << call.block_shift));
}

#define ABSENT 0xffffu

#define MAP_ENTRIES (1 + MAP_COLUMNS)

// For NOWHERE and then each block column, which of the strip's blocks lies there, or ABSENT. A
// barrier must follow.
FUNCTION void build_map(index_call call, strip indexed, LOCAL u16 *map) {
    NO_UNROLL
    for (i32 i = local_id(); i <= call.indexed.block_columns; i += WORK_ITEMS(THREADS))
        map[i] = ABSENT;
    group_barrier();
    NO_UNROLL
    for (i32 i = local_id(); i < indexed.blocks; i += WORK_ITEMS(THREADS))
        map[1 + indexed.columns[i]] = (u16)i;
}

FUNCTION u32 map_index(index_call call, LOCAL const u16 *map, i32 index) {
    return map[1 + (index >> call.block_shift)];
}

// A quad of indices as it was loaded, with the column of its block.
typedef struct index_quad {
    quad_bits bits;
    i32 block_column;
} index_quad;

// `start` is the strip's first index.
FUNCTION index_quad load_index_quad(index_call call, strip own, GLOBAL const u8 *start,
                                    i32 element) {
    index_quad quad = {
        load_quad(start + (u64)strip_distance(call, own, element) * INDEX_BYTES, INDEX_BYTES),
        own.columns[element >> run_shift(call, own)]};
    return quad;
}

FUNCTION i32 quad_column(index_call call, index_quad quad, i32 element) {
    return (quad.block_column << call.block_shift) + (element & ((1 << call.block_shift) - 1));
}

FUNCTION void check_index_quad(index_call call, GLOBAL bad_index_record *report, strip own,
                               index_quad quad, i32 element, i32 indices[QUAD]) {
    u64 bits[QUAD];
    UNROLL
    for (int i = 0; i < QUAD; i++)
        bits[i] = quad_element(quad.bits, INDEX_BYTES, i);
    element_place at = {own.batch, own.row + (row_distance(call, own, element) >> call.block_shift),
                        quad_column(call, quad, element)};
    check_indices(call, report, bits, at, 0, 1, indices);
}

#endif
