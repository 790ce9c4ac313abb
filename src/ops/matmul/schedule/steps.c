#include "ops/matmul/schedule/steps.h"

#include "base/host.h"

static int places_in_step(const bsp_step_writer *writer) {
    return bsp_tile_band_rows(writer->tile) * bsp_tile_blocks_deep(writer->problem, writer->tile);
}

static size_t step_words(const bsp_step_writer *writer) {
    return STEP_X_BLOCK + (size_t)places_in_step(writer);
}

static bsp_step_list begin_list(const bsp_step_writer *writer) {
    return (bsp_step_list){.first = (int32_t)(writer->words->count / step_words(writer))};
}

// Adds copies of `step` that cover `length` values of k from `start`.
static void add_steps(const bsp_step_writer *writer, int32_t *step, int64_t start, int64_t length,
                      bsp_step_list *list) {
    length = bsp_within(start, length, writer->problem->depth);
    for (int64_t k = 0; k < length && writer->words->status == BLKSP_OK; k += writer->tile->depth) {
        step[STEP_K] = (int32_t)(start + k);
        bsp_words_append(writer->words, step, step_words(writer));
        list->count++;
    }
}

bsp_step_list bsp_steps_for_all(const bsp_step_writer *writer) {
    bsp_step_list list = begin_list(writer);
    int64_t batches = writer->problem->depth > 0 ? bsp_summed_batches(writer->problem) : 0;
    for (int64_t batch = 0; batch < batches; batch++) {
        int32_t step[STEP_X_BLOCK + 1] = {[STEP_BATCH] = (int32_t)batch};
        add_steps(writer, step, 0, writer->problem->depth, &list);
        list.products += (double)writer->problem->depth;
    }
    return list;
}

// `blocks` is read only at the bits of `places`.
static void list_places(uint32_t places, const int32_t *blocks, int count, int32_t *step) {
    step[STEP_X_MASK] = count > 1 ? (int32_t)places : 0;
    for (int32_t *word = step + STEP_X_BLOCK; places; places &= places - 1)
        *word++ = blocks[__builtin_ctz(places)];
}

// Walks the union of the band's block rows.
static void add_band(const bsp_step_writer *writer, int64_t batch, int64_t summed,
                     const bsp_band_rows *band, bsp_step_list *list) {
    const bsp_matmul_problem *problem = writer->problem;
    int band_rows = bsp_tile_band_rows(writer->tile),
        deep = bsp_tile_blocks_deep(problem, writer->tile);
    int64_t block = problem->block, heights[BSP_MOST_BAND_ROWS] = {0};
    int32_t lines[BSP_MOST_BAND_ROWS], column[BSP_MOST_BAND_ROWS], blocks[BSP_MOST_PLACES];
    for (int g = 0; g < band->count; g++) {
        lines[g] = band->rows[g] / problem->block;
        heights[g] = bsp_within(band->rows[g], writer->tile->height, problem->rows);
    }
    bsp_union walk = bsp_union_start(&problem->x, batch + summed, lines, band->count);
    int32_t step[STEP_X_BLOCK + BSP_MOST_PLACES] = {[STEP_BATCH] = (int32_t)summed};
    for (int64_t position = bsp_union_next(&walk, column); position >= 0;) {
        int64_t first = position & -(int64_t)deep;
        uint32_t places = 0;
        for (; position >= first && position < first + deep;
             position = bsp_union_next(&walk, column)) {
            int64_t rows = 0;
            for (int g = 0, place = (int)(position - first); g < band->count; g++, place += deep) {
                blocks[place] = column[g];
                places |= (uint32_t)(blocks[place] >= 0) << place;
                rows += blocks[place] >= 0 ? heights[g] : 0;
            }
            list->products += (double)(rows * bsp_within(position * block, block, problem->depth));
        }
        list_places(places, blocks, band_rows * deep, step);
        add_steps(writer, step, first * block, deep * block, list);
    }
}

bsp_step_list bsp_steps_for_rows(const bsp_step_writer *writer, int64_t batch,
                                 const bsp_band_rows *band) {
    bsp_step_list list = begin_list(writer);
    for (int64_t summed = 0; summed < bsp_summed_batches(writer->problem); summed++)
        add_band(writer, batch, summed, band, &list);
    return list;
}

// Takes the room for all the matches at once, since there may be hundreds of millions in all.
static void add_matches(const bsp_step_writer *writer, const bsp_overlap *overlap, int found,
                        int64_t summed, int64_t rows, bsp_step_list *list) {
    const bsp_matmul_problem *problem = writer->problem;
    const bsp_line *x = &overlap->lines[0], *y = &overlap->lines[1];
    int64_t count = 0, products = 0;
    for (int m = 0; m < found; m++)
        count += bsp_steps_in_block(problem, writer->tile, x->positions[overlap->matches[0][m]]);
    int32_t *step = bsp_words_extend(writer->words, (size_t)count * (STEP_X_BLOCK + 1));
    if (!step)
        return;
    for (int m = 0; m < found; m++) {
        int i = overlap->matches[0][m], j = overlap->matches[1][m];
        int64_t start = (int64_t)x->positions[i] * problem->block;
        int64_t length = bsp_within(start, problem->block, problem->depth);
        for (int64_t k = 0; k < length; k += writer->tile->depth, step += STEP_X_BLOCK + 1) {
            step[STEP_K] = (int32_t)(start + k);
            step[STEP_BATCH] = (int32_t)summed;
            step[STEP_Y_BLOCK] = bsp_line_block(y, j);
            step[STEP_X_BLOCK] = bsp_line_block(x, i);
        }
        products += length * rows;
    }
    list->count += (int32_t)count;
    list->products += (double)products;
}

void bsp_find_row_batches(const bsp_matmul_problem *problem, int64_t batch, int64_t row,
                          bsp_row_batches *out) {
    out->count = 0;
    for (int64_t summed = 0; summed < bsp_summed_batches(problem); summed++)
        if (bsp_line_of(&problem->x, batch + summed, row / problem->block).count > 0)
            out->summed[out->count++] = (int32_t)summed;
}

bsp_step_list bsp_steps_for_block(const bsp_step_writer *writer, int64_t batch, int64_t row,
                                  const bsp_row_batches *batches, int64_t block_column) {
    const bsp_matmul_problem *problem = writer->problem;
    int64_t rows = bsp_within(row, writer->tile->height, problem->rows);
    bsp_step_list list = begin_list(writer);
    for (int64_t i = 0; i < batches->count; i++) {
        int64_t summed = batches->summed[i];
        bsp_overlap overlap;
        bsp_overlap_start(&overlap, bsp_line_of(&problem->x, batch + summed, row / problem->block),
                          bsp_line_of(&problem->y, batch + summed, block_column));
        for (int found; (found = bsp_overlap_next(&overlap)) > 0;)
            add_matches(writer, &overlap, found, summed, rows, &list);
    }
    return list;
}

int32_t *bsp_add_tile(bsp_words *tiles, size_t size, int64_t batch, int32_t row,
                      bsp_step_list steps) {
    int32_t *words = bsp_words_extend(tiles, size);
    if (!words)
        return NULL;
    words[TILE_FIRST_STEP] = steps.first;
    words[TILE_STEP_COUNT] = steps.count;
    words[TILE_BATCH] = (int32_t)batch;
    words[TILE_PARTIAL] = -1;
    words[TILE_ROW] = row;
    for (size_t i = TILE_COLUMN(0); i < size; i++)
        words[i] = -1;
    return words;
}
