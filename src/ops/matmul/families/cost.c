#include "ops/matmul/families/cost.h"

#include <math.h>

enum {
    LARGE_HEIGHT = 128,
    LARGE_WIDTH = 256,
    LARGE_DEPTH = 64
};

// The share of the shorter of multiplying and loading that the longer does not hide.
#define EXPOSED_SHARE 0.05
// How much longer bytes take in halves of cache lines, and in quarters.
#define HALF_LINE_PENALTY 1.4
#define QUARTER_LINE_PENALTY 2.0

// The products are 80% of wgmma's peak, and for mma.sync 80% of that. The bytes are no measured
// bandwidth: with the penalties, they put the break-even points where timings found them.
const bsp_matmul_rates bsp_wgmma_rates = {3277, 80, .loads_blocks_by_rows = true};
const bsp_matmul_rates bsp_matrix_unit_rates = {2620, 52, .loads_blocks_by_rows = false};

double bsp_load_bytes(const bsp_matmul_rates *rates, const bsp_matmul_problem *problem,
                      const bsp_operand *input, int depth) {
    const matmul_operand *access = &input->access;
    int64_t element = (int64_t)blksp_dtype_size(input->dtype), piece = BSP_CACHE_LINE;
    int64_t pitch = (access->depth_major ? access->line_inner : access->depth_inner) * element;
    if (input->layout)
        piece = rates->loads_blocks_by_rows ? problem->block * element : piece;
    else if (access->depth_major && depth * element < BSP_CACHE_LINE)
        piece = depth * element;
    else if (pitch % BSP_CACHE_LINE != 0)
        piece = BSP_CACHE_LINE / 2;
    return (double)element * (piece >= BSP_CACHE_LINE       ? 1
                              : piece >= BSP_CACHE_LINE / 2 ? HALF_LINE_PENALTY
                                                            : QUARTER_LINE_PENALTY);
}

double bsp_matmul_cycles(const bsp_matmul_rates *rates, double products, double bytes) {
    double multiplying = products / rates->products, loading = bytes / rates->bytes;
    return fmax(multiplying, loading) + EXPOSED_SHARE * fmin(multiplying, loading);
}

double bsp_matmul_family_cost(const bsp_matmul_rates *rates, const bsp_matmul_problem *problem) {
    double bytes = LARGE_HEIGHT * bsp_load_bytes(rates, problem, &problem->x, LARGE_DEPTH) +
                   LARGE_WIDTH * bsp_load_bytes(rates, problem, &problem->y, LARGE_DEPTH);
    return bsp_matmul_cycles(rates, LARGE_HEIGHT * LARGE_WIDTH, bytes);
}
