// What the layout functions refuse, and what they say.
#include "assertions.h"
#include "blksp/layout.h"

#define SHAPE(...) ((blksp_layout_shape){__VA_ARGS__})
#define WORDS(...) ((const int32_t[]){__VA_ARGS__})

// `call` has `out` as its last argument, and must clear it.
#define assert_refused(call, fragment)    \
    do {                                  \
        blksp_layout *out = (void *)&out; \
        assert_invalid(call, fragment);   \
        assert_null(out);                 \
    } while (0)

static const blksp_layout_shape two_by_three = {1, 32, 40, 16};

static void shapes(void **state) {
    (void)state;
    const int64_t most = BLKSP_MAX_EXTENT;
    assert_refused(blksp_layout_full(SHAPE(1, 8, 8, 0), &out), "block is 0");
    assert_refused(blksp_layout_full(SHAPE(1, 8, 8, -4), &out), "block is -4");
    assert_refused(blksp_layout_full(SHAPE(1, 8, 8, 4099), &out), "block is 4099");
    assert_refused(blksp_layout_full(SHAPE(1, 8, 8, blksp_block(128, 64)), &out), "is 128 x 64");
    assert_refused(blksp_layout_full(SHAPE(1, 8, 8, blksp_block(0, 4)), &out), "is 0 x 4");
    assert_refused(blksp_layout_full(SHAPE(1, 8, 8, blksp_block(2, 4099)), &out), "from 1 to 32");
    assert_refused(blksp_layout_full(SHAPE(1, 8, 8, 64 | BLKSP_COLUMN_MAJOR), &out),
                   "64 (column-major)");
    assert_refused(blksp_layout_full(SHAPE(1, 8, 8, 48), &out), "power of 2");
    assert_refused(blksp_layout_full(SHAPE(1, 8, 8, 2048), &out), "block is 2048");
    assert_refused(blksp_layout_full(SHAPE(-1, 8, 8, 4), &out), "shape.batch is -1");
    assert_refused(blksp_layout_full(SHAPE(1, most + 1, 8, 4), &out), "shape.rows is 2147418113");
    assert_refused(blksp_layout_full(SHAPE(1, 8, INT64_MAX, 4), &out), "shape.columns");
    assert_refused(blksp_layout_full(SHAPE(most, most, 0, 4), &out), "block rows");
    assert_refused(blksp_layout_full(SHAPE(most, 0, most, 4), &out), "block columns");
    assert_refused(blksp_layout_full(SHAPE(1, 1 << 18, 1 << 18, 4), &out), "4294967296 blocks");
    assert_invalid(blksp_layout_full(two_by_three, NULL), "out is NULL");
}

static void masks(void **state) {
    (void)state;
    uint8_t mask[] = {1, 0, 1, 0, 0, 0, 0, 0, 1, 1, 2, 3};
    assert_refused(
        blksp_layout_from_mask(SHAPE(2, 32, 40, 16), mask, &out),
        "mask[10] (batch 1, block row 1, block column 1) is 2, but must be either 0 or 1");
    static const uint8_t wide[150] = {[77] = 128};
    assert_refused(blksp_layout_from_mask(SHAPE(1, 4, 600, 4), wide, &out), "mask[77]");
    assert_refused(blksp_layout_from_mask(two_by_three, NULL, &out), "mask is NULL");

    blksp_layout *layout;
    assert_ok(blksp_layout_full(two_by_three, &layout));
    assert_invalid(blksp_layout_to_mask(layout, mask, 5), "bytes is 5, but the mask needs 6");
    assert_int_equal(mask[1], 0);
    assert_invalid(blksp_layout_to_mask(layout, NULL, 6), "mask is NULL");
    assert_invalid(blksp_layout_to_mask(NULL, mask, 6), "layout is NULL");
    blksp_layout_release(layout);
}

static void assert_bsr_refused(int64_t count, const int32_t *offsets, const int32_t *columns,
                               const char *fragment) {
    assert_refused(blksp_layout_from_bsr(two_by_three, count, offsets, columns, &out), fragment);
}

