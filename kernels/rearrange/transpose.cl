// y[p, j, i] = x[q, i, j] for each move from block q to block p.
//
// Blocks are cut into square tiles whose rows have from 16 to 128 bytes. A thread loads its units
// of a tile (see moves.h) into local memory. It then stores the same units of the mirrored tile,
// each gathered down a column, so that global memory sees whole rows of tiles on both sides.
//
// Options:
//   ELEMENT_BYTES  Bytes of an element.
//   UNIT_BYTES     Bytes that one load or store moves.
//   IN_FLIGHT      Units that a thread loads before it uses any.
//   THREADS        Threads in a work-group.
#include "kernels/rearrange/moves.h"

#if ELEMENT_BYTES == 8
typedef u64 element_bits;
#elif ELEMENT_BYTES == 4
typedef u32 element_bits;
#elif ELEMENT_BYTES == 2
typedef u16 element_bits;
#else
typedef u8 element_bits;
#endif
#define UNIT_ELEMENTS (UNIT_BYTES / ELEMENT_BYTES)

typedef union unit_elements {
    unit_bits bits;
    element_bits at[UNIT_ELEMENTS];
} unit_elements;

// A unit of y comes from a run of UNIT_ELEMENTS rows, and neighbouring threads gather from
// different runs or tiles, which all start in the same bank. So each run permutes the eight units
// that span the banks in its own way.
FUNCTION i32 swizzled(i32 unit, square tile) {
    i32 run = unit >> max(tile.rows_shift, 3);
    return unit ^ ((run << (3 - tile.units_shift) ^ run >> tile.units_shift) & 7);
}

// Unit `unit` of the mirror image of the tile that begins at unit `start`.
FUNCTION unit_bits gather_column(LOCAL const u8 *tiles, i32 start, i32 unit, square tile) {
    u32 column = unit >> tile.units_shift, run = unit & ((1 << tile.units_shift) - 1);
    u32 top =
        swizzled(start + (run << tile.rows_shift) + column / UNIT_ELEMENTS, tile) * UNIT_BYTES +
        column % UNIT_ELEMENTS * ELEMENT_BYTES;
    // The bits that number a run's rows were 0 before it was permuted.
    unit_elements gathered;
    UNROLL
    for (int row = 0; row < UNIT_ELEMENTS; row++)
        gathered.at[row] =
            *(LOCAL const element_bits *)(tiles + (top ^ (row * UNIT_BYTES << tile.units_shift)));
    return gathered.bits;
}

#if SERIAL
// A CPU has no banks to spread over. It packs a tile first, because the rows of a large block would
// evict one another from its cache.
FUNCTION void transpose_tile(GLOBAL const u8 *x_memory, block_storage x, GLOBAL u8 *y_memory,
                             block_storage y, GLOBAL const int4 *moves, i64 number, square tile,
                             LOCAL unit_bits *packed) {
    i32 across_shift = x.block_shift - tile.rows_shift, across_mask = (1 << across_shift) - 1;
    int4 move = moves[number >> 2 * across_shift];
    i32 row = ((i32)number >> across_shift & across_mask) << tile.rows_shift;
    i32 column = ((i32)number & across_mask) << tile.rows_shift;
    i32 units = 1 << (tile.rows_shift + tile.units_shift);
    for (i32 unit = 0; unit < units; unit++) {
        i64 offset = find_units(x, move.x, (row << x.block_shift) + column, tile, unit).first;
        packed[unit] = move.x >= 0 ? load_unit(x_memory, offset) : unit_from_pattern(0);
    }
    for (i32 unit = 0; unit < units; unit++) {
        i32 top = (unit & ((1 << tile.units_shift) - 1)) * UNIT_ELEMENTS;
        LOCAL const element_bits *elements =
            (LOCAL const element_bits *)packed + (unit >> tile.units_shift);
        unit_elements gathered;
        UNROLL
        for (int i = 0; i < UNIT_ELEMENTS; i++)
            gathered.at[i] = elements[(top + i) << tile.rows_shift];
        store_unit(y_memory,
                   find_units(y, move.z, (column << y.block_shift) + row, tile, unit).first,
                   gathered.bits);
    }
}
#endif

KERNEL(THREADS)
transpose_blocks(GLOBAL const u8 *RESTRICT x_memory, block_storage x, GLOBAL u8 *RESTRICT y_memory,
                 block_storage y, GLOBAL const int4 *RESTRICT moves, i64 thread_count,
                 square tile) {
    LOCAL_ARRAY(unit_bits, tiles, (THREADS * IN_FLIGHT));
#if SERIAL
    i64 first = (i64)group_id() * THREADS, end = min(first + THREADS, thread_count);
    for (i64 number = first >> places_shift(tile); number < end >> places_shift(tile); number++)
        transpose_tile(x_memory, x, y_memory, y, moves, number, tile, tiles);
#else
    i64 thread = (i64)group_id() * THREADS + local_id();
    bool has_work = thread < thread_count;
    i32 places = 1 << places_shift(tile), place = local_id() & (places - 1);
    i32 across_shift = x.block_shift - tile.rows_shift, across_mask = (1 << across_shift) - 1;
    i64 number = has_work ? thread >> places_shift(tile) : 0;
    int4 move = moves[number >> 2 * across_shift];
    i32 row = ((i32)number >> across_shift & across_mask) << tile.rows_shift;
    i32 column = ((i32)number & across_mask) << tile.rows_shift;

    unit_bits values[IN_FLIGHT];
    load_bands(x_memory, find_units(x, move.x, (row << x.block_shift) + column, tile, place),
               move.x >= 0, values);
    i32 start = (local_id() - place) * IN_FLIGHT;
    UNROLL
    for (int band = 0; band < IN_FLIGHT; band++)
        tiles[swizzled(start + band * places + place, tile)] = values[band];
    group_barrier();
    if (!has_work)
        return;

    band_units target = find_units(y, move.z, (column << y.block_shift) + row, tile, place);
    UNROLL
    for (int band = 0; band < IN_FLIGHT; band++)
        store_unit(y_memory, target.first + band * target.step,
                   gather_column((LOCAL const u8 *)tiles, start, band * places + place, tile));
#endif
}
