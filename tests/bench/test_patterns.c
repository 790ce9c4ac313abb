// The layouts that workloads are timed on.
#include "base/numbers.h"
#include "measure/report.h"
#include "support.h"

#include <math.h>

enum {
    ROWS = 128,
    COLUMNS = 200
};

static blksp_layout *draw(pattern wanted) {
    blksp_layout *layout;
    blksp_layout_shape shape = {1, ROWS * 4 - 1, COLUMNS * 4, 4};
    assert_works(pattern_layout(wanted, shape, 1, &layout));
    return layout;
}

static int64_t row_length(const blksp_layout *layout, int row) {
    const int32_t *offsets = blksp_layout_get_info(layout)->row_offsets;
    return offsets[row + 1] - offsets[row];
}

static void every_kind_keeps_the_density(void **state) {
    (void)state;
    static const double densities[] = {0.125, 0.5, 1};
    for (int kind = PATTERN_RANDOM; kind <= PATTERN_GROUPS; kind++) {
        for (size_t i = 0; i < COUNT_OF(densities); i++) {
            blksp_layout *layout = draw((pattern){(pattern_kind)kind, densities[i], false});
            assert_true(fabs(block_density(layout) / densities[i] - 1) < 0.05);
        }
    }
}

static void rows_have_the_shape_of_their_kind(void **state) {
    (void)state;
    blksp_layout *even = draw((pattern){PATTERN_EVEN, 0.1, false});
    blksp_layout *banded = draw((pattern){PATTERN_BANDED, 0.1, false});
    blksp_layout *power_law = draw((pattern){PATTERN_POWER_LAW, 0.1, false});
    blksp_layout *diagonal = draw((pattern){PATTERN_RANDOM, 0.1, true});
    int64_t longest = 0;
    for (int row = 0; row < ROWS; row++) {
        assert_int_equal(row_length(even, row), 20);
        const int32_t *band = blksp_layout_get_info(banded)->column_indices + 20 * (size_t)row;
        assert_int_equal(band[19] - band[0], 19);
        assert_in_range(row * COLUMNS / ROWS, band[0], band[19]);
        assert_true(blksp_layout_find(diagonal, 0, row, row) >= 0);
        longest = larger(longest, row_length(power_law, row));
    }
    assert_int_equal(longest, COLUMNS);
}

static void a_layout_is_never_empty(void **state) {
    (void)state;
    blksp_layout *layout = draw((pattern){PATTERN_RANDOM, 1e-12, false});
    assert_int_equal(blksp_layout_get_info(layout)->block_count, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_keeps_the_density),
        cmocka_unit_test(rows_have_the_shape_of_their_kind),
        cmocka_unit_test(a_layout_is_never_empty),
    };
    return cmocka_run_group_tests(tests, NULL, release_everything);
}
