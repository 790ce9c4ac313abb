// Seeded contents for attention's selections and page tables.
#ifndef BENCH_INDICES_H
#define BENCH_INDICES_H

#include "data/operand.h"

// A selection's lists. All zeros is none.
typedef struct block_lists {
    int64_t queries, keys;
    int query_block, key_block;
    bool causal;    // No list has a block that lies after its queries.
    bool with_sink; // Each list has block 0.
    // i32, slices x rows x length, in no order and without repeats. -1 pads the end of a list.
    operand indices;
} block_lists;

// Fills `indices`, whose lists have `density` of the key blocks, but at least two. They are random,
// except that a causal or square problem's rows have their own block.
bool lists_draw(session *s, block_lists *lists, int64_t slices, double density, uint64_t seed);

// The list of one query.
const int32_t *list_of(const block_lists *lists, int64_t slice, int64_t query);

// The share of the key blocks that a list has on average.
double lists_density(const block_lists *lists);

// The pairs of a query and a key that count, over all slices of the lists.
double lists_pairs(const block_lists *lists);

// The same pattern on the host. Its blocks must be square.
bool lists_as_layout(const block_lists *lists, blksp_layout **out);

// i32, 1 x sequences x pages: each page of the pool once, in random order.
bool page_table_draw(session *s, int64_t sequences, int64_t pages, uint64_t seed, operand *out);

// i32, 1 x 1 x count: from `first` in steps of `step`, but `last` at the end.
bool ramp_create(session *s, int64_t count, int64_t first, int64_t step, int64_t last,
                 operand *out);

#endif
