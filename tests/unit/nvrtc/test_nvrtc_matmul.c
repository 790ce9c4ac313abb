// The kernels that matmul chooses for its main kinds of problem compile for each NVIDIA generation.
#include "base/host.h"
#include "matmul_problems.h"
#include "nvrtc_check.h"
#include "ops/common/any_block.h"
#include "ops/elementwise/map.h"
#include "ops/matmul/families/families.h"
#include "ops/matmul/families/pack.h"

static void compile_for_every_target(problem_spec spec, blksp_tier best_tier) {
    test_problem made = make_problem(spec);
    for (size_t i = 0; i < BSP_COUNT(nvrtc_targets); i++) {
        bsp_traits traits = nvrtc_traits(nvrtc_targets[i]);
        bsp_choice choice;
        assert_ok(choose_matmul(&traits, &made.problem, &spec.options, &choice));
        assert_int_equal(choice.family->tier, bsp_min(best_tier, traits.info.best_tier));
        assert_nvrtc_compiles(&choice.spec, nvrtc_targets[i]);
    }
    release_problem(&made);
}

static problem_spec large(const char *sparse, int block, blksp_dtype dtype) {
    return (problem_spec){sparse, block, dtype, .batch = 1, .m = 8192, .n = 4096, .k = 2048};
}

static void sparse_times_dense(void **state) {
    (void)state;
    for (int block = 16; block <= 128; block *= 2)
        compile_for_every_target(large("a", block, BLKSP_BF16), BLKSP_TIER_HOPPER);
}

static void transposed_f16_into_f32(void **state) {
    (void)state;
    problem_spec spec = large("AbC", 32, BLKSP_F16);
    spec.c_dtype = BLKSP_F32;
    spec.options.transpose_a = spec.options.transpose_b = true;
    compile_for_every_target(spec, BLKSP_TIER_HOPPER);
}

static void the_product_of_the_self_test(void **state) {
    (void)state;
    problem_spec spec = {
        "", 0, BLKSP_F16, BLKSP_F32, 1, 64, 64, 64, {.allow_tf32 = true, .tile = "split=0"}};
    compile_for_every_target(spec, BLKSP_TIER_HOPPER);
    spec.dtype = BLKSP_F32;
    compile_for_every_target(spec, BLKSP_TIER_MATRIX);
}

static void sparse_output(void **state) {
    (void)state;
    problem_spec spec = large("c", 64, BLKSP_BF16);
    spec.options.tile = "height=64";
    compile_for_every_target(spec, BLKSP_TIER_HOPPER);
    compile_for_every_target(large("c", 16, BLKSP_BF16), BLKSP_TIER_HOPPER); // A tall tile there.
}

static void paired_tiles(void **state) {
    (void)state;
    compile_for_every_target(large("A", 32, BLKSP_F16), BLKSP_TIER_HOPPER);
}

static void both_inputs_sparse(void **state) {
    (void)state;
    compile_for_every_target(large("abc", 64, BLKSP_BF16), BLKSP_TIER_HOPPER);
    compile_for_every_target(large("abc", 32, BLKSP_BF16), BLKSP_TIER_MATRIX);
}

static void ragged_depth(void **state) {
    (void)state;
    problem_spec specs[] = {large("aB", 32, BLKSP_BF16), large("AB", 32, BLKSP_F16)};
    for (size_t i = 0; i < BSP_COUNT(specs); i++) {
        specs[i].k--;
        test_problem made = make_problem(specs[i]);
        bsp_traits traits = nvrtc_traits(90);
        bsp_choice choice;
        assert_ok(choose_matmul(&traits, &made.problem, &specs[i].options, &choice));
        assert_non_null(strstr(choice.spec.defines, "-DX_EDGE_DEPTH=32 -DY_EDGE_DEPTH=32"));
        assert_nvrtc_compiles(&choice.spec, 90);
        release_problem(&made);
    }
}

static void unaligned_tf32(void **state) {
    (void)state;
    problem_spec spec = large("a", 64, BLKSP_F32);
    spec.n--;
    spec.options.allow_tf32 = true;
    compile_for_every_target(spec, BLKSP_TIER_MATRIX);
}

static void f64_and_blocks_of_8(void **state) {
    (void)state;
    problem_spec doubles = large("a", 64, BLKSP_F64);
    doubles.options.tier = BLKSP_TIER_MATRIX;
    compile_for_every_target(doubles, BLKSP_TIER_MATRIX);
    compile_for_every_target(large("a", 8, BLKSP_BF16), BLKSP_TIER_MATRIX);
}

