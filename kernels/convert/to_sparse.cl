// sparse[p, i, j] = dense[b, r·S + i, c·S + j] for block p at (b, r, c), and 0 in the overhang.
//
// A block's rows are cut into four bands. A thread owns the unit at one place of each band, so it
// looks up one block for four loads, and neighbouring threads write neighbouring units.
//
// Options:
//   UNIT_BYTES  Bytes that one load or store moves.
//   IN_FLIGHT   Units that a thread loads before it uses any.
//   THREADS     Threads in a work-group.
#include "kernels/common/dialect.h"
#include "kernels/common/movement_arguments.h"
#include "kernels/common/unit.h"

#if IN_FLIGHT != 4
#error "A load per band: the smallest block has four rows."
#endif

KERNEL(THREADS)
to_sparse(GLOBAL const u8 *RESTRICT dense_memory, dense_view dense,
          GLOBAL u8 *RESTRICT sparse_memory, i64 sparse_offset,
          GLOBAL const int4 *RESTRICT coordinates, i32 block_count, i32 block_shift,
          i32 block_units_shift) {
    i32 band_rows = (1 << block_shift) / IN_FLIGHT,
        band_shift = block_shift - 2 + block_units_shift;
    i64 thread = (i64)group_id() * THREADS + local_id(), block = thread >> band_shift;
    if (block >= block_count)
        return;
    i32 place = (i32)(thread & ((1 << band_shift) - 1));
    int4 position = coordinates[block];
    i32 row = (position.y << block_shift) + (place >> block_units_shift);
    i32 unit = (position.z << block_units_shift) + (place & ((1 << block_units_shift) - 1));
    i64 source = dense.offset + position.x * dense.batch_stride + row * dense.row_stride +
                 unit * dense.unit_stride;

    unit_bits values[IN_FLIGHT];
    UNROLL
    for (int band = 0; band < IN_FLIGHT; band++) {
        values[band] = unit_from_pattern(0);
        if (row + band * band_rows < dense.rows && unit < dense.row_units)
            values[band] = load_unit(dense_memory, source + band * band_rows * dense.row_stride);
    }
    i64 target = sparse_offset + ((block * IN_FLIGHT << band_shift) + place) * UNIT_BYTES;
    UNROLL
    for (int band = 0; band < IN_FLIGHT; band++)
        store_unit(sparse_memory, target + (band * UNIT_BYTES << band_shift), values[band]);
}
