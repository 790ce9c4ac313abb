// Products through CLBlast agree with the library's own kernel, on whole numbers and so exactly.
#include "backends/opencl/clblast.h"
#include "base/os.h"
#include "declarations.h"
#include "ops/matmul/families/clblast.h"
#include "runtime/context.h"
#include "tuning_files.h"

#include <math.h>

#if __has_include(<clblast_c.h>) && __has_include(<CL/opencl.h>)
#define CL_TARGET_OPENCL_VERSION 120
#include <clblast_c.h>
#define HAS_HEADER
#endif

enum {
    BATCH = 2,
    ELEMENTS = 8192 // Of each buffer.
};

static bsp_backend counting_backend;
static int gemm_calls;

static blksp_status count_gemm(void *device, bsp_queue queue, const bsp_gemm *gemm) {
    gemm_calls++;
    return bsp_clblast_gemm(device, queue, gemm);
}

static void count_gemm_calls(blksp_context *context) {
    counting_backend = bsp_opencl_backend;
    counting_backend.gemm = count_gemm;
    context->device->backend = &counting_backend;
}

static void need_clblast(const blksp_context *context) {
    char path[BSP_PATH_SIZE];
    void *library = bsp_library_open("libclblast.so.1");
    if (library == NULL)
        skip();
    bsp_library_path(library, "CLBlastSgemm", path);
    if (bsp_clblast_check_version(path, &context->traits.info) != BLKSP_OK)
        skip();
}

// With an offset, and gaps between lines and between matrices.
static blksp_tensor placed(blksp_buffer *buffer, int64_t batch, int64_t rows, int64_t columns,
                           bool column_major) {
    blksp_tensor x = blksp_tensor_dense(buffer, BLKSP_F32, batch, rows, columns);
    x.offset = 3 * sizeof(float);
    x.strides[0] = ELEMENTS / BATCH - 7;
    x.strides[1] = column_major ? 1 : columns + 2;
    x.strides[2] = column_major ? rows + 1 : 1;
    return x;
}

static void upload(blksp_context *context, blksp_buffer *buffer, uint64_t seed, bool poisoned) {
    static float values[ELEMENTS];
    for (int i = 0; i < ELEMENTS; i++)
        values[i] = poisoned ? NAN : (float)random_below(&seed, 15) - 7;
    assert_ok(blksp_buffer_write(context, buffer, 0, values, sizeof values));
}

static void compare(blksp_context *context, const blksp_tensor x[3], double alpha, double beta,
                    int expected_calls) {
    static float results[2][ELEMENTS];
    gemm_calls = 0;
    for (int with = 0; with < 2; with++) {
        upload(context, x[0].buffer, 1, alpha == 0);
        upload(context, x[1].buffer, 2, false);
        upload(context, x[2].buffer, 3, beta == 0);
        blksp_matmul_options options = {sizeof options, .tile = with ? "clblast=1" : "clblast=0"};
        assert_ok(blksp_matmul(context, alpha, &x[0], &x[1], beta, &x[2], &options));
        assert_ok(blksp_buffer_read(context, x[2].buffer, 0, results[with], sizeof results[with]));
    }
    assert_int_equal(gemm_calls, expected_calls);
    assert_false(isnan(results[1][3]));
    for (int i = 0; i < ELEMENTS; i++)
        assert_true(results[0][i] == results[1][i] ||
                    (isnan(results[0][i]) && isnan(results[1][i])));
}

static void every_order_offset_and_batch_agrees(void **state) {
    blksp_context *context = *state;
    need_clblast(context);
    count_gemm_calls(context);
    blksp_buffer *buffers[3];
    for (int i = 0; i < 3; i++)
        buffers[i] = filled_buffer(context, ELEMENTS * sizeof(float), 0);
    static const int64_t shapes[][3] = {{37, 45, 29}, {45, 5, 29}, {1, 9, 1}, {9, 1, 4}};
    for (size_t s = 0; s < BSP_COUNT(shapes); s++) {
        int64_t m = shapes[s][0], n = shapes[s][1], k = shapes[s][2];
        for (int order = 0; order < 8; order++) {
            const blksp_tensor x[] = {placed(buffers[0], BATCH, m, k, order & 1),
                                      placed(buffers[1], s % 2 ? 1 : BATCH, k, n, order & 2),
                                      placed(buffers[2], BATCH, m, n, order & 4)};
            compare(context, x, 2, order % 3 ? -3 : 0, BATCH);
            if (order == 0)
                compare(context, x, 0, 2, 0);
        }
    }
    context->device->backend = &bsp_opencl_backend;
    for (int i = 0; i < 3; i++)
        blksp_buffer_release(buffers[i]);
}

