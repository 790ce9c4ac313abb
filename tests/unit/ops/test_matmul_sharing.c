// Tiles whose block rows share loads: tall, grouped, deep and paired ones.
#include "matmul_schedules.h"

static int64_t block_count(const planned *p, int operand) {
    return blksp_layout_get_info(p->made.layouts[operand])->block_count;
}

static void assert_each_block_of_c_is_named_once(const planned *p) {
    const bsp_matmul_problem *problem = &p->made.problem;
    int block = problem->block, rows = parameter_of(&p->choice, "height") / block;
    int segments = parameter_of(&p->choice, "width") / block;
    uint8_t *named = calloc((size_t)block_count(p, 2), 1);
    assert_non_null(named);
    for (int i = 0; i < p->tile_count * segments * rows; i++) {
        const int32_t *tile = tile_at(p, i / (segments * rows));
        int index = i % (segments * rows), stored = tile[TALL_C_BLOCK(segments, rows, index)];
        int row = tile[TILE_LISTED_ROW(segments, index % rows)];
        int column = tile[TILE_COLUMN(index / rows)];
        // The kernel always loads the first row and column.
        assert_true(index > 0 || (row >= 0 && column >= 0));
        if (stored < 0)
            continue;
        assert_true(row >= 0 && column >= 0);
        assert_int_equal(stored, blksp_layout_find(problem->c.layout, tile[TILE_BATCH],
                                                   (problem->swapped ? column : row) / block,
                                                   (problem->swapped ? row : column) / block));
        named[stored]++;
    }
    for (int64_t i = 0; i < block_count(p, 2); i++)
        assert_int_equal(named[i], 1);
    free(named);
}

// The larger problem has several regions each way.
static void tall_tiles_name_each_block_of_c_once(void **state) {
    (void)state;
    const char *tiles[] = {"height=128", "height=128,reorder=1", "height=128,width=64,reorder=1"};
    for (int i = 0; i < 3 * 3 * 4; i++) {
        planned p = plan_for_hopper(
            (problem_spec){"c", 16 << i / 4 % 3, BLKSP_F16, .batch = 2, .m = i & 1 ? 9000 : 1000,
                           .n = i & 1 ? 4504 : 1208, .k = 72,
                           .options = {.transpose_b = i & 2, .tile = tiles[i / 12]}});
        assert_each_block_of_c_is_named_once(&p);
        release_planned(&p);
    }
}

static int64_t total_steps(problem_spec spec, const char *tile) {
    spec.options.tile = tile;
    planned p = plan_for_hopper(spec);
    int64_t steps = 0;
    for (int i = 0; i < p.tile_count; i++)
        steps += tile_at(&p, i)[TILE_STEP_COUNT];
    release_planned(&p);
    return steps;
}

static void reordered_rows_take_fewer_steps(void **state) {
    (void)state;
    problem_spec spec = {"c", 32, BLKSP_BF16, .batch = 1, .m = 8192, .n = 8192, .k = 2048};
    assert_true(total_steps(spec, "height=128,reorder=1") <
                total_steps(spec, "height=128") * 3 / 4);
    spec.sparse = "a";
    assert_true(total_steps(spec, "group=4") < total_steps(spec, "group=4,reorder=0") * 9 / 10);
}

static void a_last_round_of_few_tall_tiles_is_halved(void **state) {
    (void)state;
    enum {
        BATCH = 128 + 5
    };
    uint8_t mask[2 * 5] = {1, 1, 1, 1, 0, 1, 1, 1, 1, 0};
    uint8_t masks[BATCH][sizeof mask];
    for (int i = 0; i < BATCH; i++)
        memcpy(masks[i], mask, sizeof mask);
    test_problem made = make_problem(
        (problem_spec){"c", 64, BLKSP_F16, .batch = BATCH, .m = 128, .n = 320, .k = 64});
    replace_layout(&made, 2, &made.problem.c, &masks[0][0]);
    planned p = plan_problem(made, &(blksp_matmul_options){.tile = "height=128"});
    int halves = 0;
    for (int i = 0; i < p.tile_count; i++)
        halves += tile_at(&p, i)[TILE_LISTED_ROW(4, 1)] < 0;
    assert_int_equal(halves, 10);
    assert_int_equal(p.tile_count, BATCH + 5);
    assert_each_block_of_c_is_named_once(&p);
    release_planned(&p);
}

static void every_band_counts_in_the_choice_of_tall_tiles(void **state) {
    (void)state;
    enum {
        GRID = 64,
        BATCH = 256
    };
    // Neighbours suit the full rows at the top, and not the scattered blocks of all the others.
    uint8_t *mask = malloc((size_t)BATCH * GRID * GRID);
    assert_non_null(mask);
    for (int i = 0; i < BATCH * GRID * GRID; i++)
        mask[i] = i / GRID % GRID < 4 || (i + i / GRID) % 4 == 0;
    test_problem made =
        make_problem((problem_spec){"c", 32, BLKSP_BF16, .batch = BATCH, .m = 2048, .n = 2048,
                                    .k = 64, .options.transpose_b = true});
    replace_layout(&made, 2, &made.problem.c, mask);
    const bsp_traits traits = nvrtc_traits(90);
    bsp_choice choice;
    assert_ok(choose_matmul(&traits, &made.problem, &(blksp_matmul_options){.tile = "reorder=0"},
                            &choice));
    assert_int_equal(parameter_of(&choice, "height"), 32);
    // Rows that are four apart have the same columns.
    assert_ok(choose_matmul(&traits, &made.problem, &(blksp_matmul_options){0}, &choice));
    assert_int_equal(parameter_of(&choice, "height"), 128);
    assert_int_equal(parameter_of(&choice, "reorder"), 1);
    free(mask);
    release_problem(&made);
}

