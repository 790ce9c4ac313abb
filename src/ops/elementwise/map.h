// Applying one formula to tensors of any form.
#ifndef BSP_ELEMENTWISE_MAP_H
#define BSP_ELEMENTWISE_MAP_H

#include "ops/elementwise/view.h"

enum {
    BSP_MAP_INPUTS = 3
};

// Checked tensors of one shape, dtype and block size.
typedef struct bsp_map {
    formula_kind formula;
    double alpha, beta;
    bsp_matrix output, inputs[BSP_MAP_INPUTS];
    struct {
        uint64_t seed, offset;
        int32_t threshold;
        bsp_matrix state; // Zeroed if there is none.
    } dropout;
} bsp_map;

// A map whose kernels are compiled and whose tables are on the device. A flat walk takes a second
// pass for the elements after its last whole unit.
typedef struct bsp_map_plan {
    const bsp_map *map;
    bsp_memory coordinates, rows[BSP_MAP_INPUTS];
    bool is_for_any_block; // Then its kernel takes the views too.
    any_views views;
    int pass_count;
    struct bsp_map_pass {
        const bsp_kernel *kernel;
        int64_t groups;
        elementwise_arguments task;
    } passes[2];
} bsp_map_plan;

// Writes nothing. `map` must outlive the plan.
blksp_status bsp_map_prepare(blksp_context *context, const bsp_map *map, bsp_map_plan *out);
blksp_status bsp_map_launch(blksp_context *context, const bsp_map_plan *plan);

// Both of those.
blksp_status bsp_map_run(blksp_context *context, const bsp_map *map);

// The kernel as a GPU gets it, specialised on the formula and the walk.
bsp_kernel_spec bsp_map_spec(blksp_dtype dtype, int unit_bytes, formula_kind formula,
                             walk_kind walk);
bsp_kernel_spec bsp_map_any_spec(blksp_dtype dtype);

#endif
