// Checking tensors: sizes, strides, bounds, alignment and overlap.
#include "assertions.h"
#include "deviceless.h"
#include "layout/tensor.h"

static blksp_status check(const blksp_tensor *tensor, unsigned flags) {
    bsp_matrix matrix;
    return bsp_matrix_from_tensor(&deviceless, tensor, "x", flags, &matrix);
}

static bsp_matrix checked(const blksp_tensor *tensor, const char *name) {
    bsp_matrix matrix;
    assert_ok(bsp_matrix_from_tensor(&deviceless, tensor, name, BSP_BUFFER_OPTIONAL, &matrix));
    return matrix;
}

static size_t bytes_of(blksp_tensor tensor) {
    size_t bytes;
    assert_ok(blksp_tensor_bytes(&tensor, &bytes));
    return bytes;
}

static void sizes(void **state) {
    (void)state;
    assert_int_equal(bytes_of(blksp_tensor_dense(NULL, BLKSP_F32, 2, 3, 5)), 120);
    assert_int_equal(bytes_of(blksp_tensor_dense(NULL, BLKSP_F32, 2, 0, 5)), 0);
    assert_int_equal(bytes_of(blksp_tensor_dense(NULL, BLKSP_F16, 4, 65536, 65536)), 1LL << 35);
    assert_int_equal(bytes_of((blksp_tensor){.dtype = BLKSP_F64}), 8);
    assert_int_equal(
        bytes_of((blksp_tensor){
            .dtype = BLKSP_I16, .rank = 4, .shape = {2, 9, 3, 2}, .strides = {100, 0, 1, 10}}),
        2 * 113);

    blksp_layout *layout;
    assert_ok(blksp_layout_full((blksp_layout_shape){2, 17, 16, 16}, &layout));
    blksp_tensor compressed = blksp_tensor_compressed(NULL, BLKSP_BF16, layout);
    compressed.rank = 99;
    bsp_matrix matrix = checked(&compressed, "x");
    assert_int_equal(matrix.bytes, 4 * 16 * 16 * 2);
    assert_int_equal(matrix.rows, 17);
    assert_int_equal(matrix.row_stride, 0);
    blksp_layout_release(layout);
}

static void strides_of_single_extents_are_ignored(void **state) {
    (void)state;
    blksp_tensor tensor = {.dtype = BLKSP_U8, .rank = 2, .shape = {5, 1}, .strides = {3, -7}};
    bsp_matrix matrix = checked(&tensor, "x");
    assert_int_equal(matrix.batch, 1);
    assert_int_equal(matrix.batch_stride, 0);
    assert_int_equal(matrix.row_stride, 3);
    assert_int_equal(matrix.column_stride, 0);
    assert_int_equal(matrix.bytes, 13);
}

static void bad_descriptions(void **state) {
    (void)state;
    const blksp_tensor good = blksp_tensor_dense(NULL, BLKSP_F32, 2, 3, 5);
    blksp_tensor tensor = good;
    size_t bytes;
    assert_invalid(check(NULL, BSP_INPUT), "x is NULL");
    tensor.dtype = (blksp_dtype)0;
    assert_invalid(check(&tensor, BSP_INPUT), "x.dtype is 0");
    tensor = good;
    tensor.rank = 4;
    assert_invalid(check(&tensor, BSP_INPUT), "x has rank 4");
    tensor.rank = 5;
    assert_invalid(blksp_tensor_bytes(&tensor, &bytes), "rank 5");
    tensor = blksp_tensor_compressed(NULL, BLKSP_F32, NULL);
    assert_invalid(blksp_tensor_bytes(&tensor, &bytes), "no layout");
    tensor = blksp_tensor_dense(NULL, BLKSP_F32, 2, -3, 5);
    assert_invalid(check(&tensor, BSP_INPUT), "x.shape[1] is -3");
    tensor = blksp_tensor_dense(NULL, BLKSP_F32, 2, INT64_MAX, INT64_MAX);
    assert_invalid(check(&tensor, BSP_INPUT), "x.shape[1] is 9223372036854775807");
    tensor = good;
    tensor.strides[2] = -1;
    assert_invalid(check(&tensor, BSP_INPUT), "x.strides[2] is -1");
    // These overflow a product of extent and stride, their sum, and the count of bytes.
    for (int divisor = 1; divisor <= 8; divisor *= 2) {
        tensor = good;
        tensor.strides[1] = INT64_MAX / divisor;
        assert_invalid(check(&tensor, BSP_INPUT), "overflow");
    }
}

static void buffers_must_hold_the_tensor(void **state) {
    (void)state;
    blksp_buffer buffer = buffer_at(256, 128);
    blksp_tensor tensor = blksp_tensor_dense(&buffer, BLKSP_F32, 2, 3, 5);
    tensor.offset = 8;
    assert_ok(check(&tensor, BSP_INPUT));
    tensor.offset = 12;
    assert_invalid(check(&tensor, BSP_INPUT),
                   "120 bytes from offset 12, but its buffer has only 128");
    tensor.offset = SIZE_MAX - 3;
    assert_invalid(check(&tensor, BSP_INPUT), "its buffer has only 128");
    tensor.offset = 2;
    assert_invalid(check(&tensor, BSP_INPUT), "x.offset is 2");
    tensor.offset = 0;
    buffer.start = 258;
    assert_invalid(check(&tensor, BSP_INPUT), "x.buffer is aligned to 2 bytes");
    buffer.context_id++;
    assert_invalid(check(&tensor, BSP_INPUT), "another context");
    tensor.buffer = NULL;
    assert_invalid(check(&tensor, BSP_INPUT), "x.buffer is NULL");
    assert_ok(check(&tensor, BSP_BUFFER_OPTIONAL));
    tensor.shape[0] = 0;
    assert_ok(check(&tensor, BSP_OUTPUT));
}

