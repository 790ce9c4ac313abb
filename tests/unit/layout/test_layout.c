// Layouts of every origin against plain masks.
#include "assertions.h"
#include "base/host.h"
#include "layout/layout.h"

enum {
    BLOCK = 8,
    MOST_BATCHES = 3,
    MOST_LINES = 80,
    MOST_CELLS = MOST_BATCHES * MOST_LINES * MOST_LINES,
    ROUNDS = 300
};

typedef struct grid {
    blksp_layout_shape shape;
    int batch, rows, columns; // In blocks.
    uint8_t mask[MOST_CELLS];
} grid;

static int cell(const grid *g, int batch, int row, int column) {
    return (batch * g->rows + row) * g->columns + column;
}

static void set_shape(grid *g, int batch, int64_t rows, int64_t columns) {
    *g = (grid){.shape = {batch, rows, columns, BLOCK},
                .batch = batch,
                .rows = (int)bsp_ceil_div(rows, BLOCK),
                .columns = (int)bsp_ceil_div(columns, BLOCK)};
}

// Mostly small, often ragged, sometimes 0.
static int64_t random_extent(uint64_t *seed) {
    uint32_t kind = random_below(seed, 12);
    return kind == 0 ? 0 : random_below(seed, BLOCK * (kind < 6 ? MOST_LINES : 6));
}

static blksp_layout *random_layout(uint64_t *seed, grid *g, int batch, int64_t rows,
                                   int64_t columns) {
    static const uint32_t percents[] = {0, 1, 1, 3, 10, 50, 100};
    uint32_t percent = percents[random_below(seed, BSP_COUNT(percents))];
    set_shape(g, batch, rows, columns);
    for (int i = 0; i < cell(g, batch, 0, 0); i++)
        g->mask[i] = random_below(seed, 100) < percent;
    blksp_layout *layout;
    assert_ok(blksp_layout_from_mask(g->shape, g->mask, &layout));
    return layout;
}

static blksp_layout *any_layout(uint64_t *seed, grid *g) {
    int batch = (int)random_below(seed, MOST_BATCHES + 1);
    int64_t rows = random_extent(seed);
    return random_layout(seed, g, batch, rows, random_extent(seed));
}

static void assert_rows_match(const blksp_layout *layout, const grid *g) {
    const blksp_layout_info *info = blksp_layout_get_info(layout);
    int count = 0;
    for (int b = 0; b < g->batch; b++) {
        for (int r = 0; r < g->rows; r++) {
            assert_int_equal(info->row_offsets[b * g->rows + r], count);
            for (int c = 0; c < g->columns; c++) {
                bool present = g->mask[cell(g, b, r, c)];
                assert_int_equal(blksp_layout_find(layout, b, r, c), present ? count : -1);
                if (present)
                    assert_int_equal(info->column_indices[count++], c);
            }
        }
    }
    assert_int_equal(info->row_offsets[g->batch * g->rows], count);
    assert_int_equal(info->block_count, count);
    assert_int_equal(bsp_layout_is_full(layout), count == cell(g, g->batch, 0, 0));
}

static void assert_columns_match(const blksp_layout *layout, const grid *g) {
    const blksp_layout_info *info = blksp_layout_get_info(layout);
    int count = 0;
    for (int b = 0; b < g->batch; b++) {
        for (int c = 0; c < g->columns; c++) {
            assert_int_equal(info->column_offsets[b * g->columns + c], count);
            for (int r = 0; r < g->rows; r++) {
                if (!g->mask[cell(g, b, r, c)])
                    continue;
                assert_int_equal(info->row_indices[count], r);
                assert_int_equal(info->column_blocks[count++], blksp_layout_find(layout, b, r, c));
            }
        }
    }
    assert_int_equal(info->column_offsets[g->batch * g->columns], count);
}

// Checks all that a layout tells, and releases it.
static void verify(blksp_layout *layout, const grid *g) {
    const blksp_layout_info *info = blksp_layout_get_info(layout);
    assert_int_equal(info->shape.batch, g->shape.batch);
    assert_int_equal(info->shape.rows, g->shape.rows);
    assert_int_equal(info->shape.columns, g->shape.columns);
    assert_int_equal(info->block_rows, g->rows);
    assert_int_equal(info->block_columns, g->columns);
    assert_rows_match(layout, g);
    assert_columns_match(layout, g);

    uint8_t mask[MOST_CELLS + 1];
    size_t cells = (size_t)cell(g, g->batch, 0, 0);
    memset(mask, 7, sizeof mask);
    assert_ok(blksp_layout_to_mask(layout, mask, sizeof mask));
    assert_memory_equal(mask, g->mask, cells);
    assert_int_equal(mask[cells], 7);
    blksp_layout_release(layout);
}

