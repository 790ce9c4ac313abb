// Each tier's kernels for selections and pages compile for sm_90, and the right form is chosen.
#include "attention_problems.h"
#include "base/host.h"
#include "nvrtc_check.h"

static void every_tier_compiles_what_it_accepts(void **state) {
    (void)state;
    const bsp_traits traits = nvrtc_traits(90);
    for (size_t i = 0; i < BSP_COUNT(chosen_on_device); i++) {
        attention_spec spec = chosen_on_device[i].spec;
        for (int pass = PASS_FORWARD; pass <= (spec.page ? PASS_FORWARD : PASS_GRAD_KV); pass++) {
            bsp_attention_problem problem = attention_problem(spec, pass);
            for (blksp_tier tier = BLKSP_TIER_PORTABLE; tier <= BLKSP_TIER_HOPPER; tier++) {
                bsp_choice choice;
                blksp_status status =
                    choose_attention(&traits, &problem, tier, pass, NULL, &choice);
                bool declines = tier == BLKSP_TIER_HOPPER && spec.page == 1;
                assert_int_equal(status, declines ? BLKSP_ERROR_UNSUPPORTED : BLKSP_OK);
                if (!declines)
                    assert_nvrtc_compiles(&choice.spec, 90);
            }
        }
    }
}

static bool gathers(int64_t heads, int64_t queries, int key_block, int pass) {
    const bsp_traits traits = nvrtc_traits(90);
    attention_spec spec = {BLKSP_BF16,
                           heads,
                           1,
                           queries,
                           queries > 32768 ? queries : 32768,
                           128,
                           .query_block = 1,
                           .key_block = key_block};
    bsp_attention_problem problem = attention_problem(spec, pass);
    bsp_choice choice;
    assert_ok(choose_attention(&traits, &problem, BLKSP_TIER_AUTO, pass, NULL, &choice));
    return bsp_attention_tile_of(&choice)->gathers > 0;
}

static void queries_are_gathered_where_many_share_a_key_block(void **state) {
    (void)state;
    for (int64_t heads = 1; heads <= 16; heads *= 4) {
        assert_true(gathers(heads, 65536, 64, PASS_FORWARD));
        // Many heads read the keys faster from the cache, while they fit it.
        assert_int_equal(gathers(heads, 32768, 64, PASS_FORWARD), heads < 16);
        assert_true(gathers(heads, 32768, 64, PASS_GRAD_Q));
        assert_false(gathers(heads, 4, 64, PASS_FORWARD));
    }
    // Packed heads load a small block for less than their partial rows would take.
    assert_false(gathers(16, 65536, 16, PASS_FORWARD));
}

static void long_grouped_selections_give_each_head_its_own_tiles(void **state) {
    (void)state;
    const bsp_traits traits = nvrtc_traits(90);
    for (int64_t keys = 4096; keys <= 32768; keys *= 8) {
        attention_spec spec = {BLKSP_BF16,      4, 1, keys, keys, 128, .query_block = 128,
                               .key_block = 128};
        bsp_attention_problem problem = attention_problem(spec, PASS_GRAD_KV);
        bsp_choice choice;
        assert_ok(
            choose_attention(&traits, &problem, BLKSP_TIER_AUTO, PASS_GRAD_KV, NULL, &choice));
        assert_int_equal(bsp_attention_tile_of(&choice)->per_head, keys > 4096);
    }
}

// Its mailbox grows with the stages, of which small heads have the most.
static void scattered_queries_fit_hopper_at_every_head_size(void **state) {
    (void)state;
    const bsp_traits traits = nvrtc_traits(90);
    for (int features = 64; features <= 256; features += 64) {
        attention_spec spec = {BLKSP_F16,      4, 1, 4096, 4096, features, .query_block = 1,
                               .key_block = 64};
        bsp_attention_problem problem = attention_problem(spec, PASS_GRAD_KV);
        bsp_choice choice;
        assert_ok(
            choose_attention(&traits, &problem, BLKSP_TIER_HOPPER, PASS_GRAD_KV, NULL, &choice));
        assert_nvrtc_compiles(&choice.spec, 90);
    }
}

int main(void) {
    int absence = nvrtc_absence_status();
    if (absence)
        return absence;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tier_compiles_what_it_accepts),
        cmocka_unit_test(scattered_queries_fit_hopper_at_every_head_size),
        cmocka_unit_test(long_grouped_selections_give_each_head_its_own_tiles),
        cmocka_unit_test(queries_are_gathered_where_many_share_a_key_block)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
