// What the producer and the consumers of matmul.cu agree on: the tile, shared memory and the tensor
// maps.
#ifndef MATMUL_SM90_SHAPE_CUH
#define MATMUL_SM90_SHAPE_CUH

#include "kernels/matmul/operands.h"
#include "kernels/sm90/async.cuh"
#include "kernels/sm90/wgmma.cuh"

#define CONSUMERS (DOWN * ACROSS)
#define THREADS (128 * CONSUMERS + PRODUCERS)
#define SEGMENTS (WIDTH / SEGMENT)
// For SDDMM, a "tall" tile covers several block rows of the sparse C, and stores only the blocks
// that C has.
#define IS_TALL (C_ROWS > 1)
#define WORDS WORDS_OF_TILE(SEGMENTS, C_ROWS, ROW_GROUP)
#define CLUSTER (MULTICAST ? 2 : 1)

// wgmma's m is always 64, so shorter blocks of X lie along its n, and Y along its m.
#define X_ON_M (HEIGHT >= 64)
#define OWN_WIDTH (WIDTH / ACROSS)
#if X_ON_M
#define FRAGMENT_N OWN_WIDTH
#define FRAGMENTS 1
#else
#define FRAGMENT_N HEIGHT
#define FRAGMENTS (ROW_GROUP * OWN_WIDTH / 64)
#endif

#define X_BLOCKS (ROW_GROUP * BLOCKS_DEEP) // The most in one step.
#define X_DEPTH (DEPTH / BLOCKS_DEEP)
#define X_PANEL (panel{HEIGHT, X_DEPTH, X_SPAN, X_DEPTH_MAJOR})
#define Y_PANEL (panel{WIDTH, DEPTH, Y_SPAN, Y_DEPTH_MAJOR})

// Shared memory. A stage is Y's panel, then one for each of its X_BLOCKS.
#define X_BYTES (HEIGHT * X_DEPTH * 2)
#define Y_BYTES (WIDTH * DEPTH * 2)
#define STAGE_BYTES (Y_BYTES + (X_BLOCKS * X_BYTES + 1023) / 1024 * 1024)
#define C_BYTES ELEMENT_BYTES(C_DTYPE)
#define SUBTILE_BYTES (64 * SUBTILE_N * C_BYTES)
#define SUBTILES_AT (STAGES * STAGE_BYTES)
#define FULL_AT (SUBTILES_AT + CONSUMERS * EPILOGUE_STAGES * SUBTILE_BYTES)
#define EMPTY_AT (FULL_AT + 8 * STAGES)
#define OLD_C_AT (EMPTY_AT + 8 * STAGES)    // A barrier for each consumer.
#define MASKS_AT (OLD_C_AT + 8 * CONSUMERS) // Which of its X_BLOCKS each stage has.
static_assert(MASKS_AT + 4 * STAGES <= POOL_BYTES, "the host reserves too little");

// The overhang of a compressed input may hold anything. If steps reach into it along the depth,
// that input has an EDGE_DEPTH, and those steps use its edge maps. Their boxes are one chunk of
// that depth, and the second map ends where the matrix does, so TMA gives zeros for the overhang.
// The overhang along the lines only reaches sums that are dropped.
#define HAS_EDGES (X_EDGE_DEPTH > 0 || Y_EDGE_DEPTH > 0)

struct operand_maps {
    tensor_map x, y, c, copy;
    matmul_map_axes x_axes, y_axes, c_axes;
#if HAS_EDGES
    tensor_map edges[2][2]; // Of X and of Y: for whole blocks, and for the last.
#endif
};

// For the box that starts at `k`.
FUNCTION const tensor_map *edge_map(const matmul_arguments &shape, const operand_maps &maps,
                                    bool is_x, int k) {
#if HAS_EDGES
    return &maps.edges[!is_x][k >> shape.block_shift >= shape.depth >> shape.block_shift];
#else
    return nullptr;
#endif
}

// The TMA coordinates of an element. `matrix` is the block of a sparse operand, else the batch.
FUNCTION tma_coordinates locate(matmul_map_axes axes, bool sparse, int inner, int outer,
                                int matrix) {
    int inner_block = inner >> axes.inner_shift, outer_block = outer >> axes.outer_shift;
    return {{inner - (inner_block << axes.inner_shift), outer - (outer_block << axes.outer_shift),
             sparse ? 0 : outer_block, sparse ? 0 : inner_block,
             sparse ? matrix : matrix * axes.batched}};
}