static void prefetched_fragments(void **state) {
    (void)state;
    problem_spec spec = large("c", 128, BLKSP_BF16);
    spec.options = (blksp_matmul_options){.tier = BLKSP_TIER_MATRIX, .tile = "prefetch=1"};
    const bsp_traits traits = nvrtc_traits(80);
    bsp_choice choice;
    assert_ok(choose_for_spec(&traits, spec, &choice));
    assert_nvrtc_compiles(&choice.spec, 80);
}

static void plain_arithmetic(void **state) {
    (void)state;
    compile_for_every_target(large("a", 32, BLKSP_F32), BLKSP_TIER_PORTABLE);
    problem_spec doubles = large("a", 64, BLKSP_F64);
    doubles.options.tier = BLKSP_TIER_PORTABLE;
    compile_for_every_target(doubles, BLKSP_TIER_PORTABLE);
    compile_for_every_target(large("ab", 8, BLKSP_F16), BLKSP_TIER_PORTABLE);
}

static void narrow_products(void **state) {
    (void)state;
    problem_spec spec = large("a", 16, BLKSP_BF16);
    spec.n = 12;
    compile_for_every_target(spec, BLKSP_TIER_MATRIX);
    spec.dtype = BLKSP_F32;
    compile_for_every_target(spec, BLKSP_TIER_PORTABLE);
}

// Along the tile's rows and columns, each of which may be wgmma's m or its n.
static void with_a_bias(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++) {
        problem_spec spec = large(i % 2 ? "a" : "b", i / 2 ? 32 : 64, BLKSP_BF16);
        test_problem made = make_problem(spec);
        made.problem.has_bias = true;
        bsp_traits traits = nvrtc_traits(90);
        bsp_choice choice;
        assert_ok(choose_matmul(&traits, &made.problem, &spec.options, &choice));
        assert_non_null(strstr(choice.spec.defines, i % 2 ? "-DBIAS_AXIS=2" : "-DBIAS_AXIS=1"));
        assert_nvrtc_compiles(&choice.spec, 90);
        release_problem(&made);
    }
}

static void blocks_of_any_shape(void **state) {
    (void)state;
    problem_spec spec = {"a", 3, BLKSP_F64, .batch = 1, .m = 600, .n = 1, .k = 600};
    compile_for_every_target(spec, BLKSP_TIER_PORTABLE);
    spec =
        (problem_spec){"c", blksp_block(2, 5), BLKSP_BF16, .batch = 1, .m = 600, .n = 600, .k = 16};
    compile_for_every_target(spec, BLKSP_TIER_PORTABLE);
    const bsp_kernel_spec others[] = {bsp_bsr_reduction_spec(BLKSP_F64),
                                      bsp_matmul_pack_spec(BLKSP_F64), bsp_copy_any_spec(8),
                                      bsp_block_mask_any_spec(1), bsp_map_any_spec(BLKSP_F16)};
    for (size_t i = 0; i < BSP_COUNT(others); i++)
        assert_nvrtc_compiles(&others[i], 90);
}

static void join_and_pack(void **state) {
    (void)state;
    bsp_kernel_spec specs[] = {bsp_matmul_reduction_spec(BLKSP_BF16),
                               bsp_matmul_pack_spec(BLKSP_F16)};
    for (size_t i = 0; i < 2 * BSP_COUNT(nvrtc_targets); i++)
        assert_nvrtc_compiles(&specs[i % 2], nvrtc_targets[i / 2]);
}

int main(void) {
    int absence = nvrtc_absence_status();
    if (absence)
        return absence;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sparse_times_dense),
        cmocka_unit_test(transposed_f16_into_f32),
        cmocka_unit_test(the_product_of_the_self_test),
        cmocka_unit_test(sparse_output),
        cmocka_unit_test(paired_tiles),
        cmocka_unit_test(both_inputs_sparse),
        cmocka_unit_test(ragged_depth),
        cmocka_unit_test(unaligned_tf32),
        cmocka_unit_test(f64_and_blocks_of_8),
        cmocka_unit_test(prefetched_fragments),
        cmocka_unit_test(plain_arithmetic),
        cmocka_unit_test(narrow_products),
        cmocka_unit_test(with_a_bias),
        cmocka_unit_test(blocks_of_any_shape),
        cmocka_unit_test(join_and_pack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
