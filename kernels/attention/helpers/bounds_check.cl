// Follows a call with lengths, documents or pages. A work-group of THREADS checks those of one
// slice. If they are malformed, it fills the slice's part of every output with NaN, and files a
// report.
//
// It has no options.
#define THREADS WORK_ITEMS(CHECK_THREADS)

#include "kernels/attention/helpers/reduce.h"
#include "kernels/common/report.h"

// Checks one side's row from entry `first`, in steps of `step`.
FUNCTION bool is_malformed(bounds_arguments shape, bool of_keys, GLOBAL const int *memory,
                           int slice, int first, int step, GLOBAL bad_index_record *report) {
    attention_bounds bounds = of_keys ? shape.key_bounds : shape.query_bounds;
    int documents = of_keys && shape.pages.map.count ? 0 : shape.documents;
    int before = (shape.first_tokens & (of_keys ? FIRST_KEY : FIRST_QUERY)) != 0;
    int last = documents + before, operand = of_keys ? shape.key_operand : shape.query_operand;
    GLOBAL const int *row = bounds_row(bounds, memory, slice) - before;
    for (int i = first; i <= last && bounds.map.count; i += step) {
        if (i > 0 ? row[i] >= row[i - 1] : documents ? row[0] == 0 : row[0] >= 0)
            continue;
        int entry = entry_of(bounds.map, slice);
        bad_index_record record = {1, operand, row[i]};
        record.row = last ? entry : 0;
        record.column = last ? i : entry;
        file_report(report, record);
        return true;
    }
    return false;
}

// Whether use_page() has noted one in that row of the table.
FUNCTION bool has_bad_page(bounds_arguments shape, GLOBAL const int *page_table,
                           GLOBAL const u8 *scratch, int row, GLOBAL bad_index_record *report) {
    int column = ((GLOBAL const int *)(scratch + shape.alarm_at))[ALARM_WORDS + row] - 1;
    if (column < 0)
        return false;
    bad_index_record record = {1, OPERAND_PAGE_TABLE,
                               page_table[shape.pages.origin + row * shape.pages.stride + column]};
    record.row = row;
    record.column = column;
    file_report(report, record);
    return true;
}

// The rows from `first_row` up to `end_row`. The caller is `thread` of `threads`.
FUNCTION void fill_rows(slice_output output, GLOBAL u8 *memory, int heads, int slice, i64 first_row,
                        i64 end_row, int thread, int threads) {
    u32 columns = (u32)output.columns;
    if (columns == 0)
        return;
    i64 origin = slice_offset(output.view, heads / output.group, slice / output.group);
    for (i64 row = first_row; row < min(end_row, output.rows); ++row)
        for (u32 column = thread; column < columns; column += threads)
            store_float(output.dtype, memory,
                        origin + row * output.view.token + column * output.view.feature,
                        as_float(0x7fc00000u));
}

FUNCTION void fill_with_nan(slice_output output, GLOBAL u8 *memory, int heads, int slice) {
    fill_rows(output, memory, heads, slice, 0, output.rows, local_id(), THREADS);
}

// One thread spoils a document of varlen queries, and leaves the other sequences their results.
FUNCTION void fill_document(slice_output output, GLOBAL u8 *memory, int heads, int slice,
                            GLOBAL const int *start) {
    fill_rows(output, memory, heads, slice, max(start[0], 0), start[1], 0, 1);
}

KERNEL(THREADS)
attention_bounds_check(const bounds_arguments shape, GLOBAL const int *query_bounds,
                       GLOBAL const int *key_bounds, GLOBAL const int *page_table,
                       GLOBAL const u8 *scratch, GLOBAL bad_index_record *report,
                       GLOBAL const int *bias_blocks, GLOBAL u8 *first, GLOBAL u8 *second,
                       GLOBAL u8 *third, GLOBAL u8 *fourth, GLOBAL u8 *fifth,
                       GLOBAL u8 *grad_bias) {
    LOCAL_ARRAY(int, vote, 1);
    int slice = group_id();
    bool malformed = is_malformed(shape, false, query_bounds, slice, local_id(), THREADS, report);
    int varlen_documents = shape.pages.map.count ? shape.documents : 0;
    for (int d = local_id(); d < varlen_documents; d += THREADS) {
        if (!is_malformed(shape, true, key_bounds, d, 0, 1, report) &&
            !has_bad_page(shape, page_table, scratch, d, report))
            continue;
        GLOBAL const int *start = query_bounds + shape.query_bounds.origin + d;
        fill_document(shape.outputs[0], first, shape.heads, slice, start);
        fill_document(shape.outputs[1], second, shape.heads, slice, start);
    }
    if (!varlen_documents && !malformed)
        malformed = is_malformed(shape, true, key_bounds, slice, local_id(), THREADS, report) ||
                    (shape.pages.map.count &&
                     has_bad_page(shape, page_table, scratch, slice / shape.heads, report));
    if (!any_in_work_group(vote, malformed))
        return;
    fill_with_nan(shape.outputs[0], first, shape.heads, slice);
    fill_with_nan(shape.outputs[1], second, shape.heads, slice);
    fill_with_nan(shape.outputs[2], third, shape.heads, slice);
    fill_with_nan(shape.outputs[3], fourth, shape.heads, slice);
    fill_with_nan(shape.outputs[4], fifth, shape.heads, slice);
    slice_output of_bias = shape.outputs[5];
    if (shape.bias_block_rows) {
        GLOBAL const int *offsets = bias_blocks + slice * shape.bias_block_rows;
        of_bias.view.origin += offsets[0] * of_bias.view.token;
        of_bias.rows = offsets[shape.bias_block_rows] - offsets[0];
    }
    fill_with_nan(of_bias, grad_bias, shape.heads, slice);
}
