// The planner: every product is listed once, and tiles are ordered, split and shared as intended.
#include "matmul_schedules.h"
#include "ops/matmul/plan.h"

static bool has(const blksp_layout *layout, int64_t batch, int64_t row, int64_t column, int block) {
    return !layout || blksp_layout_find(layout, batch, row / block, column / block) >= 0;
}

static void flops_count_the_products_of_present_elements(void **state) {
    (void)state;
    const char *kinds[] = {"", "a", "b", "c", "ab", "bc", "abc", "aBC"};
    for (size_t kind = 0; kind < sizeof kinds / sizeof kinds[0]; kind++) {
        problem_spec spec = {kinds[kind], 16, BLKSP_F16, .batch = 2, .m = 72, .n = 104, .k = 88};
        planned p = plan_for_hopper(spec);
        blksp_layout **layouts = p.made.layouts;
        int64_t products = 0;
        for (int64_t i = 0; i < spec.batch * spec.m * spec.n; i++) {
            int64_t batch = i / (spec.m * spec.n), row = i / spec.n % spec.m, column = i % spec.n;
            for (int64_t k = 0; k < spec.k && has(layouts[2], batch, row, column, 16); k++)
                products +=
                    has(layouts[0], batch, row, k, 16) && has(layouts[1], batch, k, column, 16);
        }
        assert_true(products > 0);
        assert_int_equal((int64_t)p.schedule.flops, 2 * products);
        release_planned(&p);
    }
}

static void panels_come_in_order_and_their_longest_rows_first(void **state) {
    (void)state;
    planned p =
        plan_for_hopper((problem_spec){"a", 128, BLKSP_BF16, .batch = 1, .m = 4096, .n = 2048,
                                       .k = 2048, .options.tile = "persistent=0,panel=1024"});
    assert_int_equal(p.tile_count, 32 * 8);
    int shorter = 0;
    for (int i = 1; i < p.tile_count; i++) {
        const int32_t *before = tile_at(&p, i - 1), *tile = tile_at(&p, i);
        assert_int_equal(tile[TILE_COLUMN(0)] / 1024, i / (32 * 4));
        if (i != 32 * 4)
            assert_true(tile[TILE_STEP_COUNT] <= before[TILE_STEP_COUNT]);
        shorter += tile[TILE_STEP_COUNT] < before[TILE_STEP_COUNT];
    }
    assert_true(shorter > 2);
    release_planned(&p);
}

static void a_tile_that_would_finish_last_starts_first(void **state) {
    (void)state;
    enum {
        GRID = 64,
        FULL_ROW = 40
    };
    uint8_t mask[GRID * GRID];
    for (int i = 0; i < GRID * GRID; i++)
        mask[i] = i / GRID == FULL_ROW || i / GRID == i % GRID;
    test_problem made = make_problem(
        (problem_spec){"a", 128, BLKSP_BF16, .batch = 1, .m = 8192, .n = 4096, .k = 8192});
    replace_layout(&made, 0, &made.problem.x, mask);
    planned p =
        plan_problem(made, &(blksp_matmul_options){.tile = "persistent=0,panel=512,split=0"});
    for (int i = 0; i < p.tile_count; i++)
        assert_int_equal(tile_at(&p, i)[TILE_ROW] == FULL_ROW * 128,
                         i < 4096 / parameter_of(&p.choice, "width"));
    release_planned(&p);
}

static void a_sparse_c_gathers_the_input_that_lies_along_k(void **state) {
    (void)state;
    for (int i = 0; i < 8; i++) {
        problem_spec spec = {"c",      i & 4 ? 64 : 32, BLKSP_F16, .batch = 1,
                             .m = 512, .n = 512,        .k = 512};
        spec.options = (blksp_matmul_options){.transpose_a = i & 1, .transpose_b = i & 2};
        test_problem made = make_problem(spec);
        assert_int_equal(made.problem.swapped, i == 0);
        release_problem(&made);
    }
}

