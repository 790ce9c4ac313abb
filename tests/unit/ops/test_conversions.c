// The host side of the conversions: what they refuse, and how wide a unit they choose.
#include <math.h>

#include "assertions.h"
#include "base/host.h"
#include "blksp/convert.h"
#include "deviceless.h"
#include "ops/common/movement.h"

// Valid arguments, for a test to spoil one at a time.
static struct {
    blksp_buffer first, second;
    blksp_layout *layout;
    blksp_tensor dense, sparse;
} valid;

static int set_up(void **state) {
    (void)state;
    valid.first = buffer_at(1 << 20, 1 << 16);
    valid.second = buffer_at(2 << 20, 1 << 16);
    blksp_status status = blksp_layout_full((blksp_layout_shape){2, 20, 24, 16}, &valid.layout);
    valid.dense = blksp_tensor_dense(&valid.first, BLKSP_F32, 2, 20, 24);
    valid.sparse = blksp_tensor_compressed(&valid.second, BLKSP_F32, valid.layout);
    return status != BLKSP_OK;
}

static int tear_down(void **state) {
    (void)state;
    blksp_layout_release(valid.layout);
    return 0;
}

static void assert_both_ways_refuse(const blksp_tensor *dense, const blksp_tensor *sparse,
                                    const char *fragment) {
    assert_invalid(blksp_to_sparse(&deviceless, dense, sparse), fragment);
    assert_invalid(blksp_to_dense(&deviceless, sparse, 0, dense), fragment);
}

static void forms_must_agree(void **state) {
    (void)state;
    assert_invalid(blksp_to_sparse(NULL, &valid.dense, &valid.sparse), "context is NULL");
    assert_both_ways_refuse(NULL, &valid.sparse, "dense is NULL");
    assert_both_ways_refuse(&valid.dense, NULL, "sparse is NULL");
    assert_both_ways_refuse(&valid.dense, &valid.dense, "sparse.layout is NULL");
    assert_both_ways_refuse(&valid.sparse, &valid.sparse, "dense has a layout");
    blksp_tensor dense = valid.dense;
    dense.dtype = BLKSP_I32;
    assert_both_ways_refuse(&dense, &valid.sparse, "dense is i32 and sparse is f32");
    for (int axis = 0; axis < 3; axis++) {
        dense = valid.dense;
        dense.shape[axis]--;
        assert_both_ways_refuse(&dense, &valid.sparse, "sparse is 2 x 20 x 24");
    }
    dense = valid.dense;
    dense.buffer = &valid.second;
    assert_both_ways_refuse(&dense, &valid.sparse, "overlaps");
    dense = valid.dense;
    dense.strides[0] = 0;
    assert_invalid(blksp_to_dense(&deviceless, &valid.sparse, 0, &dense), "dense.strides[0] is 0");
}

static void fills_must_fit_the_dtype(void **state) {
    (void)state;
    static const struct {
        blksp_dtype dtype;
        double accepted, refused;
        const char *fragment;
    } cases[] = {
        {BLKSP_F16, -65504, -65505, "overflows f16"},
        {BLKSP_F16, NAN, 1e5, "fill is 100000"},
        {BLKSP_BF16, 3.38e38, 3.4e38, "overflows bf16"},
        {BLKSP_F32, -INFINITY, 1e39, "overflows f32"},
        {BLKSP_BOOL, 1, 2, "overflows bool"},
        {BLKSP_BOOL, 0, 0.5, "whole number"},
        {BLKSP_U8, 255, -1, "overflows u8"},
        {BLKSP_I8, -128, 128, "overflows i8"},
        {BLKSP_I16, 32767, -32769, "overflows i16"},
        {BLKSP_I32, -0x1p31, 0x1p31, "overflows i32"},
        {BLKSP_I32, 7, NAN, "whole number"},
        {BLKSP_I64, -0x1p63, 0x1p63, "overflows i64"},
        {BLKSP_I64, 0x1p62, INFINITY, "whole number"},
    };
    blksp_layout *empty;
    assert_ok(blksp_layout_full((blksp_layout_shape){0, 16, 16, 16}, &empty));
    for (size_t i = 0; i < BSP_COUNT(cases); i++) {
        blksp_tensor dense = blksp_tensor_dense(NULL, cases[i].dtype, 0, 16, 16);
        blksp_tensor sparse = blksp_tensor_compressed(NULL, cases[i].dtype, empty);
        assert_ok(blksp_to_dense(&deviceless, &sparse, cases[i].accepted, &dense));
        assert_invalid(blksp_to_dense(&deviceless, &sparse, cases[i].refused, &dense),
                       cases[i].fragment);
    }
    blksp_layout_release(empty);
}

