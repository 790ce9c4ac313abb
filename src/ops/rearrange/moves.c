#include "ops/rearrange/moves.h"

#include <stdlib.h>

#include "base/host.h"

typedef struct move {
    int32_t source_block, source_element, target_block, target_element;
} move;

int bsp_piece_size(const bsp_route *route) {
    return (int)bsp_min(route->source->info.shape.block, route->target->info.shape.block);
}

// A split's parts cut the source short, so their extent stands for their seams too.
static int grain(const bsp_route *route, int64_t period, int64_t source_extent, int64_t extent) {
    int64_t seams = bsp_piece_size(route) | period;
    if (!route->map.transposed && extent < source_extent)
        seams |= extent;
    return (int)(seams & -seams);
}

static int row_grain(const bsp_route *route) {
    return grain(route, route->map.row_period, route->source->info.shape.rows,
                 route->target->info.shape.rows);
}

int bsp_column_grain(const bsp_route *route) {
    return grain(route, route->map.column_period, route->source->info.shape.columns,
                 route->target->info.shape.columns);
}

bool bsp_moves_whole_pieces(const bsp_route *route) {
    return bsp_min(row_grain(route), bsp_column_grain(route)) == bsp_piece_size(route);
}

static size_t move_count(const bsp_route *route) {
    const blksp_layout_info *target = &route->target->info;
    size_t across = (size_t)(target->shape.block / bsp_piece_size(route));
    return (size_t)target->block_count * across * across;
}

// The move that fills the piece at (row, column) of the target block whose corner is given.
static move find_move(const bsp_route *route, int32_t block, element_place corner, int row,
                      int column) {
    blksp_layout_shape source = route->source->info.shape, target = route->target->info.shape;
    move found = {-1, 0, block, row * target.block + column};
    element_place place = {corner.batch, corner.row + row, corner.column + column};
    if (place.row >= target.rows || place.column >= target.columns)
        return found;
    element_place from = source_of(route->map, place);
    int shift = bsp_log2(source.block), mask = source.block - 1;
    found.source_block = (int32_t)blksp_layout_find(route->source, from.batch, from.row >> shift,
                                                    from.column >> shift);
    found.source_element = ((from.row & mask) << shift) + (from.column & mask);
    return found;
}

static move *moves_by_target(const bsp_route *route) {
    const blksp_layout_info *target = &route->target->info;
    int size = target->shape.block, piece = bsp_piece_size(route);
    move *moves = bsp_allocate(move_count(route), sizeof *moves), *next = moves;
    for (int64_t line = 0; moves && line < target->shape.batch * target->block_rows; line++) {
        element_place corner = {(i32)(line / target->block_rows),
                                (i32)(line % target->block_rows) * size, 0};
        for (int32_t p = target->row_offsets[line]; p < target->row_offsets[line + 1]; p++) {
            corner.column = target->column_indices[p] * size;
            for (int row = 0; row < size; row += piece)
                for (int column = 0; column < size; column += piece)
                    *next++ = find_move(route, p, corner, row, column);
        }
    }
    return moves;
}

// A stable counting sort, with the moves of zeros first. Leaves in `starts`, which comes zeroed
// with two entries more than the source has blocks, where the moves of each block begin, and then
// their end. There is one move for each target block, so 32 bits can count them.
static move *moves_by_source(const bsp_route *route, int32_t *starts) {
    size_t count = move_count(route);
    move *moves = moves_by_target(route);
    move *sorted = moves ? bsp_allocate(count, sizeof *sorted) : NULL;
    if (sorted) {
        for (size_t i = 0; i < count; i++)
            starts[moves[i].source_block + 2]++;
        for (int64_t block = 0; block <= route->source->info.block_count; block++)
            starts[block + 1] += starts[block];
        for (size_t i = 0; i < count; i++)
            sorted[starts[moves[i].source_block + 1]++] = moves[i];
    }
    free(moves);
    return sorted;
}

// In the order of the larger blocks, so that their pieces move at one time. Between equal blocks
// the source decides, so that all copies of a block but the first find it in the cache.
static int32_t *list_moves(const void *user, size_t *count) {
    const bsp_route *route = user;
    *count = move_count(route) * (sizeof(move) / sizeof(int32_t));
    if (route->target->info.shape.block > route->source->info.shape.block)
        return (int32_t *)moves_by_target(route);
    int32_t *starts = bsp_allocate((size_t)route->source->info.block_count + 2, sizeof *starts);
    move *moves = starts ? moves_by_source(route, starts) : NULL;
    free(starts);
    return (int32_t *)moves;
}

static int32_t *list_copies(const void *user, size_t *count) {
    const bsp_route *route = user;
    size_t offsets = (size_t)route->source->info.block_count + 1, copies = move_count(route);
    *count = offsets + copies;
    int32_t *words = bsp_allocate(*count + 1, sizeof *words);
    move *moves = words ? moves_by_source(route, words) : NULL;
    if (!moves) {
        free(words);
        return NULL;
    }
    for (size_t i = 0; i < copies; i++)
        words[offsets + i] = moves[i].target_block;
    free(moves);
    return words;
}

static blksp_status route_table(blksp_context *context, const bsp_route *route,
                                bsp_table_lister *list, bsp_memory *out) {
    _Static_assert(sizeof route->map <= BSP_TABLE_KEY_BYTES, "the map is the key");
    bsp_table_recipe recipe = {list, route, &route->map, sizeof route->map};
    return bsp_layout_pair_table(context, route->source, route->target, &recipe, out);
}

blksp_status bsp_move_table(blksp_context *context, const bsp_route *route, bsp_memory *out) {
    return route_table(context, route, list_moves, out);
}

blksp_status bsp_copy_table(blksp_context *context, const bsp_route *route, bsp_memory *out) {
    return route_table(context, route, list_copies, out);
}
