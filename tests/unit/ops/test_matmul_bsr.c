// The BSR family's default tiles, without a device.
#include "base/host.h"
#include "matmul_problems.h"
#include "nvrtc_check.h"

static void every_shape_has_a_tile(void **state) {
    (void)state;
    static const int64_t widths[] = {1, 2, 3, 16, 40, 304};
    bsp_traits traits = nvrtc_traits(90);
    traits.max_threads = BSP_PORTABLE_THREADS;
    for (int shape = 0; shape < BSP_LONGEST_SIDE * BSP_LONGEST_SIDE; shape++) {
        int height = shape / BSP_LONGEST_SIDE + 1, width = shape % BSP_LONGEST_SIDE + 1;
        for (int kind = 0; kind < 48 * (int)BSP_COUNT(widths); kind++) {
            bool is_sampled = kind & 1;
            int64_t vectors = widths[kind / 48],
                    side = INT64_C(4) * height * width / (height > width ? width : height);
            problem_spec spec = {
                is_sampled ? "C" : "A",
                blksp_block(height, width),
                BLKSP_BF16 + kind / 16 % 3,
                .batch = 1,
                .m = side,
                .n = is_sampled ? side : vectors,
                .k = is_sampled ? vectors : side,
                .options = {.transpose_a = kind & 2, .transpose_b = kind & 4, .tile = "bsr=1"}};
            traits.has_few_registers = kind & 8;
            bsp_choice choice;
            if (choose_for_spec(&traits, spec, &choice) != BLKSP_OK)
                fail_msg("%d x %d, kind %d: %s", height, width, kind, blksp_last_error());
        }
    }
}

static void standard_blocks_get_it_where_it_is_faster(void **state) {
    (void)state;
    static const struct {
        const char *sparse;
        int block;
        blksp_dtype dtype;
        int m, n;
        bool gets_it;
        const char *tile;
    } cases[] = {
        {"a", 4, BLKSP_BF16, 512, 512, true, NULL},     {"a", 8, BLKSP_F32, 512, 16, true, NULL},
        {"a", 8, BLKSP_F32, 512, 24, false, NULL},      {"a", 32, BLKSP_F64, 512, 1, true, NULL},
        {"a", 32, BLKSP_F32, 512, 1, false, NULL},      {"c", 4, BLKSP_F32, 512, 512, true, NULL},
        {"c", 4, BLKSP_F32, 32, 32, false, NULL},       {"ac", 4, BLKSP_F32, 512, 512, false, NULL},
        {"a", 16, BLKSP_F32, 512, 512, true, "bsr=1"},  {"a", 4, BLKSP_F64, 512, 1, false, "bsr=0"},
        {"a", 4, BLKSP_F64, 512, 1, false, "slices=8"},
    };
    const bsp_traits traits = nvrtc_traits(90);
    for (size_t i = 0; i < BSP_COUNT(cases); i++) {
        problem_spec spec = {
            cases[i].sparse, cases[i].block,  cases[i].dtype, .batch = 1,
            .m = cases[i].m, .n = cases[i].n, .k = 512,       .options.tile = cases[i].tile};
        bsp_choice choice;
        assert_ok(choose_for_spec(&traits, spec, &choice));
        assert_int_equal(choice.family == &bsp_matmul_bsr, cases[i].gets_it);
    }
}

static void a_cpu_gets_it_for_small_blocks_and_a_narrow_or_transposed_y(void **state) {
    (void)state;
    static const struct {
        const char *sparse;
        int block, n;
        bool gets_it;
    } cases[] = {{"a", 8, 8, true},   {"a", 4, 64, false}, {"b", 8, 64, true},
                 {"a", 16, 1, false}, {"c", 4, 512, true}, {"c", 8, 512, false}};
    const bsp_traits traits = {.info.compute_units = 8, .max_threads = 256};
    for (size_t i = 0; i < BSP_COUNT(cases); i++) {
        problem_spec spec = {cases[i].sparse, cases[i].block,  BLKSP_F32, .batch = 1,
                             .m = 512,        .n = cases[i].n, .k = 512};
        bsp_choice choice;
        assert_ok(choose_for_spec(&traits, spec, &choice));
        assert_ptr_equal(choice.family, cases[i].gets_it ? &bsp_matmul_bsr : &bsp_matmul_cpu);
    }
}

static void aligned_doubles_are_loaded_in_pairs(void **state) {
    (void)state;
    const bsp_traits traits = nvrtc_traits(90);
    const problem_spec spec = {"a", 8, BLKSP_F64, .batch = 1, .m = 512, .n = 1, .k = 512};
    bsp_choice choice;
    assert_ok(choose_for_spec(&traits, spec, &choice));
    assert_non_null(strstr(choice.spec.defines, "-DX_UNIT=2 -DY_UNIT=2"));
}

static void assert_declined(problem_spec spec, const char *reason) {
    const bsp_traits traits = nvrtc_traits(90);
    bsp_choice choice;
    assert_fails(choose_for_spec(&traits, spec, &choice), BLKSP_ERROR_UNSUPPORTED, reason);
}

static void what_it_declines(void **state) {
    (void)state;
    static const char *const tiles[][2] = {{"depth=2", "must divide"},
                                           {"teams=256", "threads"},
                                           {"down=4", "down"},
                                           {"width=256,across=1", "sums"},
                                           {"slices=0", "slices"},
                                           {"split=0,pack=1", "pack"},
                                           {"bsr=0", "bsr"}};
    problem_spec spec = {"a", 3, BLKSP_F32, .batch = 1, .m = 300, .n = 16, .k = 300};
    for (size_t i = 0; i < BSP_COUNT(tiles); i++) {
        spec.options.tile = tiles[i][0];
        assert_declined(spec, tiles[i][1]);
    }
    spec.options = (blksp_matmul_options){.tier = BLKSP_TIER_MATRIX};
    assert_declined(spec, "adapt_layout");
    spec.options = (blksp_matmul_options){.tile = "bsr=1"};
    spec.block = 64;
    assert_declined(spec, "up to 32");
    spec.block = 16;
    spec.sparse = "ab";
    assert_declined(spec, "exactly one");
}

// Five halves are padded to 32 bytes.
static void padding_counts_towards_the_limit_of_a_copy(void **state) {
    (void)state;
    const bsp_traits traits = nvrtc_traits(90);
    problem_spec spec = {"a",          blksp_block(1, 32),
                         BLKSP_F16,    .batch = 1,
                         .m = 1,       .n = 5,
                         .k = 1 << 23, .options = {.transpose_b = true, .tile = "pack=1"}};
    bsp_choice choice;
    assert_ok(choose_for_spec(&traits, spec, &choice));
    spec.k += 32;
    assert_declined(spec, "pack");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_shape_has_a_tile),
        cmocka_unit_test(standard_blocks_get_it_where_it_is_faster),
        cmocka_unit_test(a_cpu_gets_it_for_small_blocks_and_a_narrow_or_transposed_y),
        cmocka_unit_test(aligned_doubles_are_loaded_in_pairs),
        cmocka_unit_test(what_it_declines),
        cmocka_unit_test(padding_counts_towards_the_limit_of_a_copy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
