// Tiles run panel by panel, the longest first. A panel is as many slices as keep the other side's
// tensors in the cache. A tile that would outlast all that follows it moves to an earlier panel.
#include "ops/attention/schedule.h"

#include "base/error.h"
#include "base/host.h"
#include "plan/words.h"

#include <stdlib.h>
#include <string.h>

enum {
    CACHE_SHARE = 4, // A panel takes this fraction, since two overlap and other data passes by.
    LENGTH_CLASSES = 1024,
    MOST_DEFAULT_SPLITS = 128,
    FULL_ROUNDS = 4, // With this many items for each worker, splitting gains too little.
    // The time to begin and end an item, and to launch the reduction, as that of so many tokens.
    ITEM_TOKENS = 128,
    REDUCTION_TOKENS = 256,
    PARTIAL_ROW_TOKENS = 4, // Likewise, to store one row of a split and read it again.
};

#define CLEAR_GAIN 0.95

typedef struct planned_tile {
    int32_t slice, first_token;
    float length; // The tokens that it meets, if there are no lengths or documents.
} planned_tile;

typedef struct planner {
    const attention_arguments *shape;
    bool owns_keys;
    const int32_t *offsets, *positions; // Of the layout, if there is one.
    int selection_width;
    int height, workers; // The first counts rows.
    int64_t slices, tiles_per_slice, count;
    planned_tile *tiles;
    int32_t *keys; // One for each tile, to sort them by.
    double total, longest;
} planner;

// How many of the ascending positions from `first` up to `end` are below `limit`.
static int64_t count_below(const int32_t *positions, int32_t first, int32_t end, int64_t limit) {
    if (limit <= 0 || first == end)
        return 0;
    return (positions[end - 1] < limit ? end : bsp_lower_bound(positions, first, end, limit)) -
           first;
}

// `slice` is of the queries.
static int64_t estimate_length(const planner *self, int64_t slice, int64_t first_token) {
    const attention_arguments *shape = self->shape;
    int64_t queries = shape->queries / shape->pack;
    int64_t own = self->owns_keys ? shape->keys : queries;
    int64_t other = self->owns_keys ? queries : shape->keys;
    // Any tile of varlen queries may be the last of its document.
    int64_t token = bsp_varlen_documents(shape) ? own - 1 : first_token / shape->pack;
    int64_t top = token - own + other;
    int64_t bottom = bsp_min(top + bsp_ceil_div(self->height, shape->pack), other);
    int64_t first = shape->window ? top - shape->window + 1 : 0;
    int64_t end = shape->window ? bottom + shape->window - 1 : other;
    if (shape->causal && self->owns_keys)
        first = top;
    else if (shape->causal)
        end = bottom;
    if (self->owns_keys && token < shape->sink_tokens)
        end = other;
    first = bsp_max(first, 0);
    end = bsp_max(first, bsp_min(end, other));
    int shift = shape->other_shift;
    int64_t length = end - first + (self->owns_keys ? 0 : bsp_min(shape->sink_tokens, first));
    if (shape->selected)
        return self->owns_keys ? length * self->selection_width / shape->own_blocks
                               : bsp_min(length, (int64_t)self->selection_width << shift);
    if (!self->offsets)
        return length;

    int64_t entry = slice / shape->layout_map.divisor % shape->layout_map.count;
    const int32_t *row = self->offsets + entry * shape->own_blocks + (token >> shift);
    return (count_below(self->positions, row[0], row[1], bsp_ceil_div(end, 1 << shift)) -
            count_below(self->positions, row[0], row[1], first >> shift))
           << shift;
}

static void list_tiles(planner *self) {
    int heads = self->shape->tile_heads;
    planned_tile *tile = self->tiles;
    for (int64_t slice = 0; slice < self->slices; slice++) {
        for (int64_t i = 0; i < self->tiles_per_slice; i++, tile++) {
            int64_t length = 0;
            for (int head = 0; head < heads; head++)
                length += estimate_length(self, slice * heads + head, i * self->height);
            *tile = (planned_tile){(int32_t)slice, (int32_t)(i * self->height), (float)length};
            self->total += tile->length;
            if (tile->length > self->longest)
                self->longest = tile->length;
        }
    }
}

