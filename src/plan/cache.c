#include "plan/cache.h"

#include "base/error.h"
#include "base/host.h"

#include <stdlib.h>
#include <string.h>

// The cache is a list of these, the latest first.
typedef struct bsp_cached_plan {
    bsp_plan_recipe recipe; // Its key and texts lie in `copies`, and it watches its layouts.
    void *plan;
    size_t bytes;
    bool is_held; // Then it does not count against the limits.
    struct bsp_cached_plan *next;
    char copies[];
} entry;

static void drop(entry **link) {
    entry *old = *link;
    *link = old->next;
    old->recipe.destroy(old->plan);
    for (int i = 0; i < BSP_PLAN_LAYOUTS; i++)
        bsp_layout_unwatch(old->recipe.layouts[i]);
    free(old);
}

static void drop_if(blksp_context *context, bool (*is_unwanted)(const entry *)) {
    for (entry **link = &context->plans; *link;) {
        if (is_unwanted(*link))
            drop(link);
        else
            link = &(*link)->next;
    }
}

static bool is_unheld(const entry *cached) {
    return !cached->is_held;
}

static bool has_lost_a_layout(const entry *cached) {
    for (int i = 0; i < BSP_PLAN_LAYOUTS; i++)
        if (cached->recipe.layouts[i] && bsp_layout_is_released(cached->recipe.layouts[i]))
            return true;
    return false;
}

void bsp_plan_cache_drop_unheld(blksp_context *context) {
    drop_if(context, is_unheld);
}

void bsp_plan_cache_destroy(blksp_context *context) {
    while (context->plans)
        drop(&context->plans);
}

static void drop_beyond_limits(blksp_context *context) {
    uint64_t budget = context->traits.info.memory_bytes / BSP_PLAN_MEMORY_SHARE, bytes = 0;
    int count = 0;
    for (entry **link = &context->plans; *link;) {
        bool counts = !(*link)->is_held;
        count += counts;
        bytes += counts ? (*link)->bytes : 0;
        if (counts && (count > BSP_CACHED_PLANS || (count > BSP_PLANS_IN_USE && bytes > budget)))
            drop(link);
        else
            link = &(*link)->next;
    }
}

static bool same_plan(const bsp_plan_recipe *a, const bsp_plan_recipe *b) {
    return a->build == b->build && memcmp(a->layouts, b->layouts, sizeof a->layouts) == 0 &&
           a->key_bytes == b->key_bytes && memcmp(a->key, b->key, a->key_bytes) == 0 &&
           strcmp(bsp_or_empty(a->text), bsp_or_empty(b->text)) == 0 &&
           strcmp(bsp_or_empty(a->source), bsp_or_empty(b->source)) == 0;
}

static blksp_status build_entry(blksp_context *context, const bsp_plan_recipe *recipe,
                                entry **out) {
    const char *text = bsp_or_empty(recipe->text), *source = bsp_or_empty(recipe->source);
    size_t text_bytes = strlen(text) + 1, source_bytes = strlen(source) + 1;
    entry *built = bsp_allocate(1, sizeof *built + recipe->key_bytes + text_bytes + source_bytes);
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
    built->recipe.text = memcpy(built->copies + recipe->key_bytes, text, text_bytes);
    built->recipe.source =
        memcpy(built->copies + recipe->key_bytes + text_bytes, source, source_bytes);
    for (int i = 0; i < BSP_PLAN_LAYOUTS; i++)
        bsp_layout_watch(recipe->layouts[i]);
    *out = built;
    return BLKSP_OK;
}

blksp_status bsp_plan_cache_get(blksp_context *context, const bsp_plan_recipe *recipe,
                                void **plan) {
    entry **link = &context->plans;
    while (*link && !same_plan(&(*link)->recipe, recipe))
        link = &(*link)->next;
    entry *latest = *link;
    bool is_new = !latest;
    if (is_new) {
        // These go first, since the new plan may need their memory.
        drop_if(context, has_lost_a_layout);
        BSP_TRY(build_entry(context, recipe, &latest));
    } else {
        *link = latest->next;
    }
    latest->is_held |= context->holds_plans;
    latest->next = context->plans;
    context->plans = latest;
    *plan = latest->plan;
    if (is_new)
        drop_beyond_limits(context);
    return BLKSP_OK;
}

blksp_status blksp_context_hold_plans(blksp_context *context, bool hold) {
    BSP_REQUIRE(context);
    context->holds_plans = hold;
    return BLKSP_OK;
}
