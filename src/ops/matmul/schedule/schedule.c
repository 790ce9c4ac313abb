// Split-K for the sums that are too long for one work-group, and the sharing out of tiles.
#include "ops/matmul/schedule/schedule.h"

#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/schedule/tall.h"

#include <stdlib.h>
#include <string.h>

enum {
    SHORTEST_PART = 1024, // Values of k. A shorter part costs more to store than to compute.
    LEAST_SAVED = 2048,   // Values of k, by splitting a last round.
    MOST_ROUNDS = 12,     // Beyond that, the last one counts for little.
};

// What the records of a schedule have in common. A record is a tile, or the two of a cluster, which
// counts as one worker.
typedef struct tile_list {
    const bsp_tile *tile;
    size_t size;
    int segments, workers;
    bool is_tall; // Then all of it is computed.
    bool may_split, has_equal_tiles;
} tile_list;

// One for each block row of the tile, whose partial sums take the next places in scratch.
static void append_reductions(const tile_list *list, const int32_t *record, int64_t first_partial,
                              int64_t parts, bsp_words *reductions) {
    int band_rows = bsp_tile_band_rows(list->tile);
    for (int g = 0; g < band_rows && (band_rows == 1 || record[TILE_LISTED_ROW(1, g)] >= 0); g++) {
        int32_t *reduction = bsp_words_extend(reductions, (size_t)TILE_WORDS(list->segments));
        if (!reduction)
            return;
        memcpy(reduction, record, (size_t)TILE_WORDS(list->segments) * sizeof *reduction);
        reduction[TILE_FIRST_STEP] = (int32_t)(first_partial * band_rows + g);
        reduction[TILE_STEP_COUNT] = (int32_t)parts;
        reduction[PARTIAL_STRIDE] = band_rows;
        if (band_rows > 1) {
            reduction[TILE_ROW] = record[TILE_LISTED_ROW(1, g)];
            reduction[TILE_C_BLOCK(1, 0)] = 0;
        }
    }
}

// Tiles of one length end in a round that may leave most workers idle. Gives the parts into which
// each of its tiles is split, where that saves enough to pay for the reduction.
static int64_t last_round_parts(const tile_list *list, int64_t count, int64_t steps) {
    int64_t last = count % list->workers, depth = steps * list->tile->depth;
    if (last == 0 || count > (int64_t)MOST_ROUNDS * list->workers)
        return 1;
    int64_t parts = bsp_min(list->workers / last, depth / SHORTEST_PART);
    return parts > 1 && depth - depth / parts >= LEAST_SAVED ? parts : 1;
}

// Appends the tiles to the schedule. One that is at least twice a worker's fair share, or of a
// short last round, becomes several that write partial sums. Those never outnumber the workers.
static void append_split(const tile_list *list, const bsp_words *tiles, bsp_words *reductions,
                         bsp_schedule *out) {
    size_t size = list->size;
    int64_t total = 0, tile_count = (int64_t)(tiles->count / size);
    for (size_t at = 0; at < tiles->count; at += size)
        total += tiles->data[at + TILE_STEP_COUNT];
    int64_t part_steps =
        bsp_max(bsp_ceil_div(total, list->workers), SHORTEST_PART / list->tile->depth);
    int64_t in_full_rounds = tile_count - tile_count % list->workers;
    for (int64_t i = 0; i < tile_count; i++) {
        int32_t *record = tiles->data + (size_t)i * size;
        int64_t first = record[TILE_FIRST_STEP], count = record[TILE_STEP_COUNT];
        bool is_left_over = list->has_equal_tiles && in_full_rounds > 0 && i >= in_full_rounds;
        int64_t parts =
            is_left_over ? last_round_parts(list, tile_count, count) : count / part_steps;
        if (parts < 2 || !list->may_split) {
            bsp_words_append(&out->words, record, size);
            continue;
        }
        append_reductions(list, record, out->partial_count, parts, reductions);
        for (int64_t part = 0; part < parts; part++) {
            int64_t begin = count * part / parts, end = count * (part + 1) / parts;
            record[TILE_FIRST_STEP] = (int32_t)(first + begin);
            record[TILE_STEP_COUNT] = (int32_t)(end - begin);
            record[TILE_PARTIAL] = (int32_t)out->partial_count++;
            bsp_words_append(&out->words, record, size);
        }
    }
}

typedef struct worker {
    int64_t load;
    int32_t index;
} worker;

static bool is_idler(worker a, worker b) {
    return a.load != b.load ? a.load < b.load : a.index < b.index;
}

// Restores a heap, idlest first, whose top has gained load.
static void sink_top(worker *heap, size_t count) {
    worker top = heap[0];
    size_t at = 0;
    for (size_t child = 1; child < count; at = child, child = 2 * child + 1) {
        child += child + 1 < count && is_idler(heap[child + 1], heap[child]);
        if (!is_idler(heap[child], top))
            break;
        heap[at] = heap[child];
    }
    heap[at] = top;
}