// A tile that a program gave before there was a special kernel for its problem still plans.
static void special_tiles_are_chosen_and_give_way(void **state) {
    (void)state;
    const struct {
        const char *sparse;
        int block, n;
        bool transpose_b;
        const char *tile, *part;
        blksp_tier tier;
    } cases[] = {
        {"a", 64, 8, false, NULL, "slices=4,pack=0", BLKSP_TIER_MATRIX},
        {"", 64, 8, false, NULL, "slices=4,pack=0", BLKSP_TIER_MATRIX},
        {"a", 64, 3, false, NULL, "slices=4,pack=1", BLKSP_TIER_MATRIX},
        {"a", 4, 4, false, "slices=32", "residents=16", BLKSP_TIER_PORTABLE},
        {"a", 64, 3, false, "split=0", "across=", BLKSP_TIER_MATRIX},
        {"a", 64, 8, false, "slices=0", "persistent=", BLKSP_TIER_HOPPER},
        {"a", 64, 8, false, "patches=3", "patches=3", BLKSP_TIER_HOPPER},
        {"c", 16, 8192, true, NULL, "height=128,width=256", BLKSP_TIER_HOPPER},
        {"c", 16, 8192, true, NULL, "reorder=1", BLKSP_TIER_HOPPER},
        {"c", 16, 8192, true, "residents=4", "height=16,width=128", BLKSP_TIER_HOPPER},
        {"a", 16, 4096, true, NULL, "depth=64,group=8", BLKSP_TIER_HOPPER},
        {"a", 16, 4096, true, "stages=10", "depth=16,group=4", BLKSP_TIER_HOPPER},
        {"a", 16, 4096, false, NULL, "depth=16,group=4", BLKSP_TIER_HOPPER},
        {"aB", 16, 4096, false, NULL, "height=16", BLKSP_TIER_MATRIX},
        {"aB", 16, 4096, false, "patches=3", "patches=3", BLKSP_TIER_HOPPER},
        {"aB", 32, 4096, false, NULL, "group=4", BLKSP_TIER_HOPPER},
    };
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        problem_spec spec = {cases[i].sparse, cases[i].block,  BLKSP_BF16, .batch = 1,
                             .m = 8192,       .n = cases[i].n, .k = 4096};
        spec.options =
            (blksp_matmul_options){.transpose_b = cases[i].transpose_b, .tile = cases[i].tile};
        planned first = plan_for_hopper(spec);
        const tile_text chosen = text_of(&first.choice, "");
        const char *text = chosen.text;
        if (first.choice.family->tier != cases[i].tier || !strstr(text, cases[i].part))
            fail_msg("case %zu got %s %s", i, blksp_tier_name(first.choice.family->tier), text);
        spec.options.tile = text;
        planned second = plan_for_hopper(spec);
        assert_string_equal(first.choice.spec.defines, second.choice.spec.defines);
        const tile_text again = text_of(&second.choice, "");
        assert_string_equal(text, again.text);
        release_planned(&first);
        release_planned(&second);
    }
}

static void narrow_doubles_get_a_wide_tile_only_with_more_rows(void **state) {
    (void)state;
    for (int block = 16; block <= 64; block *= 2) {
        planned p = plan_for_hopper(
            (problem_spec){"a", block, BLKSP_F64, .batch = 1, .m = 8192, .n = 16, .k = 4096});
        assert_int_equal(parameter_of(&p.choice, "height"), block >= 32 ? 32 : block);
        assert_int_equal(parameter_of(&p.choice, "width"), block >= 32 ? 16 : 8);
        release_planned(&p);
    }
}

