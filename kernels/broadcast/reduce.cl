// target[b, i] = sign · Σ sums[t, side, i mod the tile size] over the tiles t that row or column i
// crosses, in order.
//
// A thread owns one element. `lines` has the offsets of the block rows, or else those of the block
// columns and then their blocks.
//
// Options:
//   DTYPE       The floating dtype of the elements.
//   UNIT_BYTES  Bytes of an element.
//   THREADS     Threads in a work-group.
#include "kernels/common/floats.h"
#include "kernels/common/grid.h"

#include "kernels/broadcast/arguments.h"

KERNEL(THREADS)
broadcast_reduce(GLOBAL const real *RESTRICT sums, blocks_view view,
                 GLOBAL const i32 *RESTRICT lines, i32 side, i32 sign, GLOBAL u8 *RESTRICT memory,
                 vector_view target, line_grid grid) {
    i64 batch = grid_line(grid);
    i32 at = (grid_tile(grid) << grid.lane_shift) + grid_lane(grid);
    if (batch >= target.batch || at >= target.length)
        return;
    i32 block_lines = ((target.length - 1) >> view.block_shift) + 1;
    GLOBAL const i32 *offsets = lines + batch * block_lines + (at >> view.block_shift);
    GLOBAL const i32 *blocks = lines + target.batch * block_lines + 1;
    i32 across_shift = view.block_shift - view.tile_shift, across = (1 << across_shift) - 1;
    i32 own_tile = (at >> view.tile_shift) & across, in_tile = at & ((1 << view.tile_shift) - 1);

    real sum = 0;
    i64 end = (i64)offsets[1] << across_shift;
    for (i64 i = (i64)offsets[0] << across_shift; i < end; i++) {
        i64 block = side == ROW_SUMS ? i >> across_shift : blocks[i >> across_shift];
        i32 step = (i32)i & across;
        i64 tile =
            (block << 2 * across_shift) + (side == ROW_SUMS ? (own_tile << across_shift) + step
                                                            : (step << across_shift) + own_tile);
        sum += sums[((2 * tile + side) << view.tile_shift) + in_tile];
    }
    store_real(memory, target.offset + batch * target.batch_stride + at * target.stride,
               sign * sum);
}
