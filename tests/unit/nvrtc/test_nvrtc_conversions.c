// Every variant of the conversion kernels compiles as CUDA.
#include "base/host.h"
#include "nvrtc_check.h"
#include "ops/common/overhang.h"

static void assert_compiles_everywhere(bsp_kernel_spec spec) {
    for (size_t i = 0; i < BSP_COUNT(nvrtc_targets); i++)
        assert_nvrtc_compiles(&spec, nvrtc_targets[i]);
}

static void unit_kernels_compile(void **state) {
    (void)state;
    for (int unit_bytes = 1; unit_bytes <= BSP_WIDEST_UNIT; unit_bytes *= 2) {
        assert_compiles_everywhere(bsp_to_sparse_spec(unit_bytes));
        assert_compiles_everywhere(bsp_to_dense_spec(unit_bytes));
        assert_compiles_everywhere(bsp_block_mask_spec(unit_bytes, false));
        assert_compiles_everywhere(bsp_block_mask_spec(unit_bytes, true));
        assert_compiles_everywhere(bsp_clear_overhang_spec(unit_bytes));
    }
}

static void casts_compile(void **state) {
    (void)state;
    assert_compiles_everywhere(bsp_cast_spec());
    for (blksp_dtype source = BLKSP_F16; source <= BLKSP_F32; source++)
        for (blksp_dtype target = BLKSP_F16; target <= BLKSP_F32; target++)
            if (source != target)
                assert_compiles_everywhere(bsp_cast_floats_spec(source, target));
}

int main(void) {
    int absence = nvrtc_absence_status();
    if (absence)
        return absence;
    const struct CMUnitTest tests[] = {cmocka_unit_test(unit_kernels_compile),
                                       cmocka_unit_test(casts_compile)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
