// How TMA sees the operands.
#ifndef BSP_MATMUL_TENSOR_MAPS_H
#define BSP_MATMUL_TENSOR_MAPS_H

#include "ops/matmul/families/sm90/tile.h"
#include "ops/matmul/plan.h"

// What one transfer moves: `span` contiguous elements, `outer` times, for up to `chunks` spans.
typedef struct bsp_box {
    int span, outer, chunks;
} bsp_box;

typedef struct bsp_boxes {
    bsp_box x, y, c;
    int epilogue_side; // Of an epilogue buffer, along wgmma's n. It is 64 along m.
} bsp_boxes;

bsp_boxes bsp_matmul_boxes(const bsp_matmul_problem *problem, const bsp_sm90_tile *own);

// If a step would load some of the overhang along an input's depth, the depth of a box in its edge
// maps. Otherwise 0, and it has none.
int bsp_edge_depth(const bsp_matmul_problem *problem, const bsp_tile *tile,
                   const bsp_operand *input);

enum {
    BSP_MAP_AXES = 3,  // Of X, Y and C.
    BSP_MAIN_MAPS = 4, // Of those, and of the copy, which has the axes of C.
    BSP_EDGE_MAPS = 4, // Two of X, then two of Y: for whole blocks, and for the last.
    BSP_MAPS = BSP_MAIN_MAPS + BSP_EDGE_MAPS
};

// The kernel's `operand_maps`.
typedef struct bsp_operand_maps {
    bsp_tensor_map maps[BSP_MAIN_MAPS];
    matmul_map_axes axes[BSP_MAP_AXES];
    bsp_tensor_map edges[BSP_EDGE_MAPS];
} bsp_operand_maps;

// A plan's maps, with what is needed to aim them at other memory.
typedef struct bsp_matmul_maps {
    bsp_tensor_view views[BSP_MAPS]; // An unused one is zeroed.
    size_t leads[BSP_MAIN_MAPS];     // The bytes by which a map starts before its operand.
    matmul_map_axes axes[BSP_MAP_AXES];
    unsigned char encoded[BSP_MAPS][sizeof(bsp_tensor_map)];
} bsp_matmul_maps;

void bsp_matmul_maps_describe(const bsp_matmul_problem *problem, const bsp_sm90_tile *own,
                              bsp_matmul_maps *out);

// Encodes again only the maps of operands that have moved.
blksp_status bsp_matmul_maps_aim(const bsp_run *run, bsp_matmul_maps *maps, bsp_operand_maps *out);

#endif