static void masks_must_be_packed_grids(void **state) {
    (void)state;
    blksp_tensor mask = blksp_tensor_dense(&valid.second, BLKSP_BOOL, 2, 2, 2);
    assert_invalid(blksp_block_mask(&deviceless, &valid.dense, 48, &mask), "block is 48");
    assert_invalid(blksp_block_mask(&deviceless, &valid.dense, 8, &mask), "2 x 3 x 3");
    assert_invalid(blksp_block_mask(&deviceless, &valid.sparse, 16, &mask), "dense has a layout");
    mask.buffer = &valid.first;
    assert_invalid(blksp_block_mask(&deviceless, &valid.dense, 16, &mask), "overlaps dense");
    mask.strides[1] = 1;
    mask.strides[2] = 2;
    assert_invalid(blksp_block_mask(&deviceless, &valid.dense, 16, &mask), "packed");
    mask.dtype = BLKSP_U8;
    assert_invalid(blksp_block_mask(&deviceless, &valid.dense, 16, &mask), "mask.dtype is u8");

    blksp_layout *layout = valid.layout;
    assert_invalid(blksp_layout_from_dense(&deviceless, &valid.dense, 0, &layout), "block is 0");
    assert_null(layout);
}

static void casts_keep_form_and_shape(void **state) {
    (void)state;
    assert_invalid(blksp_cast(&deviceless, &valid.dense, &valid.sparse),
                   "only target has a layout");
    assert_invalid(blksp_cast(&deviceless, &valid.dense, &valid.dense), "overlaps source");
    blksp_tensor target = blksp_tensor_dense(&valid.second, BLKSP_F64, 2, 20, 24);
    assert_fails(blksp_cast(&deviceless, &valid.dense, &target), BLKSP_ERROR_UNSUPPORTED,
                 "from f32 to f64");
    target.shape[2] = 23;
    assert_invalid(blksp_cast(&deviceless, &valid.dense, &target), "target.shape[2] is 23");
    target.rank = 2;
    assert_invalid(blksp_cast(&deviceless, &valid.dense, &target), "target rank 2");

    blksp_layout *other;
    assert_ok(blksp_layout_full((blksp_layout_shape){2, 20, 25, 16}, &other));
    target = blksp_tensor_compressed(&valid.first, BLKSP_F16, other);
    assert_invalid(blksp_cast(&deviceless, &valid.sparse, &target), "differ");
    blksp_layout_release(other);
}

static void units_are_as_wide_as_alignment_allows(void **state) {
    (void)state;
    static const struct {
        int64_t columns, strides[3];
        int offset, block, limit, expected;
    } cases[] = {
        {64, {640, 64, 1}, 0, 16, 16, 16}, {64, {640, 64, 1}, 8, 16, 16, 8},
        {64, {640, 64, 1}, 0, 4, 16, 8},   {64, {640, 64, 1}, 0, 16, 4, 4},
        {62, {640, 64, 1}, 0, 16, 16, 4},  {64, {640, 68, 1}, 0, 16, 16, 8},
        {64, {641, 64, 1}, 0, 16, 16, 2},  {64, {640, 64, 8}, 0, 16, 16, 2},
        {64, {0, 0, 1}, 0, 16, 16, 16},    {64, {640, 64, 0}, 0, 16, 16, 2},
    };
    for (size_t i = 0; i < BSP_COUNT(cases); i++) {
        blksp_tensor tensor = blksp_tensor_dense(&valid.first, BLKSP_F16, 2, 8, cases[i].columns);
        memcpy(tensor.strides, cases[i].strides, sizeof cases[i].strides);
        tensor.offset = (size_t)cases[i].offset;
        bsp_matrix matrix;
        assert_ok(bsp_matrix_from_tensor(&deviceless, &tensor, "x", BSP_INPUT, &matrix));
        assert_int_equal(bsp_unit_bytes(&matrix, cases[i].block, cases[i].limit),
                         cases[i].expected);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(forms_must_agree),
        cmocka_unit_test(fills_must_fit_the_dtype),
        cmocka_unit_test(masks_must_be_packed_grids),
        cmocka_unit_test(casts_keep_form_and_shape),
        cmocka_unit_test(units_are_as_wide_as_alignment_allows),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
