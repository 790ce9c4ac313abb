// Covers C with tiles, in an order that keeps Y in the cache and leaves short work for last.
#include "base/error.h"
#include "base/host.h"
#include "ops/matmul/schedule/bands.h"
#include "ops/matmul/schedule/pairs.h"
#include "ops/matmul/schedule/schedule.h"
#include "ops/matmul/schedule/steps.h"
#include "ops/matmul/schedule/tall.h"

#include <stdlib.h>

// The rows of C that one line of tiles covers.
typedef struct band {
    bsp_band_rows members;
    int32_t length;      // In steps, or in blocks of X if Y is sparse too.
    bsp_step_list steps; // Unused if Y is sparse.
} band;

typedef struct lister {
    const bsp_matmul_problem *problem;
    const bsp_tile *tile;
    bsp_step_writer writer;
    bsp_words *tiles;
    int segment, segments, band_rows;
    size_t tile_words;
    int32_t *order; // Of the members.
    band *bands;
    bsp_row_batches batches; // Of the present band, if Y is sparse.
    int64_t member_count, band_count;
    double products;
} lister;

static int longest_first(const void *left, const void *right) {
    const band *a = left, *b = right;
    if (a->length != b->length)
        return a->length > b->length ? -1 : 1;
    return (a->members.rows[0] > b->members.rows[0]) - (a->members.rows[0] < b->members.rows[0]);
}

static void list_steps(lister *self, int64_t batch, bsp_step_list all, band *next) {
    const bsp_matmul_problem *problem = self->problem;
    int32_t row = next->members.rows[0];
    if (problem->y.sparse) {
        next->length = bsp_line_of(&problem->x, batch, row / problem->block).count;
        return;
    }
    all.products *= (double)bsp_within(row, self->tile->height, problem->rows);
    next->steps =
        problem->x.sparse ? bsp_steps_for_rows(&self->writer, batch, &next->members) : all;
    next->length = next->steps.count;
}

static blksp_status list_bands(lister *self, int64_t batch) {
    const bsp_matmul_problem *problem = self->problem;
    for (int64_t i = 0; i < self->member_count; i++)
        self->order[i] = (int32_t)i;
    if (self->tile->reorder > 0 && problem->x.sparse)
        BSP_TRY(bsp_choose_band_rows(problem, batch, self->band_rows,
                                     bsp_tile_blocks_deep(problem, self->tile), self->order,
                                     self->member_count));
    bsp_step_list all = problem->x.sparse ? (bsp_step_list){0} : bsp_steps_for_all(&self->writer);
    for (int64_t i = 0; i < self->band_count; i++) {
        band *next = &self->bands[i];
        int64_t first = i * self->band_rows;
        next->members.count = (int)bsp_within(first, self->band_rows, self->member_count);
        for (int g = 0; g < next->members.count; g++)
            next->members.rows[g] = self->order[first + g] * self->tile->height;
        list_steps(self, batch, all, next);
    }
    if (problem->x.sparse)
        qsort(self->bands, (size_t)self->band_count, sizeof *self->bands, longest_first);
    return BLKSP_OK;
}

// A stretch is a block of C if C or Y is sparse, else a whole row.
static void list_band(lister *self, int64_t batch, const band *rows) {
    const bsp_matmul_problem *problem = self->problem;
    int32_t row = rows->members.rows[0];
    bsp_line blocks = {0};
    int64_t stretches = 1, stretch = problem->stored_columns;
    if (problem->c.sparse || problem->y.sparse) {
        stretch = problem->block;
        stretches = bsp_ceil_div(problem->columns, stretch);
    }
    if (problem->c.sparse) {
        blocks = bsp_line_of(&problem->c, batch, row / problem->block);
        stretches = blocks.count;
    }
    if (problem->y.sparse && stretches > 0)
        bsp_find_row_batches(problem, batch, row, &self->batches);
    int32_t *words = NULL;
    int used = self->segments;
    for (int i = 0; i < stretches; i++) {
        int64_t position = blocks.positions ? blocks.positions[i] : i;
        bsp_step_list steps = problem->y.sparse ? bsp_steps_for_block(&self->writer, batch, row,
                                                                      &self->batches, position)
                                                : rows->steps;
        int64_t end = bsp_min((position + 1) * stretch, problem->stored_columns);
        for (int64_t column = position * stretch; column < end; column += self->segment, used++) {
            if (used == self->segments) {
                words = bsp_add_tile(self->tiles, self->tile_words, batch, row, steps);
                used = 0;
            }
            if (!words)
                return;
            words[TILE_COLUMN(used)] = (int32_t)column;
            words[TILE_C_BLOCK(self->segments, used)] =
                blocks.positions ? bsp_line_block(&blocks, i) : 0;
            for (int g = 0; self->band_rows > 1 && g < rows->members.count; g++)
                words[TILE_LISTED_ROW(1, g)] = rows->members.rows[g];
            self->products +=
                steps.products * (double)bsp_within(column, self->segment, problem->columns);
        }
    }
}

static blksp_status sort_by_panel(const lister *self, size_t first_word) {
    size_t size = self->tile_words * (size_t)bsp_tile_cluster(self->tile);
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
    blksp_status status =
        bsp_sort_records(records, count, size * sizeof *records, keys, (size_t)panels, NULL);
    free(keys);
    return status;
}

static blksp_status list_batch(lister *self, int64_t batch) {
    const bsp_operand *x = &self->problem->x;
    if (batch == 0 || (x->sparse && x->batch > 1))
        BSP_TRY(list_bands(self, batch));
    size_t first_word = self->tiles->count;
    bool is_tall = bsp_tile_c_rows(self->problem, self->tile) > 1;
    if (is_tall)
        BSP_TRY(bsp_list_tall_tiles(self->problem, self->tile, batch, self->bands[0].steps,
                                    self->tiles, &self->products));
    for (int64_t i = 0; i < self->band_count && !is_tall; i++)
        list_band(self, batch, &self->bands[i]);
    BSP_TRY(self->writer.words->status);
    BSP_TRY(self->tiles->status);
    if (bsp_tile_cluster(self->tile) > 1)
        BSP_TRY(bsp_pair_tiles(self->problem, self->tile, first_word, self->tiles));
    // Reordered tall tiles come region by region.
    return is_tall && self->tile->reorder > 0 ? BLKSP_OK : sort_by_panel(self, first_word);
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
        .band_rows = bsp_tile_band_rows(tile),
        .tile_words = bsp_tile_words(problem, tile),
        .member_count = bsp_ceil_div(problem->stored_rows, tile->height),
    };
    if (problem->c.bytes == 0)
        return BLKSP_OK;
    self.band_count = bsp_ceil_div(self.member_count, self.band_rows);
    self.order = bsp_allocate((size_t)self.member_count, sizeof *self.order);
    self.bands = bsp_allocate((size_t)self.band_count, sizeof *self.bands);
    self.batches.summed = bsp_allocate(problem->y.sparse ? (size_t)bsp_summed_batches(problem) : 0,
                                       sizeof *self.batches.summed);
    blksp_status status =
        self.order && self.bands && self.batches.summed ? BLKSP_OK : BLKSP_ERROR_HOST_MEMORY;
    for (int64_t batch = 0; batch < problem->c.batch && status == BLKSP_OK; batch++)
        status = list_batch(&self, batch);
    free(self.order);
    free(self.bands);
    free(self.batches.summed);
    *flops = 2 * self.products;
    return status;
}
