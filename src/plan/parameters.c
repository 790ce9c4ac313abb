#include "plan/parameters.h"

#include "base/error.h"
#include "base/host.h"
#include "plan/operation.h"

#include <stdlib.h>
#include <string.h>

enum {
    LARGEST_VALUE = 1 << 30,
    LONGEST_NAME = 64
};

const bsp_parameter *bsp_parameter_find(const bsp_parameter *list, const char *name) {
    while (list->name && strcmp(list->name, name) != 0)
        list++;
    return list->name ? list : NULL;
}

blksp_status bsp_tile_require(const char *name, int value, int64_t least, int64_t most) {
    if (bsp_is_power_of_two(value) && value >= least && value <= most)
        return BLKSP_OK;
    return BSP_UNSUPPORTED("the tile's %s is %d, but here it must be a power of two from %" PRId64
                           " to %" PRId64,
                           name, value, least, most);
}

blksp_status bsp_tile_require_range(const char *name, int value, int least, int most) {
    if (value >= least && value <= most)
        return BLKSP_OK;
    return BSP_UNSUPPORTED("the tile's %s is %d, but here it must be from %d to %d", name, value,
                           least, most);
}

void bsp_tile_format(const bsp_parameter *list, const void *tile, const char *prefix, char *text,
                     size_t size) {
    for (; list->name; list++) {
        int value = *(const int *)((const char *)tile + list->offset);
        if (value != BSP_UNSET)
            bsp_append(text, size, "%s%s%s=%d", text[0] ? "," : "", prefix, list->name, value);
    }
}

// A name that only another operation has is no misspelling: the family declines it later.
static const bsp_parameter *find_in_any_family(const char *name) {
    const bsp_parameter *found = NULL;
    for (const bsp_operation *const *operation = bsp_operations; *operation; operation++)
        for (const bsp_family *const *family = (*operation)->families; *family && !found; family++)
            found = bsp_parameter_find((*family)->parameters, name);
    return found;
}

// Moves `item` past its prefix, if it has one.
static int read_pass(const bsp_operation *operation, const char **item) {
    for (int pass = 0; operation->pass_prefixes && operation->pass_prefixes[pass]; pass++) {
        size_t length = strlen(operation->pass_prefixes[pass]);
        if (strncmp(*item, operation->pass_prefixes[pass], length) == 0) {
            *item += length;
            return pass;
        }
    }
    return BSP_EVERY_PASS;
}

// `count` if there is no such setting.
static int index_of(const bsp_settings *settings, const char *name, int pass) {
    int at = 0;
    while (at < settings->count &&
           (settings->items[at].pass != pass || strcmp(settings->items[at].name, name) != 0))
        at++;
    return at;
}

static blksp_status parse_item(const bsp_operation *operation, const char *item,
                               bsp_settings *settings) {
    int pass = read_pass(operation, &item);
    size_t length = strcspn(item, ", "), name_length = strcspn(item, "=, ");
    char name[LONGEST_NAME], *end = NULL;
    bsp_format(name, sizeof name, "%.*s", (int)name_length, item);
    const bsp_parameter *parameter = find_in_any_family(name);
    if (!parameter)
        return BSP_INVALID("options.tile names \"%s\", which is no tile parameter", name);
    long value = name_length + 1 < length ? strtol(item + name_length + 1, &end, 10) : -1;
    if (end != item + length || value < 0 || value > LARGEST_VALUE)
        return BSP_INVALID("options.tile has \"%.*s\", but %s takes a whole number, as in "
                           "\"width=128\"",
                           (int)length, item, name);
    int at = index_of(settings, name, pass);
    if (at == BSP_MOST_SETTINGS)
        return BSP_INVALID("options.tile sets more than %d parameters", BSP_MOST_SETTINGS);
    settings->items[at] = (bsp_setting){parameter->name, pass, (int)value};
    settings->count += at == settings->count;
    return BLKSP_OK;
}

blksp_status bsp_settings_parse(const bsp_operation *operation, const char *text,
                                bsp_settings *out) {
    out->count = 0;
    for (; text && *(text += strspn(text, ", ")); text += strcspn(text, ", "))
        BSP_TRY(parse_item(operation, text, out));
    return BLKSP_OK;
}

int bsp_settings_get(const bsp_settings *settings, const char *name, int pass) {
    int at = index_of(settings, name, pass);
    return at < settings->count ? settings->items[at].value : BSP_UNSET;
}
