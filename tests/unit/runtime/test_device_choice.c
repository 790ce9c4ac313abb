// What "auto" does about GPUs that it cannot use. The tests stage them by editing the device lists.
#include "base/error.h"
#include "runtime/device.h"
#include "runtime_testing.h"

static bsp_device_list *staged_cuda(bsp_device_list list) {
    bsp_device_list *cuda = (bsp_device_list *)bsp_list_devices(BLKSP_BACKEND_CUDA);
    *cuda = list;
    return cuda;
}

// `part` is NULL if there must be no notice.
static void assert_notice(const char *selector, const char *part) {
    blksp_context *context;
    assert_ok(blksp_context_create(selector, NULL, &context));
    assert_int_equal(blksp_context_device(context)->backend, BLKSP_BACKEND_OPENCL);
    const char *notice = blksp_context_notice(context);
    if (part == NULL)
        assert_null(notice);
    else
        assert_contains(notice, part);
    blksp_context_release(context);
}

static bsp_traits card = {.info = {.selector = "cuda:0", .name = "Card", .is_gpu = true}};

static void a_gpu_with_a_problem_is_named(void **state) {
    (void)state;
    strcpy(card.info.problem, "no compiler");
    staged_cuda((bsp_device_list){.backend = &bsp_cuda_backend, .devices = &card, .count = 1});
    assert_notice("auto", "cuda:0 (Card) cannot be used: no compiler");
    assert_notice("opencl", NULL);
    blksp_context *context;
    assert_fails(blksp_context_create("cuda", NULL, &context), BLKSP_ERROR_NO_DEVICE,
                 "no compiler");
    assert_fails(blksp_context_create("cuda:0", NULL, &context), BLKSP_ERROR_NO_DEVICE,
                 "no compiler");
}

static blksp_status refuse_to_open(int index, void *shared, void **device) {
    (void)index, (void)shared, (void)device;
    return BSP_FAIL(BLKSP_ERROR_DRIVER, "busy");
}

static void a_gpu_that_fails_to_open_is_named(void **state) {
    (void)state;
    static const bsp_backend busy = {.kind = BLKSP_BACKEND_CUDA, .open_device = refuse_to_open};
    card.info.problem[0] = '\0';
    staged_cuda((bsp_device_list){.backend = &busy, .devices = &card, .count = 1});
    assert_notice("auto", "cuda:0 (Card) could not be opened: busy");
}

static void a_missing_backend_is_named_only_if_there_is_a_sign_of_a_card(void **state) {
    (void)state;
    bsp_device_list *cuda =
        staged_cuda((bsp_device_list){.backend = &bsp_cuda_backend, .problem = "the reason"});
    const bsp_device_list *opencl = bsp_list_devices(BLKSP_BACKEND_OPENCL);
    for (int sm = 90; sm >= 0; sm -= 90) {
        for (int i = 0; i < opencl->count; i++)
            opencl->devices[i].nvidia_sm = sm;
        assert_notice("auto", sm != 0 ? "the reason" : NULL);
    }
    cuda->driver_failed = true;
    assert_notice("auto", "the reason");
}

static void a_gpu_is_preferred_to_a_cpu_listed_before_it(void **state) {
    (void)state;
    bsp_device_list *opencl = (bsp_device_list *)bsp_list_devices(BLKSP_BACKEND_OPENCL);
    const bsp_device_list real = *opencl;
    bsp_backend backend = bsp_opencl_backend;
    backend.open_device = refuse_to_open;
    bsp_traits devices[] = {{.info = {.selector = "opencl:0", .name = "CPU"}},
                            {.info = {.selector = "opencl:1", .name = "GPU", .is_gpu = true}}};
    *opencl = (bsp_device_list){.backend = &backend, .devices = devices, .count = 2};
    blksp_context *context;
    blksp_status status = blksp_context_create("opencl", NULL, &context);
    *opencl = real;
    assert_fails(status, BLKSP_ERROR_NO_DEVICE, "(GPU) could not be opened: busy; opencl:0 (CPU)");
}

int main(void) {
    const char *problem = blksp_backend_problem(BLKSP_BACKEND_OPENCL);
    if (problem != NULL) {
        print_message("Skipped: %s\n", problem);
        return EXIT_SKIPPED;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_gpu_with_a_problem_is_named),
        cmocka_unit_test(a_gpu_that_fails_to_open_is_named),
        cmocka_unit_test(a_missing_backend_is_named_only_if_there_is_a_sign_of_a_card),
        cmocka_unit_test(a_gpu_is_preferred_to_a_cpu_listed_before_it),
    };
    const bsp_device_list real = *bsp_list_devices(BLKSP_BACKEND_CUDA);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    staged_cuda(real);
    return failures;
}
