// Attention's portable kernel, and the small kernels around the passes, compile for NVIDIA GPUs.
#include "attention_problems.h"
#include "base/host.h"
#include "nvrtc_check.h"
#include "ops/attention/commands/commands.h"

static void the_small_kernels_compile(void **state) {
    (void)state;
    const bsp_kernel_spec specs[] = {
        BSP_TEAM_SPEC(statistics),
        BSP_TEAM_SPEC(sink_gradient),
        BSP_TEAM_SPEC(bounds_check),
        bsp_repair_spec(&(bsp_attention_problem){0}, PASS_FORWARD, BLKSP_F32),
        bsp_repair_spec(&(bsp_attention_problem){0}, PASS_GRAD_Q, BLKSP_F16),
        bsp_repair_spec(&(bsp_attention_problem){0}, PASS_GRAD_KV, BLKSP_BF16),
        BSP_HELPER_SPEC(reduce),
        BSP_TEAM_SPEC(product),
        BSP_HELPER_SPEC(sum),
        bsp_list_spec(32),
        bsp_list_spec(HELPER_THREADS),
        BSP_SELECTION_SPEC(transpose, false),
        BSP_SELECTION_SPEC(order, true),
        BSP_SELECTION_SPEC(reduce_keys, false),
        bsp_combine_spec(PASS_FORWARD, BLKSP_F16),
        bsp_combine_spec(PASS_GRAD_Q, BLKSP_BF16)};
    for (size_t target = 0; target < BSP_COUNT(nvrtc_targets); target++)
        for (size_t i = 0; i < BSP_COUNT(specs); i++)
            assert_nvrtc_compiles(&specs[i], nvrtc_targets[target]);
}

// Each pass meets each dtype and each target.
static void the_passes_compile(void **state) {
    (void)state;
    const attention_spec specs[] = {
        {BLKSP_F32, 4, 4, 1000, 1000, .features = 128},
        {BLKSP_F16, 4, 2, 3, 9, .features = 300},
        {BLKSP_BF16, 4, 2, 1000, 1000, 40, .options = {.soft_cap = 30, .dropout = 0.5}},
    };
    for (int pass = PASS_FORWARD; pass <= PASS_GRAD_KV; pass++) {
        for (size_t i = 0; i < BSP_COUNT(specs); i++) {
            bsp_attention_problem problem = attention_problem(specs[i], pass);
            problem.has_mask = problem.has_bias = problem.has_relative_terms = problem.has_dropout;
            int sm = nvrtc_targets[(i + (size_t)pass) % BSP_COUNT(nvrtc_targets)];
            bsp_traits traits = nvrtc_traits(sm);
            bsp_choice choice;
            assert_ok(
                choose_attention(&traits, &problem, BLKSP_TIER_PORTABLE, pass, NULL, &choice));
            assert_nvrtc_compiles(&choice.spec, sm);
        }
    }
}

int main(void) {
    int absence = nvrtc_absence_status();
    if (absence)
        return absence;
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_small_kernels_compile),
                                       cmocka_unit_test(the_passes_compile)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
