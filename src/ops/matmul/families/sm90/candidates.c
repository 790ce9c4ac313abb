// The tiles that share loads among several block rows, which compete with that of a single one.
#include "base/host.h"
#include "ops/matmul/families/sm90/tile.h"
#include "ops/matmul/schedule/tall.h"

#include <string.h>

enum {
    TALLEST = 128,
    WIDEST = 256,
    FULL_DEPTH = 64,     // A cache line of each input.
    USUAL_BAND_ROWS = 4, // The most that is offered without deep steps.
    SHORTEST_PAIRED_DEPTH = 1024,
};

// Fewer rounds of tiles could not be shared out evenly.
#define LEAST_ROUNDS 1.5

void bsp_sm90_default_sides(const bsp_query *query, bsp_tile *tile) {
    const bsp_sides smallest = {.height = 16, .width = BSP_WGMMA_M, .depth = FULL_DEPTH};
    const bsp_sides modest = {.height = BSP_WGMMA_M, .width = BSP_WGMMA_M};
    const bsp_sides most = {TALLEST, bsp_is_short_sddmm(query->problem) ? WIDEST / 2 : WIDEST,
                            FULL_DEPTH};
    bsp_tile_default_sides(query->problem, smallest, modest, most,
                           query->traits->info.compute_units, tile);
}

typedef struct lister {
    const bsp_query *query;
    const bsp_sm90_tile *given;
    bsp_any_tile *out;
    int count;
} lister;

// Adds the given tile, with the parameters of `wish` that are above 0 where it has none.
static void add(lister *list, bsp_tile wish) {
    bsp_sm90_tile own = *list->given;
    int *const parameters[] = {&own.tile.height,    &own.tile.width,   &own.tile.depth,
                               &own.tile.band_rows, &own.tile.reorder, &own.tile.multicast};
    const int values[] = {wish.height,    wish.width,   wish.depth,
                          wish.band_rows, wish.reorder, wish.multicast};
    for (size_t i = 0; i < BSP_COUNT(values); i++)
        if (values[i] > 0)
            bsp_default(parameters[i], values[i]);
    memcpy(&list->out[list->count++], &own, sizeof own);
}

static bool fills_the_device(const lister *list, int rows, int columns) {
    return bsp_stored_outputs(list->query->problem) >=
           LEAST_ROUNDS * list->query->traits->info.compute_units * rows * columns;
}

// Narrower bands have not been timed, and so are not offered.
static void add_band(lister *list, const bsp_tile *plain) {
    if (plain->height < TALLEST && fills_the_device(list, TALLEST, plain->width) &&
        plain->width >= (plain->height < BSP_WGMMA_M ? WIDEST : WIDEST / 2))
        add(list, (bsp_tile){.band_rows = (int)bsp_min(USUAL_BAND_ROWS, TALLEST / plain->height)});
}

// With blocks of 16, a step of one block reads such a Y in pieces of 32 bytes. Deep steps read
// whole cache lines, also where they need only a part.
static void add_deep_steps(lister *list) {
    const bsp_matmul_problem *problem = list->query->problem;
    if (problem->block != 16 || !problem->y.access.depth_major)
        return;
    for (int width = WIDEST; width >= WIDEST / 2; width /= 2)
        if (problem->columns > width / 2 && fills_the_device(list, width / 2, width))
            add(list, (bsp_tile){.width = width,
                                 .depth = FULL_DEPTH,
                                 .band_rows = width / 2 / problem->block});
}

static void add_tall_tiles(lister *list) {
    const bsp_matmul_problem *problem = list->query->problem;
    if (problem->block < BSP_TALL_HEIGHT / 2)
        add(list, (bsp_tile){.height = BSP_TALL_HEIGHT / 2});
    add(list, (bsp_tile){.height = BSP_TALL_HEIGHT});
    if (list->given->tile.reorder == BSP_UNSET)
        add(list, (bsp_tile){.height = BSP_TALL_HEIGHT, .reorder = 1});
}

int bsp_sm90_candidates(const bsp_query *query, const void *given,
                        bsp_any_tile out[BSP_MOST_CANDIDATES]) {
    const bsp_matmul_problem *problem = query->problem;
    lister list = {query, given, out, 0};
    bsp_tile plain = list.given->tile;
    bool has_open_rows = plain.height == BSP_UNSET && plain.band_rows == BSP_UNSET;
    bsp_sm90_default_sides(query, &plain);
    if (problem->c.bytes == 0 || problem->grouping)
        return 0;
    if (bsp_may_band(problem, &plain)) {
        add_band(&list, &plain);
        if (has_open_rows)
            add_deep_steps(&list);
    } else if (bsp_may_be_tall(problem)) {
        if (has_open_rows)
            add_tall_tiles(&list);
    } else if (!problem->x.sparse && plain.height == TALLEST && plain.width == WIDEST &&
               problem->depth >= SHORTEST_PAIRED_DEPTH &&
               fills_the_device(&list, TALLEST, WIDEST)) {
        add(&list, (bsp_tile){.multicast = 1});
    }
    return list.count;
}
