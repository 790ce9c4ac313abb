// The shape of a batch of matrices and which of its blocks are present, as a plain mask.
#ifndef REFERENCE_PATTERN_H
#define REFERENCE_PATTERN_H

#include "blksp/layout.h"

typedef struct ref_pattern {
    int64_t batch, rows, columns;
    int block;     // As in blksp_layout_shape, or 0 for a dense matrix, which has no mask.
    uint8_t *mask; // Batch x block rows x block columns.
} ref_pattern;

static inline int ref_block_height(const ref_pattern *of) {
    return BLKSP_BLOCK_HEIGHT(of->block);
}

static inline int ref_block_width(const ref_pattern *of) {
    return BLKSP_BLOCK_WIDTH(of->block);
}

// Square, row-major, and a power of two from 4 up. Every operation takes such a block.
static inline bool ref_is_standard_block(int block) {
    return block >= 4 && block <= 1024 && (block & (block - 1)) == 0;
}

int64_t ref_block_rows(const ref_pattern *pattern);
int64_t ref_block_columns(const ref_pattern *pattern);
int64_t ref_mask_size(const ref_pattern *pattern);
int64_t ref_element_count(const ref_pattern *pattern);

// Where an element's block is in the mask.
int64_t ref_mask_index(const ref_pattern *pattern, int64_t batch, int64_t row, int64_t column);

// Whether an element is stored. A batch of 1 is broadcast.
bool ref_is_present(const ref_pattern *pattern, int64_t batch, int64_t row, int64_t column);

// Fills the mask of `product`, whose shape is set.
void ref_pattern_product(const ref_pattern *a, const ref_pattern *b, blksp_product_rule rule,
                         const ref_pattern *product);

// Fills the mask of `pattern` with which blocks of the row-major `values` hold anything but zeros.
void ref_pattern_of_values(const double *values, const ref_pattern *pattern);

#endif
