// mask[b, r, c] = 1 if an element of that block of `dense` has one of `value_bits` set.
//
// A thread owns one unit of each row of a strip, and stops once it has seen a value. The mask
// starts as 0, and the threads that share a block only ever write 1 to it.
//
// With RAGGED, the matrices of `dense` are the blocks of a compressed tensor, which has those
// `coordinates` and `edges`, and their overhang does not count.
//
// Options:
//   UNIT_BYTES  Bytes that one load or store moves.
//   RAGGED      1 for a compressed tensor with an overhang.
//   IN_FLIGHT   Units that a thread loads before it uses any.
//   THREADS     Threads in a work-group.
//   OCCUPANCY   Work-groups that must fit a compute unit.
#include "kernels/common/edges.h"
#include "kernels/common/grid.h"
#include "kernels/common/unit.h"

OCCUPANCY_KERNEL(THREADS, OCCUPANCY)
block_mask(GLOBAL const u8 *RESTRICT dense_memory, dense_view dense, strip_grid grid,
           u64 value_bits, GLOBAL u8 *RESTRICT mask, i64 mask_offset, i32 block_columns,
           GLOBAL const int4 *RESTRICT coordinates, matrix_edges edges) {
    strip_column own = find_strip_column(grid, dense);
    i32 bytes = UNIT_BYTES;
    if (RAGGED) {
        int4 at = coordinates[own.block_row / grid.block_rows];
        i32 row = (own.block_row % grid.block_rows << grid.block_shift) + own.row_in_block;
        i32 unit = (own.block_column << grid.block_units_shift) + own.unit_in_block;
        own.rows = min(own.rows, rows_within(edges, at) - row);
        bytes = (columns_within(edges, at) << edges.element_shift) - unit * UNIT_BYTES;
    }
    i64 source = own.dense_offset;
    u64 seen = 0;
    NO_UNROLL
    for (i32 left = own.rows; left > 0 && !seen; left -= IN_FLIGHT) {
        // Past the end of the strip its last row is read again, which keeps the loads free of
        // branches and so all in flight at once.
        UNROLL
        for (int i = 0; i < IN_FLIGHT; i++) {
            seen |= fold_unit(first_bytes(load_unit(dense_memory, source), bytes));
            source += i + 1 < left ? dense.row_stride : 0;
        }
        seen &= value_bits;
    }
    if (seen)
        mask[mask_offset + (i64)own.block_row * block_columns + own.block_column] = 1;
}
