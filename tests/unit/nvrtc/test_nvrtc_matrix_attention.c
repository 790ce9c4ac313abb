// The matrix-unit tier of attention has a tile for every problem that it accepts, and its kernels
// compile for each NVIDIA generation.
#include "attention_problems.h"
#include "base/host.h"
#include "nvrtc_check.h"
#include "ops/attention/families/families.h"

static bsp_attention_problem large(blksp_dtype dtype, int features, int block, int pass) {
    bsp_attention_problem problem =
        attention_problem((attention_spec){dtype, 4, 2, 4096, 4096, .features = features}, pass);
    set_block(&problem.passes[pass], block);
    return problem;
}

static void add_every_feature(bsp_attention_problem *problem, int pass) {
    problem->has_mask = problem->has_bias = true;
    problem->has_dropout = problem->has_relative_terms = true;
    problem->passes[pass].soft_cap = 30;
}

static bsp_choice choose(const bsp_traits *traits, const bsp_attention_problem *problem, int pass,
                         const char *tile) {
    bsp_choice choice;
    assert_ok(choose_attention(traits, problem, BLKSP_TIER_MATRIX, pass, tile, &choice));
    return choice;
}

static void assert_every_shape_fits(const bsp_traits *traits, bsp_attention_problem problem,
                                    int pass) {
    attention_arguments *shape = &problem.passes[pass];
    for (shape->features = 8; shape->features <= 256; shape->features += 8)
        for (shape->value_features = 8; shape->value_features <= 256; shape->value_features += 8)
            for (int block = 16; block <= 256; block *= 2) {
                set_block(shape, block);
                bsp_choice choice = choose(traits, &problem, pass, NULL);
                assert_in_range(parameter_of(&choice, "height"), 16 * parameter_of(&choice, "down"),
                                block);
                assert_in_range(choice.threads, 32, 256);
            }
}

static void every_head_size_and_block_has_a_tile(void **state) {
    (void)state;
    bsp_traits chips[] = {nvrtc_traits(90), nvrtc_traits(120), nvrtc_traits(80), nvrtc_traits(80)};
    chips[2].chip_local_bytes = (size_t)48 * 1024; // All that NVIDIA's OpenCL promises.
    chips[3].chip_local_bytes = (size_t)64 * 1024;
    chips[3].matrix_unit = BSP_MATRIX_UNIT_CDNA;
    for (size_t i = 0; i < BSP_COUNT(chips); i++)
        for (int pass = PASS_FORWARD; pass <= PASS_GRAD_KV; pass++) {
            bsp_attention_problem problem = large(BLKSP_F16, 8, 16, pass);
            assert_every_shape_fits(&chips[i], problem, pass);
            add_every_feature(&problem, pass);
            assert_every_shape_fits(&chips[i], problem, pass);
        }
}

static void overrides_are_kept_or_refused(void **state) {
    (void)state;
    const bsp_traits traits = nvrtc_traits(90);
    bsp_attention_problem problem = large(BLKSP_BF16, 128, 64, PASS_GRAD_KV);
    bsp_choice choice = choose(&traits, &problem, PASS_GRAD_KV, "down=2,parts=2,stages=3");
    assert_int_equal(choice.threads, 64);
    assert_int_equal(parameter_of(&choice, "parts"), 2);
    assert_int_equal(parameter_of(&choice, "stages"), 3);

    const char *refusals[][2] = {{"height=128", "height is 128"},
                                 {"down=8", "down is 8"},
                                 {"down=0", "down is 0"},
                                 {"width=48", "width is 48"},
                                 {"held=3", "held is 3"},
                                 {"parts=0", "parts is 0"},
                                 {"stages=1", "stages is 1"},
                                 {"depth=16", "no tile parameter depth"},
                                 {"width=128,stages=8", "bytes of local memory"}};
    problem = large(BLKSP_BF16, 128, 64, PASS_FORWARD);
    for (size_t i = 0; i < BSP_COUNT(refusals); i++) {
        assert_int_equal(choose_attention(&traits, &problem, BLKSP_TIER_MATRIX, PASS_FORWARD,
                                          refusals[i][0], &choice),
                         BLKSP_ERROR_UNSUPPORTED);
        assert_non_null(strstr(blksp_last_error(), refusals[i][1]));
    }
}

