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
    int gathers;       // 1: a work-group keeps a key block, and gathers the queries that chose it.
    int per_head;      // 1: each query head of a group has its own tiles of keys.
} bsp_attention_tile;

#define BSP_ATTENTION_PARAMETER(name) \
    { #name, offsetof(bsp_attention_tile, name) }

static inline bsp_attention_tile *bsp_attention_tile_of(bsp_choice *choice) {
    return (bsp_attention_tile *)&choice->tile;
}

// The partial rows of one launch that gathers take no more.
#define BSP_MOST_PARTIAL_BYTES (INT64_C(1) << 33)

// Of each pair of a query and a key block, in a pass that gathers.
static inline int64_t bsp_partial_row_bytes(const attention_arguments *shape, int pass) {
    return ((pass == PASS_FORWARD ? shape->value_features : shape->features) + 7) / 8 * INT64_C(16);
}

bool bsp_attention_prefers_gathering(const bsp_query *query);
// Defaults and checks `gathers`, which only a list for each token has.
blksp_status bsp_attention_settle_gathering(const bsp_query *query, bool by_default,
                                            bsp_attention_tile *tile);

// The least power of two of rows that holds an own block, with its packed heads.
int bsp_attention_block_rows(const attention_arguments *shape);
// The own rows of one sequence. For varlen queries, that is their mean.
int bsp_attention_own_rows(const attention_arguments *shape, int pass);
// The most tokens of the other side that are sure to be neighbours: a block, or a page.
int bsp_attention_granule(const attention_arguments *shape);

// The options of kernels/attention/sequence.h. `has_all` compiles in all that the pass can have,
// and `has_short_tiles` is for a kernel that takes its height as given unless it is PACKED.
void bsp_attention_define_sequence(const bsp_attention_problem *problem,
                                   const attention_arguments *shape, int pass, bool has_all,
                                   bool has_short_tiles, bsp_kernel_spec *spec);

// The options of kernels/attention/score.h, and the functions' source. `has_all` is as above.
void bsp_attention_define_scores(const bsp_attention_problem *problem, int pass, bool has_all,
                                 bsp_kernel_spec *spec);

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
double bsp_attention_cost(const bsp_query *query, const bsp_attention_rates *rates, bool gathers);

// The kernel that writes out a gradient's sums after a fused pass on sm_90.
bsp_kernel_spec bsp_attention_rounding_spec(blksp_dtype dtype);
// The same on matrix units.
bsp_kernel_spec bsp_attention_matrix_grad_q_spec(const bsp_traits *traits, blksp_dtype dtype,
                                                 int features);

#endif
