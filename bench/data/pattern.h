// Seeded layouts of a given density.
#ifndef BENCH_PATTERN_H
#define BENCH_PATTERN_H

#include "blksp/layout.h"

typedef enum pattern_kind {
    PATTERN_RANDOM,    // Each block by chance, so that rows differ a little in length.
    PATTERN_BANDED,    // A run of blocks around the diagonal.
    PATTERN_POWER_LAW, // The n-th longest row has about 1/n of the longest's blocks.
    PATTERN_EVEN,      // Random columns, equally many in each row.
    PATTERN_GROUPS,    // 1 / density rectangles along the diagonal.
    PATTERN_STENCIL    // A cube of nodes, each with its 26 neighbours, whatever the density.
} pattern_kind;

// Their names, then NULL.
extern const char *const pattern_names[];

typedef struct pattern {
    pattern_kind kind;
    double density;
    bool with_diagonal;
} pattern;

enum {
    STENCIL_POINTS = 27
};

// The layout has at least one block, so that there is something to time.
bool pattern_layout(pattern wanted, blksp_layout_shape shape, uint64_t seed, blksp_layout **out);

#endif
