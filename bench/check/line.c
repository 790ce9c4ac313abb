#include "check/line.h"

#include "base/numbers.h"
#include "base/outcome.h"
#include "reference/rows.h"

#include <math.h>
#include <string.h>

bool line_open(blksp_layout_shape shape, line *out) {
    size_t length = (size_t)larger(shape.rows, shape.columns);
    *out = (line){.pattern = {1, 1, .mask = allocate(length, 1)},
                  .places = allocate(length, sizeof(int64_t)),
                  .indices = allocate(length, sizeof(int64_t))};
    bool ok = out->pattern.mask && out->places && out->indices;
    for (int i = 0; ok && i < LINE_ARRAYS; i++)
        ok = (out->arrays[i] = allocate(length, sizeof(double))) != NULL;
    return ok;
}

void line_select(line *l, const operand *x, position at, int axis) {
    int64_t *along = axis == 1 ? &at.row : &at.column, own = *along;
    int64_t length = axis == 1 ? x->shape.rows : x->shape.columns;
    int64_t stride = axis == 1 ? operand_row_stride(x) : 1;
    l->count = 0;
    l->own = -1;
    for (*along = 0; *along < length; *along += x->shape.block) {
        int64_t first = operand_index(x, at), run = smaller(x->shape.block, length - *along);
        for (int64_t i = 0; first >= 0 && i < run; i++, l->count++) {
            l->places[l->count] = *along + i;
            l->indices[l->count] = first + i * stride;
            l->own = *along + i == own ? l->count : l->own;
        }
    }
    l->pattern.columns = length;
    // One block is quickest for the reference, but its side must fit the bits that a block has.
    l->pattern.block = l->count > 0 && BLKSP_BLOCK_WIDTH(l->count) == l->count ? (int)l->count : 1;
    memset(l->pattern.mask, 0, (size_t)length);
    memset(l->pattern.mask, 1, (size_t)(l->count / l->pattern.block));
}

double *line_read(line *l, const operand *x, int array) {
    for (int64_t i = 0; i < l->count; i++)
        l->arrays[array][i] = operand_value(x, l->indices[i]);
    return l->arrays[array];
}

double line_sum(line *l, const operand *x, double *magnitude) {
    double sum, *values = line_read(l, x, 0);
    ref_row_sum(&l->pattern, 1, values, &sum);
    *magnitude = 0;
    for (int64_t i = 0; i < l->count; i++)
        *magnitude += fabs(values[i]);
    return sum;
}
