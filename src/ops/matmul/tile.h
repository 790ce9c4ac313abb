// The parameters of a matmul kernel and of its schedule. docs/tuning.md explains each.
#ifndef BSP_MATMUL_TILE_H
#define BSP_MATMUL_TILE_H

#include "ops/matmul/problem.h"

// A tier leaves the parameters that it has no use for unset.
enum {
    BSP_UNSET = -1
};

typedef struct bsp_tile {
    int height, width, depth;
    int group;        // Block rows of `height` that share each load of Y.
    int reorder;      // 1: the block rows of a group or a tall tile need not be neighbours.
    int multicast;    // 1: two work-groups share each load of Y.
    int stages;       // Steps held in local memory at once.
    int down, across; // How the tile is divided among threads, waves or warpgroups.
    int slices;       // Waves or teams that take a narrow tile's steps in turn.
    int pack;         // 1: Y is first copied to aligned scratch memory.
    int residents;    // Work-groups that share a compute unit.
    int persistent;   // 1: resident groups loop over tiles. 0: a group for each tile.
    int patches;      // Pieces of C that a warpgroup may have on their way to memory.
    int turns;        // 1: two warpgroups take turns at the matrix unit.
    int fused;        // 1: the pass over keys also gives the gradient of q.
    int held;         // Attention's own tensors that stay in registers.
    int parts;        // 2: the gradients of k and of v come from separate groups.
    int panel;        // Columns of C that are finished before the next are begun.
    int split;        // 1: very long sums are shared between groups.
    int clblast;      // 1: CLBlast does the work, and this kernel only what it cannot.
} bsp_tile;

// Reads "width=128,stages=3", or NULL. What it does not name is unset.
blksp_status bsp_tile_parse(const char *text, bsp_tile *out);
void bsp_tile_format(const bsp_tile *tile, char *text, size_t size);

// Sets those of the parameters in `text` that are still unset.
blksp_status bsp_tile_default_from(const char *text, bsp_tile *tile);

// Fails if a parameter outside the space-separated `names` is set.
blksp_status bsp_tile_allow_only(const bsp_tile *tile, const char *names);

// Both fail unless `value` is within the limits. The first also wants a power of two.
blksp_status bsp_tile_require(const char *name, int value, int64_t least, int64_t most);
blksp_status bsp_tile_require_range(const char *name, int value, int least, int most);

// Fails unless the device can run such a work-group.
blksp_status bsp_tile_require_room(const bsp_traits *traits, int threads, size_t pool_bytes);

static inline void bsp_default(int *parameter, int64_t value) {
    if (*parameter == BSP_UNSET)
        *parameter = (int)value;
}

// Cuts `most` down to what the blocks of the sparse operands allow.
bsp_tile bsp_tile_limit_sides(const bsp_matmul_problem *problem, bsp_tile most);

// Checks the three sides against a tier's limits, and that a step stays within one block of each
// sparse operand.
blksp_status bsp_tile_check_sides(const bsp_matmul_problem *problem, const bsp_tile *tile,
                                  bsp_tile least, bsp_tile most);

// Halves `most` while that still covers `extent`, but not below `least`.
int bsp_fit_side(int least, int most, int64_t extent);

// Defaults the three sides to `most`, less what the problem forbids or could not fill, and smaller
// still, down to `modest`, while there would be fewer tiles than `workers`.
void bsp_tile_default_sides(const bsp_matmul_problem *problem, bsp_tile least, bsp_tile modest,
                            bsp_tile most, int workers, bsp_tile *tile);

// Defaults `panel` and `split`.
void bsp_tile_default_schedule(const bsp_traits *traits, const bsp_matmul_problem *problem,
                               bsp_tile *tile);

// The columns of one segment.
int bsp_tile_segment(const bsp_matmul_problem *problem, const bsp_tile *tile);

// The block rows of a sparse C that a tall tile covers. 1 for any other tile.
int bsp_tile_c_rows(const bsp_matmul_problem *problem, const bsp_tile *tile);

// The rows of X that lie together, of those in a tile's `height`.
static inline int bsp_x_piece(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    return tile->height / (tile->reorder > 0 ? bsp_tile_c_rows(problem, tile) : 1);
}

// The blocks of a sparse X that lie along the depth of a step. At least 1.
static inline int bsp_tile_blocks_deep(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    return problem->x.sparse && tile->depth > problem->block ? tile->depth / problem->block : 1;
}

// Of each tile in the schedule.
size_t bsp_tile_words(const bsp_matmul_problem *problem, const bsp_tile *tile);

static inline int bsp_tile_group(const bsp_tile *tile) {
    return tile->group == BSP_UNSET ? 1 : tile->group;
}

// The work-groups that run side by side and share loads.
static inline int bsp_tile_cluster(const bsp_tile *tile) {
    return tile->multicast > 0 ? 2 : 1;
}

#endif
