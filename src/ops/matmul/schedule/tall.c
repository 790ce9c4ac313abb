#include "ops/matmul/schedule/tall.h"

#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/schedule/cover.h"

#include <string.h>

typedef struct tall_lister {
    const bsp_matmul_problem *problem;
    int c_rows, segments;
    int64_t batch;
    bsp_step_list steps;
    bsp_words *tiles;
    int64_t elements; // Of C, that the tiles so far store.
} tall_lister;

static void add_tile(void *user, const bsp_tall_tile *chosen) {
    tall_lister *self = user;
    const bsp_matmul_problem *problem = self->problem;
    int block = problem->block, segments = self->segments, c_rows = self->c_rows;
    int32_t *words = bsp_add_tile(self->tiles, (size_t)WORDS_OF_TILE(segments, c_rows, 1),
                                  self->batch, chosen->rows[0] * block, self->steps);
    for (int g = 0; words && g < chosen->row_count; g++) {
        int32_t row = chosen->rows[g] * block;
        words[TILE_LISTED_ROW(segments, g)] = row;
        for (int s = 0; s < chosen->column_count; s++) {
            if (chosen->blocks[s][g] < 0)
                continue;
            int32_t column = chosen->columns[s] * block;
            words[TILE_COLUMN(s)] = column;
            words[TALL_C_BLOCK(segments, c_rows, s * c_rows + g)] = chosen->blocks[s][g];
            self->elements +=
                bsp_within(row, block, problem->rows) * bsp_within(column, block, problem->columns);
        }
    }
}

blksp_status bsp_list_tall_tiles(const bsp_matmul_problem *problem, const bsp_tile *tile,
                                 int64_t batch, bsp_step_list steps, bsp_words *tiles,
                                 double *products) {
    tall_lister self = {
        problem, bsp_tile_c_rows(problem, tile), tile->width / problem->block, batch, steps, tiles,
        0};
    const bsp_cover cover = {problem,           self.c_rows, self.segments,
                             tile->reorder > 0, add_tile,    &self};
    for (int64_t strip = 0; strip < bsp_cover_strips(&cover); strip++)
        BSP_TRY(bsp_cover_strip(&cover, batch, strip));
    *products +=
        (double)self.elements * (double)problem->depth * (double)bsp_summed_batches(problem);
    return BLKSP_OK;
}

// Makes `target` a tile of half of the rows of `source`, from `first` on, with the columns in
// which those have blocks. False if they have none.
static bool take_half(const int32_t *source, int segments, int c_rows, int first, int32_t *target) {
    memcpy(target, source, TILE_ROW * sizeof *target);
    target[TILE_ROW] = source[TILE_LISTED_ROW(segments, first)];
    for (int i = TILE_COLUMN(0); i < WORDS_OF_TILE(segments, c_rows, 1); i++)
        target[i] = -1;
    for (int g = 0; g < c_rows / 2; g++)
        target[TILE_LISTED_ROW(segments, g)] = source[TILE_LISTED_ROW(segments, first + g)];
    int used = 0;
    for (int s = 0; s < segments; s++) {
        bool has_blocks = false;
        for (int g = 0; g < c_rows / 2; g++) {
            int32_t block = source[TALL_C_BLOCK(segments, c_rows, s * c_rows + first + g)];
            target[TALL_C_BLOCK(segments, c_rows, used * c_rows + g)] = block;
            has_blocks |= block >= 0;
        }
        if (has_blocks)
            target[TILE_COLUMN(used++)] = source[TILE_COLUMN(s)];
    }
    return used > 0;
}

void bsp_halve_last_round(const bsp_matmul_problem *problem, const bsp_tile *tile, int workers,
                          bsp_words *tiles) {
    enum {
        MOST_WORDS = WORDS_OF_TILE(BSP_MOST_TALL_COLUMNS, BSP_MOST_BAND_ROWS, 1)
    };
    size_t size = bsp_tile_words(problem, tile), end = tiles->count;
    size_t last = end / size % (size_t)workers;
    if (tile->height < BSP_TALL_HEIGHT || 2 * last > (size_t)workers)
        return;
    int c_rows = bsp_tile_c_rows(problem, tile), segments = tile->width / problem->block;
    for (size_t at = end - last * size; at < end; at += size) {
        int32_t halves[2][MOST_WORDS];
        if (!take_half(tiles->data + at, segments, c_rows, 0, halves[0]) ||
            !take_half(tiles->data + at, segments, c_rows, c_rows / 2, halves[1]))
            continue;
        memcpy(tiles->data + at, halves[0], size * sizeof(int32_t));
        bsp_words_append(tiles, halves[1], size);
    }
}