// A linear layer reaches CLBlast through a tuning rule alone.
static void a_bias_is_added_to_its_product(void **state) {
    static float results[2][ELEMENTS];
    blksp_context *context = *state;
    need_clblast(context);
    count_gemm_calls(context);
    blksp_buffer *buffers[4];
    for (int i = 0; i < 4; i++)
        buffers[i] = filled_buffer(context, ELEMENTS * sizeof(float), 0);
    const blksp_tensor x = placed(buffers[0], BATCH, 37, 29, false),
                       weight = placed(buffers[1], 1, 45, 29, false),
                       bias = placed(buffers[2], 1, 1, 45, true),
                       y = placed(buffers[3], BATCH, 37, 45, false);
    set_up_folder(NULL);
    assert_ok(
        blksp_tuning_save(tuning_file.text, &context->traits.info, "matmul -> portable clblast=1"));
    gemm_calls = 0;
    for (int with = 0; with < 2; with++) {
        assert_ok(blksp_context_set_tuning(context, with ? tuning_file.text : "none"));
        for (int i = 0; i < 4; i++)
            upload(context, buffers[i], (uint64_t)i + 1, false);
        assert_ok(blksp_linear(context, &x, &weight, &bias, &y, NULL));
        assert_ok(blksp_buffer_read(context, y.buffer, 0, results[with], sizeof results[with]));
    }
    assert_int_equal(gemm_calls, BATCH);
    for (int i = 0; i < ELEMENTS; i++)
        assert_true(results[0][i] == results[1][i]);
    assert_ok(blksp_context_set_tuning(context, "none"));
    tear_down_folder(NULL);
    context->device->backend = &bsp_opencl_backend;
    for (int i = 0; i < 4; i++)
        blksp_buffer_release(buffers[i]);
}

static blksp_status plan_product(blksp_context *context, blksp_tensor a, int64_t c_batch) {
    blksp_tensor b = blksp_tensor_dense(NULL, a.dtype, 1, a.shape[2], 8);
    blksp_tensor c = blksp_tensor_dense(NULL, a.dtype, c_batch, a.shape[1], 8);
    blksp_matmul_options options = {sizeof options, .sum_batches = c_batch != a.shape[0],
                                    .tier = BLKSP_TIER_PORTABLE, .tile = "clblast=1"};
    blksp_matmul_plan *plan;
    blksp_status status = blksp_matmul_plan_create(context, &a, &b, &c, &options, &plan);
    blksp_matmul_plan_destroy(plan);
    return status;
}

#define assert_declined(call, cause) assert_fails(call, BLKSP_ERROR_UNSUPPORTED, cause)

static void what_it_gets_wrong_is_declined(void **state) {
    blksp_context *context = *state;
    blksp_tensor a = blksp_tensor_dense(NULL, BLKSP_F32, 2, 8, 8), spaced = a, far = a;
    spaced.strides[0] = 128, spaced.strides[1] = 16, spaced.strides[2] = 2;
    far.strides[0] = INT32_MAX;
    assert_declined(plan_product(context, spaced, 2), "row-major or column-major");
    assert_declined(plan_product(context, far, 2), "32 bits");
    assert_declined(plan_product(context, a, 1), "does not sum");
    assert_declined(plan_product(context, blksp_tensor_dense(NULL, BLKSP_F32, 1, 8, 0), 1),
                    "empty");
    assert_declined(plan_product(context, blksp_tensor_dense(NULL, BLKSP_F16, 1, 8, 8), 1),
                    "f32 and f64");

    const matmul_operand near = {.line_inner = 8, .depth_inner = 1};
    matmul_arguments shape = {.x = near, .y = near, .c = near, .step_limit = 1};
    shape.c.origin = INT32_MAX - 60;
    bool has_run = true;
    assert_ok(bsp_gemm_launch(context, (bsp_gemm){.m = 8, .n = 8, .k = 8}, 1, &shape,
                              (bsp_memory[3]){NULL}, &has_run));
    assert_false(has_run);
}

static void old_versions_are_kept_from_intels_devices(void **state) {
    (void)state;
    const blksp_device_info intel = {.vendor = "Intel(R) Corporation"}, other = {.vendor = "Other"};
    assert_declined(bsp_clblast_check_version("/a.so.9/libclblast.so.1.6.2", &intel), "1.6.3");
    assert_declined(bsp_clblast_check_version("/lib/libclblast.so.1", &intel), "1.6.3");
    assert_declined(bsp_clblast_check_version("", &intel), "1.6.3");
    assert_ok(bsp_clblast_check_version("/lib/libclblast.so.1.6.3", &intel));
    assert_ok(bsp_clblast_check_version("/lib/libclblast.so.1.10.0", &intel));
    assert_ok(bsp_clblast_check_version("/lib/libclblast.so.1.5.3", &other));
}

static void declarations_agree_with_its_header(void **state) {
    (void)state;
#ifdef HAS_HEADER
    ASSERT_SIGNATURE(CLBlastSgemm, int, BSP_CLBLAST_GEMM(float))
    ASSERT_SIGNATURE(CLBlastDgemm, int, BSP_CLBLAST_GEMM(double))
    BSP_CLBLAST_CONSTANTS(ASSERT_CONSTANT)
#else
    skip();
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(every_order_offset_and_batch_agrees),
        DEVICE_TEST(a_bias_is_added_to_its_product),
        DEVICE_TEST(what_it_gets_wrong_is_declined),
        cmocka_unit_test(old_versions_are_kept_from_intels_devices),
        cmocka_unit_test(declarations_agree_with_its_header),
    };
    return run_on_devices(BLKSP_BACKEND_OPENCL, tests, BSP_COUNT(tests));
}