static void persistent_groups_get_even_shares(void **state) {
    (void)state;
    planned p = plan_for_hopper(
        (problem_spec){"a", 128, BLKSP_BF16, .batch = 1, .m = 8192, .n = 4096, .k = 8192});
    assert_int_equal(p.schedule.groups, p.choice.workers);
    const int32_t *shares = p.schedule.words.data + p.schedule.tile_lists_at;
    assert_int_equal(shares[p.schedule.groups], p.tile_count);
    int least = INT32_MAX, most = 0;
    for (int g = 0; g < p.schedule.groups; g++) {
        int steps = 0;
        for (int i = shares[g]; i < shares[g + 1]; i++)
            steps += tile_at(&p, i)[TILE_STEP_COUNT];
        least = steps < least ? steps : least;
        most = steps > most ? steps : most;
    }
    assert_true(most < least + least / 8);
    release_planned(&p);
}

static void a_long_sum_is_split_into_parts_that_cover_it(void **state) {
    (void)state;
    problem_spec spec = {"", 0, BLKSP_BF16, .batch = 1, .m = 64, .n = 64, .k = 1 << 20};
    planned p = plan_for_hopper(spec);
    assert_int_equal(p.schedule.reduction_count, 1);
    assert_in_range(p.schedule.partial_count, p.choice.workers / 2, p.choice.workers);
    int next = 0;
    for (int i = 0; i < p.tile_count; i++) {
        assert_int_equal(tile_at(&p, i)[TILE_PARTIAL], i);
        assert_int_equal(tile_at(&p, i)[TILE_FIRST_STEP], next);
        next += tile_at(&p, i)[TILE_STEP_COUNT];
    }
    assert_int_equal(next, spec.k / parameter_of(&p.choice, "depth"));
    release_planned(&p);

    spec.options.tile = "split=0";
    p = plan_for_hopper(spec);
    assert_int_equal(p.tile_count, 1);
    release_planned(&p);
}

// Each part has a slot of its own, and a reduction for each block row finds that row's part in it.
static void a_split_group_is_reduced_row_by_row(void **state) {
    (void)state;
    planned p = plan_for_hopper((problem_spec){"a", 32, BLKSP_BF16, .batch = 1, .m = 7 * 32,
                                               .n = 64, .k = 1 << 16, .options.tile = "group=4"});
    assert_int_equal(p.schedule.reduction_count, 7);
    int reduced = 0;
    for (ptrdiff_t j = 0; j < 7; j++) {
        const int32_t *reduction =
            p.schedule.words.data + p.schedule.reductions_at + j * TILE_WORDS(1);
        int parts = 0;
        for (int i = 0; i < p.tile_count * 4; i++) {
            const int32_t *tile = tile_at(&p, i / 4);
            if (tile[TILE_LISTED_ROW(1, i % 4)] == reduction[TILE_ROW])
                assert_int_equal(tile[TILE_PARTIAL] * 4 + i % 4,
                                 reduction[TILE_FIRST_STEP] + parts++ * reduction[PARTIAL_STRIDE]);
        }
        assert_true(parts > 1);
        assert_int_equal(parts, reduction[TILE_STEP_COUNT]);
        reduced |= 1 << reduction[TILE_ROW] / 32;
    }
    assert_int_equal(reduced, 0x7f);
    release_planned(&p);
}

// The device has 128 units, and each matrix is one tile.
static void a_short_last_round_is_split_if_its_sums_are_long(void **state) {
    (void)state;
    const struct {
        int batch, k, reductions, slots;
    } cases[] = {{256 + 8, 4096, 8, 32}, {256 + 40, 8192, 40, 120}, {256 + 8, 2048, 0, 0},
                 {256 + 65, 8192, 0, 0}, {256, 8192, 0, 0},         {13 * 128 + 8, 8192, 0, 0}};
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        planned p = plan_for_hopper((problem_spec){"", 0, BLKSP_BF16, .batch = cases[i].batch,
                                                   .m = 128, .n = 256, .k = cases[i].k,
                                                   .options.tile = "height=128,width=256"});
        assert_int_equal(p.schedule.reduction_count, cases[i].reductions);
        assert_int_equal(p.schedule.partial_count, cases[i].slots);
        int64_t steps = 0;
        for (int t = 0; t < p.tile_count; t++)
            steps += tile_at(&p, t)[TILE_STEP_COUNT];
        assert_int_equal(steps, cases[i].batch * cases[i].k / parameter_of(&p.choice, "depth"));
        release_planned(&p);
    }
}

