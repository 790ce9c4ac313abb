// What attention's planner makes of a problem on a GPU like an H100.
#include "attention_problems.h"
#include "base/host.h"
#include "nvrtc_check.h"
#include "ops/attention/schedule.h"

enum {
    HEADS = 8,
    TOKENS = 16384,
    BLOCK = 128,
    BLOCKS = TOKENS / BLOCK
};

static const attention_spec long_sequence = {BLKSP_BF16, HEADS,  HEADS,
                                             TOKENS,     TOKENS, .features = 128};

typedef struct planned {
    bsp_choice choice;
    attention_arguments shape;
    bsp_attention_schedule schedule;
} planned;

static blksp_status choose(attention_spec spec, int pass, planned *out) {
    const bsp_traits traits = nvrtc_traits(90);
    bsp_attention_problem problem = attention_problem(spec, pass);
    out->shape = problem.passes[pass];
    return choose_attention(&traits, &problem, spec.options.tier, pass, spec.options.tile,
                            &out->choice);
}

static planned plan(attention_spec spec, int pass) {
    const bsp_traits traits = nvrtc_traits(90);
    const bsp_attention_problem problem = attention_problem(spec, pass);
    planned made;
    assert_ok(choose(spec, pass, &made));
    assert_ok(bsp_attention_schedule_build(&traits, &problem, pass, &made.choice, &made.shape,
                                           &made.schedule));
    return made;
}

static int slice_at(const planned *made, int tile) {
    return made->schedule.words[2 * tile];
}

static int token_at(const planned *made, int tile) {
    return made->schedule.words[2 * tile + 1];
}

static void causal_tiles_run_panel_by_panel_and_longest_first(void **state) {
    (void)state;
    attention_spec spec = long_sequence;
    spec.options = (blksp_attention_options){.causal = true, .tile = "height=128,panel=2"};
    for (int pass = PASS_FORWARD; pass <= PASS_GRAD_KV; pass++) {
        planned made = plan(spec, pass);
        assert_int_equal(made.shape.items, HEADS * BLOCKS);
        for (int tile = 0; tile < made.shape.items; tile++) {
            int rank = tile / 2 % BLOCKS;
            assert_int_equal(slice_at(&made, tile), tile / (2 * BLOCKS) * 2 + tile % 2);
            assert_int_equal(token_at(&made, tile),
                             (pass == PASS_GRAD_KV ? rank : BLOCKS - 1 - rank) * BLOCK);
        }
        free(made.schedule.words);
    }
}

static void a_panel_holds_whole_groups_whose_keys_fit_the_cache(void **state) {
    (void)state;
    attention_spec spec = long_sequence;
    spec.heads = 4 * spec.key_heads;
    planned of_long = plan(spec, PASS_FORWARD);
    spec.keys /= 4;
    planned of_short = plan(spec, PASS_FORWARD);
    assert_int_equal(parameter_of(&of_long.choice, "panel"), 4);
    assert_int_equal(parameter_of(&of_short.choice, "panel"), 16);
    free(of_long.schedule.words);
    free(of_short.schedule.words);
}

static void rows_that_would_end_last_begin_first(void **state) {
    (void)state;
    static uint8_t mask[BLOCKS][BLOCKS];
    const int full_row = 77;
    for (int i = 0; i < BLOCKS; i++)
        mask[i][i] = mask[full_row][i] = 1;
    blksp_layout *layout;
    assert_ok(
        blksp_layout_from_mask((blksp_layout_shape){1, TOKENS, TOKENS, BLOCK}, mask[0], &layout));
    attention_spec spec = long_sequence;
    spec.layout = layout;
    spec.options.tile = "height=128,panel=1";
    planned made = plan(spec, PASS_FORWARD);
    for (int tile = 0; tile < HEADS * BLOCKS; tile++) {
        assert_int_equal(token_at(&made, tile) == full_row * BLOCK, tile < HEADS);
        assert_int_equal(slice_at(&made, tile),
                         tile < HEADS ? tile : (tile - HEADS) / (BLOCKS - 1));
    }
    // Two words for each tile, and the layout by rows.
    assert_int_equal(made.schedule.count, 2 * HEADS * BLOCKS + (BLOCKS + 1) + (2 * BLOCKS - 1));
    free(made.schedule.words);
    blksp_layout_release(layout);
}

static void decoding_packs_heads_and_splits_long_walks(void **state) {
    (void)state;
    attention_spec spec = {BLKSP_BF16, 32, 8, 1, 65536, .features = 128};
    planned split = plan(spec, PASS_FORWARD);
    assert_int_equal(split.shape.pack, 4);
    assert_int_equal(split.shape.items, 8 * split.shape.splits);
    assert_in_range(split.shape.items, split.choice.workers * 3 / 4, split.choice.workers);
    spec.options.tile = "split=0";
    planned forbidden = plan(spec, PASS_FORWARD);
    assert_int_equal(forbidden.shape.splits, 1);
    spec.options = (blksp_attention_options){.window = 200};
    planned windowed = plan(spec, PASS_FORWARD);
    assert_int_equal(windowed.shape.splits, 1);
    free(split.schedule.words);
    free(forbidden.schedule.words);
    free(windowed.schedule.words);
}

