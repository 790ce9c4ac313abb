#include "ops/matmul/schedule/pairs.h"

#include "base/host.h"

#include <stdlib.h>
#include <string.h>

// The tiles of one line that have no partner yet.
typedef struct line {
    const int32_t *next, *end;
} line;

static line line_at(const int32_t *start, const int32_t *end, size_t size, int64_t row) {
    line found = {start, start};
    while (found.end < end && found.end[TILE_ROW] == row)
        found.end += size;
    return found;
}

static void pair_lines(line upper, line lower, size_t size, int segments, bsp_words *tiles) {
    while ((upper.next < upper.end || lower.next < lower.end) && tiles->status == BLKSP_OK) {
        bool has_both = upper.next < upper.end && lower.next < lower.end;
        bool is_pair = has_both && !memcmp(upper.next + TILE_COLUMN(0), lower.next + TILE_COLUMN(0),
                                           (size_t)segments * sizeof(int32_t));
        bool starts_above = has_both ? upper.next[TILE_COLUMN(0)] <= lower.next[TILE_COLUMN(0)]
                                     : upper.next < upper.end;
        line *first = starts_above ? &upper : &lower;
        bsp_words_append(tiles, first->next, size);
        bsp_words_append(tiles, is_pair ? lower.next : first->next, size);
        first->next += size;
        if (is_pair)
            lower.next += size;
        else if (tiles->status == BLKSP_OK)
            tiles->data[tiles->count - size + TILE_PARTIAL] = PARTIAL_UNWANTED;
    }
}

blksp_status bsp_pair_tiles(const bsp_matmul_problem *problem, const bsp_tile *tile,
                            size_t first_word, bsp_words *tiles) {
    size_t size = bsp_tile_words(problem, tile), count = tiles->count - first_word;
    if (count == 0)
        return BLKSP_OK;
    int32_t *single = bsp_allocate(count, sizeof *single);
    if (!single)
        return BLKSP_ERROR_HOST_MEMORY;
    memcpy(single, tiles->data + first_word, count * sizeof *single);
    tiles->count = first_word;
    for (const int32_t *start = single, *end = single + count; start < end;) {
        int64_t row = start[TILE_ROW] - start[TILE_ROW] % (2 * tile->height);
        line upper = line_at(start, end, size, row);
        line lower = line_at(upper.end, end, size, row + tile->height);
        pair_lines(upper, lower, size, tile->width / bsp_tile_segment(problem, tile), tiles);
        start = lower.end;
    }
    free(single);
    return tiles->status;
}

double bsp_unpaired_share(const bsp_matmul_problem *problem, int height) {
    int64_t lines = bsp_ceil_div(problem->stored_rows, height), unpaired = 0;
    if (!problem->c.sparse)
        return (double)(lines % 2) / (double)lines;
    for (int64_t batch = 0; batch < problem->c.batch; batch++)
        for (int64_t row = 0; row < lines * height; row += 2 * (int64_t)height) {
            bsp_line upper = bsp_line_of(&problem->c, batch, row / problem->block);
            bsp_line lower = bsp_line_of(&problem->c, batch, (row + height) / problem->block);
            bool match = upper.count == lower.count;
            for (int i = 0; match && i < upper.count; i++)
                match = upper.positions[i] == lower.positions[i];
            unpaired += match ? 0 : upper.count + lower.count;
        }
    return (double)unpaired / (double)bsp_max(1, problem->c.layout->info.block_count);
}
