// The kernels of an expert layer compile as CUDA, and its products get the fastest tier.
#include "base/host.h"
#include "grouped_problems.h"
#include "nvrtc_check.h"
#include "ops/experts/call.h"

// Hopper gets every kind, and the other generations take turns.
static void products_compile(void **state) {
    (void)state;
    for (size_t i = 0; i < 2 * BSP_COUNT(grouped_specs); i++) {
        int sm = i % 2 ? 90 : i % 4 ? 80 : 120;
        bsp_traits traits = nvrtc_traits(sm);
        bsp_choice choice = choose_grouped(&traits, grouped_specs[i / 2], BLKSP_BF16);
        assert_int_equal(choice.family->tier, traits.info.best_tier);
        assert_nvrtc_compiles(&choice.spec, sm);
    }
    bsp_traits traits = nvrtc_traits(80);
    bsp_choice choice = choose_grouped(&traits, grouped_specs[0], BLKSP_F32);
    assert_nvrtc_compiles(&choice.spec, 80);
}

static void the_other_kernels_compile(void **state) {
    (void)state;
    const blksp_experts_options options = {.activation = BLKSP_GELU, .gating = BLKSP_INTERLEAVED};
    const bsp_kernel_spec specs[] = {bsp_grouped_schedule_spec(),
                                     bsp_experts_sort_spec(),
                                     bsp_experts_combine_spec(BLKSP_BF16, BSP_WIDEST_UNIT),
                                     bsp_experts_copy_spec(BLKSP_F16, 2),
                                     bsp_experts_backward_spec(BLKSP_F16, 16, &options),
                                     bsp_experts_backward_spec(BLKSP_F64, 8, &options)};
    for (size_t i = 0; i < BSP_COUNT(specs); i++)
        assert_nvrtc_compiles(&specs[i], nvrtc_targets[i % BSP_COUNT(nvrtc_targets)]);
}

int main(void) {
    int absence = nvrtc_absence_status();
    if (absence)
        return absence;
    const struct CMUnitTest tests[] = {cmocka_unit_test(products_compile),
                                       cmocka_unit_test(the_other_kernels_compile)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