// The same box through a map with a window, which then shows no row from `end` on.
FUNCTION tma_coordinates cut_at(tma_coordinates box, int end) {
    int shown = clamp_to(end - box.at[1], WINDOW_ROWS);
    box.at[2] = box.at[1] + shown;
    box.at[1] = WINDOW_ROWS - shown;
    return box;
}

struct ring {
    int stage, parity;
};

FUNCTION void advance(ring &position) {
    if (++position.stage == STAGES) {
        position.stage = 0;
        position.parity ^= 1;
    }
}

FUNCTION int cluster_rank() {
    return group_id() % CLUSTER;
}

// The work-groups of a cluster take turns at multicasting Y, always into the same stages.
FUNCTION int loader_of(int stage) {
    return stage % CLUSTER;
}

// The tiles that a work-group has yet to do. An `int tile` is a tile's words spread over a warp:
// lane i holds word i.
struct tile_list {
    const int *next;
    int left;
};

// The clusters take the tiles of a grouped product in turn. Each is as high as a whole cluster's.
FUNCTION int tile_pitch() {
    return (GROUPING ? (int)gridDim.x / CLUSTER : CLUSTER) * WORDS;
}

FUNCTION tile_list open_tile_list(const matmul_arguments &shape, const int *schedule) {
    if (GROUPING) {
        int own = group_id() / CLUSTER, clusters = (int)gridDim.x / CLUSTER;
        int rest = schedule[shape.tiles_at + HEADER_TILES] - own;
        return {schedule + shape.tiles_at + own * WORDS, (rest + clusters - 1) / clusters};
    }
    const int *bounds = schedule + shape.tile_lists_at + group_id() / CLUSTER;
    return {schedule + shape.tiles_at + (bounds[0] * CLUSTER + cluster_rank()) * WORDS,
            bounds[1] - bounds[0]};
}

// Past the end, a tile without steps.
FUNCTION int peek_tile(tile_list tiles, int ahead) {
    int lane = local_id() % 32;
    return ahead < tiles.left && lane < WORDS ? __ldg(tiles.next + ahead * tile_pitch() + lane) : 0;
}

FUNCTION void drop_tile(tile_list &tiles) {
    tiles.next += tile_pitch();
    tiles.left--;
}

// The row of C at row `r` of the tile. Negative if that is unused.
FUNCTION int row_at(int tile, int r) {
    const int together = IS_TALL ? SEGMENT : HEIGHT;
    if (C_ROWS * ROW_GROUP == 1)
        return from_lane(tile, TILE_ROW) + (GROUPING ? cluster_rank() * HEIGHT : 0) + r;
    int first = from_lane(tile, TILE_LISTED_ROW(SEGMENTS, r / together));
    return first < 0 ? -1 : first + r % together;
}

// Negative in an unused segment.
FUNCTION int column_at(int tile, int n) {
    int first = from_lane(tile, TILE_COLUMN(n / SEGMENT));
    return first < 0 ? -1 : first + n % SEGMENT;
}

FUNCTION int group_end(int tile) {
    return GROUPING ? from_lane(tile, TILE_GROUP_END(SEGMENTS)) : 0;
}

FUNCTION int step_count(const matmul_arguments &shape, int tile) {
    return min(from_lane(tile, TILE_STEP_COUNT), shape.step_limit);
}

// A row and a column of the tile.
struct tile_position {
    int r, n;
};

FUNCTION tile_position moved(tile_position from, int along_m, int along_n) {
    return {from.r + (X_ON_M ? along_m : along_n), from.n + (X_ON_M ? along_n : along_m)};
}

FUNCTION tile_position fragment_origin(int consumer, int fragment) {
    int n = consumer % ACROSS * OWN_WIDTH;
    if (X_ON_M)
        return {consumer / ACROSS * 64, n};
    return {fragment / (OWN_WIDTH / 64) * HEIGHT, n + fragment % (OWN_WIDTH / 64) * 64};
}

FUNCTION int sum_m(int i) {
    return local_id() % 32 / 4 + i / 2 % 2 * 8;
}

FUNCTION int sum_n(int i) {
    return i / 4 * 8 + local_id() % 4 * 2 + i % 2;
}

#endif
