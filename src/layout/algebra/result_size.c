#include "layout/algebra/result_size.h"

#include <stdlib.h>
#include <string.h>

#include "base/host.h"
#include "base/sample.h"

enum {
    SAMPLED_ROWS = 4096,
    // A block of copies meets at most this many source blocks along an axis: a whole one, a ragged
    // last one, and the first of the next copy.
    LONGEST_RUN = 3
};

static bool may_exceed_limit(const blksp_layout_info *grid) {
    return grid->shape.batch * grid->block_rows * grid->block_columns > BLKSP_MAX_EXTENT;
}

// A row of the product is the union of the rows of b that a's row selects.
typedef struct product_row {
    const int32_t *selected, *end;
    const int32_t *b_offsets;
} product_row;

typedef struct product {
    const blksp_layout_info *a, *b;
    int64_t rows;   // Over all batches.
    int32_t *marks; // For each column, the latest row that had it, counted from 1.
} product;

static product_row row_of(const product *self, int64_t row) {
    const blksp_layout_info *a = self->a, *b = self->b;
    const int32_t *offsets = a->row_offsets + (a->shape.batch == 1 ? row % a->block_rows : row);
    int64_t b_batch = b->shape.batch == 1 ? 0 : row / a->block_rows;
    return (product_row){a->column_indices + offsets[0], a->column_indices + offsets[1],
                         b->row_offsets + b_batch * b->block_rows};
}

static bsp_bounds bound_row(const product *self, int64_t row) {
    int64_t longest = 0, sum = 0;
    for (product_row own = row_of(self, row); own.selected < own.end; own.selected++) {
        int64_t length = own.b_offsets[*own.selected + 1] - own.b_offsets[*own.selected];
        longest = bsp_max(longest, length);
        sum += length;
    }
    return (bsp_bounds){(double)longest, (double)bsp_min(sum, self->b->block_columns)};
}

static int64_t count_row(const product *self, int64_t row) {
    int32_t mark = (int32_t)row + 1, *marks = self->marks;
    int64_t length = 0;
    for (product_row own = row_of(self, row);
         own.selected < own.end && length < self->b->block_columns; own.selected++) {
        const int32_t *column = self->b->column_indices + own.b_offsets[*own.selected];
        const int32_t *end = self->b->column_indices + own.b_offsets[*own.selected + 1];
        for (; column < end; column++) {
            length += marks[*column] != mark;
            marks[*column] = mark;
        }
    }
    return length;
}

// Narrows the sum of the rows' own bounds.
static bsp_bounds sample_rows(const product *self, bsp_bounds all) {
    bsp_sample sample = bsp_sample_start(all.most - all.least, SAMPLED_ROWS);
    for (int64_t row = 0; row < self->rows; row++) {
        bsp_bounds own = bound_row(self, row);
        double doubt = own.most - own.least;
        for (int64_t length = -1; bsp_sample_point(&sample, doubt) >= 0;) {
            length = length < 0 ? count_row(self, row) : length;
            bsp_sample_add(&sample, ((double)length - own.least) / doubt);
        }
    }
    bsp_bounds found = bsp_sample_bounds(&sample);
    return (bsp_bounds){all.least + found.least, all.least + found.most};
}

static bool is_undecided(bsp_bounds blocks) {
    return blocks.least <= BLKSP_MAX_EXTENT && blocks.most > BLKSP_MAX_EXTENT;
}

static int64_t bound_product(const product *self) {
    bsp_bounds blocks = {0, 0};
    for (int64_t row = 0; row < self->rows && blocks.least <= BLKSP_MAX_EXTENT; row++) {
        bsp_bounds own = bound_row(self, row);
        blocks = (bsp_bounds){blocks.least + own.least, blocks.most + own.most};
    }
    if (is_undecided(blocks))
        blocks = sample_rows(self, blocks);
    if (!is_undecided(blocks))
        return (int64_t)blocks.least;
    memset(self->marks, 0, (size_t)self->b->block_columns * sizeof *self->marks);
    int64_t count = 0;
    for (int64_t row = 0; row < self->rows && count <= BLKSP_MAX_EXTENT; row++)
        count += count_row(self, row);
    return count;
}

