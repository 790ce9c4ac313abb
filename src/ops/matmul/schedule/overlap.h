// The lines of a sparse operand, and the positions at which both of two, or any of several, have a
// block.
#ifndef BSP_MATMUL_OVERLAP_H
#define BSP_MATMUL_OVERLAP_H

#include "ops/matmul/problem.h"

// The present blocks along one block row or column of a sparse operand.
typedef struct bsp_line {
    int count;
    const int32_t *positions;
    const int32_t *numbers; // NULL if they count up from `first`.
    int32_t first;
} bsp_line;

// Empty beyond the operand's last line.
bsp_line bsp_line_of(const bsp_operand *operand, int64_t batch, int64_t block_line);

static inline int32_t bsp_line_block(const bsp_line *line, int index) {
    return line->numbers ? line->numbers[index] : line->first + index;
}

enum {
    BSP_OVERLAP_CHUNK = 64,
    BSP_MOST_BAND_ROWS = 8
};

typedef struct bsp_overlap {
    bsp_line lines[2];
    int next[2];
    int matches[2][BSP_OVERLAP_CHUNK]; // Indices into each line.
} bsp_overlap;

static inline void bsp_overlap_start(bsp_overlap *overlap, bsp_line first, bsp_line second) {
    overlap->lines[0] = first;
    overlap->lines[1] = second;
    overlap->next[0] = overlap->next[1] = 0;
}

// Finds the next matches, in order, and gives their number: 0 once there are no more. The whole
// walk costs the shorter line's length, times the logarithm of the ratio of the lengths.
int bsp_overlap_next(bsp_overlap *overlap);

typedef struct bsp_union {
    int count;
    bsp_line lines[BSP_MOST_BAND_ROWS];
    int next[BSP_MOST_BAND_ROWS];
} bsp_union;

bsp_union bsp_union_start(const bsp_operand *operand, int64_t batch, const int32_t *block_lines,
                          int count);

// Gives the next position, or -1 after the last. `blocks` receives each line's block there, or -1.
int64_t bsp_union_next(bsp_union *walk, int32_t *blocks);

#endif
