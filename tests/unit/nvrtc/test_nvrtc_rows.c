// The kernels that work along rows compile as CUDA.
#include "base/host.h"
#include "nvrtc_check.h"
#include "ops/rows/job.h"

// Compiling every variant for every generation would take minutes, so the generations take turns.
static int next_target(void) {
    static size_t turn;
    return nvrtc_targets[turn++ % BSP_COUNT(nvrtc_targets)];
}

static const struct {
    blksp_dtype dtype;
    int unit_bytes;
    bool ragged_units;
} variants[] = {{BLKSP_F32, 16, false}, {BLKSP_F32, 4, false}, {BLKSP_BF16, 16, false},
                {BLKSP_F16, 16, true},  {BLKSP_BF16, 8, true}, {BLKSP_F16, 2, false},
                {BLKSP_F64, 16, true}};

static void row_kernels_compile(void **state) {
    (void)state;
    for (size_t i = 0; i < BSP_COUNT(variants); i++) {
        for (bsp_row_kernel kernel = 0; kernel < BSP_ROW_KERNELS; kernel++) {
            bsp_traits traits = nvrtc_traits(next_target());
            bsp_row_parts parts =
                i % 2 && bsp_row_parts_can_meet(&traits, kernel) ? BSP_PARTS_MEET : BSP_PARTS_APART;
            if (kernel == BSP_ROW_SOFTMAX && i == 0)
                parts = BSP_LARGE_PARTS_MEET;
            bsp_kernel_spec spec =
                bsp_row_spec(&traits, kernel, variants[i].dtype, variants[i].unit_bytes,
                             variants[i].ragged_units, parts);
            assert_nvrtc_compiles(&spec, traits.nvidia_sm);
        }
    }
}

static void column_sums_compile(void **state) {
    (void)state;
    for (size_t i = 0; i < BSP_COUNT(variants); i++) {
        int sm = next_target();
        bsp_kernel_spec sums = bsp_norm_columns_spec(variants[i].dtype, variants[i].unit_bytes);
        bsp_kernel_spec reduction = bsp_norm_reduce_spec(variants[i].dtype);
        assert_nvrtc_compiles(&sums, sm);
        assert_nvrtc_compiles(&reduction, sm);
    }
}

int main(void) {
    int absence = nvrtc_absence_status();
    if (absence)
        return absence;
    const struct CMUnitTest tests[] = {cmocka_unit_test(row_kernels_compile),
                                       cmocka_unit_test(column_sums_compile)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
