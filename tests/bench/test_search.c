// The tuner's search, on an imagined device whose times are a formula.
#include "support.h"
#include "tune/search.h"

#include <math.h>

static struct {
    int wrong_width;  // Gives a wrong result.
    int lucky_stages; // Looks fast the first time only.
    double slope;     // What each halving or doubling away from the best tile costs.
    bool is_late;
    int timings;
} device;

static search found;

static int value_of(const char *tile, const char *name, int otherwise) {
    for (tile_item item; tile_next(&tile, &item);)
        if (strcmp(item.name, name) == 0)
            return item.value;
    return otherwise;
}

static void plan(candidate *c) {
    int width = value_of(c->requested, "width", 32), stages = value_of(c->requested, "stages", 2);
    c->is_planned = c->tier == BLKSP_TIER_MATRIX && width >= 16 && width <= 256 && stages >= 2;
    snprintf(c->tile, sizeof c->tile, "width=%d,stages=%d", width, stages);
}

static bool time_formula(void *user, const candidate *c, double hopeless_ms, double *ms) {
    (void)user, (void)hopeless_ms;
    int width = value_of(c->tile, "width", 0), stages = value_of(c->tile, "stages", 0);
    *ms = 1 + device.slope * (2 * fabs(log2(width / 128.0)) + abs(stages - 3));
    if (stages == device.lucky_stages) {
        *ms = 0.1;
        device.lucky_stages = 0;
    }
    device.timings++;
    return true;
}

static bool is_right(void *user, const candidate *c) {
    (void)user;
    return value_of(c->tile, "width", 0) != device.wrong_width;
}

static bool has_time(void *user, double ms) {
    (void)user, (void)ms;
    return !device.is_late;
}

static int set_up(void **state) {
    (void)state;
    memset(&device, 0, sizeof device);
    memset(&found, 0, sizeof found);
    device.slope = 0.2;
    return 0;
}

static void run_search(const char *incumbent_tile) {
    candidate untuned = {.tier = BLKSP_TIER_MATRIX}, incumbent = untuned;
    plan(&untuned);
    snprintf(incumbent.tile, sizeof incumbent.tile, "%s", incumbent_tile ? incumbent_tile : "");
    search_start(&found, &untuned, incumbent_tile ? &incumbent : NULL, BLKSP_TIER_HOPPER);
    while (!found.is_over) {
        assert_true(found.rounds < 10);
        for (int i = 0; i < found.pending_count; i++)
            plan(&found.pending[i]);
        search_round(&found, &(judge){NULL, time_formula, is_right, has_time});
    }
}

static void it_climbs_to_the_fastest_tile(void **state) {
    (void)state;
    run_search(NULL);
    assert_string_equal(found.best.tile, "width=128,stages=3");
    assert_true(search_has_result(&found));
    assert_float_equal(found.best.ms, 1, 1e-6);
    assert_float_equal(found.untuned.ms, 2, 1e-6);
}

static void a_wrong_tile_never_wins(void **state) {
    (void)state;
    device.wrong_width = 128;
    run_search(NULL);
    assert_string_equal(found.best.tile, "width=64,stages=3");
}

static void any_right_tile_beats_a_wrong_default(void **state) {
    (void)state;
    device.wrong_width = 32;
    device.slope = 0;
    run_search(NULL);
    assert_true(search_has_result(&found));
    assert_int_not_equal(value_of(found.best.tile, "width", 32), 32);
}

static void neither_luck_nor_a_slight_gain_displaces_the_default(void **state) {
    (void)state;
    device.slope = 0.005;
    device.lucky_stages = 4;
    run_search(NULL);
    assert_int_equal(device.lucky_stages, 0);
    assert_true(search_has_result(&found));
    assert_false(found.is_improved);
}

static void an_earlier_rule_competes(void **state) {
    (void)state;
    run_search("width=128,stages=3");
    assert_string_equal(found.best.tile, "width=128,stages=3");
    assert_int_equal(found.rounds, 2);
}

static void nothing_is_tried_or_saved_after_the_deadline(void **state) {
    (void)state;
    device.is_late = true;
    run_search(NULL);
    assert_int_equal(device.timings, 1);
    assert_false(search_has_result(&found));
}

static void a_new_side_frees_what_follows_from_it_in_its_own_pass(void **state) {
    (void)state;
    const char *base = "grad_q.width=64,grad_q.stages=4,grad_kv.height=32,grad_kv.stages=6";
    char tile[TILE_TEXT];
    tile_change(base, (tile_item){"grad_kv.width", 128}, tile);
    assert_string_equal(tile,
                        "grad_q.width=64,grad_q.stages=4,grad_kv.height=32,grad_kv.width=128");
    tile_change("width=64,stages=4", (tile_item){"stages", 2}, tile);
    assert_string_equal(tile, "width=64,stages=2");
    tile_for_rule("width=64,panel=512,split=1,multicast=1", "width=32,panel=5120,split=2", tile);
    assert_string_equal(tile, "width=64,panel=512");
}

#define SEARCH_TEST(test) cmocka_unit_test_setup(test, set_up)

int main(void) {
    const struct CMUnitTest tests[] = {
        SEARCH_TEST(it_climbs_to_the_fastest_tile),
        SEARCH_TEST(a_wrong_tile_never_wins),
        SEARCH_TEST(any_right_tile_beats_a_wrong_default),
        SEARCH_TEST(neither_luck_nor_a_slight_gain_displaces_the_default),
        SEARCH_TEST(an_earlier_rule_competes),
        SEARCH_TEST(nothing_is_tried_or_saved_after_the_deadline),
        SEARCH_TEST(a_new_side_frees_what_follows_from_it_in_its_own_pass),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
