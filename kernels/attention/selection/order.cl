// The host cannot know which of a selection's tiles are long. This moves them to the front, so that
// none outlasts the rest, and in PASS_GRAD_KV cuts the longest into pieces. The first launch sums
// the lengths. Atomics decide the order of the early pieces, but not how a tile is cut.
//
// It has no options.
#define HAS_SELECTION 1
#define PACKED 1

#include "kernels/attention/items.h"
#include "kernels/attention/reach.h"

// This needs the integer types of the above.
#include "kernels/attention/helpers/arguments.h"

#define THREADS WORK_ITEMS(HELPER_THREADS)

// In tokens of the other side.
FUNCTION i64 tile_length(attention_arguments shape, tables t, int tile) {
    int heads = shape.tile_heads;
    i64 blocks = 0;
    for (int head = 0; head < heads; head++)
        blocks +=
            list_of(shape, t, t.schedule[2 * tile] * heads + head, t.schedule[2 * tile + 1]).count;
    return blocks << shape.other_shift;
}

KERNEL(THREADS)
attention_order(const attention_arguments shape, const order_arguments launch,
                GLOBAL const int *schedule, GLOBAL u8 *scratch) {
    LOCAL_ARRAY(i64, shares, THREADS);
    tables t = {schedule, 0, 0, 0, scratch};
    GLOBAL tile_order *order = order_of(shape, scratch);
    GLOBAL i64 *totals = (GLOBAL i64 *)(scratch + launch.totals_at);
    int first = group_id() * THREADS + local_id(), stride = launch.groups * THREADS;
    i64 total = 0;
    for (int tile = first; launch.is_summing && tile < launch.tiles; tile += stride)
        total += tile_length(shape, t, tile);
    for (int group = local_id(); !launch.is_summing && group < launch.groups; group += THREADS)
        total += totals[group];
    shares[local_id()] = total;
    group_barrier();
    total = 0;
    for (int i = 0; i < (launch.is_summing ? THREADS : min(THREADS, launch.groups)); i++)
        total += shares[i];
    if (launch.is_summing) {
        tile_order empty = {0, 0, launch.tiles, 0};
        if (local_id() == 0)
            totals[group_id()] = total;
        if (first == 0)
            *order = empty;
        return;
    }

    i64 early = max(total / (EARLY_FRACTION * launch.workers), 2 * total / launch.tiles);
    i64 piece = max(total / (PIECE_FRACTION * launch.workers) + 1, (i64)LEAST_PIECE);
    for (int tile = first; tile < launch.tiles; tile += stride) {
        i64 length = tile_length(shape, t, tile);
        int splits = launch.owns_keys ? (int)(length / piece) : 0;
        // One that ends well before the rest stays among those that share its operands.
        i64 rest = total / launch.tiles * (launch.tiles - tile) / launch.workers;
        int pieces = splits > 1 ? splits : length > max(early, rest / 2);
        ((GLOBAL int *)(order + 1))[tile] = pieces > 0;
        int place = pieces ? atomic_add(&order->pieces, pieces) : 0;
        int slot = pieces > 1 ? atomic_add(&order->slots, pieces) : -1;
        for (int i = 0; i < pieces; i++) {
            early_piece made = {tile, i, pieces, slot + i};
            early_pieces(order)[place + i] = made;
        }
    }
}
