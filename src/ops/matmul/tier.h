// The choice of a kernel: a pure function of the device's traits and the problem.
#ifndef BSP_MATMUL_TIER_H
#define BSP_MATMUL_TIER_H

#include "jit/program.h"
#include "ops/matmul/tile.h"

// Of the portable tier's kernels for a GPU.
enum {
    BSP_PORTABLE_THREADS = 256, // The most in a group.
    BSP_PORTABLE_LOCAL_BYTES = 32 * 1024,
    BSP_RUN = 4, // A thread owns squares of this side.
};

typedef struct bsp_matmul_choice {
    blksp_tier tier;
    bsp_tile tile;
    bsp_kernel_spec spec;
    int threads;    // Of a group.
    int workers;    // Groups that run at once.
    bool exchanges; // It is for bsp_matmul_exchanged() of the problem.
} bsp_matmul_choice;

// A tier declines with BLKSP_ERROR_UNSUPPORTED and the reason.
typedef struct bsp_matmul_tier {
    blksp_status (*accept)(const bsp_traits *traits, const bsp_matmul_problem *problem);
    // Optional: whether the tier below is faster on a problem that this one accepts.
    bool (*is_outrun)(const bsp_matmul_problem *problem);
    // Optional: parameters that beat the usual ones on a problem that this tier accepts, or NULL.
    blksp_status (*prefers)(const bsp_traits *traits, const bsp_matmul_problem *problem,
                            const bsp_tile *given, const char **parameters);
    // Completes a choice whose tile holds the caller's overrides.
    blksp_status (*configure)(const bsp_traits *traits, const bsp_matmul_problem *problem,
                              bsp_matmul_choice *choice);
} bsp_matmul_tier;

extern const bsp_matmul_tier bsp_portable_tier, bsp_matrix_tier, bsp_hopper_tier;

blksp_status bsp_matmul_choose(const bsp_traits *traits, const bsp_matmul_problem *problem,
                               const blksp_matmul_options *options, bsp_matmul_choice *out);

// The kernel that adds up split sums, for every tier. Each thread takes four elements.
enum {
    BSP_JOIN_THREADS = 64
};
bsp_kernel_spec bsp_matmul_join_spec(blksp_dtype c_dtype);

// Starts a kernel's specification with the three dtypes.
bsp_kernel_spec bsp_matmul_spec(const char *file, const char *entry,
                                const bsp_matmul_problem *problem);

// Adds the tile's sides and the inputs' directions, for a kernel that is specialised on them.
void bsp_matmul_define_shape(const bsp_traits *traits, const bsp_matmul_problem *problem,
                             bsp_matmul_choice *choice);

// The matrix tier's local memory for one step, and for rows of sums on their way out.
int64_t bsp_matrix_stage_bytes(const bsp_matmul_problem *problem, const bsp_tile *tile);
int64_t bsp_matrix_staged_bytes(const bsp_tile *tile, int rows);

// Adds what kernels/matmul/panel_copy.h needs to be told, for a specification that has its pool.
void bsp_matrix_define_panels(const bsp_traits *traits, const bsp_matmul_problem *problem,
                              bsp_matmul_choice *choice);

#endif
