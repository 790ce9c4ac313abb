// AMD and Intel GPUs get the matrix unit that their drivers' answers imply, and tiles that fit it.
#include "attention_problems.h"
#include "base/host.h"
#include "matmul_problems.h"
#include "ops/matmul/families/families.h"
#include "reported_gpus.h"

static void assert_unit(reported_gpu gpu, bsp_matrix_unit unit) {
    bsp_traits traits = reported_traits(&gpu);
    assert_string_equal(traits.info.problem, "");
    assert_int_equal(traits.matrix_unit, unit);
    assert_int_equal(traits.info.best_tier, unit ? BLKSP_TIER_MATRIX : BLKSP_TIER_PORTABLE);
}

static void each_gpu_gets_its_unit(void **state) {
    (void)state;
    const bsp_matrix_unit units[BSP_COUNT(reported_gpus)] = {
        BSP_MATRIX_UNIT_CDNA, BSP_MATRIX_UNIT_CDNA,   BSP_MATRIX_UNIT_RDNA3,  BSP_MATRIX_UNIT_RDNA4,
        BSP_MATRIX_UNIT_NONE, BSP_MATRIX_UNIT_INTEL8, BSP_MATRIX_UNIT_INTEL16};
    for (size_t i = 0; i < BSP_COUNT(units); i++)
        assert_unit(reported_gpus[i], units[i]);
    bsp_traits first = reported_traits(&reported_gpus[0]);
    assert_string_equal(first.info.architecture, "gfx90a");
    assert_unit((reported_gpu){"gfx1154", "gfx1154", AMD_EXTENSIONS, 4, 32, 64, .max_threads = 256},
                BSP_MATRIX_UNIT_RDNA3);
}

static void other_gpus_get_none(void **state) {
    (void)state;
    const reported_gpu others[] = {
        {"older", "gfx908", AMD_EXTENSIONS, 120, 64, 64, .max_threads = 256},
        {"a prefix of a known name", "gfx110", AMD_EXTENSIONS, 48, 32, 64, .max_threads = 256},
        {"later", "gfx1250", AMD_EXTENSIONS, 48, 32, 64, .max_threads = 256},
        {"wide waves", "gfx1100", AMD_EXTENSIONS, 48, 64, 64, .max_threads = 256},
        {"another driver", "gfx1100", "cl_khr_fp64", 48, 32, 64, .max_threads = 256},
        {"no such sub-groups", "Arc", INTEL_MATRIX, 512, 0, 64, 1024, {32}},
    };
    for (size_t i = 0; i < BSP_COUNT(others); i++)
        assert_unit(others[i], BSP_MATRIX_UNIT_NONE);
}

static void assert_matmul_fits(const bsp_traits *traits, problem_spec spec) {
    test_problem made = make_problem(spec);
    bsp_choice choice;
    assert_ok(choose_matmul(traits, &made.problem, &spec.options, &choice));
    assert_int_equal(choice.family->tier, traits->info.best_tier);
    assert_in_range(choice.threads, 1, 256);
    release_problem(&made);
}

static void every_matmul_has_a_tile(void **state) {
    (void)state;
    const char *const sparse[] = {"", "a", "b", "c", "ab", "abc"};
    for (size_t i = 0; i < BSP_COUNT(reported_gpus); i++) {
        bsp_traits traits = reported_traits(&reported_gpus[i]);
        for (size_t j = 0; j < BSP_COUNT(sparse); j++)
            for (int block = 16; block <= 256; block *= 2)
                for (int64_t side = 16; side <= 16384; side *= 4)
                    assert_matmul_fits(&traits, (problem_spec){sparse[j], block, BLKSP_BF16,
                                                               .batch = 1, side, side, 256});
    }
}

static void assert_attention_fits(const bsp_traits *traits, int features, int pass) {
    bsp_attention_problem problem = attention_problem(
        (attention_spec){BLKSP_F16, 4, 2, 4096, 4096, .features = features}, pass);
    for (int block = 16; block <= 256; block *= 2) {
        set_block(&problem.passes[pass], block);
        bsp_choice choice;
        assert_ok(choose_attention(traits, &problem, traits->info.best_tier, pass, NULL, &choice));
        assert_in_range(choice.threads, 1, 256);
    }
}

static void every_attention_has_a_tile(void **state) {
    (void)state;
    for (size_t i = 0; i < BSP_COUNT(reported_gpus); i++) {
        bsp_traits traits = reported_traits(&reported_gpus[i]);
        for (int features = 8; features <= 256; features += 8)
            for (int pass = PASS_FORWARD; pass <= PASS_GRAD_KV; pass++)
                assert_attention_fits(&traits, features, pass);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_gpu_gets_its_unit), cmocka_unit_test(other_gpus_get_none),
        cmocka_unit_test(every_matmul_has_a_tile), cmocka_unit_test(every_attention_has_a_tile)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
