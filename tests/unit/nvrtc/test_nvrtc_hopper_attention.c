// The Hopper tier of attention has a tile for every problem that it accepts, and its kernels
// compile.
#include "attention_problems.h"
#include "base/host.h"
#include "nvrtc_check.h"

static bsp_attention_problem problem_of(int features, int value_features, int block) {
    bsp_attention_problem problem = {.dtype = BLKSP_BF16};
    for (size_t pass = 0; pass < BSP_COUNT(problem.passes); pass++)
        problem.passes[pass] = (attention_arguments){.out = {.aligned = 1, .present = 1},
                                                     .heads = 4,
                                                     .group = 1,
                                                     .slices = 4,
                                                     .queries = 4096,
                                                     .keys = 4096,
                                                     .features = features,
                                                     .value_features = value_features,
                                                     .layout_map = {1, 4},
                                                     .pack = 1,
                                                     .own_shift = bsp_log2(block),
                                                     .other_shift = bsp_log2(block),
                                                     .dtype = BLKSP_BF16,
                                                     .scale = 1};
    return problem;
}

static bsp_choice choose(const bsp_attention_problem *problem, int pass) {
    const bsp_traits traits = nvrtc_traits(90);
    bsp_choice choice;
    assert_ok(choose_attention(&traits, problem, BLKSP_TIER_HOPPER, pass, NULL, &choice));
    return choice;
}

// The tuner saves this text, and plans with it again.
static void a_plans_tile_text_gives_the_same_kernel(void **state) {
    (void)state;
    const bsp_traits traits = nvrtc_traits(90);
    for (blksp_tier tier = BLKSP_TIER_PORTABLE; tier <= BLKSP_TIER_HOPPER; tier++)
        for (int block = 16; block <= 256; block *= 2)
            for (int pass = PASS_FORWARD; pass <= PASS_GRAD_KV; pass++) {
                bsp_attention_problem problem = problem_of(128, 128, block);
                bsp_choice first, again;
                assert_ok(choose_attention(&traits, &problem, tier, pass, NULL, &first));
                const tile_text chosen =
                    text_of(&first, bsp_attention_operation.pass_prefixes[pass]);
                assert_ok(choose_attention(&traits, &problem, tier, pass, chosen.text, &again));
                assert_string_equal(first.spec.defines, again.spec.defines);
            }
}

static void every_head_size_and_block_has_a_tile(void **state) {
    (void)state;
    for (int features = 8; features <= 256; features += 8)
        for (int value_features = 8; value_features <= 256; value_features += 8)
            for (int block = 16; block <= 1024; block *= 2) {
                bsp_attention_problem problem = problem_of(features, value_features, block);
                for (int pass = PASS_FORWARD; pass <= PASS_GRAD_KV; pass++) {
                    bsp_choice choice = choose(&problem, pass);
                    assert_in_range(parameter_of(&choice, "height"), 16, block);
                }
            }
}

static void a_deterministic_backward_is_not_fused(void **state) {
    (void)state;
    bsp_attention_problem problem = problem_of(128, 128, 128);
    bsp_choice choice = choose(&problem, PASS_GRAD_KV);
    assert_int_equal(parameter_of(&choice, "fused"), 1);
    problem.deterministic = true;
    choice = choose(&problem, PASS_GRAD_KV);
    assert_int_equal(parameter_of(&choice, "fused"), 0);
}

// Release 0.1 chose these, and had room for one more stage.
static void a_fused_tile_takes_only_the_stages_that_fit(void **state) {
    (void)state;
    const bsp_traits traits = nvrtc_traits(90);
    const char *const tiles[] = {"grad_kv.stages=5", "grad_kv.stages=6,grad_kv.fused=1"};
    for (size_t i = 0; i < BSP_COUNT(tiles); i++) {
        bsp_attention_problem problem = problem_of(64 << i, 64 << i, 128);
        bsp_choice usual = choose(&problem, PASS_GRAD_KV), given;
        assert_ok(
            choose_attention(&traits, &problem, BLKSP_TIER_HOPPER, PASS_GRAD_KV, tiles[i], &given));
        assert_string_equal(usual.spec.defines, given.spec.defines);
    }
}

static void the_default_kernels_compile(void **state) {
    (void)state;
    const int sizes[][3] = {{128, 128, 128}, {128, 128, 32}, {64, 64, 128}, {256, 200, 64}};
    for (size_t i = 0; i < BSP_COUNT(sizes); i++) {
        bsp_attention_problem problem = problem_of(sizes[i][0], sizes[i][1], sizes[i][2]);
        problem.dtype = i % 2 ? BLKSP_F16 : BLKSP_BF16;
        for (int pass = PASS_FORWARD; pass <= PASS_GRAD_KV; pass++) {
            problem.passes[pass].dtype = problem.dtype;
            problem.passes[pass].soft_cap = i == 3 ? 30 : 0;
            bsp_choice choice = choose(&problem, pass);
            assert_nvrtc_compiles(&choice.spec, 90);
            const bsp_kernel_spec rounding = bsp_attention_rounding_spec(problem.dtype);
            if (parameter_of(&choice, "fused") > 0)
                assert_nvrtc_compiles(&rounding, 90);
        }
    }
}

static void the_kernels_with_masks_and_functions_compile(void **state) {
    (void)state;
    attention_spec spec = with_functions.spec;
    spec.functions = (blksp_attention_functions){NEIGHBOURS, TEMPERATURE};
    spec.has_mask = spec.has_bias = spec.has_tensor_gradient = true;
    spec.options.dropout = 0.1;
    for (int pass = PASS_FORWARD; pass <= PASS_GRAD_KV; pass++) {
        bsp_attention_problem problem = attention_problem(spec, pass);
        bsp_choice choice = choose(&problem, pass);
        assert_nvrtc_compiles(&choice.spec, 90);
    }
}

// A fused pass would leave the function's tensors without their gradients.
static void only_a_score_function_that_adds_a_fixed_term_is_fused(void **state) {
    (void)state;
    attention_spec spec = {
        BLKSP_BF16, 4, 4, 4096, 4096, 128, .functions = {ALIBI, .gradients = ""}};
    for (int is_learned = 0; is_learned < 2; is_learned++) {
        spec.has_tensor_gradient = is_learned;
        bsp_attention_problem problem = attention_problem(spec, PASS_GRAD_KV);
        bsp_choice choice = choose(&problem, PASS_GRAD_KV);
        assert_int_equal(parameter_of(&choice, "fused"), !is_learned);
    }
}

int main(void) {
    int absence = nvrtc_absence_status();
    if (absence)
        return absence;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plans_tile_text_gives_the_same_kernel),
        cmocka_unit_test(every_head_size_and_block_has_a_tile),
        cmocka_unit_test(a_deterministic_backward_is_not_fused),
        cmocka_unit_test(a_fused_tile_takes_only_the_stages_that_fit),
        cmocka_unit_test(only_a_score_function_that_adds_a_fixed_term_is_fused),
        cmocka_unit_test(the_kernels_with_masks_and_functions_compile),
        cmocka_unit_test(the_default_kernels_compile)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
