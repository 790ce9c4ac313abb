#include "harness/registry.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void registry_add(case_registry *registry, test_case test, const char *name_format, ...) {
    registered_case *added = ARENA_NEW(&registry->arena, registered_case, 1);
    va_list arguments;
    va_start(arguments, name_format);
    vsnprintf(added->name, sizeof added->name, name_format, arguments);
    va_end(arguments);
    generator hash = random_start(0, test.group ? test.group : added->name);
    added->shard_key = random_bits(&hash);
    if (registry->full && test.scope & ON_DEVICES)
        test.scope |= ON_DEVICES;
    added->test = test;
    *(registry->last ? &registry->last->next : &registry->first) = added;
    registry->last = added;
}

static bool has_case_named(const case_registry *registry, const char *name) {
    for (const registered_case *entry = registry->first; entry; entry = entry->next)
        if (strcmp(entry->name, name) == 0)
            return true;
    return false;
}

bool registry_select(case_registry *registry, const run_options *options) {
    const char *filter = options->filter ? options->filter : "";
    bool whole_name = has_case_named(registry, filter);
    bool any_match = false;
    registry->last = NULL;
    for (registered_case **link = &registry->first; *link;) {
        registered_case *entry = *link;
        bool matches =
            whole_name ? strcmp(entry->name, filter) == 0 : strstr(entry->name, filter) != NULL;
        any_match |= matches;
        matches &= !options->except || !strstr(entry->name, options->except);
        if (matches && entry->shard_key % options->shard_count == options->shard - 1) {
            registry->last = entry;
            link = &entry->next;
        } else {
            *link = entry->next;
        }
    }
    return any_match;
}

const void *prepare_seed(arena *owner, generator *random, const void *data) {
    (void)data;
    return arena_copy(owner, random, sizeof *random);
}
