// The element-wise kernel and the column sums compile as CUDA.
#include "base/host.h"
#include "nvrtc_check.h"
#include "ops/elementwise/map.h"
#include "ops/linear/column_sums.h"

static int unit_bytes_for(blksp_dtype dtype, bool wide) {
    return wide ? BSP_WIDEST_UNIT : (int)blksp_dtype_size(dtype);
}

// Each formula meets each dtype and each walk, while the units and the targets rotate.
static void maps_compile(void **state) {
    (void)state;
    size_t count = 0;
    for (formula_kind formula = 0; formula < FORMULA_COUNT; formula++)
        for (blksp_dtype dtype = BLKSP_F16; dtype <= BLKSP_F64; dtype++, count++) {
            bsp_kernel_spec spec = bsp_map_spec(dtype, unit_bytes_for(dtype, count % 5 != 0),
                                                formula, (formula + dtype) % WALK_COUNT);
            assert_nvrtc_compiles(&spec, nvrtc_targets[count % BSP_COUNT(nvrtc_targets)]);
        }
}

static void column_sums_compile(void **state) {
    (void)state;
    for (blksp_dtype dtype = BLKSP_F16; dtype <= BLKSP_F64; dtype++)
        for (size_t i = 0; i < BSP_COUNT(nvrtc_targets); i++) {
            bsp_kernel_spec spec = bsp_column_sums_spec(dtype, unit_bytes_for(dtype, i > 0));
            assert_nvrtc_compiles(&spec, nvrtc_targets[i]);
        }
}

int main(void) {
    int absence = nvrtc_absence_status();
    if (absence)
        return absence;
    const struct CMUnitTest tests[] = {cmocka_unit_test(maps_compile),
                                       cmocka_unit_test(column_sums_compile)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
