// The choice of key blocks, in double precision.
#ifndef REFERENCE_SELECT_H
#define REFERENCE_SELECT_H

#include "blksp/selection.h"

// The valid tokens of some heads that share their means, row-major.
typedef struct ref_tokens {
    const double *values;
    int64_t heads, count, features;
} ref_tokens;

// Writes a mean for each block: `features` values, and then the means of their magnitudes.
void ref_block_means(ref_tokens tokens, int block, double *means);

typedef struct ref_candidate {
    int64_t column;
    bool is_forced;
    double score;     // -infinity, unless it is finite.
    double magnitude; // What the score would be if nothing cancelled.
} ref_candidate;

// The candidates of one row, in the order in which they are kept. Returns their number. The means
// are those of all blocks of `q` and `k`.
int64_t ref_rank_candidates(const blksp_select_options *options, ref_tokens q, ref_tokens k,
                            const double *query_means, const double *key_means, int64_t row,
                            ref_candidate *ranked);

// The fewest of those that include the forced ones and hold `mass`.
int64_t ref_count_for_mass(const ref_candidate *ranked, int64_t count, double mass);

#endif
