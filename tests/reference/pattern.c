#include "reference/pattern.h"

#include <string.h>

int64_t ref_block_rows(const ref_pattern *pattern) {
    return (pattern->rows + ref_block_height(pattern) - 1) / ref_block_height(pattern);
}

int64_t ref_block_columns(const ref_pattern *pattern) {
    return (pattern->columns + ref_block_width(pattern) - 1) / ref_block_width(pattern);
}

int64_t ref_mask_size(const ref_pattern *pattern) {
    return pattern->batch * ref_block_rows(pattern) * ref_block_columns(pattern);
}

int64_t ref_element_count(const ref_pattern *pattern) {
    return pattern->batch * pattern->rows * pattern->columns;
}

int64_t ref_mask_index(const ref_pattern *pattern, int64_t batch, int64_t row, int64_t column) {
    int64_t block_row = batch * ref_block_rows(pattern) + row / ref_block_height(pattern);
    return block_row * ref_block_columns(pattern) + column / ref_block_width(pattern);
}

bool ref_is_present(const ref_pattern *pattern, int64_t batch, int64_t row, int64_t column) {
    return !pattern->block ||
           pattern->mask[ref_mask_index(pattern, pattern->batch == 1 ? 0 : batch, row, column)];
}

static bool product_has(const ref_pattern *a, const ref_pattern *b, blksp_product_rule rule,
                        int64_t batch, int64_t row, int64_t column) {
    bool in_row = false, in_column = false, in_both = false;
    for (int64_t k = 0; k < a->columns; k += a->block) {
        bool left = ref_is_present(a, batch, row, k);
        bool right = ref_is_present(b, batch, k, column);
        in_row |= left;
        in_column |= right;
        in_both |= left && right;
    }
    if (rule == BLKSP_PRODUCT_EXACT)
        return in_both;
    return rule == BLKSP_PRODUCT_FAST ? in_row && in_column : in_row || in_column;
}

void ref_pattern_product(const ref_pattern *a, const ref_pattern *b, blksp_product_rule rule,
                         const ref_pattern *product) {
    uint8_t *entry = product->mask;
    for (int64_t batch = 0; batch < product->batch; batch++)
        for (int64_t row = 0; row < product->rows; row += product->block)
            for (int64_t column = 0; column < product->columns; column += product->block)
                *entry++ = product_has(a, b, rule, batch, row, column);
}

void ref_pattern_of_values(const double *values, const ref_pattern *pattern) {
    memset(pattern->mask, 0, (size_t)ref_mask_size(pattern));
    for (int64_t batch = 0; batch < pattern->batch; batch++)
        for (int64_t row = 0; row < pattern->rows; row++)
            for (int64_t column = 0; column < pattern->columns; column++)
                if (*values++ != 0)
                    pattern->mask[ref_mask_index(pattern, batch, row, column)] = 1;
}
