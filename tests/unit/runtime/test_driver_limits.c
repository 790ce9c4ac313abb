// Limits that AMD's and Intel's drivers have, imposed on a CPU device.
#include "backends/opencl/api.h"
#include "blksp/opencl.h"
#include "runtime/context.h"
#include "runtime_testing.h"

enum {
    TOKENS = 640,
    FEATURES = 64,
    ELEMENTS = TOKENS * FEATURES
};

static void long_work_is_cut_up_except_on_nvidia_and_cpus(void **state) {
    (void)state;
    bsp_traits intel = {
        .info = {.vendor = "Intel(R) Corporation", .is_gpu = true, .compute_units = 100}};
    intel.launch_flops = bsp_most_launch_flops(&intel);
    assert_int_equal(bsp_groups_per_launch(&intel, BLKSP_TIER_PORTABLE, 4000, 2e11), 4000);
    assert_int_equal(bsp_groups_per_launch(&intel, BLKSP_TIER_PORTABLE, 4000, 2e12), 400);
    assert_int_equal(bsp_groups_per_launch(&intel, BLKSP_TIER_MATRIX, 4000, 2e12), 800);
    assert_int_equal(bsp_groups_per_launch(&intel, BLKSP_TIER_PORTABLE, 4000, 1e30), 100);
    assert_int_equal(bsp_groups_per_launch(&intel, BLKSP_TIER_PORTABLE, 7, 1e30), 7);
    bsp_traits amd = intel, nvidia = intel, cpu = intel;
    bsp_format(amd.info.vendor, sizeof amd.info.vendor, "Advanced Micro Devices, Inc.");
    nvidia.nvidia_sm = 90;
    cpu.info.is_gpu = false;
    amd.launch_flops = bsp_most_launch_flops(&amd);
    nvidia.launch_flops = bsp_most_launch_flops(&nvidia);
    cpu.launch_flops = bsp_most_launch_flops(&cpu);
    assert_int_equal(bsp_groups_per_launch(&amd, BLKSP_TIER_PORTABLE, 4000, 2e12), 2000);
    assert_int_equal(bsp_groups_per_launch(&nvidia, BLKSP_TIER_PORTABLE, 4000, 1e30), 4000);
    assert_int_equal(bsp_groups_per_launch(&cpu, BLKSP_TIER_PORTABLE, 4000, 1e30), 4000);
}

static bsp_cl_api real;
static int later_parts;

static int32_t count_parts(cl_command_queue queue, cl_kernel kernel, uint32_t dimensions,
                           const size_t *offset, const size_t *global, const size_t *local,
                           uint32_t waits, const cl_event *events, cl_event *event) {
    later_parts += offset != NULL;
    return real.EnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local, waits,
                                     events, event);
}

static blksp_tensor filled_matrix(blksp_context *context, int64_t rows, int64_t columns) {
    static float values[ELEMENTS];
    uint64_t seed = 1;
    for (int i = 0; i < ELEMENTS; i++)
        values[i] = (float)random_below(&seed, 9) / 8;
    blksp_tensor x = blksp_tensor_dense(NULL, BLKSP_F32, 1, rows, columns);
    assert_ok(blksp_tensor_allocate(context, &x));
    assert_ok(blksp_buffer_write(context, x.buffer, 0, values, blksp_buffer_size(x.buffer)));
    return x;
}

static void compute(bool attends, bool in_parts, float *result) {
    blksp_context *context = open_context();
    context->traits.launch_flops = in_parts ? 1e6 : 0;
    context->traits.info.compute_units = 2;
    blksp_tensor x = filled_matrix(context, TOKENS, FEATURES),
                 y = filled_matrix(context, FEATURES, FEATURES);
    blksp_tensor out = filled_matrix(context, TOKENS, FEATURES);
    const blksp_attention_tensors tensors = {sizeof tensors, .q = &x, .k = &y, .v = &y, .o = &out};
    const blksp_attention_options attention = {sizeof attention, .tile = "split=0"};
    const blksp_matmul_options product = {sizeof product, .tile = "height=32,width=64,split=0"};
    assert_ok(attends ? blksp_attention(context, &tensors, &attention)
                      : blksp_matmul(context, 1, &x, &y, 1, &out, &product));
    assert_ok(blksp_buffer_read(context, out.buffer, 0, result, ELEMENTS * sizeof *result));
    blksp_buffer_release(x.buffer);
    blksp_buffer_release(y.buffer);
    blksp_buffer_release(out.buffer);
    blksp_context_release(context);
}

static void skip_on_a_gpu(const blksp_context *context) {
    if (context->traits.info.is_gpu)
        skip();
}

static void launches_in_parts_give_the_same_result(void **state) {
    skip_on_a_gpu(*state);
    static float whole[ELEMENTS], parted[ELEMENTS];
    real = bsp_cl;
    bsp_cl.EnqueueNDRangeKernel = count_parts;
    for (int attends = 0; attends < 2; attends++) {
        later_parts = 0;
        compute(attends, false, whole);
        assert_int_equal(later_parts, 0);
        compute(attends, true, parted);
        assert_true(later_parts > 1);
        assert_memory_equal(whole, parted, sizeof whole);
    }
    bsp_cl = real;
}

static void a_buffer_beyond_the_devices_limit_is_not_wrapped(void **state) {
    skip_on_a_gpu(*state);
    blksp_context *context = *state;
    blksp_buffer *large = filled_buffer(context, 4096, 7), *wrapped;
    cl_mem memory;
    assert_ok(blksp_opencl_buffer_memory(large, &memory));
    context->traits.info.max_buffer_bytes = 4095;
    assert_fails(blksp_opencl_buffer_wrap(context, memory, &wrapped), BLKSP_ERROR_UNSUPPORTED,
                 "memory has 4096 bytes");
    assert_int_equal(byte_at(context, large, 4095), 7);
    blksp_buffer_release(large);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(long_work_is_cut_up_except_on_nvidia_and_cpus),
        DEVICE_TEST(launches_in_parts_give_the_same_result),
        DEVICE_TEST(a_buffer_beyond_the_devices_limit_is_not_wrapped),
    };
    return run_on_devices(BLKSP_BACKEND_OPENCL, tests, BSP_COUNT(tests));
}
