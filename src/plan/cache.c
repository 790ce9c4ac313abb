#include "plan/cache.h"

#include "base/error.h"
#include "base/host.h"

#include <stdlib.h>
#include <string.h>

typedef struct entry {
    bsp_plan_recipe recipe; // Its key and text lie in `copies`, and it watches its layouts.
    void *plan;
    size_t bytes;
    struct entry *next_held;
    char copies[];
} entry;

struct bsp_plan_cache {
    int count;
    uint64_t bytes;
    entry *entries[BSP_CACHED_PLANS + 1]; // The latest last. A new one enters before an old leaves.
    entry *first_held;                    // These are not among `entries`, nor in the totals.
};

static entry *take_out(bsp_plan_cache *cache, int at) {
    entry *taken = cache->entries[at];
    cache->count--;
    cache->bytes -= taken->bytes;
    memmove(&cache->entries[at], &cache->entries[at + 1],
            (size_t)(cache->count - at) * sizeof(entry *));
    return taken;
}

static void put_last(bsp_plan_cache *cache, entry *latest) {
    cache->entries[cache->count++] = latest;
    cache->bytes += latest->bytes;
}

static void keep(const blksp_context *context, entry *latest) {
    bsp_plan_cache *cache = context->plans;
    if (context->holds_plans) {
        latest->next_held = cache->first_held;
        cache->first_held = latest;
    } else {
        put_last(cache, latest);
    }
}

static void destroy_entry(entry *old) {
    old->recipe.destroy(old->plan);
    for (int i = 0; i < BSP_PLAN_LAYOUTS; i++)
        bsp_layout_unwatch(old->recipe.layouts[i]);
    free(old);
}

static void drop_held(entry **link) {
    entry *old = *link;
    *link = old->next_held;
    destroy_entry(old);
}

void bsp_plan_cache_drop_unheld(bsp_plan_cache *cache) {
    while (cache && cache->count > 0)
        destroy_entry(take_out(cache, cache->count - 1));
}

void bsp_plan_cache_destroy(bsp_plan_cache *cache) {
    bsp_plan_cache_drop_unheld(cache);
    while (cache && cache->first_held)
        drop_held(&cache->first_held);
    free(cache);
}

static bool has_lost_a_layout(const bsp_plan_recipe *recipe) {
    for (int i = 0; i < BSP_PLAN_LAYOUTS; i++)
        if (recipe->layouts[i] && bsp_layout_is_released(recipe->layouts[i]))
            return true;
    return false;
}

static void drop_those_without_a_layout(bsp_plan_cache *cache) {
    for (int at = cache->count - 1; at >= 0; at--)
        if (has_lost_a_layout(&cache->entries[at]->recipe))
            destroy_entry(take_out(cache, at));
    for (entry **link = &cache->first_held; *link;) {
        if (has_lost_a_layout(&(*link)->recipe))
            drop_held(link);
        else
            link = &(*link)->next_held;
    }
}

static const char *text_of(const bsp_plan_recipe *recipe) {
    return recipe->text ? recipe->text : "";
}

static bool same_plan(const bsp_plan_recipe *a, const bsp_plan_recipe *b) {
    return a->build == b->build && memcmp(a->layouts, b->layouts, sizeof a->layouts) == 0 &&
           a->key_bytes == b->key_bytes && memcmp(a->key, b->key, a->key_bytes) == 0 &&
           strcmp(text_of(a), text_of(b)) == 0;
}

static blksp_status build_entry(blksp_context *context, const bsp_plan_recipe *recipe,
                                entry **out) {
    size_t text_bytes = strlen(text_of(recipe)) + 1;
    entry *built = bsp_allocate(1, sizeof *built + recipe->key_bytes + text_bytes);
    if (!built)
        return BLKSP_ERROR_HOST_MEMORY;
    blksp_status status = recipe->build(context, recipe->user, &built->plan, &built->bytes);
    if (status != BLKSP_OK) {
        free(built);
        return status;
    }
    built->recipe = *recipe;
    built->recipe.user = NULL;
    built->recipe.key = memcpy(built->copies, recipe->key, recipe->key_bytes);
    built->recipe.text = memcpy(built->copies + recipe->key_bytes, text_of(recipe), text_bytes);
    for (int i = 0; i < BSP_PLAN_LAYOUTS; i++)
        bsp_layout_watch(recipe->layouts[i]);
    *out = built;
    return BLKSP_OK;
}

blksp_status bsp_plan_cache_get(blksp_context *context, const bsp_plan_recipe *recipe,
                                void **plan) {
    if (!context->plans)
        context->plans = bsp_allocate(1, sizeof *context->plans);
    bsp_plan_cache *cache = context->plans;
    if (!cache)
        return BLKSP_ERROR_HOST_MEMORY;
    for (int at = cache->count - 1; at >= 0; at--) {
        if (same_plan(&cache->entries[at]->recipe, recipe)) {
            *plan = cache->entries[at]->plan;
            keep(context, take_out(cache, at));
            return BLKSP_OK;
        }
    }
    for (const entry *held = cache->first_held; held; held = held->next_held) {
        if (same_plan(&held->recipe, recipe)) {
            *plan = held->plan;
            return BLKSP_OK;
        }
    }

    // These go first, since the new plan may need their memory.
    drop_those_without_a_layout(cache);
    entry *built = NULL;
    BSP_TRY(build_entry(context, recipe, &built));
    *plan = built->plan;
    keep(context, built);
    uint64_t budget = context->traits.info.memory_bytes / BSP_PLAN_MEMORY_SHARE;
    while (cache->count > BSP_CACHED_PLANS ||
           (cache->count > BSP_PLANS_IN_USE && cache->bytes > budget))
        destroy_entry(take_out(cache, 0));
    return BLKSP_OK;
}

blksp_status blksp_context_hold_plans(blksp_context *context, bool hold) {
    BSP_REQUIRE(context);
    context->holds_plans = hold;
    return BLKSP_OK;
}
