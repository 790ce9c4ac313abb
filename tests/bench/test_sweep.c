// The floors and goals of the sweep.
#include "support.h"
#include "sweep/ranking.h"
#include "sweep/traffic.h"
#include "workloads/workload.h"

// 10 x 10 in blocks of 4, so that the last block row and column have 2 lines. NULL is dense.
static operand square(const uint8_t *mask) {
    operand x = {.shape = {1, 10, 10, 4}, .tensor = {.dtype = BLKSP_F16}};
    if (mask)
        assert_int_equal(blksp_layout_from_mask(x.shape, mask, &x.layout), BLKSP_OK);
    return x;
}

static int64_t elements_moved(const uint8_t *a_mask, const uint8_t *b_mask, const uint8_t *c_mask,
                              bool transpose_a, bool transpose_b) {
    operand a = square(a_mask), b = square(b_mask), c = square(c_mask);
    double bytes;
    assert_works(product_traffic(
        &(product){&a, &b, &c, .transpose_a = transpose_a, .transpose_b = transpose_b}, &bytes));
    blksp_layout_release(a.layout);
    blksp_layout_release(b.layout);
    blksp_layout_release(c.layout);
    return (int64_t)bytes / 2;
}

static void traffic_counts_only_what_a_term_reads(void **state) {
    (void)state;
    static const uint8_t corner[9] = {[2] = 1}; // Rows 0 to 3, columns 8 and 9.
    assert_int_equal(elements_moved(NULL, NULL, NULL, false, false), 300);
    assert_int_equal(elements_moved(corner, NULL, NULL, false, false), 8 + 20 + 100);
    assert_int_equal(elements_moved(corner, NULL, NULL, true, false), 8 + 40 + 100);
    assert_int_equal(elements_moved(NULL, corner, NULL, false, false), 40 + 8 + 100);
    assert_int_equal(elements_moved(NULL, corner, NULL, false, true), 20 + 8 + 100);
    assert_int_equal(elements_moved(NULL, NULL, corner, false, false), 40 + 20 + 8);
    assert_int_equal(elements_moved(corner, corner, NULL, false, false), 100);
    assert_int_equal(elements_moved(corner, corner, NULL, false, true), 8 + 8 + 100);
}

static verdict against_vendor(int block, double density, double ms, double vendor_ms) {
    const sweep_case c = {
        .options.overrides = {.block = block, .density = density, .sparse = SPARSE_A}};
    return judge_against_vendor(&(finding){.of = &c, .ms = ms, .vendor_ms = vendor_ms});
}

static void the_vendor_goal_covers_large_blocks_and_low_densities(void **state) {
    (void)state;
    assert_int_equal(against_vendor(32, 0.2, 1.14, 1), VERDICT_MET);
    assert_int_equal(against_vendor(32, 0.2, 1.16, 1), VERDICT_MISSED);
    assert_int_equal(against_vendor(128, 1, 1.16, 1), VERDICT_MISSED);
    assert_int_equal(against_vendor(16, 0.01, 2, 1), VERDICT_NONE);
    assert_int_equal(against_vendor(64, 0.5, 2, 1), VERDICT_NONE);
    assert_int_equal(against_vendor(128, 0.1, 2, 0.049), VERDICT_NONE);
}

static verdict as_narrow(int64_t m, int64_t n, double memory_ms) {
    const sweep_case c = {.options.overrides = {.m = m, .n = n}};
    return judge_narrow(&(finding){.of = &c, .ms = 1, .memory_ms = memory_ms});
}

static void the_narrow_goal_covers_either_side(void **state) {
    (void)state;
    assert_int_equal(as_narrow(4096, 16, 0.71), VERDICT_MET);
    assert_int_equal(as_narrow(4096, 16, 0.69), VERDICT_MISSED);
    assert_int_equal(as_narrow(1, 4096, 0.69), VERDICT_MISSED);
    assert_int_equal(as_narrow(4096, 17, 0.1), VERDICT_NONE);
}

static void the_worst_is_furthest_from_its_larger_bound(void **state) {
    (void)state;
    const sweep_case c = {.name = "case"};
    finding found[] = {{.of = &c, .ms = 9, .arithmetic_ms = 6, .memory_ms = 1},
                       {.of = &c, .ms = 1, .arithmetic_ms = 0.1, .memory_ms = 0.25},
                       {.of = &c, .ms = 4, .arithmetic_ms = 0.1, .memory_ms = 2}};
    print_ranking(found, 3, 1);
    assert_true(found[0].ms == 1 && found[1].ms == 4 && found[2].ms == 9);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(traffic_counts_only_what_a_term_reads),
        cmocka_unit_test(the_vendor_goal_covers_large_blocks_and_low_densities),
        cmocka_unit_test(the_narrow_goal_covers_either_side),
        cmocka_unit_test(the_worst_is_furthest_from_its_larger_bound),
    };
    return cmocka_run_group_tests(tests, NULL, release_everything);
}
