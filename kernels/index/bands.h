// The walk over an index tensor that serves every axis, shape and alignment.
//
// A block's rows are cut into four bands, and a thread owns the element at one place of each.
// Neighbouring threads own neighbouring elements, so where a row of indices names one row or one
// batch, their reads and atomics in the indexed tensor are neighbours too.
#ifndef INDEX_BANDS_H
#define INDEX_BANDS_H

#include "kernels/index/indices.h"

#define BANDS QUAD

typedef struct own_elements {
    i64 first; // In storage, like `step`.
    i32 step;
    element_place at; // Of the first.
    i32 row_step;
} own_elements;

// False if the thread has none.
FUNCTION bool find_own_elements(index_call call, GLOBAL const i32 *coordinates, own_elements *own) {
    i32 shift = call.block_shift, band_shift = 2 * shift - 2;
    i64 thread = (i64)group_id() * THREADS + local_id(), block = thread >> band_shift;
    if (block >= call.index.block_count)
        return false;
    int4 corner = ((GLOBAL const int4 *)coordinates)[block];
    own->step = 1 << band_shift;
    own->row_step = 1 << (shift - 2);
    i32 place = (i32)thread & (own->step - 1);
    own->first = (block << 2 * shift) + place;
    own->at.batch = corner.x;
    own->at.row = (corner.y << shift) + (place >> shift);
    own->at.column = (corner.z << shift) + (place & ((1 << shift) - 1));
    return true;
}

FUNCTION void load_bands(GLOBAL const u8 *tensor, int bytes, own_elements own, u64 bits[BANDS]) {
    UNROLL
    for (int i = 0; i < BANDS; i++)
        bits[i] = load_bits(tensor + own.first * bytes + i * own.step * bytes, bytes);
}

FUNCTION void load_indices(index_call call, GLOBAL const u8 *index_memory,
                           GLOBAL bad_index_record *report, own_elements own, i32 indices[BANDS]) {
    u64 bits[BANDS];
    load_bands(index_memory + call.index_offset, INDEX_BYTES, own, bits);
    check_indices(call, report, bits, own.at, own.row_step, 0, indices);
}

// Grows along the axis, from 1.
FUNCTION u32 rank_of(index_call call, own_elements own, int band) {
    i32 row = own.at.row + band * own.row_step;
    return 1 + (u32)(call.axis == 0 ? own.at.batch : call.axis == 1 ? row : own.at.column);
}

// Where an index points: the block row is counted over all batches.
typedef struct destination {
    i32 block_row, block_column, in_block;
} destination;

FUNCTION destination destination_of(index_call call, own_elements own, int band, i32 index) {
    i32 shift = call.block_shift, mask = (1 << shift) - 1;
    i32 batch = call.axis == 0 ? index : own.at.batch;
    i32 row = call.axis == 1 ? index : own.at.row + band * own.row_step;
    i32 column = call.axis == 2 ? index : own.at.column;
    destination to = {batch * call.indexed.block_rows + (row >> shift), column >> shift,
                      ((row & mask) << shift) + (column & mask)};
    return to;
}

// The number of a block, or -1. Each entry of a bitmap covers 32 block columns of one block row:
// a bit for each that is present, then the number of the first such block.
FUNCTION i32 look_up_block(index_call call, GLOBAL const uint2 *bitmap, destination to) {
    u32 row_entries = ((u32)call.indexed.block_columns + 31) / 32;
    uint2 entry = bitmap[to.block_row * row_entries + (u32)to.block_column / 32];
    u32 bit = 1u << (to.block_column & 31);
    return entry.x & bit ? (i32)(entry.y + popcount(entry.x & (bit - 1))) : -1;
}

// The same without a bitmap. The binary searches run in step, so that their loads wait together.
FUNCTION void search_blocks(index_call call, GLOBAL const i32 *rows, const i32 indices[BANDS],
                            const destination to[BANDS], i32 blocks[BANDS]) {
    // An empty search stays at columns[-1], which is the last row offset.
    GLOBAL const i32 *columns = rows + call.indexed.batch * call.indexed.block_rows + 1;
    i32 low[BANDS], count[BANDS], longest = 0;
    UNROLL
    for (int i = 0; i < BANDS; i++) {
        i32 start = 0, end = 0;
        if (indices[i] != NOWHERE) {
            start = rows[to[i].block_row];
            end = rows[to[i].block_row + 1];
        }
        count[i] = end - start;
        low[i] = count[i] > 0 ? start : -1;
        longest = max(longest, count[i]);
    }
    NO_UNROLL
    for (; longest > 1; longest -= longest >> 1) {
        UNROLL
        for (int i = 0; i < BANDS; i++) {
            i32 middle = low[i] + (count[i] >> 1);
            count[i] -= count[i] >> 1;
            low[i] = columns[middle] <= to[i].block_column ? middle : low[i];
        }
    }
    UNROLL
    for (int i = 0; i < BANDS; i++)
        blocks[i] = columns[low[i]] == to[i].block_column ? low[i] : -1;
}

// The stored elements of the indexed tensor that the indices point to. Negative for none.
FUNCTION void find_targets(index_call call, GLOBAL const i32 *table, own_elements own,
                           const i32 indices[BANDS], i64 targets[BANDS]) {
    destination to[BANDS];
    i32 blocks[BANDS];
    UNROLL
    for (int i = 0; i < BANDS; i++)
        to[i] = destination_of(call, own, i, indices[i]);
    if (call.has_bitmap) {
        // An index that points nowhere still reads entry 0, which keeps the loads free of branches.
        destination first = {0, 0, 0};
        UNROLL
        for (int i = 0; i < BANDS; i++) {
            bool points = indices[i] != NOWHERE;
            i32 block = look_up_block(call, (GLOBAL const uint2 *)table, points ? to[i] : first);
            blocks[i] = points ? block : -1;
        }
    } else {
        search_blocks(call, table, indices, to, blocks);
    }
    UNROLL
    for (int i = 0; i < BANDS; i++)
        targets[i] = (i64)blocks[i] * (1 << 2 * call.block_shift) + to[i].in_block;
}

#endif
