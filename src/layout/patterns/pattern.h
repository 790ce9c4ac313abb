// Making a layout from a rule that names the keys of each block row.
#ifndef BSP_LAYOUT_PATTERN_H
#define BSP_LAYOUT_PATTERN_H

#include "blksp/patterns.h"
#include "layout/builder.h"

// From `first` up to `end`.
typedef struct bsp_span {
    int64_t first, end;
} bsp_span;

// One block row, and the block columns that it has so far. Once memory has run out, adding does
// nothing and `status` says so.
typedef struct bsp_pattern_row {
    blksp_layout_shape shape;
    const blksp_pattern_options *options;
    int64_t batch;
    bsp_span queries;
    bsp_span *spans;
    int64_t count, capacity;
    blksp_status status;
} bsp_pattern_row;

// Adds the blocks that hold those keys, which may be none.
void bsp_pattern_add_keys(bsp_pattern_row *row, int64_t first, int64_t end);

// Adds what the options let the row's queries within `queries` see of `keys`, as one sequence.
void bsp_pattern_add_sequence(bsp_pattern_row *row, bsp_span queries, bsp_span keys);

// Leaves the spans ascending and apart, and returns how many blocks they hold.
int64_t bsp_pattern_merge(bsp_pattern_row *row);

// Clears `*out`, checks the shape and the caller's options, and copies those.
blksp_status bsp_pattern_check(blksp_layout_shape shape, const blksp_pattern_options *given,
                               blksp_pattern_options *options, blksp_layout **out);

blksp_status bsp_pattern_check_least(const char *name, int64_t value, int64_t least);

// Is called more than once for each row, and must add the same each time.
typedef void bsp_pattern_rule(bsp_pattern_row *row, const void *user);

blksp_status bsp_pattern_build(blksp_layout_shape shape, const blksp_pattern_options *options,
                               bsp_pattern_rule *rule, const void *user, bool per_sequence,
                               blksp_layout **out);

#endif