static void deep_steps_list_the_blocks_at_their_places(void **state) {
    (void)state;
    planned p = plan_for_hopper(
        (problem_spec){"a", 16, BLKSP_F16, .batch = 1, .m = 256, .n = 256, .k = 1000,
                       .options.tile = "width=256,depth=64,group=8,split=0"});
    int64_t listed = 0;
    for (int i = 0; i < p.tile_count; i++) {
        const int32_t *tile = tile_at(&p, i);
        for (ptrdiff_t s = 0; s < tile[TILE_STEP_COUNT]; s++) {
            const int32_t *step =
                p.schedule.words.data + (tile[TILE_FIRST_STEP] + s) * (STEP_X_BLOCK + 32);
            const int32_t *next = step + STEP_X_BLOCK;
            for (int place = 0; place < 32; place++) {
                int64_t column = step[STEP_K] / 16 + place % 4;
                int64_t wanted =
                    column * 16 < 1000
                        ? blksp_layout_find(p.made.layouts[0], 0,
                                            tile[TILE_LISTED_ROW(1, place / 4)] / 16, column)
                        : -1;
                assert_int_equal((uint32_t)step[STEP_X_MASK] >> place & 1 ? *next++ : -1, wanted);
            }
            listed += next - (step + STEP_X_BLOCK);
        }
    }
    assert_int_equal(listed, blksp_layout_get_info(p.made.layouts[0])->block_count);
    release_planned(&p);
}

static void pairs_share_their_columns_and_store_each_tile_once(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++) {
        problem_spec spec = {i & 1 ? "c" : "", 128 << i / 2, BLKSP_F16, .batch = 2,
                             .m = 9 * 128,     .n = 1000,    .k = 64};
        spec.options.tile = "height=128,width=128,panel=512";
        planned single = plan_for_hopper(spec);
        spec.options.tile = "height=128,width=128,panel=512,multicast=1";
        planned p = plan_for_hopper(spec);
        assert_int_equal(p.schedule.groups % 2, 0);
        int stored = 0;
        for (int t = 0; t < p.tile_count; t++) {
            const int32_t *tile = tile_at(&p, t), *partner = tile_at(&p, t ^ 1);
            assert_int_equal(tile[TILE_BATCH], partner[TILE_BATCH]);
            assert_int_equal(tile[TILE_COLUMN(0)], partner[TILE_COLUMN(0)]);
            stored += tile[TILE_PARTIAL] != PARTIAL_UNWANTED;
        }
        assert_int_equal(stored, single.tile_count);
        // Only within blocks of 256 does every tile have a partner.
        assert_in_range(p.tile_count - stored, i != 3, i == 3 ? 0 : stored - 1);
        for (int s = 0; s < single.tile_count; s++) {
            int found = 0;
            for (int t = 0; t < p.tile_count; t++)
                found += !memcmp(tile_at(&p, t), tile_at(&single, s),
                                 (size_t)p.tile_words * sizeof(int32_t));
            assert_int_equal(found, 1);
        }
        release_planned(&single);
        release_planned(&p);
    }
}

static void pairs_are_the_default_where_nearly_all_tiles_find_a_partner(void **state) {
    (void)state;
    const struct {
        const char *sparse;
        int block, m, multicast;
    } cases[] = {{"", 128, 16384, 1}, {"", 128, 2048, 0},   {"A", 32, 2048, 1},
                 {"A", 32, 1152, 0},  {"c", 128, 65536, 0}, {"a", 128, 16384, 0}};
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++) {
        planned p =
            plan_for_hopper((problem_spec){cases[i].sparse, cases[i].block, BLKSP_BF16, .batch = 1,
                                           .m = cases[i].m, .n = 8192, .k = 2048});
        assert_int_equal(parameter_of(&p.choice, "multicast"), cases[i].multicast);
        release_planned(&p);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tall_tiles_name_each_block_of_c_once),
        cmocka_unit_test(reordered_rows_take_fewer_steps),
        cmocka_unit_test(a_last_round_of_few_tall_tiles_is_halved),
        cmocka_unit_test(every_band_counts_in_the_choice_of_tall_tiles),
        cmocka_unit_test(deep_steps_list_the_blocks_at_their_places),
        cmocka_unit_test(pairs_share_their_columns_and_store_each_tile_once),
        cmocka_unit_test(pairs_are_the_default_where_nearly_all_tiles_find_a_partner),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
