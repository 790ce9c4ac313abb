#include "harness/shapes.h"

#include <stdlib.h>

int64_t round_up(int64_t value, int64_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

int64_t random_extent(generator *random, int block, int64_t limit) {
    const int multiples[] = {block <= limit ? block : 8, 8, 1};
    int64_t extent = random_between(random, 1, limit);
    return round_up(extent, RANDOM_CHOICE(random, multiples));
}

pattern_kind random_pattern_kind(generator *random, bool may_be_full) {
    static const pattern_kind kinds[] = {PATTERN_HALF,     PATTERN_HALF,  PATTERN_THIN,
                                         PATTERN_THICK,    PATTERN_THICK, PATTERN_EMPTY_LINES,
                                         PATTERN_LONG_ROW, PATTERN_BAND};
    return may_be_full && random_chance(random, 0.12) ? PATTERN_FULL : RANDOM_CHOICE(random, kinds);
}

ref_pattern blank_pattern(arena *owner, ref_pattern shape) {
    shape.mask = shape.block ? ARENA_NEW(owner, uint8_t, ref_mask_size(&shape)) : NULL;
    return shape;
}

// `chosen` is a block row and a block column that some kinds treat specially.
static double density(pattern_kind kind, int64_t row, int64_t column, const int64_t chosen[2]) {
    switch (kind) {
    case PATTERN_HALF:
        return 0.5;
    case PATTERN_THIN:
        return 0.2;
    case PATTERN_THICK:
        return 0.8;
    case PATTERN_FULL:
        return 1;
    case PATTERN_EMPTY_LINES:
        return row % 3 == chosen[0] % 3 || column % 4 == chosen[1] % 4 ? 0 : 0.8;
    case PATTERN_LONG_ROW:
        return row == chosen[0] ? 1 : 0.05;
    case PATTERN_BAND:
        return llabs(row - column) <= 1;
    default:
        return 0;
    }
}

ref_pattern random_pattern(arena *owner, generator *random, ref_pattern shape, pattern_kind kind) {
    ref_pattern pattern = blank_pattern(owner, shape);
    if (!pattern.block || kind == PATTERN_EMPTY || ref_mask_size(&pattern) == 0)
        return pattern;
    int64_t rows = ref_block_rows(&pattern), columns = ref_block_columns(&pattern);
    uint8_t *entry = pattern.mask;
    int64_t size = ref_mask_size(&pattern), present = 0;
    for (int64_t batch = 0; batch < pattern.batch; batch++) {
        int64_t chosen[2];
        chosen[0] = random_between(random, 0, rows - 1);
        chosen[1] = random_between(random, 0, columns - 1);
        for (int64_t i = 0; i < rows * columns; i++) {
            *entry = random_chance(random, density(kind, i / columns, i % columns, chosen));
            present += *entry++;
        }
    }
    if (present == 0 || (present == size && size > 1 && kind != PATTERN_FULL))
        pattern.mask[random_between(random, 0, size - 1)] ^= 1;
    return pattern;
}

int random_other_block(generator *random) {
    int block = 4;
    while (ref_is_standard_block(block)) {
        int height = (int)random_between(random, 1, random_chance(random, 0.7) ? 8 : 32);
        int width = (int)random_between(random, 1, random_chance(random, 0.7) ? 8 : 32);
        block = blksp_block(height, random_chance(random, 0.3) ? height : width);
        block |= random_chance(random, 0.3) ? BLKSP_COLUMN_MAJOR : 0;
    }
    return block;
}

ref_pattern transposed_pattern(arena *owner, const ref_pattern *pattern) {
    int block = blksp_block(ref_block_width(pattern), ref_block_height(pattern)) |
                (pattern->block & BLKSP_COLUMN_MAJOR);
    ref_pattern result = blank_pattern(
        owner, (ref_pattern){pattern->batch, pattern->columns, pattern->rows, block, NULL});
    for (int64_t batch = 0; result.block && batch < result.batch; batch++)
        for (int64_t i = 0; i < result.rows; i += ref_block_height(&result))
            for (int64_t j = 0; j < result.columns; j += ref_block_width(&result))
                result.mask[ref_mask_index(&result, batch, i, j)] =
                    ref_is_present(pattern, batch, j, i);
    return result;
}

ref_pattern random_sparse_pattern(arena *owner, generator *random, int block) {
    ref_pattern shape = {.block = block};
    int height = ref_block_height(&shape), width = ref_block_width(&shape);
    int64_t limit = height <= 64 ? 100 + 3 * height : height + 200;
    shape.batch = random_between(random, 1, height <= 128 ? 3 : 1);
    shape.rows = random_extent(random, height, limit);
    shape.columns = random_extent(random, width, limit);
    pattern_kind kind = random_pattern_kind(random, true);
    int64_t *extents[] = {&shape.batch, &shape.rows, &shape.columns};
    if (random_chance(random, 0.05))
        kind = PATTERN_EMPTY;
    else if (random_chance(random, 0.05))
        *RANDOM_CHOICE(random, extents) = 0;
    return random_pattern(owner, random, shape, kind);
}

ref_pattern dense_pattern(const ref_pattern *pattern) {
    return (ref_pattern){pattern->batch, pattern->rows, pattern->columns, 0, NULL};
}