static int height_with(const char *tile, int pass) {
    attention_spec spec = long_sequence;
    spec.options = (blksp_attention_options){.tier = BLKSP_TIER_PORTABLE, .tile = tile};
    planned made;
    return choose(spec, pass, &made) == BLKSP_OK ? parameter_of(&made.choice, "height") : 0;
}

static void a_prefix_addresses_one_pass(void **state) {
    (void)state;
    const char *tile = "grad_kv.height=16, height=32,forward.height=64";
    assert_int_equal(height_with(tile, PASS_FORWARD), 64);
    assert_int_equal(height_with(tile, PASS_GRAD_Q), 32);
    assert_int_equal(height_with(tile, PASS_GRAD_KV), 16);
    assert_int_equal(height_with("height=512", PASS_FORWARD), 0);
    assert_int_equal(height_with("height=512", PASS_GRAD_Q), 64);
    assert_int_equal(height_with("grad_q.height=512", PASS_GRAD_Q), 0);
    assert_invalid(
        bsp_settings_parse(&bsp_attention_operation, "grad_q.colour=1", &(bsp_settings){0}),
        "no tile parameter");
    assert_invalid(
        bsp_settings_parse(&bsp_attention_operation, "grad_x.height=16", &(bsp_settings){0}),
        "no tile parameter");
}

static blksp_tier tier_of(blksp_dtype dtype, int64_t features, double dropout) {
    attention_spec spec = {dtype, 2, 2, 512, 512, features, .options.dropout = dropout};
    planned made;
    assert_ok(choose(spec, PASS_FORWARD, &made));
    return made.choice.family->tier;
}

static void a_problem_gets_the_fastest_tier_that_takes_it(void **state) {
    (void)state;
    assert_int_equal(tier_of(BLKSP_F16, 80, 0), BLKSP_TIER_HOPPER);
    assert_int_equal(tier_of(BLKSP_F16, 80, 0.1), BLKSP_TIER_HOPPER);
    assert_int_equal(tier_of(BLKSP_F16, 84, 0.1), BLKSP_TIER_MATRIX);
    assert_int_equal(tier_of(BLKSP_F16, 512, 0), BLKSP_TIER_PORTABLE);
    assert_int_equal(tier_of(BLKSP_F32, 80, 0), BLKSP_TIER_PORTABLE);
}

static void small_blocks_get_the_matrix_tier_unless_the_tile_is_for_hopper(void **state) {
    (void)state;
    const struct {
        int block;
        const char *tile;
        blksp_tier tier;
    } cases[] = {{16, NULL, BLKSP_TIER_MATRIX},
                 {32, NULL, BLKSP_TIER_MATRIX},
                 {32, "held=1", BLKSP_TIER_MATRIX},
                 {32, "persistent=0", BLKSP_TIER_HOPPER},
                 {64, NULL, BLKSP_TIER_HOPPER}};
    for (size_t i = 0; i < 3 * sizeof cases / sizeof cases[0]; i++) {
        blksp_layout *layout = NULL;
        assert_ok(
            blksp_layout_full((blksp_layout_shape){1, 512, 512, cases[i / 3].block}, &layout));
        planned made;
        assert_ok(choose((attention_spec){BLKSP_F16, 2, 2, 512, 512, 128, layout,
                                          .options = {.tile = cases[i / 3].tile}},
                         (int)(i % 3), &made));
        assert_int_equal(made.choice.family->tier, cases[i / 3].tier);
        blksp_layout_release(layout);
    }
}

static void decoding_with_small_blocks_stays_on_hopper(void **state) {
    (void)state;
    blksp_layout *layout = NULL;
    assert_ok(blksp_layout_full((blksp_layout_shape){1, 1, 4096, 32}, &layout));
    for (int heads = 2; heads <= 128; heads *= 4) {
        planned made;
        assert_ok(choose((attention_spec){BLKSP_F16, heads, 2, 1, 4096, 128, .layout = layout},
                         PASS_FORWARD, &made));
        assert_int_equal(made.choice.family->tier, BLKSP_TIER_HOPPER);
    }
    blksp_layout_release(layout);
}

static void a_huge_soft_cap_gets_the_exact_tanh(void **state) {
    (void)state;
    attention_spec spec = long_sequence;
    planned made;
    spec.options.soft_cap = 50;
    assert_ok(choose(spec, PASS_FORWARD, &made));
    assert_int_equal(made.choice.family->tier, BLKSP_TIER_HOPPER);
    spec.options.soft_cap = 1e6;
    assert_ok(choose(spec, PASS_FORWARD, &made));
    assert_int_equal(made.choice.family->tier, BLKSP_TIER_PORTABLE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(causal_tiles_run_panel_by_panel_and_longest_first),
        cmocka_unit_test(a_panel_holds_whole_groups_whose_keys_fit_the_cache),
        cmocka_unit_test(rows_that_would_end_last_begin_first),
        cmocka_unit_test(decoding_packs_heads_and_splits_long_walks),
        cmocka_unit_test(a_prefix_addresses_one_pass),
        cmocka_unit_test(a_problem_gets_the_fastest_tier_that_takes_it),
        cmocka_unit_test(small_blocks_get_the_matrix_tier_unless_the_tile_is_for_hopper),
        cmocka_unit_test(decoding_with_small_blocks_stays_on_hopper),
        cmocka_unit_test(a_huge_soft_cap_gets_the_exact_tanh),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
