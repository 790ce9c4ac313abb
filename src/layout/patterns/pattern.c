#include "layout/patterns/pattern.h"

#include <stdlib.h>

#include "base/host.h"

void bsp_pattern_add_keys(bsp_pattern_row *row, int64_t first, int64_t end) {
    if (first >= end || row->status != BLKSP_OK)
        return;
    if (row->count == row->capacity) {
        int64_t capacity = 2 * row->capacity + 8;
        bsp_span *spans = bsp_reallocate(row->spans, (size_t)capacity, sizeof *spans);
        if (!spans) {
            row->status = BLKSP_ERROR_HOST_MEMORY;
            return;
        }
        row->spans = spans;
        row->capacity = capacity;
    }
    int shift = bsp_log2(row->shape.block);
    row->spans[row->count++] = (bsp_span){first >> shift, ((end - 1) >> shift) + 1};
}

void bsp_pattern_add_sequence(bsp_pattern_row *row, bsp_span queries, bsp_span keys) {
    const blksp_pattern_options *options = row->options;
    int64_t shift = keys.end - queries.end;
    bsp_span own = {bsp_max(row->queries.first, queries.first) + shift,
                    bsp_min(row->queries.end, queries.end) + shift};
    if (own.first >= own.end)
        return;
    bsp_span seen = keys;
    if (options->window) {
        seen.first = bsp_max(keys.first, own.first - (options->window - 1));
        seen.end = bsp_min(keys.end, own.end + (options->window - 1));
    }
    if (options->causal)
        seen.end = own.end;
    bsp_pattern_add_keys(row, keys.first, bsp_min(keys.first + options->sink_tokens, seen.first));
    bsp_pattern_add_keys(row, seen.first, seen.end);
}

static int compare_spans(const void *left, const void *right) {
    return (int)(((const bsp_span *)left)->first - ((const bsp_span *)right)->first);
}

int64_t bsp_pattern_merge(bsp_pattern_row *row) {
    if (row->count > 1)
        qsort(row->spans, (size_t)row->count, sizeof *row->spans, compare_spans);
    int64_t kept = 0, blocks = 0;
    for (int64_t next = 0; next < row->count;) {
        bsp_span merged = row->spans[next++];
        while (next < row->count && row->spans[next].first <= merged.end)
            merged.end = bsp_max(merged.end, row->spans[next++].end);
        row->spans[kept++] = merged;
        blocks += merged.end - merged.first;
    }
    row->count = kept;
    return blocks;
}

blksp_status bsp_pattern_check_least(const char *name, int64_t value, int64_t least) {
    if (value < least)
        return BSP_INVALID("%s is %" PRId64 ", but must be at least %" PRId64, name, value, least);
    return BLKSP_OK;
}

blksp_status bsp_pattern_check(blksp_layout_shape shape, const blksp_pattern_options *given,
                               blksp_pattern_options *options, blksp_layout **out) {
    BSP_CLEAR_RESULT(out);
    blksp_layout_info grid;
    BSP_TRY(bsp_layout_grid(shape, &grid));
    BSP_TRY(bsp_require_standard_block("the pattern", shape.block));
    BSP_TRY(bsp_read_struct("options", given, options, sizeof *options));
    BSP_TRY(bsp_pattern_check_least("window", options->window, 0));
    BSP_TRY(bsp_pattern_check_least("sink_tokens", options->sink_tokens, 0));
    // More would change nothing, and could overflow a sum.
    options->window = bsp_min(options->window, BLKSP_MAX_EXTENT);
    options->sink_tokens = bsp_min(options->sink_tokens, BLKSP_MAX_EXTENT);
    return BLKSP_OK;
}

typedef struct row_source {
    bsp_pattern_row row;
    bsp_pattern_rule *rule;
    const void *user;
} row_source;

// `number` counts block rows over all batches. Returns the row's blocks.
static int64_t describe_row(row_source *source, const blksp_layout_info *grid, int64_t number) {
    bsp_pattern_row *row = &source->row;
    row->batch = number / grid->block_rows;
    row->queries.first = number % grid->block_rows * grid->shape.block;
    row->queries.end = bsp_min(row->queries.first + grid->shape.block, grid->shape.rows);
    row->count = 0;
    source->rule(row, source->user);
    return bsp_pattern_merge(row);
}

static blksp_status add_rows(bsp_builder *builder, row_source *source) {
    const bsp_pattern_row *row = &source->row;
    // Counting first refuses a layout that is too large before it has filled the host's memory.
    int64_t blocks = 0;
    for (int64_t number = 0; number < builder->total_rows; number++) {
        blocks += describe_row(source, &builder->grid, number);
        if (blocks > BLKSP_MAX_EXTENT)
            return BSP_INVALID("the pattern on " BSP_SHAPE
                               " has more blocks than the limit, %" PRId64,
                               BSP_SHAPE_VALUES(row->shape), BLKSP_MAX_EXTENT);
    }
    BSP_TRY(row->status);
    BSP_TRY(bsp_builder_expect(builder, blocks));
    for (int64_t number = 0; number < builder->total_rows; number++) {
        describe_row(source, &builder->grid, number);
        for (int64_t i = 0; i < row->count; i++)
            for (int64_t column = row->spans[i].first; column < row->spans[i].end; column++)
                builder->columns[builder->count++] = (int32_t)column;
        BSP_TRY(bsp_builder_end_row(builder));
    }
    return BLKSP_OK;
}

blksp_status bsp_pattern_build(blksp_layout_shape shape, const blksp_pattern_options *options,
                               bsp_pattern_rule *rule, const void *user, bool per_sequence,
                               blksp_layout **out) {
    bsp_builder builder;
    BSP_TRY(bsp_builder_begin(shape, &builder));
    builder.grid.heads = per_sequence;
    row_source source = {{.shape = shape, .options = options}, rule, user};
    blksp_status status = add_rows(&builder, &source);
    free(source.row.spans);
    return bsp_builder_finish(&builder, status, out);
}
