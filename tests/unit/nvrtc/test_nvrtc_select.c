// The kernels that choose blocks compile as CUDA.
#include "base/host.h"
#include "nvrtc_check.h"
#include "ops/select/call.h"

static void pooling_compiles(void **state) {
    (void)state;
    for (blksp_dtype dtype = BLKSP_F16; dtype <= BLKSP_F32; dtype++) {
        bsp_kernel_spec wide = bsp_select_pool_spec(dtype, BSP_WIDEST_UNIT);
        bsp_kernel_spec narrow = bsp_select_pool_spec(dtype, (int)blksp_dtype_size(dtype));
        assert_nvrtc_compiles(&wide, nvrtc_targets[dtype - BLKSP_F16]);
        assert_nvrtc_compiles(&narrow, nvrtc_targets[BLKSP_F32 - dtype]);
    }
}

static void scoring_choosing_and_listing_compile(void **state) {
    (void)state;
    const bsp_kernel_spec specs[] = {bsp_select_score_spec(), bsp_select_choose_spec(false),
                                     bsp_select_choose_spec(true), bsp_select_listed_spec()};
    for (size_t i = 0; i < BSP_COUNT(specs); i++)
        for (size_t target = 0; target < BSP_COUNT(nvrtc_targets); target++)
            assert_nvrtc_compiles(&specs[i], nvrtc_targets[target]);
}

int main(void) {
    int absence = nvrtc_absence_status();
    if (absence)
        return absence;
    const struct CMUnitTest tests[] = {cmocka_unit_test(pooling_compiles),
                                       cmocka_unit_test(scoring_choosing_and_listing_compile)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
