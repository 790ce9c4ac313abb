// Which products in f64 and with blocks of 8 get the matrix unit, and which tiles it gives.
#include "base/host.h"
#include "matmul_problems.h"
#include "nvrtc_check.h"
#include "ops/matmul/families/families.h"

static problem_spec product(const char *sparse, int block, blksp_dtype dtype) {
    return (problem_spec){sparse, block, dtype, .batch = 1, .m = 4096, .n = 4096, .k = 1024};
}

static bsp_choice choice_on(int sm, problem_spec spec) {
    const bsp_traits traits = nvrtc_traits(sm);
    bsp_choice choice;
    assert_ok(choose_for_spec(&traits, spec, &choice));
    return choice;
}

static void cards_with_slow_f64_use_the_unit_only_if_told_to(void **state) {
    (void)state;
    static const struct {
        int sm;
        bool is_fast;
    } cards[] = {{80, true},  {86, false},  {89, false}, {90, true},
                 {100, true}, {103, false}, {120, false}};
    for (size_t i = 0; i < 2 * BSP_COUNT(cards); i++) {
        problem_spec spec = product("a", i % 2 ? 8 : 64, BLKSP_F64);
        assert_int_equal(choice_on(cards[i / 2].sm, spec).family->tier,
                         cards[i / 2].is_fast ? BLKSP_TIER_MATRIX : BLKSP_TIER_PORTABLE);
        spec.options.tier = BLKSP_TIER_MATRIX;
        assert_int_equal(choice_on(cards[i / 2].sm, spec).family->tier, BLKSP_TIER_MATRIX);
    }
}

static void narrow_products_and_portable_tiles_keep_their_kernels(void **state) {
    (void)state;
    problem_spec specs[] = {product("a", 64, BLKSP_F64), product("a", 8, BLKSP_BF16)};
    for (size_t i = 0; i < BSP_COUNT(specs); i++) {
        problem_spec spec = specs[i];
        spec.n = 16;
        assert_int_equal(choice_on(90, spec).family->tier, BLKSP_TIER_PORTABLE);
        spec.n = 24;
        assert_int_equal(choice_on(90, spec).family->tier, BLKSP_TIER_MATRIX);
        spec.options.tile = "slices=2";
        assert_ptr_equal(choice_on(90, spec).family, &bsp_matmul_portable_narrow);
        spec.options.tile = "height=8,width=64,down=2,across=16";
        assert_ptr_equal(choice_on(90, spec).family, &bsp_matmul_portable);
    }
    bsp_traits opencl = nvrtc_traits(90);
    opencl.info.backend = BLKSP_BACKEND_OPENCL;
    problem_spec dense = product("", 0, BLKSP_F64);
    dense.options.tile = "clblast=0";
    bsp_choice choice;
    assert_ok(choose_for_spec(&opencl, dense, &choice));
    assert_ptr_equal(choice.family, &bsp_matmul_matrix_f64);
}

// NVIDIA's OpenCL promises no more.
static void default_tiles_can_keep_to_48_kilobytes(void **state) {
    (void)state;
    static const char *const sparse[] = {"a", "c", "A"};
    bsp_traits traits = nvrtc_traits(90);
    traits.chip_local_bytes = traits.local_bytes = (size_t)48 * 1024;
    for (int block = 8; block <= 128; block *= 2) {
        for (size_t i = 0; i < BSP_COUNT(sparse); i++) {
            bsp_choice choice;
            assert_ok(choose_for_spec(&traits, product(sparse[i], block, BLKSP_F64), &choice));
            assert_int_equal(choice.family->tier, BLKSP_TIER_MATRIX);
        }
    }
}

static void a_layers_input_is_packed_unless_scratch_is_forbidden(void **state) {
    (void)state;
    problem_spec layer = product("b", 8, BLKSP_BF16);
    layer.options.transpose_b = true;
    bsp_choice choice = choice_on(90, layer);
    assert_int_equal(parameter_of(&choice, "pack"), 1);
    assert_non_null(strstr(choice.spec.defines, "-DY_DEPTH_MAJOR=0"));
    layer.options.tile = "split=0";
    choice = choice_on(90, layer);
    assert_int_equal(parameter_of(&choice, "pack"), 0);
    choice = choice_on(90, product("a", 8, BLKSP_BF16));
    assert_int_equal(parameter_of(&choice, "pack"), 0);
}

static void large_tiles_prefetch_where_sums_are_long_and_stages_fit(void **state) {
    (void)state;
    static const struct {
        int sm, k, stages, prefetch;
        const char *tile;
    } cases[] = {{90, 1024, 3, 1, NULL},       {89, 1024, 3, 1, NULL},
                 {80, 1024, 2, 0, NULL},       {90, 256, 2, 0, NULL},
                 {90, 1024, 2, 0, "stages=2"}, {90, 1024, 2, 0, "prefetch=0"},
                 {80, 256, 3, 1, "prefetch=1"}};
    for (size_t i = 0; i < BSP_COUNT(cases); i++) {
        bsp_traits traits = nvrtc_traits(cases[i].sm);
        traits.chip_local_bytes = (size_t)(cases[i].sm == 90   ? 227
                                           : cases[i].sm == 80 ? 163
                                                               : 99)
                                  << 10;
        problem_spec spec = product("", 0, BLKSP_BF16);
        spec.k = cases[i].k;
        spec.options = (blksp_matmul_options){.tier = BLKSP_TIER_MATRIX, .tile = cases[i].tile};
        bsp_choice choice;
        assert_ok(choose_for_spec(&traits, spec, &choice));
        assert_int_equal(parameter_of(&choice, "stages"), cases[i].stages);
        assert_int_equal(parameter_of(&choice, "prefetch"), cases[i].prefetch);
    }
}

static void a_forced_tier_says_what_it_lacks(void **state) {
    (void)state;
    const struct {
        problem_spec spec;
        const char *tile, *reason;
    } refusals[] = {
        {product("a", 4, BLKSP_F16), NULL, "blocks of 8 or more, not 4"},
        {product("ab", 8, BLKSP_F16), NULL, "two sparse inputs"},
        {product("a", 8, BLKSP_F32), NULL, "allow_tf32"},
        {product("a", 8, BLKSP_F16), "steps=1", "steps is 1"},
    };
    const bsp_traits traits = nvrtc_traits(90);
    bsp_choice choice;
    for (size_t i = 0; i < BSP_COUNT(refusals); i++) {
        problem_spec spec = refusals[i].spec;
        spec.options = (blksp_matmul_options){.tier = BLKSP_TIER_MATRIX, .tile = refusals[i].tile};
        assert_fails(choose_for_spec(&traits, spec, &choice), BLKSP_ERROR_UNSUPPORTED,
                     refusals[i].reason);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cards_with_slow_f64_use_the_unit_only_if_told_to),
        cmocka_unit_test(narrow_products_and_portable_tiles_keep_their_kernels),
        cmocka_unit_test(default_tiles_can_keep_to_48_kilobytes),
        cmocka_unit_test(a_layers_input_is_packed_unless_scratch_is_forbidden),
        cmocka_unit_test(large_tiles_prefetch_where_sums_are_long_and_stages_fit),
        cmocka_unit_test(a_forced_tier_says_what_it_lacks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