static void bsr_arrays(void **state) {
    (void)state;
    assert_bsr_refused(3, WORDS(0, 1, 3), WORDS(0, -1, 2), "column_indices[1] is -1");
    assert_bsr_refused(3, WORDS(0, 1, 3), WORDS(0, 1, 3), "column_indices[2] is 3");
    assert_bsr_refused(3, WORDS(0, 1, 3), WORDS(1, 1, 1), "column_indices[2] is 1 after 1");
    assert_bsr_refused(3, WORDS(0, 1, 3), WORDS(0, 2, 1), "column_indices[2] is 1 after 2");
    assert_bsr_refused(3, WORDS(1, 1, 3), WORDS(0, 1, 2), "row_offsets[0] is 1");
    assert_bsr_refused(3, WORDS(0, 9, 3), WORDS(0, 1, 2), "row_offsets[2] is 3 after 9");
    assert_bsr_refused(3, WORDS(0, 1, 2), WORDS(0, 1, 2), "row_offsets[2] is 2");
    assert_bsr_refused(-1, WORDS(0, 0, 0), WORDS(0), "block_count, -1");
    assert_bsr_refused(0, NULL, NULL, "row_offsets is NULL");
    assert_bsr_refused(1, WORDS(0, 1, 1), NULL, "column_indices is NULL");
}

static void assert_coo_refused(int64_t count, const int32_t *batches, const int32_t *rows,
                               const int32_t *columns, const char *fragment) {
    assert_refused(blksp_layout_from_coo(two_by_three, count, batches, rows, columns, &out),
                   fragment);
}

static void coordinates(void **state) {
    (void)state;
    const int32_t zeros[] = {0, 0};
    assert_coo_refused(2, WORDS(0, 1), zeros, zeros, "batches[1] is 1");
    assert_coo_refused(2, NULL, WORDS(1, 2), zeros, "block_rows[1] is 2");
    assert_coo_refused(2, NULL, zeros, WORDS(-1, 0), "block_columns[0] is -1");
    assert_coo_refused(-1, NULL, zeros, zeros, "count is -1");
    assert_coo_refused(2, NULL, NULL, zeros, "block_rows is NULL");
    assert_coo_refused(2, NULL, zeros, NULL, "block_columns is NULL");
    assert_refused(blksp_layout_from_coo(SHAPE(0, 8, 8, 4), 1, NULL, zeros, zeros, &out),
                   "a batch of 0");
}

static void assert_product_refused(blksp_layout_shape left, blksp_layout_shape right, int rule,
                                   const char *fragment) {
    blksp_layout *a, *b;
    assert_ok(blksp_layout_full(left, &a));
    assert_ok(blksp_layout_full(right, &b));
    assert_refused(blksp_layout_product(a, b, (blksp_product_rule)rule, &out), fragment);
    assert_refused(blksp_layout_product(a, NULL, BLKSP_PRODUCT_EXACT, &out), "b is NULL");
    blksp_layout_release(a);
    blksp_layout_release(b);
}

static void products_and_transposes(void **state) {
    (void)state;
    assert_product_refused(SHAPE(1, 8, 8, 4), SHAPE(1, 8, 8, 8), 0, "block size 4 and b has 8");
    assert_product_refused(SHAPE(1, 8, 7, 4), SHAPE(1, 8, 8, 4), 0, "Inner dimensions");
    assert_product_refused(SHAPE(2, 8, 8, 4), SHAPE(3, 8, 8, 4), 0, "Batch dimensions");
    assert_product_refused(SHAPE(1, 8, 8, 4), SHAPE(1, 8, 8, 4), 3, "rule is 3");
    assert_refused(blksp_layout_transpose(NULL, &out), "layout is NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shapes),
        cmocka_unit_test(masks),
        cmocka_unit_test(bsr_arrays),
        cmocka_unit_test(coordinates),
        cmocka_unit_test(products_and_transposes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
