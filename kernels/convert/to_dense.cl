// dense[b, r·S + i, c·S + j] = sparse[p, i, j] if block (b, r, c) is present as p, else the fill.
//
// A thread owns one unit of each row of a strip. They all lie in one block, which it looks up once.
//
// Options:
//   UNIT_BYTES  Bytes that one load or store moves.
//   IN_FLIGHT   Units that a thread loads before it uses any.
//   THREADS     Threads in a work-group.
//   OCCUPANCY   Work-groups that must fit a compute unit.
#include "kernels/common/block_search.h"
#include "kernels/common/grid.h"
#include "kernels/common/unit.h"

OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
to_dense(GLOBAL const u8 *RESTRICT sparse_memory, i64 sparse_offset,
         GLOBAL const i32 *RESTRICT rows, u64 fill, GLOBAL u8 *RESTRICT dense_memory,
         dense_view dense, strip_grid grid, i32 kinds) {
    strip_column own = find_strip_column(grid, dense);
    if (own.rows <= 0)
        return;
    i32 block = find_block(rows, grid.total_block_rows, own.block_row, own.block_column);
    if (!(kinds & (block < 0 ? ABSENT_BLOCKS : PRESENT_BLOCKS)))
        return;
    i32 source_stride = UNIT_BYTES << grid.block_units_shift;
    i64 source_row = (i64)block * (1 << grid.block_shift) + own.row_in_block;
    i64 source = sparse_offset + source_row * source_stride + own.unit_in_block * UNIT_BYTES;
    i64 target = own.dense_offset;

    unit_bits values[IN_FLIGHT];
    UNROLL
    for (int i = 0; i < IN_FLIGHT; i++)
        values[i] = unit_from_pattern(fill);
    // Present and absent blocks share the stores, so that neighbouring threads write together.
    NO_UNROLL
    for (i32 left = own.rows; left > 0; left -= IN_FLIGHT) {
        // The overhang is stored too, so these loads stay within the block.
        if (block >= 0) {
            UNROLL
            for (int i = 0; i < IN_FLIGHT; i++, source += source_stride)
                values[i] = load_unit(sparse_memory, source);
        }
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++, target += dense.row_stride)
            if (i < left)
                store_unit(dense_memory, target, values[i]);
    }
}
