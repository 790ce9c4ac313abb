// The library on a machine whose drivers offer nothing.
#include "blksp/cuda.h"
#include "runtime_testing.h"

static void each_backend_says_what_it_lacks(void **state) {
    (void)state;
    assert_int_equal(blksp_device_count(), 0);
    assert_null(blksp_device_get(0));
    assert_contains(blksp_backend_problem(BLKSP_BACKEND_CUDA), "NVIDIA driver");
    assert_contains(blksp_backend_problem(BLKSP_BACKEND_OPENCL), "ICD loader");
    assert_string_equal(blksp_last_error(), "");
}

static void opening_a_context_gives_the_reasons(void **state) {
    (void)state;
    const char *cuda = blksp_backend_problem(BLKSP_BACKEND_CUDA);
    const char *opencl = blksp_backend_problem(BLKSP_BACKEND_OPENCL);
    blksp_context *context;
    assert_fails(blksp_context_create("auto", NULL, &context), BLKSP_ERROR_NO_DEVICE, cuda);
    assert_contains(blksp_last_error(), opencl);
    assert_null(context);
    assert_fails(blksp_context_create("cuda", NULL, &context), BLKSP_ERROR_NO_DEVICE, cuda);
    assert_fails(blksp_context_create("opencl:0", NULL, &context), BLKSP_ERROR_NO_DEVICE, opencl);
    assert_fails(blksp_cuda_context_create(0, NULL, &context), BLKSP_ERROR_NO_DEVICE, cuda);
}

int main(void) {
    test_path no_vendors = make_temporary_folder();
    setenv("CUDA_VISIBLE_DEVICES", "-1", 1);
    setenv("OCL_ICD_VENDORS", no_vendors.text, 1);
    unsetenv("OCL_ICD_FILENAMES");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_backend_says_what_it_lacks),
        cmocka_unit_test(opening_a_context_gives_the_reasons),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    remove_tree(no_vendors.text);
    return failures;
}
