#include "data/pattern.h"

#include "base/numbers.h"
#include "base/outcome.h"
#include "base/scope.h"

#include <math.h>
#include <string.h>

#define MOST_GRID_CELLS 1e9

const char *const pattern_names[] = {"random",         "banded",  "power-law", "even",
                                     "block-diagonal", "stencil", NULL};

// The mask of one batch.
typedef struct grid {
    uint8_t *cells;
    int64_t rows, columns;
    double density;
    uint64_t seed;
} grid;

static double draw(const grid *g, int64_t row, int64_t column) {
    return random_uniform(g->seed, (uint64_t)(row * g->columns + column));
}

static int64_t mean_row_length(const grid *g) {
    return larger(1, llround(g->density * (double)g->columns));
}

static void fill_row_by_chance(const grid *g, int64_t row, double chance) {
    for (int64_t column = 0; column < g->columns; column++)
        g->cells[row * g->columns + column] = draw(g, row, column) < chance;
}

static void fill_random(const grid *g) {
    for (int64_t row = 0; row < g->rows; row++)
        fill_row_by_chance(g, row, g->density);
}

static void fill_banded(const grid *g) {
    int64_t length = mean_row_length(g);
    for (int64_t row = 0; row < g->rows; row++) {
        int64_t first = row * g->columns / g->rows - length / 2;
        first = larger(0, smaller(first, g->columns - length));
        memset(g->cells + row * g->columns + first, 1, (size_t)length);
    }
}

static void swap_rows(const grid *g, int64_t first, int64_t second) {
    uint8_t *one = g->cells + first * g->columns, *other = g->cells + second * g->columns;
    for (int64_t column = 0; column < g->columns; column++) {
        uint8_t kept = one[column];
        one[column] = other[column];
        other[column] = kept;
    }
}

static void fill_power_law(const grid *g) {
    // Row n has the chance scale / n, up to 1. Bisection finds the scale that keeps the density.
    double low = 0, scale = (double)g->rows;
    for (int step = 0; step < 50; step++) {
        double middle = (low + scale) / 2, sum = 0;
        for (int64_t n = 1; n <= g->rows; n++)
            sum += fmin(1, middle / (double)n);
        if (sum < g->density * (double)g->rows)
            low = middle;
        else
            scale = middle;
    }
    // Shuffled, since long rows first would do a planner's work for it.
    for (int64_t row = 0; row < g->rows; row++) {
        fill_row_by_chance(g, row, scale / (double)(row + 1));
        swap_rows(g, row, (int64_t)(random_bits(~g->seed, (uint64_t)row) % (uint64_t)(row + 1)));
    }
}

static void fill_even(const grid *g) {
    for (int64_t row = 0; row < g->rows; row++) {
        int64_t missing = mean_row_length(g);
        for (int64_t column = 0; column < g->columns; column++) {
            bool present = draw(g, row, column) * (double)(g->columns - column) < (double)missing;
            g->cells[row * g->columns + column] = present;
            missing -= present;
        }
    }
}

static void fill_groups(const grid *g) {
    int64_t groups = llround(1 / g->density);
    for (int64_t row = 0; row < g->rows; row++)
        for (int64_t column = 0; column < g->columns; column++)
            g->cells[row * g->columns + column] =
                row * groups / g->rows == column * groups / g->columns;
}

// Lists the nodes below `limit` that touch `node`, in a cube of that side. Returns how many.
static int list_neighbours(int64_t node, int64_t side, int64_t limit, int32_t *out) {
    int count = 0;
    for (int point = 0; point < STENCIL_POINTS; point++) {
        int64_t x = node % side + point % 3 - 1, y = node / side % side + point / 3 % 3 - 1;
        int64_t z = node / side / side + point / 9 - 1, other = (z * side + y) * side + x;
        if (smaller(x, smaller(y, z)) >= 0 && larger(x, y) < side && other < limit)
            out[count++] = (int32_t)other;
    }
    return count;
}

// Without a mask, which would be too large. The cube's last layer may be incomplete.
static bool stencil_layout(blksp_layout_shape shape, int64_t rows, int64_t columns,
                           blksp_layout **out) {
    int64_t side = 1, total_rows = shape.batch * rows;
    while (side * side * side < larger(rows, columns))
        side++;
    if (total_rows > BLKSP_MAX_EXTENT / STENCIL_POINTS)
        return SKIP("a stencil on %.3g nodes has too many blocks", (double)total_rows);
    scope of_lists = scope_begin();
    int32_t *offsets = allocate((size_t)total_rows + 1, sizeof *offsets);
    int32_t *indices = allocate((size_t)total_rows * STENCIL_POINTS, sizeof *indices);
    if (!offsets || !indices)
        return false;
    for (int64_t row = 0; row < total_rows; row++)
        offsets[row + 1] =
            offsets[row] + list_neighbours(row % rows, side, columns, indices + offsets[row]);
    blksp_status status = blksp_layout_from_bsr(shape, offsets[total_rows], offsets, indices, out);
    scope_end(of_lists);
    return hold_layout(status, out);
}

bool pattern_layout(pattern wanted, blksp_layout_shape shape, uint64_t seed, blksp_layout **out) {
    static void (*const fill[])(const grid *) = {
        [PATTERN_RANDOM] = fill_random,       [PATTERN_BANDED] = fill_banded,
        [PATTERN_POWER_LAW] = fill_power_law, [PATTERN_EVEN] = fill_even,
        [PATTERN_GROUPS] = fill_groups,
    };
    int64_t rows = blocks_over(shape.rows, BLKSP_BLOCK_HEIGHT(shape.block));
    int64_t columns = blocks_over(shape.columns, BLKSP_BLOCK_WIDTH(shape.block));
    if (wanted.kind == PATTERN_STENCIL)
        return stencil_layout(shape, rows, columns, out);
    double cells = (double)shape.batch * (double)rows * (double)columns;
    if (cells > MOST_GRID_CELLS)
        return SKIP("a grid of %.3g blocks is too large to draw a pattern on", cells);
    scope of_mask = scope_begin();
    uint8_t *mask = allocate((size_t)cells, 1);
    if (!mask)
        return false;
    for (int64_t batch = 0; batch < shape.batch; batch++) {
        grid g = {mask + batch * rows * columns, rows, columns, wanted.density,
                  random_bits(seed, (uint64_t)batch)};
        fill[wanted.kind](&g);
        for (int64_t i = 0; wanted.with_diagonal && i < smaller(rows, columns); i++)
            g.cells[i * columns + i] = 1;
    }
    if (!memchr(mask, 1, (size_t)cells))
        mask[0] = 1;
    blksp_status status = blksp_layout_from_mask(shape, mask, out);
    scope_end(of_mask);
    return hold_layout(status, out);
}
