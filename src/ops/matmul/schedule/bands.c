// The search is greedy, within one window of rows at a time: a band starts with the longest row
// that is left, and adds the rows that have the most blocks in its columns so far.
#include "ops/matmul/schedule/bands.h"

#include "base/host.h"
#include "ops/matmul/schedule/overlap.h"

#include <stdlib.h>
#include <string.h>

enum {
    WINDOW = 256,
    MOST_COLUMNS = 4096, // Beyond that, rows keep their order.
};

typedef struct column {
    uint8_t rows[WINDOW]; // 1 for each row that has a block here.
    int64_t band;         // The latest that has.
} column;

typedef struct window {
    int count, band_rows, shift;
    bsp_line lines[WINDOW];
    column *columns;
    int64_t bands; // Tried so far.
} window;

static void mark_blocks(window *self, uint8_t value) {
    for (int row = 0; row < self->count; row++)
        for (int i = 0; i < self->lines[row].count; i++)
            self->columns[self->lines[row].positions[i] >> self->shift].rows[row] = value;
}

// Gives the columns that the row brings to the latest band, and counts each row's blocks in them
// if `shared` is given.
static int add_to_band(window *self, int row, int16_t *restrict shared) {
    const bsp_line *line = &self->lines[row];
    int added = 0, count = self->count;
    for (int i = 0; i < line->count; i++) {
        column *next = &self->columns[line->positions[i] >> self->shift];
        if (next->band == self->bands)
            continue;
        next->band = self->bands;
        added++;
        for (int other = 0; shared && other < count; other++)
            shared[other] = (int16_t)(shared[other] + next->rows[other]);
    }
    return added;
}

static int64_t steps_of_neighbours(window *self) {
    int64_t steps = 0;
    for (int row = 0; row < self->count; row++) {
        self->bands += row % self->band_rows == 0;
        steps += add_to_band(self, row, NULL);
    }
    return steps;
}

static int highest(const int16_t *scores, int count) {
    int16_t best = INT16_MIN;
    for (int row = 0; row < count; row++)
        best = (int16_t)(scores[row] > best ? scores[row] : best);
    int row = 0;
    while (row + 1 < count && scores[row] != best)
        row++;
    return row;
}

static int64_t steps_of_chosen(window *self, uint8_t *order) {
    // A row that is in a band has a score that no count can raise to 0.
    int16_t lengths[WINDOW] = {0}, taken[WINDOW] = {0}, shared[WINDOW] = {0};
    for (int row = 0; row < self->count; row++)
        lengths[row] = (int16_t)self->lines[row].count;
    int64_t steps = 0;
    for (int i = 0; i < self->count; i++) {
        bool starts = i % self->band_rows == 0, ends = (i + 1) % self->band_rows == 0;
        self->bands += starts;
        if (starts)
            memcpy(shared, taken, sizeof shared);
        int row = highest(starts ? lengths : shared, self->count);
        order[i] = (uint8_t)row;
        lengths[row] = taken[row] = shared[row] = INT16_MIN;
        steps += add_to_band(self, row, ends ? NULL : shared);
    }
    return steps;
}

blksp_status bsp_choose_band_rows(const bsp_matmul_problem *problem, int64_t batch, int band_rows,
                                  int deep, int32_t *rows, int64_t count) {
    int64_t columns = bsp_ceil_div(problem->depth, (int64_t)problem->block * deep);
    if (columns > MOST_COLUMNS || count <= band_rows)
        return BLKSP_OK;
    window self = {.band_rows = band_rows,
                   .shift = bsp_log2(deep),
                   .columns = bsp_allocate((size_t)columns, sizeof *self.columns)};
    if (!self.columns)
        return BLKSP_ERROR_HOST_MEMORY;
    for (int64_t first = 0; first < count; first += WINDOW) {
        self.count = (int)bsp_min(WINDOW, count - first);
        for (int row = 0; row < self.count; row++)
            self.lines[row] = bsp_line_of(&problem->x, batch, first + row);
        uint8_t order[WINDOW] = {0};
        mark_blocks(&self, 1);
        if (steps_of_chosen(&self, order) < steps_of_neighbours(&self))
            for (int i = 0; i < self.count; i++)
                rows[first + i] = (int32_t)(first + order[i]);
        mark_blocks(&self, 0);
    }
    free(self.columns);
    return BLKSP_OK;
}
