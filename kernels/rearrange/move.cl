// y[piece] = x[piece] for each of a list of moves. moves.h tells what a thread owns.
//
// Options:
//   UNIT_BYTES  Bytes that one load or store moves.
//   IN_FLIGHT   Units that a thread loads before it uses any.
//   THREADS     Threads in a work-group.
#include "kernels/rearrange/moves.h"

KERNEL(THREADS)
move_pieces(GLOBAL const u8 *RESTRICT x_memory, block_storage x, GLOBAL u8 *RESTRICT y_memory,
            block_storage y, GLOBAL const int4 *RESTRICT moves, i64 thread_count, square piece) {
    i64 thread = (i64)group_id() * THREADS + local_id();
    if (thread >= thread_count)
        return;
    int4 move = moves[thread >> places_shift(piece)];
    i32 place = (i32)thread & ((1 << places_shift(piece)) - 1);

    unit_bits values[IN_FLIGHT];
    load_bands(x_memory, find_units(x, move.x, move.y, piece, place), move.x >= 0, values);
    band_units target = find_units(y, move.z, move.w, piece, place);
    UNROLL
    for (int band = 0; band < IN_FLIGHT; band++)
        store_unit(y_memory, target.first + band * target.step, values[band]);
}
