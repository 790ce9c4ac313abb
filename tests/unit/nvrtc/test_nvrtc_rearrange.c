// Every variant of the rearranging kernels compiles as CUDA.
#include "base/host.h"
#include "nvrtc_check.h"
#include "ops/rearrange/operands.h"

static void assert_compiles_everywhere(bsp_kernel_spec spec) {
    for (size_t i = 0; i < BSP_COUNT(nvrtc_targets); i++)
        assert_nvrtc_compiles(&spec, nvrtc_targets[i]);
}

static void copies_compile(void **state) {
    (void)state;
    assert_compiles_everywhere(bsp_move_pieces_spec());
    for (int bytes = 1; bytes <= BSP_WIDEST_UNIT; bytes *= 2)
        assert_compiles_everywhere(bsp_move_by_lookup_spec(bytes));
    for (int bytes = 1; bytes <= 8; bytes *= 2)
        assert_compiles_everywhere(bsp_transpose_spec(bytes));
}

static void sums_compile(void **state) {
    (void)state;
    for (blksp_dtype dtype = BLKSP_F16; dtype <= BLKSP_F64; dtype++) {
        assert_compiles_everywhere(bsp_sum_copies_spec(dtype));
        assert_compiles_everywhere(bsp_sum_by_lookup_spec(dtype));
    }
}

int main(void) {
    int absence = nvrtc_absence_status();
    if (absence)
        return absence;
    const struct CMUnitTest tests[] = {cmocka_unit_test(copies_compile),
                                       cmocka_unit_test(sums_compile)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