static void masks_and_bsr_arrays(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < ROUNDS; round++) {
        grid g;
        blksp_layout *layout = any_layout(&seed, &g), *copy;
        const blksp_layout_info *info = blksp_layout_get_info(layout);
        assert_ok(blksp_layout_from_bsr(g.shape, info->block_count, info->row_offsets,
                                        info->column_indices, &copy));
        assert_true(bsp_layout_equal(layout, copy));
        assert_int_not_equal(layout->id, copy->id);
        verify(layout, &g);
        verify(copy, &g);
    }
}

static void coordinates_in_any_order_with_repeats(void **state) {
    (void)state;
    uint64_t seed = 2;
    for (int round = 0; round < ROUNDS; round++) {
        grid g;
        int64_t extent = random_extent(&seed);
        set_shape(&g, 1 + round % MOST_BATCHES, extent, random_extent(&seed));
        int32_t batches[500], rows[500], columns[500];
        int count = g.rows > 0 && g.columns > 0 ? (int)random_below(&seed, 500) : 0;
        bool has_batches = round % 2;
        for (int i = 0; i < count; i++) {
            batches[i] = has_batches ? (int32_t)random_below(&seed, (uint32_t)g.batch) : 0;
            rows[i] = (int32_t)random_below(&seed, (uint32_t)g.rows);
            columns[i] = (int32_t)random_below(&seed, (uint32_t)g.columns);
            g.mask[cell(&g, batches[i], rows[i], columns[i])] = 1;
        }
        blksp_layout *layout;
        assert_ok(blksp_layout_from_coo(g.shape, count, has_batches ? batches : NULL, rows, columns,
                                        &layout));
        verify(layout, &g);
    }
}

static void full_and_transposed(void **state) {
    (void)state;
    uint64_t seed = 3;
    for (int round = 0; round < ROUNDS; round++) {
        grid g, expected;
        blksp_layout *layout = any_layout(&seed, &g), *result;
        set_shape(&expected, g.batch, g.shape.columns, g.shape.rows);
        for (int b = 0; b < g.batch; b++)
            for (int r = 0; r < g.rows; r++)
                for (int c = 0; c < g.columns; c++)
                    expected.mask[cell(&expected, b, c, r)] = g.mask[cell(&g, b, r, c)];
        assert_ok(blksp_layout_transpose(layout, &result));
        verify(result, &expected);
        blksp_layout_release(layout);

        memset(g.mask, 1, sizeof g.mask);
        assert_ok(blksp_layout_full(g.shape, &result));
        verify(result, &g);
    }
}

static bool in_product(const grid *a, const grid *b, blksp_product_rule rule, int batch, int row,
                       int column) {
    bool both = false, in_row = false, in_column = false;
    for (int k = 0; k < a->columns; k++) {
        bool left = a->mask[cell(a, batch % a->batch, row, k)];
        bool right = b->mask[cell(b, batch % b->batch, k, column)];
        both |= left && right;
        in_row |= left;
        in_column |= right;
    }
    if (rule == BLKSP_PRODUCT_EXACT)
        return both;
    return rule == BLKSP_PRODUCT_FAST ? in_row && in_column : in_row || in_column;
}

static void products_follow_their_rules(void **state) {
    (void)state;
    uint64_t seed = 4;
    for (int round = 0; round < ROUNDS; round++) {
        int batch = (int)random_below(&seed, MOST_BATCHES + 1);
        int64_t m = random_extent(&seed), k = random_extent(&seed), n = random_extent(&seed);
        grid a, b, expected;
        blksp_layout *left = random_layout(&seed, &a, round % 3 == 1 ? 1 : batch, m, k);
        blksp_layout *right = random_layout(&seed, &b, round % 3 == 2 ? 1 : batch, k, n), *product;
        set_shape(&expected, batch, m, n);
        for (blksp_product_rule rule = BLKSP_PRODUCT_EXACT; rule <= BLKSP_PRODUCT_OUTER; rule++) {
            for (int i = 0; i < batch; i++)
                for (int r = 0; r < expected.rows; r++)
                    for (int c = 0; c < expected.columns; c++)
                        expected.mask[cell(&expected, i, r, c)] = in_product(&a, &b, rule, i, r, c);
            assert_ok(blksp_layout_product(left, right, rule, &product));
            verify(product, &expected);
        }
        blksp_layout_release(left);
        blksp_layout_release(right);
    }
}