static void assert_shares(const bsp_traits *traits, const bsp_attention_problem *problem,
                          const char *tile, int across, int fused) {
    bsp_choice choice = choose(traits, problem, PASS_GRAD_KV, tile);
    assert_int_equal(parameter_of(&choice, "across"), across);
    assert_int_equal(parameter_of(&choice, "fused"), fused);
}

static void waves_share_only_where_they_may(void **state) {
    (void)state;
    bsp_traits traits = nvrtc_traits(90);
    bsp_attention_problem problem = large(BLKSP_BF16, 64, 64, PASS_GRAD_KV);
    assert_shares(&traits, &problem, NULL, 1, 1);
    problem = large(BLKSP_BF16, 128, 32, PASS_GRAD_KV);
    assert_shares(&traits, &problem, NULL, 1, 0);
    problem = large(BLKSP_BF16, 128, 64, PASS_GRAD_KV);
    assert_shares(&traits, &problem, NULL, 2, 1);
    assert_shares(&traits, &problem, "fused=0", 2, 0);
    assert_shares(&traits, &problem, "held=1", 1, 0);
    assert_shares(&traits, &problem, "parts=2", 1, 0);

    problem.deterministic = true;
    assert_shares(&traits, &problem, NULL, 2, 0);
    bsp_choice choice;
    assert_int_equal(choose_attention(&traits, &problem, BLKSP_TIER_MATRIX, PASS_GRAD_KV,
                                      "grad_kv.fused=1", &choice),
                     BLKSP_ERROR_UNSUPPORTED);
    problem.deterministic = false;
    traits.matrix_unit = BSP_MATRIX_UNIT_CDNA;
    assert_shares(&traits, &problem, NULL, 1, 0);
}

// The targets take turns, so that each meets every pass.
static void compile(const bsp_attention_problem *problem, int pass, int turn) {
    int sm = nvrtc_targets[(size_t)(turn + pass) % BSP_COUNT(nvrtc_targets)];
    bsp_traits traits = nvrtc_traits(sm);
    bsp_choice choice = choose(&traits, problem, pass, NULL);
    assert_nvrtc_compiles(&choice.spec, sm);
    if (pass == PASS_GRAD_KV && parameter_of(&choice, "fused")) {
        bsp_kernel_spec grad_q = bsp_attention_matrix_grad_q_spec(&traits, problem->dtype,
                                                                  problem->passes[pass].features);
        assert_nvrtc_compiles(&grad_q, sm);
    }
}

static void the_default_kernels_compile(void **state) {
    (void)state;
    const int sizes[][2] = {{128, 128}, {128, 64}, {128, 32}, {64, 16}, {256, 128}, {37, 64}};
    for (int i = 0; i < (int)BSP_COUNT(sizes); i++)
        for (int pass = PASS_FORWARD; pass <= PASS_GRAD_KV; pass++) {
            bsp_attention_problem problem =
                large(i % 2 ? BLKSP_F16 : BLKSP_BF16, sizes[i][0], sizes[i][1], pass);
            compile(&problem, pass, i);
        }
}

static void every_feature_compiles(void **state) {
    (void)state;
    for (int pass = PASS_FORWARD; pass <= PASS_GRAD_KV; pass++) {
        bsp_attention_problem problem = large(BLKSP_BF16, 72, 32, pass);
        add_every_feature(&problem, pass);
        compile(&problem, pass, 0);
    }
}

int main(void) {
    int absence = nvrtc_absence_status();
    if (absence)
        return absence;
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_head_size_and_block_has_a_tile),
                                       cmocka_unit_test(overrides_are_kept_or_refused),
                                       cmocka_unit_test(waves_share_only_where_they_may),
                                       cmocka_unit_test(the_default_kernels_compile),
                                       cmocka_unit_test(every_feature_compiles)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
