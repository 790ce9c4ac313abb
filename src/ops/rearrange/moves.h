// The tables that take a rearrangement from one layout to another, piece by piece. A piece is a
// square of the smaller block size.
#ifndef BSP_REARRANGE_MOVES_H
#define BSP_REARRANGE_MOVES_H

#include "layout/algebra/rearrangement.h"

typedef struct bsp_route {
    const blksp_layout *source, *target;
    element_map map;
} bsp_route;

int bsp_piece_size(const bsp_route *route);

// The largest power of two, up to the piece size, that divides each column at which the target
// begins a new copy or part, or cuts the source short.
int bsp_column_grain(const bsp_route *route);

// The two tables need this.
bool bsp_moves_whole_pieces(const bsp_route *route);

// One move, as in kernels/rearrange/moves.h, for each piece of the target.
blksp_status bsp_move_table(blksp_context *context, const bsp_route *route, bsp_memory *out);

// For equal block sizes. An offset for each source block and one more, and then, from each offset
// up to the next, the target blocks that are copies of that block, ascending.
blksp_status bsp_copy_table(blksp_context *context, const bsp_route *route, bsp_memory *out);

#endif