static blksp_status sort_by_key(planner *self, int64_t key_count) {
    return bsp_sort_records(self->tiles, (size_t)self->count, sizeof *self->tiles, self->keys,
                            (size_t)key_count, NULL);
}

static blksp_status sort_by_length(planner *self) {
    double classes_per_token = (LENGTH_CLASSES - 1) / (self->longest + 1);
    for (int64_t i = 0; i < self->count; i++)
        self->keys[i] = (int32_t)((self->longest - self->tiles[i].length) * classes_per_token);
    return sort_by_key(self, LENGTH_CLASSES);
}

// The tiles are sorted by length.
static blksp_status sort_by_panel(planner *self, int panel_slices) {
    int64_t panels = bsp_ceil_div(self->slices, panel_slices);
    double *remaining = bsp_allocate((size_t)panels + 1, sizeof *remaining);
    if (!remaining)
        return BLKSP_ERROR_HOST_MEMORY;
    for (int64_t i = 0; i < self->count; i++)
        remaining[self->tiles[i].slice / panel_slices] += self->tiles[i].length;
    for (int64_t panel = panels - 1; panel >= 0; panel--)
        remaining[panel] += remaining[panel + 1];
    for (int64_t i = 0, latest = 0; i < self->count; i++) {
        const planned_tile *tile = &self->tiles[i];
        while (latest + 1 < panels && remaining[latest + 1] >= (double)tile->length * self->workers)
            latest++;
        self->keys[i] = (int32_t)bsp_min(tile->slice / panel_slices, latest);
    }
    free(remaining);
    return sort_by_key(self, panels);
}

static int default_panel(const bsp_traits *traits, const planner *self) {
    const attention_arguments *shape = self->shape;
    double tokens = self->owns_keys ? (double)shape->queries * shape->tile_heads : shape->keys;
    double bytes = tokens * ((double)shape->features + shape->value_features) *
                   (double)blksp_dtype_size(shape->dtype);
    double fitting = (double)traits->info.cache_bytes / CACHE_SHARE / (bytes + 1);
    int64_t slices = bsp_max((int64_t)fitting, 1) * (self->owns_keys ? 1 : shape->group);
    return (int)bsp_max(bsp_min(slices, self->slices), 1);
}

// The fewest splits that come within 5% of the least time, which is counted in tokens walked.
static int default_splits(const planner *self, int parts) {
    int64_t items = self->count * parts;
    if (items == 0 || items >= (int64_t)FULL_ROUNDS * self->workers)
        return 1;
    int64_t rows = bsp_min(self->height, self->shape->queries);
    double mean = self->total / (double)self->count, least = 0;
    int best = 1;
    for (int splits = 1; splits <= MOST_DEFAULT_SPLITS; splits++) {
        double rounds = (double)bsp_ceil_div(items * splits, self->workers);
        double walk = (rounds * mean > self->longest ? rounds * mean : self->longest) / splits;
        double partial_rows =
            splits > 1 ? PARTIAL_ROW_TOKENS * rounds * (double)rows + REDUCTION_TOKENS : 0;
        double time = walk + rounds * ITEM_TOKENS + partial_rows;
        if (splits == 1 || time < CLEAR_GAIN * least) {
            least = time;
            best = splits;
        }
    }
    return best;
}

static blksp_status order_tiles(const bsp_traits *traits, planner *self, int pass,
                                bsp_attention_tile *tile) {
    list_tiles(self);
    bsp_default(&tile->panel, default_panel(traits, self));
    if (pass == PASS_FORWARD)
        bsp_default(&tile->split, default_splits(self, tile->parts));
    BSP_TRY(sort_by_length(self));
    return sort_by_panel(self, tile->panel);
}

