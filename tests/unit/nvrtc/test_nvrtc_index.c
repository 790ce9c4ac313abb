// The gather, scatter and broadcast kernels compile as CUDA.
#include "base/host.h"
#include "nvrtc_check.h"
#include "ops/broadcast/broadcast.h"
#include "ops/index/call.h"

// No kernel here depends on the generation, so the variants take turns over them.
static void assert_compiles(bsp_kernel_spec spec) {
    static size_t turn;
    assert_nvrtc_compiles(&spec, nvrtc_targets[turn++ % BSP_COUNT(nvrtc_targets)]);
}

static const blksp_dtype every_size[] = {BLKSP_U8, BLKSP_F16, BLKSP_F32, BLKSP_F64};

static void gathers_compile(void **state) {
    (void)state;
    for (size_t i = 0; i < BSP_COUNT(every_size); i++)
        for (blksp_dtype index = BLKSP_I32; index <= BLKSP_I64; index++) {
            assert_compiles(bsp_gather_strips_spec(every_size[i], index));
            assert_compiles(bsp_gather_spec(every_size[i], index, false));
            assert_compiles(bsp_gather_spec(every_size[i], index, true));
        }
    for (blksp_dtype index = BLKSP_U8; index <= BLKSP_I64; index++)
        assert_compiles(bsp_distribution_spec(index));
}

static void assert_scatters_compile(blksp_dtype dtype, int combine) {
    for (blksp_dtype index = BLKSP_I32; index <= BLKSP_I64; index++) {
        assert_compiles(bsp_scatter_spec(dtype, index, combine));
        bsp_strip_form form = {dtype, index, combine, .axis = index == BLKSP_I32 ? 1 : 2};
        form.is_large = form.axis == 1;
        assert_compiles(bsp_scatter_strips_spec(form));
        form.is_backward = true;
        if (combine == KEEP_LAST)
            assert_compiles(bsp_scatter_strips_spec(form));
    }
}

static void scatters_compile(void **state) {
    (void)state;
    for (size_t i = 0; i < BSP_COUNT(every_size); i++)
        assert_scatters_compile(every_size[i], KEEP_LAST);
    for (blksp_dtype dtype = BLKSP_I32; dtype <= BLKSP_I64; dtype++)
        assert_scatters_compile(dtype, ADD_INTEGERS);
    for (blksp_dtype dtype = BLKSP_F16; dtype <= BLKSP_F32; dtype++)
        assert_scatters_compile(dtype, ADD_FLOATS);
    for (blksp_dtype dtype = BLKSP_F16; dtype <= BLKSP_F64; dtype++)
        assert_scatters_compile(dtype, ADD_FIXED_POINT);
}

static void broadcasts_compile(void **state) {
    (void)state;
    for (blksp_dtype dtype = BLKSP_F16; dtype <= BLKSP_I64; dtype++)
        assert_compiles(bsp_broadcast_outer_spec(dtype));
    for (blksp_dtype dtype = BLKSP_F16; dtype <= BLKSP_F64; dtype++) {
        assert_compiles(bsp_broadcast_tile_sums_spec(dtype, false));
        assert_compiles(bsp_broadcast_tile_sums_spec(dtype, true));
        assert_compiles(bsp_broadcast_reduce_spec(dtype));
    }
}

int main(void) {
    int absence = nvrtc_absence_status();
    if (absence)
        return absence;
    const struct CMUnitTest tests[] = {cmocka_unit_test(gathers_compile),
                                       cmocka_unit_test(scatters_compile),
                                       cmocka_unit_test(broadcasts_compile)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