// The elements that a tile moves, which is what bounds a sparse product.
static int64_t tile_elements(const tile_list *list, const int32_t *record) {
    const bsp_tile *tile = list->tile;
    int64_t columns = 0;
    for (int s = 0; s < list->segments; s++)
        columns += record[TILE_COLUMN(s)] >= 0 || list->is_tall ? tile->width / list->segments : 0;
    return (int64_t)record[TILE_STEP_COUNT] * tile->depth * (tile->height + columns) +
           2 * columns * tile->height * bsp_tile_band_rows(tile);
}

// Moves to the front each tile that is far longer than most, and would outlast all that follows it.
static blksp_status start_long_tiles_early(const tile_list *list, int32_t *records, size_t count) {
    if (count <= (size_t)list->workers)
        return BLKSP_OK;
    double total = 0, later = 0;
    int64_t longest = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t cost = tile_elements(list, records + i * list->size);
        total += (double)cost;
        longest = bsp_max(longest, cost);
    }
    if ((double)longest < 2 * total / (double)count)
        return BLKSP_OK;
    int32_t *keys = bsp_allocate(count, sizeof *keys);
    if (!keys)
        return BLKSP_ERROR_HOST_MEMORY;
    for (size_t i = count; i-- > 0;) {
        double cost = (double)tile_elements(list, records + i * list->size);
        bool is_late = cost >= 2 * total / (double)count && 1.5 * cost * list->workers > later;
        keys[i] = !is_late;
        later += is_late ? 0 : cost;
    }
    blksp_status status =
        bsp_sort_records(records, count, list->size * sizeof *records, keys, 2, NULL);
    free(keys);
    return status;
}

// Gives each tile in turn to the worker that would be free first, so that tiles which are
// neighbours in the order also run at about the same time.
static blksp_status share_out(const tile_list *list, int32_t *records, size_t count, size_t groups,
                              int32_t *shares) {
    worker *heap = bsp_allocate(groups, sizeof *heap);
    int32_t *owners = bsp_allocate(count, sizeof *owners);
    blksp_status status = BLKSP_ERROR_HOST_MEMORY;
    if (heap && owners) {
        for (size_t g = 0; g < groups; g++)
            heap[g].index = (int32_t)g;
        for (size_t i = 0; i < count; i++) {
            owners[i] = heap[0].index;
            heap[0].load += tile_elements(list, records + i * list->size);
            sink_top(heap, groups);
        }
        status =
            bsp_sort_records(records, count, list->size * sizeof *records, owners, groups, shares);
    }
    free(heap);
    free(owners);
    return status;
}

static blksp_status append_shares(const tile_list *list, bsp_schedule *out) {
    int64_t count = out->groups;
    if (list->tile->persistent)
        out->groups = bsp_min(count, list->workers);
    int32_t *shares = bsp_words_extend(&out->words, (size_t)out->groups + 1);
    if (!shares)
        return out->words.status;
    if (out->groups < count)
        return share_out(list, out->words.data + out->tiles_at, (size_t)count, (size_t)out->groups,
                         shares);
    for (int32_t g = 0; g <= count; g++)
        shares[g] = g;
    return BLKSP_OK;
}

blksp_status bsp_schedule_build(const bsp_matmul_problem *problem, const bsp_tile *tile,
                                int workers, bsp_schedule *out) {
    int cluster = bsp_tile_cluster(tile);
    size_t size = bsp_tile_words(problem, tile) * (size_t)cluster;
    bool is_tall = bsp_tile_c_rows(problem, tile) > 1;
    const tile_list list = {tile,
                            size,
                            tile->width / bsp_tile_segment(problem, tile),
                            (int)bsp_max(1, workers / cluster),
                            is_tall,
                            .may_split = tile->split && !is_tall && cluster == 1,
                            .has_equal_tiles = !problem->x.sparse};
    bsp_words tiles = {0}, reductions = {0};
    *out = (bsp_schedule){0};
    blksp_status status = bsp_list_tiles(problem, tile, &out->words, &tiles, &out->flops);
    if (status == BLKSP_OK && is_tall) {
        bsp_halve_last_round(problem, tile, workers, &tiles);
        status = tiles.status;
    }
    if (status == BLKSP_OK) {
        out->tiles_at = (int32_t)out->words.count;
        append_split(&list, &tiles, &reductions, out);
        out->reductions_at = (int32_t)out->words.count;
        out->groups = (out->reductions_at - out->tiles_at) / (int64_t)size;
        out->reduction_count = (int64_t)reductions.count / TILE_WORDS(list.segments);
        bsp_words_append(&out->words, reductions.data, reductions.count);
        out->tile_lists_at = (int32_t)out->words.count;
        status = reductions.status != BLKSP_OK ? reductions.status : out->words.status;
    }
    if (status == BLKSP_OK)
        status =
            start_long_tiles_early(&list, out->words.data + out->tiles_at, (size_t)out->groups);
    if (status == BLKSP_OK && tile->has_shares)
        status = append_shares(&list, out);
    out->groups *= cluster;
    free(tiles.data);
    free(reductions.data);
    return status;
}
