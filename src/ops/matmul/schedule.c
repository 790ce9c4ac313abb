// Splits the sums that are too long for one group, and shares the tiles out.
#include "ops/matmul/schedule.h"

#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/tall.h"

#include <stdlib.h>
#include <string.h>

enum {
    SHORTEST_PART = 1024, // Values of k. A shorter part costs more to store than to compute.
    LEAST_SAVED = 2048,   // Values of k, by splitting a last round.
    MOST_ROUNDS = 12,     // Beyond that, the last one counts for little.
};

blksp_status bsp_sort_records(int32_t *records, size_t count, size_t size, const int32_t *keys,
                              size_t key_count, int32_t *starts) {
    int32_t *sorted = bsp_allocate(count * size + key_count + 1, sizeof *sorted);
    if (!sorted)
        return BLKSP_ERROR_HOST_MEMORY;
    int32_t *next = sorted + count * size;
    for (size_t i = 0; i < count; i++)
        next[keys[i] + 1]++;
    for (size_t key = 0; key < key_count; key++)
        next[key + 1] += next[key];
    if (starts)
        memcpy(starts, next, (key_count + 1) * sizeof *starts);
    for (size_t i = 0; i < count; i++)
        memcpy(sorted + (size_t)next[keys[i]]++ * size, records + i * size, size * sizeof *sorted);
    memcpy(records, sorted, count * size * sizeof *sorted);
    free(sorted);
    return BLKSP_OK;
}

// What the records of a schedule have in common. A record is a tile, or the two of a cluster, which
// counts as one worker.
typedef struct tile_list {
    const bsp_tile *tile;
    size_t size;
    int segments, workers;
    bool is_tall; // Then all of it is computed.
    bool may_split, has_equal_tiles;
} tile_list;

// One for each block row of the tile, whose parts take the next slots.
static void append_joins(const tile_list *list, const int32_t *record, int64_t first_slot,
                         int64_t parts, bsp_words *joins) {
    int group = bsp_tile_group(list->tile);
    for (int g = 0; g < group && (group == 1 || record[TILE_LISTED_ROW(1, g)] >= 0); g++) {
        int32_t *join = bsp_words_extend(joins, (size_t)TILE_WORDS(list->segments));
        if (!join)
            return;
        memcpy(join, record, (size_t)TILE_WORDS(list->segments) * sizeof *join);
        join[TILE_FIRST_STEP] = (int32_t)(first_slot * group + g);
        join[TILE_STEP_COUNT] = (int32_t)parts;
        join[JOIN_STRIDE] = group;
        if (group > 1) {
            join[TILE_ROW] = record[TILE_LISTED_ROW(1, g)];
            join[TILE_C_BLOCK(1, 0)] = 0;
        }
    }
}

// Tiles of one length end in a round that may leave most workers idle. Gives the parts into which
// each of its tiles is split, where that saves enough to pay for the join.
static int64_t last_round_parts(const tile_list *list, int64_t count, int64_t steps) {
    int64_t last = count % list->workers, depth = steps * list->tile->depth;
    if (last == 0 || count > (int64_t)MOST_ROUNDS * list->workers)
        return 1;
    int64_t parts = bsp_min(list->workers / last, depth / SHORTEST_PART);
    return parts > 1 && depth - depth / parts >= LEAST_SAVED ? parts : 1;
}

// Appends the tiles to the schedule. One that is at least twice a worker's fair share, or of a
// short last round, becomes several that write to slots. Slots never outnumber workers.
static void append_split(const tile_list *list, const bsp_words *tiles, bsp_words *joins,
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
        append_joins(list, record, out->slot_count, parts, joins);
        for (int64_t part = 0; part < parts; part++) {
            int64_t begin = count * part / parts, end = count * (part + 1) / parts;
            record[TILE_FIRST_STEP] = (int32_t)(first + begin);
            record[TILE_STEP_COUNT] = (int32_t)(end - begin);
            record[TILE_SLOT] = (int32_t)out->slot_count++;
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
static int64_t tile_cost(const tile_list *list, const int32_t *record) {
    const bsp_tile *tile = list->tile;
    int64_t columns = 0;
    for (int s = 0; s < list->segments; s++)
        columns += record[TILE_COLUMN(s)] >= 0 || list->is_tall ? tile->width / list->segments : 0;
    return (int64_t)record[TILE_STEP_COUNT] * tile->depth * (tile->height + columns) +
           2 * columns * tile->height * bsp_tile_group(tile);
}

// Moves to the front each tile that is far longer than most, and would outlast all that follows it.
static blksp_status start_long_tiles_early(const tile_list *list, int32_t *records, size_t count) {
    if (count <= (size_t)list->workers)
        return BLKSP_OK;
    double total = 0, later = 0;
    int64_t longest = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t cost = tile_cost(list, records + i * list->size);
        total += (double)cost;
        longest = bsp_max(longest, cost);
    }
    if ((double)longest < 2 * total / (double)count)
        return BLKSP_OK;
    int32_t *keys = bsp_allocate(count, sizeof *keys);
    if (!keys)
        return BLKSP_ERROR_HOST_MEMORY;
    for (size_t i = count; i-- > 0;) {
        double cost = (double)tile_cost(list, records + i * list->size);
        bool is_late = cost >= 2 * total / (double)count && 1.5 * cost * list->workers > later;
        keys[i] = !is_late;
        later += is_late ? 0 : cost;
    }
    blksp_status status = bsp_sort_records(records, count, list->size, keys, 2, NULL);
    free(keys);
    return status;
}

// Gives each tile in turn to the group that would be free first, so that tiles which are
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
            heap[0].load += tile_cost(list, records + i * list->size);
            sink_top(heap, groups);
        }
        status = bsp_sort_records(records, count, list->size, owners, groups, shares);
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
    bsp_words tiles = {0}, joins = {0};
    *out = (bsp_schedule){0};
    blksp_status status = bsp_list_tiles(problem, tile, &out->words, &tiles, &out->flops);
    if (status == BLKSP_OK && is_tall) {
        bsp_halve_last_round(problem, tile, workers, &tiles);
        status = tiles.status;
    }
    if (status == BLKSP_OK) {
        out->tiles_at = (int32_t)out->words.count;
        append_split(&list, &tiles, &joins, out);
        out->joins_at = (int32_t)out->words.count;
        out->groups = (out->joins_at - out->tiles_at) / (int64_t)size;
        out->join_count = (int64_t)joins.count / TILE_WORDS(list.segments);
        bsp_words_append(&out->words, joins.data, joins.count);
        out->shares_at = (int32_t)out->words.count;
        status = joins.status != BLKSP_OK ? joins.status : out->words.status;
    }
    if (status == BLKSP_OK)
        status =
            start_long_tiles_early(&list, out->words.data + out->tiles_at, (size_t)out->groups);
    if (status == BLKSP_OK && tile->persistent != BSP_UNSET)
        status = append_shares(&list, out);
    out->groups *= cluster;
    free(tiles.data);
    free(joins.data);
    return status;
}
