// Matmul's kernel families, and what they share. A query's problem is a bsp_matmul_problem.
#ifndef BSP_MATMUL_FAMILIES_H
#define BSP_MATMUL_FAMILIES_H

#include "ops/matmul/tile.h"
#include "plan/plan.h"

extern const bsp_family bsp_matmul_sm90, bsp_matmul_matrix, bsp_matmul_matrix_f64,
    bsp_matmul_matrix_small, bsp_matmul_matrix_narrow, bsp_matmul_portable,
    bsp_matmul_portable_narrow, bsp_matmul_cpu, bsp_matmul_clblast_gpu, bsp_matmul_clblast_cpu;
extern const bsp_family *const bsp_matmul_families[], *const bsp_grouped_families[];

static inline const bsp_tile *bsp_tile_of(const bsp_choice *choice) {
    return (const bsp_tile *)&choice->tile;
}

// Starts a kernel's specification with the three dtypes.
bsp_kernel_spec bsp_matmul_spec(const char *file, const char *entry,
                                const bsp_matmul_problem *problem);

// Adds the options of kernels/matmul/epilogue.h.
void bsp_matmul_define_epilogue(const bsp_matmul_problem *problem, bsp_kernel_spec *spec);

// Adds those, the tile's sides and the operands' directions.
void bsp_matmul_define_shape(const bsp_traits *traits, const bsp_matmul_problem *problem,
                             int occupancy, bsp_choice *choice);

// What the portable and the matrix-unit kernels share with their narrow forms.

enum {
    BSP_PORTABLE_THREADS = 256, // The most in a work-group.
    BSP_PORTABLE_LOCAL_BYTES = 32 * 1024,
    BSP_RUN = 4,             // A thread owns squares of this side.
    BSP_SMALL_BLOCK = 8,     // Half a fragment: the least that the matrix tier takes.
    BSP_NARROW_COLUMNS = 16, // So many are narrow in any dtype.
};

blksp_status bsp_portable_accept(const bsp_query *query);
// Takes neither f64 nor small blocks.
blksp_status bsp_matrix_accept(const bsp_query *query);

// Local memory for one step without small blocks, and for rows of sums in the epilogue.
int64_t bsp_matrix_stage_bytes(const bsp_matmul_problem *problem, const bsp_tile *tile);
int64_t bsp_matrix_epilogue_bytes(const bsp_tile *tile, int rows);

// Adds how the inputs are loaded, to a specification that has its pool.
void bsp_matrix_define_loads(const bsp_traits *traits, const bsp_matmul_problem *problem,
                             int stages, bsp_choice *choice);

#endif
