// The cost model of products, in cycles of one compute unit.
//
// A step multiplies while later ones load, so it takes about as long as the slower of the two. The
// rates are an H100's on 16-bit inputs. Elsewhere no two candidates compete.
#ifndef BSP_MATMUL_COST_H
#define BSP_MATMUL_COST_H

#include "ops/matmul/problem.h"

typedef struct bsp_matmul_rates {
    double products;           // Multiply-adds in a cycle.
    double bytes;              // From the cache in a cycle, if they come in whole cache lines.
    bool loads_blocks_by_rows; // So that a small block comes in parts of cache lines.
} bsp_matmul_rates;

extern const bsp_matmul_rates bsp_wgmma_rates, bsp_matrix_unit_rates;

// What an element of the input costs in bytes, in steps of that depth.
double bsp_load_bytes(const bsp_matmul_rates *rates, const bsp_matmul_problem *problem,
                      const bsp_operand *input, int depth);

double bsp_matmul_cycles(const bsp_matmul_rates *rates, double products, double bytes);

// For one value of k in a large tile, by which families are compared.
double bsp_matmul_family_cost(const bsp_matmul_rates *rates, const bsp_matmul_problem *problem);

#endif