// The grid has 10^12 cells, so any work or memory in proportion to it would never finish.
static void a_window_over_a_huge_grid_is_cheap(void **state) {
    (void)state;
    const int32_t lines = 1000000, count = 2 * lines - 1;
    int32_t *rows = test_malloc(count * sizeof *rows), *columns = test_malloc(count * sizeof *rows);
    for (int32_t i = 0; i < count; i++) {
        rows[i] = (i + 1) / 2;
        columns[i] = i / 2;
    }
    blksp_layout_shape shape = {1, INT64_C(64) * lines, INT64_C(64) * lines, 64};
    blksp_layout *window, *transposed, *product, *refused;
    assert_ok(blksp_layout_from_coo(shape, count, NULL, rows, columns, &window));
    assert_ok(blksp_layout_transpose(window, &transposed));
    assert_ok(blksp_layout_product(window, transposed, BLKSP_PRODUCT_EXACT, &product));
    assert_int_equal(product->info.block_count, 3 * lines - 2);
    assert_int_equal(blksp_layout_find(product, 0, lines - 1, lines - 1), 3 * lines - 3);
    assert_invalid(blksp_layout_product(window, window, BLKSP_PRODUCT_FAST, &refused),
                   "1000000000000 blocks");
    blksp_layout_release(window);
    blksp_layout_release(transposed);
    blksp_layout_release(product);
    test_free(rows);
    test_free(columns);
}

static void equality_sees_shape_and_blocks(void **state) {
    (void)state;
    static const struct {
        blksp_layout_shape shape;
        uint8_t mask[4];
    } cases[] = {{{1, 8, 8, 4}, {1, 0, 0, 1}}, {{1, 7, 8, 4}, {1, 0, 0, 1}},
                 {{1, 8, 7, 4}, {1, 0, 0, 1}}, {{1, 8, 8, 4}, {0, 1, 0, 1}},
                 {{1, 8, 8, 4}, {1, 1, 0, 0}}, {{1, 4, 4, 4}, {1}},
                 {{1, 4, 4, 8}, {1}},          {{2, 4, 4, 4}, {1, 0}}};
    for (size_t i = 0; i < BSP_COUNT(cases); i++) {
        for (size_t j = 0; j < BSP_COUNT(cases); j++) {
            blksp_layout *a, *b;
            assert_ok(blksp_layout_from_mask(cases[i].shape, cases[i].mask, &a));
            assert_ok(blksp_layout_from_mask(cases[j].shape, cases[j].mask, &b));
            assert_int_equal(bsp_layout_equal(a, b), i == j);
            blksp_layout_release(a);
            blksp_layout_release(b);
        }
    }
}

static void nothing_is_found_outside_the_grid(void **state) {
    (void)state;
    blksp_layout *layout;
    assert_ok(blksp_layout_full((blksp_layout_shape){2, 8, 8, 4}, &layout));
    const int64_t outside[] = {-1, 2, INT64_C(1) << 32, INT64_MIN};
    for (size_t i = 0; i < BSP_COUNT(outside); i++) {
        assert_int_equal(blksp_layout_find(layout, outside[i], 0, 0), -1);
        assert_int_equal(blksp_layout_find(layout, 0, outside[i], 0), -1);
        assert_int_equal(blksp_layout_find(layout, 0, 0, outside[i]), -1);
    }
    assert_int_equal(blksp_layout_find(NULL, 0, 0, 0), -1);
    assert_null(blksp_layout_get_info(NULL));
    blksp_layout_release(layout);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(masks_and_bsr_arrays),
        cmocka_unit_test(coordinates_in_any_order_with_repeats),
        cmocka_unit_test(full_and_transposed),
        cmocka_unit_test(products_follow_their_rules),
        cmocka_unit_test(a_window_over_a_huge_grid_is_cheap),
        cmocka_unit_test(equality_sees_shape_and_blocks),
        cmocka_unit_test(nothing_is_found_outside_the_grid),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
