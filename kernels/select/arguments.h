// Arguments of the kernels that choose blocks. The host includes this too, after defining i32, u32
// and i64.
//
// A "slice" is one key head of one sequence, and a "line" one mean in it. A slice of k has a line
// for each column. A slice of q has one for each row and `member`, which is a query head of the
// group, or the whole group. Members vary fastest, so a line has no fewer candidates than the last.
#ifndef SELECT_ARGUMENTS_H
#define SELECT_ARGUMENTS_H

// A work-group scores this many lines against this many columns.
#define SCORE_LINES 64
#define SCORE_COLUMNS 128

// The fewest threads that choose for one line.
#define LEAST_TEAM 32

// `mass` counts in units of 2^-this.
#define MASS_BITS 31

// In bytes.
typedef struct select_view {
    i64 offset, strides[4];
} select_view;

// The tokens of q or of k. The place of the lengths is in bytes.
typedef struct select_side {
    i64 lengths_offset, lengths_stride;
    i32 tokens, block_shift;
    i32 has_first, unused; // Whether the first valid token comes before each length.
} select_side;

// What a launch covers: the same lines of some slices, each with `groups` work-groups.
typedef struct select_part {
    i32 first_slice, first_line, lines, groups;
    i32 key_heads, members;
} select_part;

// Places in scratch count words, and are multiples of 4, as `width` and `pitch` are.
typedef struct pool_task {
    select_view x;
    select_side side;
    select_part part;
    i64 means_at;
    i32 features, width; // A mean is padded with zeros to `width`.
    i32 heads;           // In one mean.
    i32 share_shift;     // 2^this threads share a sum.
} pool_task;

// For scoring and choosing. The means of k lie at the start of scratch.
typedef struct choice_task {
    select_view indices, counts;
    select_side queries, keys;
    select_part part;
    i64 means_at, ranks_at;
    i32 key_slices, columns, width;
    i32 pitch; // Between the ranks of two lines.
    i32 causal, locals, sinks;
    i32 top, room; // The most columns that a line keeps, and the entries of its list.
    i32 team_shift;
    u32 mass;
    float scale;
} choice_task;

// The columns that a work-group of blksp_listed_blocks() takes.
#define LISTED_WINDOW 4096

typedef struct column_lists {
    select_view indices, counts;
    i32 entries, unused;
} column_lists;

typedef struct listed_task {
    column_lists partial, full;
    select_view blocks, full_blocks;
    i32 heads, rows, columns, windows;
    i32 has_full, unused;
} listed_task;

#endif
