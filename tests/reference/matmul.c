#include "reference/matmul.h"

#include <math.h>

// Each step multiplies square tiles that lie within one block of every operand.
enum {
    LARGEST_TILE = 64
};

typedef struct tile {
    int64_t batch, row, column, inner, side;
} tile;

static int64_t smaller(int64_t x, int64_t y) {
    return x < y ? x : y;
}

static int64_t index_of(const ref_pattern *pattern, int64_t batch, int64_t row, int64_t column) {
    return ((pattern->batch == 1 ? 0 : batch) * pattern->rows + row) * pattern->columns + column;
}

static void add_scaled_row(double factor, const double *restrict row, int64_t length,
                           double *restrict value, double *restrict magnitude) {
    for (int64_t j = 0; j < length; j++) {
        value[j] += factor * row[j];
        magnitude[j] += fabs(factor * row[j]);
    }
}

static void multiply_tiles(const ref_matrix *a, const ref_matrix *b, const ref_pattern *c,
                           const ref_sums *sums, tile at) {
    int64_t height = smaller(at.side, c->rows - at.row);
    int64_t width = smaller(at.side, c->columns - at.column);
    int64_t depth = smaller(at.side, a->pattern.columns - at.inner);
    const double *right = b->values + index_of(&b->pattern, at.batch, at.inner, at.column);
    for (int64_t row = at.row; row < at.row + height; row++) {
        const double *left = a->values + index_of(&a->pattern, at.batch, row, at.inner);
        int64_t first = index_of(c, at.batch, row, at.column);
        for (int64_t k = 0; k < depth; k++)
            add_scaled_row(left[k], right + k * c->columns, width, sums->value + first,
                           sums->magnitude + first);
        for (int64_t j = 0; j < width; j++)
            sums->terms[first + j] += (double)depth;
    }
}

void ref_matmul(const ref_matrix *a, const ref_matrix *b, const ref_pattern *c,
                const ref_sums *sums) {
    const ref_pattern *patterns[] = {&a->pattern, &b->pattern, c};
    int64_t batches = 1;
    tile at = {.side = LARGEST_TILE};
    for (int i = 0; i < 3; i++) {
        if (patterns[i]->batch != 1)
            batches = patterns[i]->batch;
        while (ref_block_height(patterns[i]) % at.side || ref_block_width(patterns[i]) % at.side)
            at.side--;
    }
    for (at.batch = 0; at.batch < batches; at.batch++)
        for (at.row = 0; at.row < c->rows; at.row += at.side)
            for (at.column = 0; at.column < c->columns; at.column += at.side) {
                if (!ref_is_present(c, at.batch, at.row, at.column))
                    continue;
                for (at.inner = 0; at.inner < a->pattern.columns; at.inner += at.side)
                    if (ref_is_present(&a->pattern, at.batch, at.row, at.inner) &&
                        ref_is_present(&b->pattern, at.batch, at.inner, at.column))
                        multiply_tiles(a, b, c, sums, at);
            }
}
