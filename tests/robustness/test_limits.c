// Small inputs whose result is beyond a limit are refused before its memory is taken.
#include "matmul_problems.h"
#include "support.h"

enum {
    MOST_BYTES = 16 << 20
};

#define assert_refused(call, status, cause)                        \
    do {                                                           \
        int64_t before = present_usage().host_bytes;               \
        take_host_peak();                                          \
        assert_fails(call, status, cause);                         \
        assert_in_range(take_host_peak() - before, 0, MOST_BYTES); \
    } while (0)

#define assert_too_many(call) assert_refused(call, BLKSP_ERROR_INVALID_ARGUMENT, "the limit is")

static blksp_layout *full(int64_t batch, int64_t rows, int64_t columns, int block) {
    blksp_layout *layout;
    assert_ok(blksp_layout_full((blksp_layout_shape){batch, rows, columns, block}, &layout));
    return layout;
}

static void layouts_of_too_many_blocks(void **state) {
    (void)state;
    blksp_layout *column = full(1, 16 * 60000, 16, 16), *row = full(1, 16, 16 * 60000, 16);
    blksp_layout *coarse = full(1, 200000, 200000, 1024), *ragged = full(1, 100, 100, 16);
    blksp_layout *square = full(1, 4096, 4096, 4), *none, *result;
    assert_ok(blksp_layout_from_coo((blksp_layout_shape){2100, 4096, 4096, 4}, 0, NULL, NULL, NULL,
                                    &none));
    assert_too_many(blksp_layout_product(column, row, BLKSP_PRODUCT_EXACT, &result));
    assert_too_many(blksp_layout_adapt(coarse, 4, &result));
    assert_too_many(blksp_layout_repeat(ragged, (int64_t[]){1, 8000, 8000}, NULL, &result));
    assert_too_many(blksp_layout_union(none, square, &result));
    assert_too_many(blksp_layout_difference(square, none, &result));
    blksp_layout *all[] = {column, row, coarse, ragged, square, none};
    for (size_t i = 0; i < BSP_COUNT(all); i++)
        blksp_layout_release(all[i]);
}

static blksp_status plan(const scene *s, blksp_tensor a, blksp_tensor b, blksp_tensor c) {
    const blksp_matmul_options options = {.sum_batches = true};
    blksp_matmul_plan *made;
    blksp_status status = blksp_matmul_plan_create(s->context, &a, &b, &c, &options, &made);
    blksp_matmul_plan_destroy(made);
    return status;
}

static blksp_tensor matrices(int64_t batch, int64_t rows, int64_t columns) {
    return blksp_tensor_dense(NULL, BLKSP_BF16, batch, rows, columns);
}

static blksp_tensor repeated(int64_t batch, int64_t rows, int64_t columns) {
    blksp_tensor tensor = matrices(batch, rows, columns);
    tensor.strides[0] = 0;
    return tensor;
}

#define assert_no_plan(a, b, c, cause) \
    assert_refused(plan(&s, a, b, c), BLKSP_ERROR_UNSUPPORTED, cause)

static void plans_that_are_too_large(void **state) {
    scene s = open_scene(*state, NULL);
    const int64_t side = 1 << 15, vast = 1 << 23, many = 1 << 20;
    blksp_layout *layout = scattered_layout((blksp_layout_shape){1, side, side, 16});
    blksp_tensor sparse = blksp_tensor_compressed(NULL, BLKSP_BF16, layout);
    blksp_layout *long_rows = scattered_layout((blksp_layout_shape){1, side, 3 * side, 16});
    blksp_layout *long_columns = scattered_layout((blksp_layout_shape){1, 3 * side, side, 16});

    assert_no_plan(matrices(1, vast, 64), matrices(1, 64, vast), matrices(1, vast, vast),
                   "the product's schedule takes at least");
    assert_no_plan(repeated(many, 64, many), repeated(many, many, 64), matrices(1, 64, 64),
                   "the product's schedule takes at least");
    assert_no_plan(sparse, repeated(many, side, 64), matrices(1, side, 64),
                   "the product's schedule takes at least");
    assert_no_plan(blksp_tensor_compressed(NULL, BLKSP_BF16, long_rows),
                   blksp_tensor_compressed(NULL, BLKSP_BF16, long_columns), sparse,
                   "a and b are both sparse");
    assert_no_plan(matrices(1, many, many), matrices(1, many, 256), matrices(1, many, 256),
                   "a spans 2199023255552 bytes");
    blksp_layout_release(layout);
    blksp_layout_release(long_rows);
    blksp_layout_release(long_columns);
    close_scene(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layouts_of_too_many_blocks),
        ON_BOTH_BACKENDS(plans_that_are_too_large),
    };
    return cmocka_run_group_tests(tests, isolate, NULL);
}
