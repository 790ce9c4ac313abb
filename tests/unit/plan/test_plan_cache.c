// What the cache of one-call plans keeps, and when it lets go.
#include "assertions.h"
#include "base/error.h"
#include "plan/cache.h"
#include "runtime/context.h"

enum {
    BUDGET = 1000
};

typedef struct counted_plan {
    size_t bytes;
    bool fails;
    int builds, alive;
} counted_plan;

static blksp_context context, other_context;
static counted_plan plans[BSP_CACHED_PLANS + 1];

static blksp_status build(blksp_context *owner, const void *user, void **plan, size_t *bytes) {
    (void)owner;
    counted_plan *self = (counted_plan *)user;
    if (self->fails)
        return BSP_UNSUPPORTED("no such plan");
    self->builds++;
    self->alive++;
    *plan = self;
    *bytes = self->bytes;
    return BLKSP_OK;
}

static blksp_status build_otherwise(blksp_context *owner, const void *user, void **plan,
                                    size_t *bytes) {
    return build(owner, user, plan, bytes);
}

static void destroy(void *plan) {
    ((counted_plan *)plan)->alive--;
}

static bsp_plan_recipe recipe_for(const int *index) {
    return (bsp_plan_recipe){.build = build,
                             .destroy = destroy,
                             .user = &plans[*index],
                             .key = index,
                             .key_bytes = sizeof *index};
}

static void use_in(blksp_context *owner, int index, const blksp_layout *layout) {
    bsp_plan_recipe recipe = recipe_for(&index);
    recipe.layouts[index % BSP_PLAN_LAYOUTS] = layout;
    void *plan = NULL;
    assert_ok(bsp_plan_cache_get(owner, &recipe, &plan));
    assert_ptr_equal(plan, &plans[index]);
    assert_true(plans[index].alive > 0);
}

static void use(int index) {
    use_in(&context, index, NULL);
}

static blksp_layout *new_layout(void) {
    blksp_layout *layout = NULL;
    assert_ok(blksp_layout_full((blksp_layout_shape){1, 16, 16, 16}, &layout));
    return layout;
}

static int set_up(void **state) {
    (void)state;
    memset(plans, 0, sizeof plans);
    context = (blksp_context){.traits.info.memory_bytes = (uint64_t)BUDGET * BSP_PLAN_MEMORY_SHARE};
    other_context = context;
    return 0;
}

static int destroy_every_plan_once(void **state) {
    (void)state;
    bsp_plan_cache_destroy(&context);
    bsp_plan_cache_destroy(&other_context);
    for (int i = 0; i <= BSP_CACHED_PLANS; i++)
        assert_int_equal(plans[i].alive, 0);
    return 0;
}

static void every_part_of_a_recipe_tells_plans_apart(void **state) {
    (void)state;
    blksp_layout *layout = new_layout();
    const int keys[] = {0, 1};
    bsp_plan_recipe recipes[7];
    for (int i = 0; i < 7; i++)
        recipes[i] = recipe_for(keys);
    recipes[1].build = build_otherwise;
    recipes[2].key = &keys[1];
    recipes[3].key_bytes = sizeof keys;
    recipes[4].text = "width=64";
    recipes[5].layouts[0] = layout;
    recipes[6].layouts[BSP_PLAN_LAYOUTS - 1] = layout;
    void *plan;
    for (int i = 0; i < 2 * 7; i++)
        assert_ok(bsp_plan_cache_get(&context, &recipes[i % 7], &plan));
    recipes[0].text = "";
    assert_ok(bsp_plan_cache_get(&context, &recipes[0], &plan));
    assert_int_equal(plans[0].builds, 7);
    blksp_layout_release(layout);
}

static void the_least_recently_used_leaves_a_full_cache(void **state) {
    (void)state;
    for (int i = 0; i < BSP_CACHED_PLANS; i++)
        use(i);
    use(0);
    use(BSP_CACHED_PLANS);
    for (int i = 0; i <= BSP_CACHED_PLANS; i++) {
        assert_int_equal(plans[i].builds, 1);
        assert_int_equal(plans[i].alive, i != 1);
    }
}

static void old_plans_leave_until_the_bytes_fit(void **state) {
    (void)state;
    for (int i = 0; i < 5; i++) {
        plans[i].bytes = BUDGET / 5;
        use(i);
    }
    assert_int_equal(plans[0].alive, 1);
    plans[5].bytes = BUDGET / 5 + 1;
    use(5);
    for (int i = 0; i <= 5; i++)
        assert_int_equal(plans[i].alive, i >= 2);
}

static void the_plans_of_one_call_stay_whatever_their_size(void **state) {
    (void)state;
    for (int i = 0; i <= BSP_PLANS_IN_USE; i++) {
        plans[i].bytes = (size_t)2 * BUDGET;
        use(i);
    }
    for (int i = 0; i <= BSP_PLANS_IN_USE; i++)
        assert_int_equal(plans[i].alive, i > 0);
}

static void a_plan_goes_once_only_caches_know_its_layout(void **state) {
    (void)state;
    blksp_layout *kept = new_layout(), *lost = new_layout();
    use_in(&context, 0, kept);
    use_in(&context, 1, lost);
    use_in(&other_context, 2, lost);
    blksp_layout_release(blksp_layout_retain(kept));
    blksp_layout_release(lost);
    use_in(&context, 0,
           kept); // Destroying may wait for the device, which a repeated call must not.
    assert_int_equal(plans[1].alive, 1);
    use(3);
    assert_true(plans[0].alive && !plans[1].alive && plans[2].alive);
    use_in(&other_context, 3, NULL);
    assert_int_equal(plans[2].alive, 0);
    blksp_layout_release(kept);
}

static void held_plans_outlast_the_limits_but_not_their_layouts(void **state) {
    (void)state;
    blksp_layout *layout = new_layout();
    for (int i = 0; i < 7; i++)
        plans[i].bytes = (size_t)2 * BUDGET;
    use_in(&context, 0, layout);
    assert_ok(blksp_context_hold_plans(&context, true));
    use_in(&context, 0, layout);
    use(1);
    assert_ok(blksp_context_hold_plans(&context, false));
    for (int i = 1; i < 6; i++)
        use(i);
    use_in(&context, 0, layout);
    for (int i = 0; i < 6; i++) {
        assert_int_equal(plans[i].builds, 1);
        assert_int_equal(plans[i].alive, i < 2 || i > 3);
    }
    blksp_layout_release(layout);
    use(6);
    assert_true(!plans[0].alive && plans[1].alive);
    assert_invalid(blksp_context_hold_plans(NULL, true), "context");
}

static void a_failure_is_not_remembered(void **state) {
    (void)state;
    const int index = 0;
    bsp_plan_recipe recipe = recipe_for(&index);
    void *plan;
    plans[0].fails = true;
    assert_fails(bsp_plan_cache_get(&context, &recipe, &plan), BLKSP_ERROR_UNSUPPORTED, "no such");
    plans[0].fails = false;
    use(0);
}

#define CACHE_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, destroy_every_plan_once)

int main(void) {
    const struct CMUnitTest tests[] = {
        CACHE_TEST(every_part_of_a_recipe_tells_plans_apart),
        CACHE_TEST(the_least_recently_used_leaves_a_full_cache),
        CACHE_TEST(old_plans_leave_until_the_bytes_fit),
        CACHE_TEST(the_plans_of_one_call_stay_whatever_their_size),
        CACHE_TEST(a_plan_goes_once_only_caches_know_its_layout),
        CACHE_TEST(held_plans_outlast_the_limits_but_not_their_layouts),
        CACHE_TEST(a_failure_is_not_remembered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