// Whole packs, and with lists, tokens that divide a block.
static int rows_of_tile(const attention_arguments *shape, int height) {
    int64_t tokens = height / shape->pack;
    while (shape->layout_map.count && (1 << shape->own_shift) % bsp_max(tokens, 1) != 0)
        tokens--;
    return tokens ? (int)tokens * shape->pack : height;
}

blksp_status bsp_attention_schedule_build(const bsp_traits *traits,
                                          const bsp_attention_problem *problem, int pass,
                                          bsp_choice *choice, attention_arguments *shape,
                                          bsp_attention_schedule *out) {
    *out = (bsp_attention_schedule){0};
    bsp_attention_tile *tile = bsp_attention_tile_of(choice);
    const blksp_layout *layout = problem->layout;
    shape->height = rows_of_tile(shape, tile->height);
    shape->tile_heads = pass == PASS_GRAD_KV && tile->per_head <= 0 ? shape->group : 1;
    planner self = {.shape = shape,
                    .owns_keys = pass == PASS_GRAD_KV,
                    .selection_width = problem->selection_width,
                    .height = shape->height,
                    .workers = (int)bsp_max(choice->workers, 1)};
    self.slices = shape->slices / shape->tile_heads;
    self.tiles_per_slice = bsp_ceil_div(self.owns_keys ? shape->keys : shape->queries, self.height);
    if (shape->queries > 0)
        self.tiles_per_slice += bsp_varlen_documents(shape);
    self.count = self.slices * self.tiles_per_slice;
    size_t offset_count = 0, position_count = 0;
    if (layout) {
        const blksp_layout_info *info = &layout->info;
        self.offsets = self.owns_keys ? info->column_offsets : info->row_offsets;
        self.positions = self.owns_keys ? info->row_indices : info->column_indices;
        offset_count = (size_t)(info->shape.batch * shape->own_blocks + 1);
        position_count = (size_t)info->block_count;
    }
    out->count = 2 * (size_t)self.count + offset_count + position_count;
    int64_t most_splits = bsp_max(tile->split, 1);
    if (out->count > BSP_MOST_WORDS || (self.tiles_per_slice - 1) * self.height > INT32_MAX - 1 ||
        self.count * tile->parts > (int64_t)BSP_MOST_WORDS / most_splits)
        return BSP_UNSUPPORTED("the schedule of %" PRId64 " tiles and %zu blocks exceeds 2^30 "
                               "words or work items: use larger blocks or smaller batches",
                               self.count, position_count);

    out->words = bsp_reallocate(NULL, out->count, sizeof *out->words);
    self.tiles = bsp_allocate((size_t)self.count, sizeof *self.tiles);
    self.keys = bsp_allocate((size_t)self.count, sizeof *self.keys);
    blksp_status status = out->words && self.tiles && self.keys
                              ? order_tiles(traits, &self, pass, tile)
                              : BLKSP_ERROR_HOST_MEMORY;
    for (int64_t i = 0; status == BLKSP_OK && i < self.count; i++) {
        out->words[2 * i] = self.tiles[i].slice;
        out->words[2 * i + 1] = self.tiles[i].first_token;
    }
    free(self.tiles);
    free(self.keys);
    BSP_TRY(status);

    shape->splits = (i32)bsp_max(tile->split, 1);
    shape->parts = tile->parts;
    shape->items = (i32)(self.count * shape->splits * shape->parts);
    shape->starts_at = (i32)(2 * self.count);
    shape->ends_at = shape->starts_at + 1;
    shape->positions_at = shape->starts_at + (i32)offset_count;
    if (offset_count)
        memcpy(out->words + shape->starts_at, self.offsets, offset_count * sizeof *out->words);
    if (position_count)
        memcpy(out->words + shape->positions_at, self.positions,
               position_count * sizeof *out->words);
    return BLKSP_OK;
}
