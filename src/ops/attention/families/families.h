// Attention's kernel families, and what they share. A query's problem is a bsp_attention_problem.
#ifndef BSP_ATTENTION_FAMILIES_H
#define BSP_ATTENTION_FAMILIES_H

#include "ops/attention/problem.h"
#include "plan/plan.h"

extern const bsp_family bsp_attention_sm90, bsp_attention_matrix, bsp_attention_portable,
    bsp_attention_cpu;
extern const bsp_family *const bsp_attention_families[];

// What a pass's schedule depends on. Every family's own tile begins with it.
typedef struct bsp_attention_tile {
    int height, width; // So many own tokens, at most a block, meet so many others in each step.
    int panel;         // The slices that are finished before the next begin.
    int split;         // The work-groups that share a tile's keys in the forward.
    int parts;         // The work-groups that share the features of a tile's output.
} bsp_attention_tile;

#define BSP_ATTENTION_PARAMETER(name) \
    { #name, offsetof(bsp_attention_tile, name) }

static inline bsp_attention_tile *bsp_attention_tile_of(bsp_choice *choice) {
    return (bsp_attention_tile *)&choice->tile;
}

// Checks `panel` and `split`, which the schedule defaults.
blksp_status bsp_attention_check_schedule(int pass, bsp_attention_tile *tile);

// What the families that multiply on a matrix unit have in common, with features in multiples of
// `granule`.
blksp_status bsp_attention_accept_half(const bsp_query *query, int granule);

// The cost model, for one compute unit of an H100. Elsewhere no two families compete. The rates are
// estimates, which rank the families as their timings did.
typedef struct bsp_attention_rates {
    int least_rows;      // Of a product, which a lower tile leaves partly unused.
    double products;     // Multiply-adds in a cycle, with the softmax between them.
    double memory_bytes; // In a cycle, if k and v come from memory and not from the cache.
} bsp_attention_rates;

// Cycles for one feature of one token of the other side, against 64 own tokens or a block of them.
double bsp_attention_cost(const bsp_query *query, const bsp_attention_rates *rates);

// The kernel that writes out the gradient of q after a fused pass on sm_90.
bsp_kernel_spec bsp_attention_grad_q_spec(blksp_dtype dtype);

#endif
