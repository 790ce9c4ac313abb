// The sizes by which layouts and schedules are refused before they are built.
#include "base/host.h"
#include "base/sample.h"
#include "blksp/rearrange.h"
#include "layout/algebra/result_size.h"
#include "matmul_problems.h"

// Every third item has a share, and weights vary with another period.
static void a_sample_bounds_the_sum_closely(void **state) {
    (void)state;
    enum {
        ITEMS = 300000
    };
    double weight = 0, sum = 0;
    for (int i = 0; i < ITEMS; i++) {
        weight += i % 10;
        sum += i % 3 ? 0 : i % 10;
    }
    for (int points = ITEMS / 3; points <= 3 * ITEMS; points *= 3) {
        bsp_sample sample = bsp_sample_start(weight, points);
        for (int i = 0; i < ITEMS; i++)
            while (bsp_sample_point(&sample, i % 10) >= 0)
                bsp_sample_add(&sample, i % 3 == 0);
        bsp_bounds found = bsp_sample_bounds(&sample);
        assert_int_equal(sample.taken, points);
        assert_true(0.95 * sum < found.least && found.least < sum);
        assert_true(sum < found.most && found.most < 1.05 * sum);
    }
}

// With a batch so large that the grid is beyond the limit, and has to be counted.
static void assert_counted(const blksp_layout *source, blksp_layout *result) {
    const int64_t copies = BLKSP_MAX_EXTENT;
    blksp_layout_info grid = result->info;
    grid.shape.batch *= copies;
    int64_t count;
    assert_ok(bsp_fewest_copied_blocks(&source->info, &grid, &count));
    assert_int_equal(count, copies * result->info.block_count);
    blksp_layout_release(result);
}

static void copies_and_smaller_blocks_are_counted_exactly(void **state) {
    (void)state;
    const int64_t extents[] = {1, 7, 16, 17, 31, 33, 48, 50, 100};
    for (size_t i = 0; i < BSP_COUNT(extents) * BSP_COUNT(extents); i++) {
        blksp_layout *result,
            *source = scattered_layout((blksp_layout_shape){5, extents[i / BSP_COUNT(extents)],
                                                            extents[i % BSP_COUNT(extents)], 16});
        assert_ok(
            blksp_layout_repeat(source, (int64_t[]){2, 1 + i % 5, 1 + i % 41}, NULL, &result));
        assert_counted(source, result);
        assert_ok(blksp_layout_adapt(source, 4, &result));
        assert_counted(source, result);
        blksp_layout_release(source);
    }
}

// Each row of the product unites two rows of b, which share half of their blocks. So the rows' own
// bounds, the longer and the sum of the two, leave the answer open.
static int64_t fewest_with_rows(int64_t rows, int32_t length) {
    int32_t *columns = malloc(2 * (size_t)length * sizeof *columns);
    assert_non_null(columns);
    for (int32_t i = 0; i < length; i++) {
        columns[i] = i;
        columns[length + i] = length / 2 + i;
    }
    blksp_layout *a, *b;
    blksp_layout_info grid;
    const int64_t width = 2 * (int64_t)length;
    assert_ok(blksp_layout_full((blksp_layout_shape){1, 4 * rows, 8, 4}, &a));
    assert_ok(blksp_layout_from_bsr((blksp_layout_shape){1, 8, 4 * width, 4}, width,
                                    (int32_t[]){0, length, 2 * length}, columns, &b));
    assert_ok(bsp_layout_grid((blksp_layout_shape){1, 4 * rows, 4 * width, 4}, &grid));
    int64_t count;
    assert_ok(bsp_fewest_product_blocks(a, b, &grid, &count));
    free(columns);
    blksp_layout_release(a);
    blksp_layout_release(b);
    return count;
}

static void a_product_is_beyond_the_limit_only_if_its_rows_are(void **state) {
    (void)state;
    assert_in_range(fewest_with_rows(365000, 4000), BLKSP_MAX_EXTENT + 1, INT64_C(365000) * 6000);
    assert_in_range(fewest_with_rows(350000, 4000), 1, INT64_C(350000) * 6000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sample_bounds_the_sum_closely),
        cmocka_unit_test(copies_and_smaller_blocks_are_counted_exactly),
        cmocka_unit_test(a_product_is_beyond_the_limit_only_if_its_rows_are),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