static void the_table_of_two_sparse_inputs_is_counted_to_the_byte(void **state) {
    (void)state;
    const char *kinds[] = {"ab", "abc", "abC"};
    for (int i = 0; i < 3 * 16; i++) {
        problem_spec spec = {kinds[i / 16], i & 1 ? 64 : 16, BLKSP_F32, .batch = 3,
                             .m = 520,      .n = 600,        .k = 712};
        spec.options = (blksp_matmul_options){.transpose_a = i & 2,
                                              .transpose_b = i & 4,
                                              .sum_batches = i & 8,
                                              .tile = "height=16,width=16,split=0"};
        planned p = plan_for_hopper(spec);
        const bsp_matmul_problem *problem = &p.made.problem;
        uint64_t bytes = p.schedule.words.count * sizeof(int32_t);
        assert_true(p.schedule.tiles_at > 0);
        assert_ok(bsp_schedule_check_size(problem, bsp_tile_of(&p.choice), bytes));
        assert_fails(bsp_schedule_check_size(problem, bsp_tile_of(&p.choice), bytes - 1),
                     BLKSP_ERROR_UNSUPPORTED, "a and b are both sparse");
        release_planned(&p);
    }
}

// The context has no device, so the refusal must come before any compilation.
static void a_table_beyond_4_gib_is_refused_at_once(void **state) {
    (void)state;
    blksp_context context = deviceless;
    context.traits = nvrtc_traits(90);
    context.traits.info.max_buffer_bytes = UINT64_MAX;
    blksp_layout *layout = scattered_layout((blksp_layout_shape){1, 32768, 32768, 16});
    blksp_tensor input = blksp_tensor_compressed(NULL, BLKSP_F16, layout);
    blksp_tensor c = blksp_tensor_dense(NULL, BLKSP_F16, 1, 32768, 32768);
    bsp_matmul_call checked;
    bsp_plan *plan;
    assert_ok(
        bsp_matmul_read_call(&context, &input, &input, &c, NULL, BSP_BUFFER_OPTIONAL, &checked));
    bsp_call call;
    bsp_matmul_as_call(&checked, &call);
    assert_fails(bsp_plan_create(&context, &call, &plan), BLKSP_ERROR_UNSUPPORTED,
                 "the limit is 4294967296. Use larger blocks");
    blksp_layout_release(layout);
}

static void a_plan_s_tile_text_gives_the_same_tile(void **state) {
    (void)state;
    for (blksp_tier tier = BLKSP_TIER_PORTABLE; tier <= BLKSP_TIER_HOPPER; tier++) {
        problem_spec spec = {"a",       32,        BLKSP_F16, .batch = 1,
                             .m = 4096, .n = 4096, .k = 512,  .options.tier = tier};
        planned first = plan_for_hopper(spec);
        const tile_text chosen = text_of(&first.choice, "");
        const char *text = chosen.text;
        spec.options.tile = text;
        planned second = plan_for_hopper(spec);
        assert_string_equal(first.choice.spec.defines, second.choice.spec.defines);
        const tile_text again = text_of(&second.choice, "");
        assert_string_equal(text, again.text);
        release_planned(&first);
        release_planned(&second);
    }
}