blksp_status bsp_fewest_product_blocks(const blksp_layout *a, const blksp_layout *b,
                                       const blksp_layout_info *grid, int64_t *out) {
    *out = 0;
    if (!may_exceed_limit(grid))
        return BLKSP_OK;
    const product self = {&a->info, &b->info, grid->shape.batch * grid->block_rows,
                          bsp_allocate((size_t)grid->block_columns, sizeof *self.marks)};
    if (!self.marks)
        return BLKSP_ERROR_HOST_MEMORY;
    *out = bound_product(&self);
    free(self.marks);
    return BLKSP_OK;
}

// Along one axis, each block of the result covers a run of source blocks, which may wrap round.
// Those with the same run are present or absent together. Entry [i][n] is for the n + 1 blocks from
// i.
typedef struct run {
    int64_t uses;
    int64_t mark; // Of the latest run of rows that has a block in this run of columns.
} run;

typedef struct axis {
    int64_t blocks; // Of the source.
    run (*runs)[LONGEST_RUN];
} axis;

static void use_run(axis *self, int64_t extent, int block, int64_t start, int64_t length,
                    int64_t uses) {
    int64_t first = start % extent, last = first + length - 1;
    int64_t end = last / extent * self->blocks + last % extent / block;
    self->runs[first / block][bsp_min(end - first / block, self->blocks - 1)].uses += uses;
}

static axis list_runs(int64_t extent, int block, int64_t result_extent, int result_block) {
    axis self = {.blocks = bsp_ceil_div(extent, block)};
    self.runs = bsp_allocate((size_t)self.blocks, sizeof *self.runs);
    // After `extent` blocks the runs repeat.
    int64_t whole = result_extent / result_block, rest = result_extent % result_block;
    for (int64_t i = 0; self.runs && i < bsp_min(whole, extent); i++)
        use_run(&self, extent, block, i * result_block, result_block,
                bsp_ceil_div(whole - i, extent));
    if (self.runs && rest > 0)
        use_run(&self, extent, block, whole * result_block, rest, 1);
    return self;
}

// The uses of the runs that hold that block column, and lack the mark as yet.
static int64_t mark_runs(axis columns, int64_t column, int64_t mark) {
    int64_t uses = 0;
    for (int back = 0; back < LONGEST_RUN && back < columns.blocks; back++) {
        run *runs = columns.runs[column - back + (column < back ? columns.blocks : 0)];
        for (int n = back; n < LONGEST_RUN; n++) {
            uses += runs[n].mark != mark ? runs[n].uses : 0;
            runs[n].mark = mark;
        }
    }
    return uses;
}

static int64_t count_copied(const blksp_layout_info *source, axis rows, axis columns) {
    int64_t count = 0;
    for (int64_t row = 0; row < source->shape.batch * rows.blocks; row++) {
        int64_t first = row % rows.blocks, length = 0;
        for (int n = 0; n < LONGEST_RUN && n < rows.blocks; n++) {
            const int32_t *offsets = source->row_offsets + row - first + (first + n) % rows.blocks;
            for (int32_t p = offsets[0]; p < offsets[1]; p++)
                length += mark_runs(columns, source->column_indices[p], row + 1);
            count += rows.runs[first][n].uses * length;
        }
    }
    return count;
}

blksp_status bsp_fewest_copied_blocks(const blksp_layout_info *source,
                                      const blksp_layout_info *grid, int64_t *out) {
    blksp_layout_shape own = source->shape, result = grid->shape;
    *out = 0;
    if (!may_exceed_limit(grid) || source->block_count == 0 ||
        grid->block_height > source->block_height || grid->block_width > source->block_width ||
        result.batch < own.batch || result.rows < own.rows || result.columns < own.columns)
        return BLKSP_OK;
    axis rows = list_runs(own.rows, source->block_height, result.rows, grid->block_height);
    axis columns = list_runs(own.columns, source->block_width, result.columns, grid->block_width);
    bool has_memory = rows.runs && columns.runs;
    if (has_memory)
        *out = count_copied(source, rows, columns) * (result.batch / own.batch);
    free(rows.runs);
    free(columns.runs);
    return has_memory ? BLKSP_OK : BLKSP_ERROR_HOST_MEMORY;
}
