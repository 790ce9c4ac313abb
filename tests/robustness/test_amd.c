// What AMD's driver and chips cannot do, on a simulated device with the traits of theirs.
#include "base/host.h"
#include "ops/common/movement.h"
#include "reported_gpus.h"
#include "support.h"
#include "tuning_files.h"

#define DEVICE "opencl:0"

static bsp_cl_api real;
static int64_t launched_groups;
static int matrix_kernels;

static int32_t count_groups(cl_command_queue queue, cl_kernel kernel, uint32_t dimensions,
                            const size_t *offset, const size_t *global, const size_t *local,
                            uint32_t waits, const cl_event *events, cl_event *event) {
    assert_int_equal(offset ? offset[1] : 0, launched_groups);
    launched_groups += (int64_t)(global[0] / local[0]);
    return real.EnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local, waits,
                                     events, event);
}

// The simulated driver aborts on a launch of 2^32 work-items.
static void a_launch_of_too_many_work_items_comes_in_parts(void **state) {
    (void)state;
    blksp_context *context;
    assert_ok(blksp_context_create(DEVICE, NULL, &context));
    real = bsp_cl;
    bsp_cl.EnqueueNDRangeKernel = count_groups;
    const int64_t limit = (INT64_C(1) << 32) / BSP_MOVEMENT_THREADS;
    const int64_t sizes[] = {limit - 1, limit, INT32_MAX};
    const bsp_kernel_spec spec = bsp_cast_spec();
    for (size_t i = 0; i < BSP_COUNT(sizes); i++) {
        launched_groups = 0;
        assert_ok(bsp_movement_launch(context, &spec, sizes[i], &BSP_ARGUMENT(limit), 1));
        assert_int_equal(launched_groups, sizes[i]);
    }
    bsp_cl = real;
    blksp_context_release(context);
}

static cl_kernel count_matrix_kernels(cl_program program, const char *name, int32_t *result) {
    matrix_kernels += strstr(name, "matrix") != NULL;
    return real.CreateKernel(program, name, result);
}

typedef blksp_status operation(scene *s, blksp_dtype dtype, blksp_tier tier);

#define MATRICES(batch) dense(s, dtype, batch, SIDE, SIDE)
#define TOKENS dense(s, dtype, BATCH, SIDE, 64)

static blksp_status matmul(scene *s, blksp_dtype dtype, blksp_tier tier) {
    return blksp_matmul(s->context, 1, sparse(s, dtype, SQUARE), MATRICES(BATCH), 0,
                        MATRICES(BATCH), &(blksp_matmul_options){.tier = tier});
}

static blksp_status linear_backward(scene *s, blksp_dtype dtype, blksp_tier tier) {
    return blksp_linear_backward(s->context, MATRICES(BATCH), MATRICES(1), MATRICES(BATCH), 0,
                                 MATRICES(BATCH), dense(s, BLKSP_F32, 1, SIDE, SIDE), NULL,
                                 &(blksp_linear_options){.tier = tier});
}

static blksp_status attention(scene *s, blksp_dtype dtype, blksp_tier tier) {
    const blksp_attention_tensors tensors = {.q = TOKENS, .k = TOKENS, .v = TOKENS, .o = TOKENS};
    return blksp_attention(s->context, &tensors, &(blksp_attention_options){.tier = tier});
}

static bool takes_matrix_unit(const reported_gpu *gpu, const char *tuning, operation *run,
                              blksp_dtype dtype, blksp_tier tier) {
    layout_set layouts = create_layouts();
    scene s = open_scene(DEVICE, &layouts);
    assert_ok(blksp_context_set_tuning(s.context, tuning));
    assert_null(blksp_context_notice(s.context));
    s.context->traits = reported_traits(gpu);
    real = bsp_cl;
    bsp_cl.CreateKernel = count_matrix_kernels;
    matrix_kernels = 0;
    assert_ok(run(&s, dtype, tier));
    bsp_cl = real;
    close_scene(&s);
    release_layouts(&layouts);
    forget_kernels(DEVICE);
    return matrix_kernels > 0;
}

static void f16_takes_the_matrix_unit_of_an_mi200_only_by_force(void **state) {
    (void)state;
    const reported_gpu *mi200 = &reported_gpus[0], *mi300 = &reported_gpus[1];
    write_tuning(HEADER "device opencl *\nmatmul -> matrix\nattention -> matrix\n");
    operation *const operations[] = {matmul, linear_backward, attention};
    for (size_t i = 0; i < 2 * BSP_COUNT(operations); i++) {
        const char *tuning = i % 2 ? tuning_file.text : "none";
        operation *run = operations[i / 2];
        assert_false(takes_matrix_unit(mi200, tuning, run, BLKSP_F16, BLKSP_TIER_AUTO));
        assert_true(takes_matrix_unit(mi200, tuning, run, BLKSP_F16, BLKSP_TIER_MATRIX));
        assert_true(takes_matrix_unit(mi200, tuning, run, BLKSP_BF16, BLKSP_TIER_AUTO));
        assert_true(takes_matrix_unit(mi300, tuning, run, BLKSP_F16, BLKSP_TIER_AUTO));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_launch_of_too_many_work_items_comes_in_parts),
        FILE_TEST(f16_takes_the_matrix_unit_of_an_mi200_only_by_force),
    };
    return cmocka_run_group_tests(tests, isolate, NULL);
}
