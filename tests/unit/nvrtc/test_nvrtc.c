// Compiling for NVIDIA chips without one.
#include "jit/pool_fallback.h"
#include "nvrtc_check.h"
#include "probe_kernel.h"

static blksp_status compile_for(int sm, const bsp_kernel_spec *spec, bool *is_cubin) {
    const bsp_traits traits = nvrtc_traits(sm);
    void *binary;
    size_t bytes;
    blksp_status status =
        bsp_kernel_compile(&bsp_cuda_backend, NULL, &traits, spec, &binary, &bytes);
    if (status != BLKSP_OK)
        return status;
    *is_cubin = memcmp(binary, "\177ELF", 4) == 0;
    if (!*is_cubin) {
        assert_int_equal(strlen(binary) + 1, bytes);
        assert_contains((const char *)binary, ".entry probe");
    }
    free(binary);
    return BLKSP_OK;
}

static void a_known_chip_gets_a_cubin_and_a_later_one_ptx(void **state) {
    (void)state;
    bsp_kernel_spec spec = probe_spec(1024);
    bool is_cubin = false;
    assert_ok(compile_for(80, &spec, &is_cubin));
    assert_true(is_cubin);
    assert_ok(compile_for(990, &spec, &is_cubin));
    assert_false(is_cubin);
    assert_fails(compile_for(20, &spec, &is_cubin), BLKSP_ERROR_UNSUPPORTED, "sm_20");
}

static void only_sm_90_has_wgmma(void **state) {
    (void)state;
    const bsp_kernel_spec spec = {
        .file = "fence.cu",
        .entry = "fence",
        .text = "__global__ void fence() { asm volatile(\"wgmma.fence.sync.aligned;\"); }\n"};
    bool is_cubin = false;
    assert_ok(compile_for(90, &spec, &is_cubin));
    assert_true(is_cubin);
    assert_fails(compile_for(80, &spec, &is_cubin), BLKSP_ERROR_COMPILE, "wgmma");
}

static void the_log_names_the_place_and_shows_the_defines(void **state) {
    (void)state;
    bsp_kernel_spec spec = {.file = "wrong.cu",
                            .entry = "wrong",
                            .text = "#include \"kernels/common/half.h\"\n"
                                    "static_assert(LIMIT != -3 || NVIDIA_SM != 86, \"both\");\n"};
    bsp_define(&spec, "LIMIT", -3);
    bool is_cubin;
    assert_fails(compile_for(86, &spec, &is_cubin), BLKSP_ERROR_COMPILE, "wrong.cu(2)");
    assert_contains(blksp_last_error(), "-DLIMIT=-3");
}

static void the_pool_probe_compiles(void **state) {
    (void)state;
    bsp_kernel_spec spec = bsp_pool_probe_spec((size_t)96 << 10);
    assert_nvrtc_compiles(&spec, 90);
}

int main(void) {
    int absence = nvrtc_absence_status();
    if (absence != 0)
        return absence;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_known_chip_gets_a_cubin_and_a_later_one_ptx),
        cmocka_unit_test(only_sm_90_has_wgmma),
        cmocka_unit_test(the_log_names_the_place_and_shows_the_defines),
        cmocka_unit_test(the_pool_probe_compiles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
