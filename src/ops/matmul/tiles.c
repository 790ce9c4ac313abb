// Covers C with tiles, in an order that keeps Y in the cache and leaves short work for last.
#include "error.h"
#include "host.h"
#include "ops/matmul/schedule.h"
#include "ops/matmul/steps.h"

#include <stdlib.h>

// The rows of C that one line of tiles covers.
typedef struct band {
    int32_t row;
    int32_t length;      // In steps, or in blocks of X if Y is sparse too.
    bsp_step_list steps; // Unused if Y is sparse.
} band;

typedef struct lister {
    const bsp_matmul_problem *problem;
    const bsp_tile *tile;
    bsp_step_writer writer;
    bsp_words *tiles;
    int segment, segments, c_rows;
    size_t tile_words;
    band *bands;
    int64_t band_count;
    double products;
} lister;

static int longest_first(const void *left, const void *right) {
    const band *a = left, *b = right;
    if (a->length != b->length)
        return a->length > b->length ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

static void list_bands(lister *self, int64_t batch) {
    const bsp_matmul_problem *problem = self->problem;
    int64_t height = (int64_t)self->tile->height * bsp_tile_group(self->tile);
    bsp_step_list all = problem->x.sparse ? (bsp_step_list){0} : bsp_steps_for_all(&self->writer);
    for (int64_t i = 0; i < self->band_count; i++) {
        band *next = &self->bands[i];
        *next = (band){.row = (int32_t)(i * height), .length = all.count, .steps = all};
        if (problem->y.sparse) {
            next->length = bsp_line_of(&problem->x, batch, next->row / problem->block).count;
        } else if (problem->x.sparse) {
            next->steps = bsp_steps_for_row(&self->writer, batch, next->row);
            next->length = next->steps.count;
        } else {
            next->steps.products *= (double)bsp_within(next->row, height, problem->rows);
        }
    }
    if (problem->x.sparse)
        qsort(self->bands, (size_t)self->band_count, sizeof *self->bands, longest_first);
}

static int32_t *add_tile(lister *self, int64_t batch, int32_t row, bsp_step_list steps) {
    int32_t *words = bsp_words_extend(self->tiles, self->tile_words);
    if (!words)
        return NULL;
    words[TILE_FIRST_STEP] = steps.first;
    words[TILE_STEP_COUNT] = steps.count;
    words[TILE_BATCH] = (int32_t)batch;
    words[TILE_SLOT] = -1;
    words[TILE_ROW] = row;
    for (size_t i = TILE_COLUMN(0); i < self->tile_words; i++)
        words[i] = -1;
    return words;
}

// A stretch is a block of C if C or Y is sparse, else a whole row.
static void list_band(lister *self, int64_t batch, const band *rows) {
    const bsp_matmul_problem *problem = self->problem;
    bsp_line blocks = {0};
    int64_t stretches = 1, stretch = problem->stored_columns;
    if (problem->c.sparse || problem->y.sparse) {
        stretch = problem->block;
        stretches = bsp_ceil_div(problem->columns, stretch);
    }
    if (problem->c.sparse) {
        blocks = bsp_line_of(&problem->c, batch, rows->row / problem->block);
        stretches = blocks.count;
    }
    int32_t *words = NULL;
    int used = self->segments;
    for (int i = 0; i < stretches; i++) {
        int64_t position = blocks.positions ? blocks.positions[i] : i;
        bsp_step_list steps = problem->y.sparse
                                  ? bsp_steps_for_block(&self->writer, batch, rows->row, position)
                                  : rows->steps;
        int64_t end = bsp_min((position + 1) * stretch, problem->stored_columns);
        for (int64_t column = position * stretch; column < end; column += self->segment, used++) {
            if (used == self->segments) {
                words = add_tile(self, batch, rows->row, steps);
                used = 0;
            }
            if (!words)
                return;
            words[TILE_COLUMN(used)] = (int32_t)column;
            words[TILE_C_BLOCK(self->segments, used)] =
                blocks.positions ? bsp_line_block(&blocks, i) : 0;
            self->products +=
                steps.products * (double)bsp_within(column, self->segment, problem->columns);
        }
    }
}

static void list_tall_band(lister *self, int64_t batch, const band *rows) {
    const bsp_matmul_problem *problem = self->problem;
    int64_t block = problem->block;
    double terms =
        rows->steps.products / (double)bsp_within(rows->row, self->tile->height, problem->rows);
    bsp_union walk = bsp_union_start(&problem->c, batch, rows->row / block, self->c_rows);
    int32_t blocks[BSP_LARGEST_GROUP], *words = NULL;
    for (int64_t position, count = 0; (position = bsp_union_next(&walk, blocks)) >= 0; count++) {
        int s = (int)(count % self->segments);
        words = s == 0 ? add_tile(self, batch, rows->row, rows->steps) : words;
        if (!words)
            return;
        words[TILE_COLUMN(s)] = (int32_t)(position * block);
        int64_t height = 0;
        for (int g = 0; g < self->c_rows; g++) {
            words[TILE_C_BLOCK(self->segments, s * self->c_rows + g)] = blocks[g];
            height += blocks[g] < 0 ? 0 : bsp_within(rows->row + g * block, block, problem->rows);
        }
        self->products +=
            terms * (double)(height * bsp_within(position * block, block, problem->columns));
    }
}

static blksp_status sort_by_panel(const lister *self, size_t first_word) {
    size_t size = self->tile_words;
    size_t count = (self->tiles->count - first_word) / size;
    int64_t panels = bsp_ceil_div(self->problem->stored_columns, self->tile->panel);
    if (panels <= 1 || count <= 1)
        return BLKSP_OK;
    int32_t *records = self->tiles->data + first_word;
    int32_t *keys = bsp_allocate(count, sizeof *keys);
    if (!keys)
        return BLKSP_ERROR_HOST_MEMORY;
    for (size_t i = 0; i < count; i++)
        keys[i] = records[i * size + TILE_COLUMN(0)] / self->tile->panel;
    blksp_status status = bsp_sort_records(records, count, size, keys, (size_t)panels, NULL);
    free(keys);
    return status;
}

static blksp_status list_batch(lister *self, int64_t batch) {
    const bsp_operand *x = &self->problem->x;
    if (batch == 0 || (x->sparse && x->batch > 1))
        list_bands(self, batch);
    size_t first_word = self->tiles->count;
    for (int64_t i = 0; i < self->band_count; i++)
        (self->c_rows > 1 ? list_tall_band : list_band)(self, batch, &self->bands[i]);
    BSP_TRY(self->writer.words->status);
    BSP_TRY(self->tiles->status);
    return sort_by_panel(self, first_word);
}

blksp_status bsp_list_tiles(const bsp_matmul_problem *problem, const bsp_tile *tile,
                            bsp_words *steps, bsp_words *tiles, double *flops) {
    lister self = {
        .problem = problem,
        .tile = tile,
        .writer = {problem, tile, steps},
        .tiles = tiles,
        .segment = bsp_tile_segment(problem, tile),
        .segments = tile->width / bsp_tile_segment(problem, tile),
        .c_rows = bsp_tile_c_rows(problem, tile),
        .tile_words = bsp_tile_words(problem, tile),
        .band_count =
            bsp_ceil_div(problem->stored_rows, (int64_t)tile->height * bsp_tile_group(tile)),
    };
    if (problem->c.bytes == 0)
        return BLKSP_OK;
    self.bands = bsp_allocate((size_t)self.band_count, sizeof *self.bands);
    blksp_status status = self.bands ? BLKSP_OK : BLKSP_ERROR_HOST_MEMORY;
    for (int64_t batch = 0; batch < problem->c.batch && status == BLKSP_OK; batch++)
        status = list_batch(&self, batch);
    free(self.bands);
    *flops = 2 * self.products;
    return status;
}
