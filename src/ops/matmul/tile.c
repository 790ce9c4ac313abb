#include "ops/matmul/tile.h"

#include "base/error.h"
#include "base/host.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LARGEST_VALUE = 1 << 30,
    NARROWEST_PANEL = 512,
    MOST_SEGMENTS = 8, // So that a warp can hold a tile's words, one in each lane.
};

#define PARAMETER(name) \
    { #name, offsetof(bsp_tile, name) }

static const struct {
    const char *name;
    size_t offset;
} parameters[] = {
    PARAMETER(height),     PARAMETER(width),   PARAMETER(depth),  PARAMETER(group),
    PARAMETER(stages),     PARAMETER(down),    PARAMETER(across), PARAMETER(residents),
    PARAMETER(persistent), PARAMETER(patches), PARAMETER(panel),  PARAMETER(split),
    PARAMETER(turns),      PARAMETER(fused),   PARAMETER(held),   PARAMETER(parts),
    PARAMETER(clblast),    PARAMETER(slices),  PARAMETER(pack),   PARAMETER(reorder),
    PARAMETER(multicast),
};

static int get_parameter(const bsp_tile *tile, size_t index) {
    return *(const int *)((const char *)tile + parameters[index].offset);
}

static void set_parameter(bsp_tile *tile, size_t index, int value) {
    *(int *)((char *)tile + parameters[index].offset) = value;
}

static blksp_status parse_item(const char *item, size_t length, bsp_tile *tile) {
    size_t name_length = strcspn(item, "=, ");
    for (size_t i = 0; i < BSP_COUNT(parameters); i++) {
        if (strlen(parameters[i].name) != name_length ||
            strncmp(item, parameters[i].name, name_length) != 0)
            continue;
        char *end = NULL;
        long value = name_length + 1 < length ? strtol(item + name_length + 1, &end, 10) : -1;
        if (end != item + length || value < 0 || value > LARGEST_VALUE)
            return BSP_INVALID("options.tile has \"%.*s\", but %s takes a whole number, as in "
                               "\"width=128\"",
                               (int)length, item, parameters[i].name);
        set_parameter(tile, i, (int)value);
        return BLKSP_OK;
    }
    return BSP_INVALID("options.tile names \"%.*s\", which is no tile parameter", (int)name_length,
                       item);
}

blksp_status bsp_tile_parse(const char *text, bsp_tile *out) {
    for (size_t i = 0; i < BSP_COUNT(parameters); i++)
        set_parameter(out, i, BSP_UNSET);
    while (text && *(text += strspn(text, ", "))) {
        size_t length = strcspn(text, ", ");
        BSP_TRY(parse_item(text, length, out));
        text += length;
    }
    return BLKSP_OK;
}

blksp_status bsp_tile_default_from(const char *text, bsp_tile *tile) {
    bsp_tile defaults;
    BSP_TRY(bsp_tile_parse(text, &defaults));
    for (size_t i = 0; i < BSP_COUNT(parameters); i++)
        if (get_parameter(tile, i) == BSP_UNSET)
            set_parameter(tile, i, get_parameter(&defaults, i));
    return BLKSP_OK;
}

void bsp_tile_format(const bsp_tile *tile, char *text, size_t size) {
    size_t used = 0;
    for (size_t i = 0; i < BSP_COUNT(parameters) && used < size; i++)
        if (get_parameter(tile, i) != BSP_UNSET)
            used += (size_t)snprintf(text + used, size - used, "%s%s=%d", used ? "," : "",
                                     parameters[i].name, get_parameter(tile, i));
}

blksp_status bsp_tile_allow_only(const bsp_tile *tile, const char *names) {
    for (size_t i = 0; i < BSP_COUNT(parameters); i++)
        if (get_parameter(tile, i) != BSP_UNSET && !strstr(names, parameters[i].name))
            return BSP_UNSUPPORTED("it has no tile parameter %s, only: %s", parameters[i].name,
                                   names);
    return BLKSP_OK;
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

blksp_status bsp_tile_require_room(const bsp_traits *traits, int threads, size_t pool_bytes) {
    if (threads > traits->max_threads)
        return BSP_UNSUPPORTED("the tile needs %d threads in a group, but the device allows %d",
                               threads, traits->max_threads);
    if (pool_bytes > traits->chip_local_bytes)
        return BSP_UNSUPPORTED("the tile needs %zu bytes of local memory, but the device has %zu",
                               pool_bytes, traits->chip_local_bytes);
    return BLKSP_OK;
}

bsp_tile bsp_tile_limit_sides(const bsp_matmul_problem *problem, bsp_tile most) {
    if (problem->x.sparse || problem->c.sparse)
        most.height = (int)bsp_min(most.height, problem->block);
    if (problem->c.sparse)
        most.width = (int)bsp_min(most.width, (int64_t)problem->block * MOST_SEGMENTS);
    if (problem->y.sparse)
        most.width = (int)bsp_min(most.width, problem->block);
    if (problem->x.sparse)
        most.depth = (int)bsp_min(most.depth, problem->block);
    return most;
}

blksp_status bsp_tile_check_sides(const bsp_matmul_problem *problem, const bsp_tile *tile,
                                  bsp_tile least, bsp_tile most) {
    most = bsp_tile_limit_sides(problem, most);
    BSP_TRY(bsp_tile_require("height", tile->height, least.height, most.height));
    BSP_TRY(bsp_tile_require("width", tile->width, least.width, most.width));
    return bsp_tile_require("depth", tile->depth, least.depth, most.depth);
}

int bsp_fit_side(int least, int most, int64_t extent) {
    while (most > least && most / 2 >= extent)
        most /= 2;
    return most;
}

void bsp_tile_default_sides(const bsp_matmul_problem *problem, bsp_tile least, bsp_tile modest,
                            bsp_tile most, int workers, bsp_tile *tile) {
    most = bsp_tile_limit_sides(problem, most);
    int height = bsp_fit_side(least.height, most.height, problem->rows);
    int width = bsp_fit_side(least.width, most.width, problem->columns);
    double outputs = bsp_stored_share(&problem->c) * (double)problem->c.batch *
                     (double)problem->stored_rows * (double)problem->stored_columns;
    // Idle units cost more than the loads that smaller tiles repeat, unless only a few are idle.
    while (outputs < 0.7 * workers * height * width) {
        if (width > modest.width && (width >= height || height <= modest.height))
            width /= 2;
        else if (height > modest.height)
            height /= 2;
        else
            break;
    }
    bsp_default(&tile->height, height);
    bsp_default(&tile->width, width);
    bsp_default(&tile->depth, bsp_fit_side(least.depth, most.depth, problem->depth));
}

void bsp_tile_default_schedule(const bsp_traits *traits, const bsp_matmul_problem *problem,
                               bsp_tile *tile) {
    // A panel of Y should stay in the cache while X and C stream through it. X is read once for
    // each panel, so panels are narrower where it can stay there too.
    bool x_stays = !problem->y.sparse && !problem->c.sparse &&
                   problem->x.bytes <= traits->info.cache_bytes / 2;
    double room = (double)traits->info.cache_bytes / (x_stays ? 6 : 3);
    double column_bytes = bsp_stored_share(&problem->y) * (double)problem->depth *
                          (double)blksp_dtype_size(problem->y.dtype);
    int panel = x_stays ? NARROWEST_PANEL : 2 * NARROWEST_PANEL;
    while (panel < problem->columns && panel < LARGEST_VALUE && 2 * panel * column_bytes <= room)
        panel *= 2;
    bsp_default(&tile->panel, panel);
    bsp_default(&tile->split, 1);
}

int bsp_tile_segment(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    return problem->c.sparse ? (int)bsp_min(tile->width, problem->block) : tile->width;
}

int bsp_tile_c_rows(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    return problem->c.sparse && tile->height > problem->block ? tile->height / problem->block : 1;
}

size_t bsp_tile_words(const bsp_matmul_problem *problem, const bsp_tile *tile) {
    size_t segments = (size_t)(tile->width / bsp_tile_segment(problem, tile));
    return WORDS_OF_TILE(segments, (size_t)bsp_tile_c_rows(problem, tile),
                         (size_t)bsp_tile_group(tile));
}
