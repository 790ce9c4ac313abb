// The benchmark's check must pass a right product and catch the ways in which kernels go wrong.
// The products are made on the host, so no kernel is compiled.
#include "base/numbers.h"
#include "measure/product.h"
#include "support.h"

enum {
    M = 48,
    N = 1100, // With K, makes B longer than the period of its values.
    K = 500
};

typedef enum fault {
    NO_FAULT,
    NOTHING_WRITTEN,
    LAST_ELEMENT_UNWRITTEN,
    LAST_TERM_DROPPED,
    FACTORS_CUT_TO_TF32,
    ONE_TILE_DOUBLED
} fault;

static const options chosen = {.repeats = 2, .time_cap_seconds = 10, .seed = 1};
static session *device;
static operand a, b, c;
static float a_values[M * K], b_values[K * N], c_values[M * N];

static float cut_to_tf32(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits &= 0xffffe000;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

static void multiply_on_host(fault planted) {
    memset(c_values, 0, sizeof c_values);
    for (int row = 0; row < M; row++) {
        for (int k = 0; k < K - (planted == LAST_TERM_DROPPED); k++) {
            float factor = a_values[row * K + k];
            factor = planted == FACTORS_CUT_TO_TF32 ? cut_to_tf32(factor) : factor;
            for (int column = 0; column < N; column++)
                c_values[row * N + column] += factor * b_values[k * N + column];
        }
    }
    for (int i = 0; planted == ONE_TILE_DOUBLED && i < 8 * 8; i++)
        c_values[(M - 1 - i / 8) * N + N - 1 - i % 8] *= 2;
}

static bool write_result(const void *user) {
    fault planted = *(const fault *)user;
    size_t bytes = sizeof c_values - (planted == LAST_ELEMENT_UNWRITTEN ? sizeof(float) : 0);
    return planted == NOTHING_WRITTEN ||
           succeeded(blksp_buffer_write(device->context, c.tensor.buffer, 0, c_values, bytes));
}

static bool passes(fault planted, bool allow_tf32) {
    multiply_on_host(planted);
    // What an earlier call left behind must not count.
    assert_works(write_result(&(fault){NO_FAULT}));
    measurement m = {.flops = 2.0 * M * N * K};
    product p = {&a, &b, &c, .allow_tf32 = allow_tf32};
    return product_measure(device, &p, (call){write_result, &planted}, &m);
}

static void a_right_product_passes(void **state) {
    (void)state;
    assert_works(passes(NO_FAULT, false));
    assert_works(passes(FACTORS_CUT_TO_TF32, true));
}

static void every_fault_is_caught(void **state) {
    (void)state;
    for (int planted = NOTHING_WRITTEN; planted <= ONE_TILE_DOUBLED; planted++) {
        if (passes((fault)planted, false))
            fail_msg("fault %d passed", planted);
        assert_int_equal(last_outcome(), OUTCOME_WRONG);
    }
}

static void only_wrong_and_failed_lines_fail_the_run(void **state) {
    (void)state;
    for (int kind = OUTCOME_SKIPPED; kind <= OUTCOME_FAILED; kind++) {
        device->has_failure = false;
        measurement m = {.workload = "planted", .peer = "blksp", .size = "tiny"};
        report(device, &m, STOP((outcome)kind, "on purpose"));
        assert_int_equal(device->has_failure, kind != OUTCOME_SKIPPED);
    }
}

// The values are read back, so that the test does not lean on the host's record of them.
static bool create_input(int64_t rows, int64_t columns, operand *out, float *values) {
    blksp_layout_shape shape = {1, rows, columns, 0};
    return operand_create(device, BLKSP_F32, shape, NULL, out) &&
           operand_fill_random(device, out, (uint64_t)rows) &&
           succeeded(blksp_buffer_read(device->context, out->tensor.buffer, 0, values,
                                       operand_bytes(out)));
}

static int create_operands(void **state) {
    (void)state;
    device = session_open(&chosen, NULL);
    return !(device && create_input(M, K, &a, a_values) && create_input(K, N, &b, b_values) &&
             operand_create(device, BLKSP_F32, (blksp_layout_shape){1, M, N, 0}, NULL, &c));
}

int main(void) {
    if (!has_device())
        return SKIPPED;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_right_product_passes),
        cmocka_unit_test(every_fault_is_caught),
        cmocka_unit_test(only_wrong_and_failed_lines_fail_the_run),
    };
    return cmocka_run_group_tests(tests, create_operands, release_everything);
}