static void alignment_is_that_of_the_first_element(void **state) {
    (void)state;
    blksp_buffer buffer = buffer_at(1028, 1000);
    blksp_tensor tensor = blksp_tensor_dense(NULL, BLKSP_F16, 1, 2, 2);
    assert_int_equal(checked(&tensor, "x").alignment, 16);
    tensor.buffer = &buffer;
    const int cases[][2] = {{0, 4}, {2, 2}, {4, 8}, {12, 16}, {60, 16}};
    for (int i = 0; i < 5; i++) {
        tensor.offset = (size_t)cases[i][0];
        assert_int_equal(checked(&tensor, "x").alignment, cases[i][1]);
    }
}

static bool overlaps_itself(const blksp_tensor *tensor) {
    bool taken[256] = {false};
    for (int64_t b = 0; b < tensor->shape[0]; b++) {
        for (int64_t r = 0; r < tensor->shape[1]; r++) {
            for (int64_t c = 0; c < tensor->shape[2]; c++) {
                int64_t at =
                    b * tensor->strides[0] + r * tensor->strides[1] + c * tensor->strides[2];
                if (taken[at])
                    return true;
                taken[at] = true;
            }
        }
    }
    return false;
}

static void outputs_that_overlap_themselves_are_refused(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 20000; round++) {
        blksp_tensor tensor = {.dtype = BLKSP_U8, .rank = 3};
        for (int axis = 0; axis < 3; axis++) {
            tensor.shape[axis] = 1 + random_below(&seed, 4);
            tensor.strides[axis] = random_below(&seed, 16);
        }
        assert_ok(check(&tensor, BSP_BUFFER_OPTIONAL));
        if (overlaps_itself(&tensor))
            assert_invalid(check(&tensor, BSP_BUFFER_OPTIONAL | BSP_OUTPUT), "overlap itself");
    }
}

static void permuted_slices_are_outputs(void **state) {
    (void)state;
    // Every other element of a packed 2 x 3 x 5 array: the last step is shorter than the others.
    const int64_t shape[] = {2, 3, 3}, strides[] = {15, 5, 2};
    for (int first = 0; first < 3; first++) {
        for (int step = 1; step <= 2; step++) {
            blksp_tensor tensor = {.dtype = BLKSP_F32, .rank = 3};
            for (int axis = 0; axis < 3; axis++) {
                tensor.shape[axis] = shape[(first + axis * step) % 3];
                tensor.strides[axis] = strides[(first + axis * step) % 3];
            }
            assert_ok(check(&tensor, BSP_BUFFER_OPTIONAL | BSP_OUTPUT));
        }
    }
}

static void spans_that_meet_are_refused(void **state) {
    (void)state;
    blksp_buffer whole = buffer_at(1000, 100), part = buffer_at(1010, 90);
    blksp_tensor fixed = blksp_tensor_dense(&part, BLKSP_U8, 1, 2, 5);
    blksp_tensor moving = blksp_tensor_dense(&whole, BLKSP_U8, 1, 2, 2);
    bsp_matrix input = checked(&fixed, "x"), output;
    for (moving.offset = 0; moving.offset < 30; moving.offset++) {
        output = checked(&moving, "y");
        if (moving.offset > 6 && moving.offset < 20)
            assert_invalid(bsp_require_disjoint(&output, &input), "overlaps x");
        else
            assert_ok(bsp_require_disjoint(&output, &input));
    }
    moving.offset = 12;
    output = checked(&moving, "y");
    whole.space = &whole;
    assert_ok(bsp_require_disjoint(&output, &input));
    whole.space = NULL;
    output.bytes = 0;
    assert_ok(bsp_require_disjoint(&output, &input));
}

// A view of `heads` heads from `first_head`, in a (2, 5 tokens, 8 heads, 4 features) array.
static bsp_array packed_heads(blksp_buffer *buffer, int first_head, int heads) {
    const blksp_tensor tensor = {.buffer = buffer,
                                 .offset = (size_t)first_head * 8,
                                 .dtype = BLKSP_F16,
                                 .rank = 4,
                                 .shape = {2, heads, 5, 4},
                                 .strides = {160, 4, 32, 1}};
    bsp_array array;
    assert_ok(bsp_array_from_tensor(&deviceless, &tensor, "x", BSP_OUTPUT, &array));
    return array;
}

static void heads_interleave_unless_they_meet(void **state) {
    (void)state;
    blksp_buffer buffer = buffer_at(1000, 640);
    bsp_array fixed = packed_heads(&buffer, 2, 4);
    for (int first = 0; first < 8; first++)
        for (int heads = 1; first + heads <= 8; heads++) {
            bsp_array moving = packed_heads(&buffer, first, heads);
            bool apart = first + heads <= 2 || first >= 6;
            assert_int_equal(bsp_are_interleaved(&fixed, &moving), apart);
            assert_int_equal(bsp_are_interleaved(&moving, &fixed), apart);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes),
        cmocka_unit_test(strides_of_single_extents_are_ignored),
        cmocka_unit_test(bad_descriptions),
        cmocka_unit_test(buffers_must_hold_the_tensor),
        cmocka_unit_test(alignment_is_that_of_the_first_element),
        cmocka_unit_test(outputs_that_overlap_themselves_are_refused),
        cmocka_unit_test(permuted_slices_are_outputs),
        cmocka_unit_test(heads_interleave_unless_they_meet),
        cmocka_unit_test(spans_that_meet_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
