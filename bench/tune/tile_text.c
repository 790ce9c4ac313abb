#include "tune/tile_text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool tile_next(const char **text, tile_item *out) {
    const char *equals = strchr(*text, '=');
    if (!equals)
        return false;
    snprintf(out->name, sizeof out->name, "%.*s", (int)(equals - *text), *text);
    char *end;
    out->value = (int)strtol(equals + 1, &end, 10);
    *text = end + (*end == ',');
    return true;
}

// The name without its prefix.
static const char *tile_parameter(const tile_item *item) {
    const char *dot = strchr(item->name, '.');
    return dot ? dot + 1 : item->name;
}

bool tile_follows_pattern(const tile_item *item) {
    return strcmp(tile_parameter(item), "split") == 0 ||
           strcmp(tile_parameter(item), "multicast") == 0;
}

static bool is_side(const tile_item *item) {
    static const char *const sides[] = {"height", "width", "depth", "group", "fused", NULL};
    const char *const *side = sides;
    while (*side && strcmp(tile_parameter(item), *side) != 0)
        side++;
    return *side != NULL;
}

static bool same_pass(const tile_item *a, const tile_item *b) {
    size_t prefix = (size_t)(tile_parameter(a) - a->name);
    return prefix == (size_t)(tile_parameter(b) - b->name) &&
           strncmp(a->name, b->name, prefix) == 0;
}

static void append(char text[TILE_TEXT], const tile_item *item) {
    size_t used = strlen(text);
    snprintf(text + used, TILE_TEXT - used, "%s%s=%d", used ? "," : "", item->name, item->value);
}

void tile_change(const char *base, tile_item change, char out[TILE_TEXT]) {
    out[0] = '\0';
    for (tile_item item; tile_next(&base, &item);) {
        bool is_derived = is_side(&change) && !is_side(&item) && same_pass(&item, &change);
        if (!is_derived && strcmp(item.name, change.name) != 0)
            append(out, &item);
    }
    append(out, &change);
}

static bool has_item(const char *tile, const tile_item *wanted) {
    for (tile_item item; tile_next(&tile, &item);)
        if (strcmp(item.name, wanted->name) == 0)
            return item.value == wanted->value;
    return false;
}

void tile_for_rule(const char *full, const char *untuned, char out[TILE_TEXT]) {
    out[0] = '\0';
    for (tile_item item; tile_next(&full, &item);) {
        const char *name = tile_parameter(&item);
        if (!tile_follows_pattern(&item) &&
            (strcmp(name, "panel") != 0 || !has_item(untuned, &item)))
            append(out, &item);
    }
}