static void wrong_tiles_are_refused_with_the_reason(void **state) {
    (void)state;
    const struct {
        const char *tile, *message;
        blksp_status status;
    } cases[] = {
        {"wdth=64", "\"wdth\"", BLKSP_ERROR_INVALID_ARGUMENT},
        {"width", "whole number", BLKSP_ERROR_INVALID_ARGUMENT},
        {"width=6x", "whole number", BLKSP_ERROR_INVALID_ARGUMENT},
        {"width=-64", "whole number", BLKSP_ERROR_INVALID_ARGUMENT},
        {"width=96", "width is 96", BLKSP_ERROR_UNSUPPORTED},
        {"height=128", "height is 128", BLKSP_ERROR_UNSUPPORTED},
        {"stages=0", "stages is 0", BLKSP_ERROR_UNSUPPORTED},
        {"down=0", "down is 0", BLKSP_ERROR_UNSUPPORTED},
        {"across=0", "across is 0", BLKSP_ERROR_UNSUPPORTED},
        {"residents=0", "residents is 0", BLKSP_ERROR_UNSUPPORTED},
        {"panel=0", "panel is 0", BLKSP_ERROR_UNSUPPORTED},
        {"depth=0", "depth is 0", BLKSP_ERROR_UNSUPPORTED},
        {"split=2", "split is 2", BLKSP_ERROR_UNSUPPORTED},
    };
    test_problem made = make_problem(
        (problem_spec){"a", 64, BLKSP_F16, .batch = 1, .m = 4096, .n = 4096, .k = 512});
    bsp_traits traits = nvrtc_traits(90);
    bsp_choice choice;
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        for (blksp_tier tier = BLKSP_TIER_MATRIX; tier <= BLKSP_TIER_HOPPER; tier++) {
            blksp_matmul_options options = {.tier = tier, .tile = cases[i].tile};
            assert_fails(choose_matmul(&traits, &made.problem, &options, &choice), cases[i].status,
                         cases[i].message);
        }
    }
    release_problem(&made);
}

// NVIDIA's OpenCL promises 48 KB, and a plan falls back to that if a larger pool fails to build.
static void default_tiles_fit_the_least_local_memory(void **state) {
    (void)state;
    bsp_traits traits = nvrtc_traits(80);
    traits.chip_local_bytes = (size_t)48 * 1024;
    const char *kinds[] = {"", "a", "c", "ab"};
    for (int i = 0; i < 4 * 4 * 2; i++) {
        problem_spec spec = {kinds[i % 4],
                             16 << i / 4 % 4,
                             i / 16 ? BLKSP_F32 : BLKSP_F16,
                             .batch = 1,
                             .m = 8192,
                             .n = 8192,
                             .k = 512,
                             .options = {.allow_tf32 = true, .tier = BLKSP_TIER_MATRIX}};
        test_problem made = make_problem(spec);
        bsp_choice choice;
        assert_ok(choose_matmul(&traits, &made.problem, &spec.options, &choice));
        assert_in_range(choice.spec.pool_bytes, 1, traits.chip_local_bytes);
        release_problem(&made);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flops_count_the_products_of_present_elements),
        cmocka_unit_test(panels_come_in_order_and_their_longest_rows_first),
        cmocka_unit_test(a_tile_that_would_finish_last_starts_first),
        cmocka_unit_test(a_sparse_c_gathers_the_input_that_lies_along_k),
        cmocka_unit_test(special_tiles_are_chosen_and_give_way),
        cmocka_unit_test(narrow_doubles_get_a_wide_tile_only_with_more_rows),
        cmocka_unit_test(persistent_groups_get_even_shares),
        cmocka_unit_test(a_long_sum_is_split_into_parts_that_cover_it),
        cmocka_unit_test(a_split_group_is_reduced_row_by_row),
        cmocka_unit_test(a_short_last_round_is_split_if_its_sums_are_long),
        cmocka_unit_test(the_table_of_two_sparse_inputs_is_counted_to_the_byte),
        cmocka_unit_test(a_table_beyond_4_gib_is_refused_at_once),
        cmocka_unit_test(a_plan_s_tile_text_gives_the_same_tile),
        cmocka_unit_test(wrong_tiles_are_refused_with_the_reason),
        cmocka_unit_test(default_tiles_fit_the_least_local_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
