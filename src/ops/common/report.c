#include "ops/common/report.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/host.h"
#include "runtime/buffer.h"

_Static_assert(sizeof(bad_index_record) <= BLKSP_REPORT_BYTES, "the record must fit");

struct blksp_index_report {
    blksp_buffer *record;
    bool owns_record;
};

static blksp_status empty(blksp_context *context, blksp_index_report *report) {
    // Waits, so that the report is empty on whichever stream it is used next.
    const bad_index_record none = {0};
    return blksp_buffer_write(context, report->record, 0, &none, sizeof none);
}

// `record` is the caller's buffer, or NULL for a new one.
static blksp_status create(blksp_context *context, blksp_buffer *record, blksp_index_report **out) {
    blksp_index_report *report = bsp_allocate(1, sizeof *report);
    if (!report)
        return BLKSP_ERROR_HOST_MEMORY;
    *report = (blksp_index_report){record, record == NULL};
    blksp_status status =
        record ? BLKSP_OK : blksp_buffer_create(context, BLKSP_REPORT_BYTES, &report->record);
    if (status == BLKSP_OK)
        status = empty(context, report);
    if (status == BLKSP_OK)
        *out = report;
    else
        blksp_index_report_release(report);
    return status;
}

blksp_status blksp_index_report_create(blksp_context *context, blksp_index_report **out) {
    BSP_CLEAR_RESULT(out);
    return create(context, NULL, out);
}

blksp_status blksp_index_report_wrap(blksp_context *context, blksp_buffer *buffer,
                                     blksp_index_report **out) {
    BSP_CLEAR_RESULT(out);
    BSP_REQUIRE(buffer);
    if (buffer->bytes < BLKSP_REPORT_BYTES || buffer->start % 8 != 0 || buffer->is_read_only)
        return BSP_INVALID(
            "buffer has %zu bytes, but must have %d, be aligned to 8 and be writable",
            buffer->bytes, BLKSP_REPORT_BYTES);
    return create(context, buffer, out);
}

void blksp_index_report_release(blksp_index_report *report) {
    if (report && report->owns_record)
        blksp_buffer_release(report->record);
    free(report);
}

blksp_status bsp_index_report_memory(const blksp_context *context, const blksp_index_report *report,
                                     bsp_memory *out) {
    if (report && report->record->context_id != context->id)
        return BSP_INVALID("report belongs to another context, but must be this context's");
    *out = report ? report->record->memory : NULL;
    return BLKSP_OK;
}

blksp_status blksp_index_report_take(blksp_context *context, blksp_index_report *report,
                                     blksp_bad_index *out) {
    BSP_REQUIRE(context);
    BSP_REQUIRE(report);
    BSP_REQUIRE(out);
    bsp_memory memory;
    BSP_TRY(bsp_index_report_memory(context, report, &memory));
    const bsp_device *device = context->device;
    static const char *const operands[] = {
        "index",         "query_lengths", "key_lengths", "query_documents",
        "key_documents", "page_table",    "ends"};
    bad_index_record record;
    BSP_TRY(
        device->backend->read(device->native, context->queue, memory, 0, &record, sizeof record));
    *out = (blksp_bad_index){.found = record.found,
                             .axis = record.axis,
                             .value = record.value,
                             .extent = record.extent,
                             .batch = record.batch,
                             .row = record.row,
                             .column = record.column,
                             .operand = record.found ? operands[record.operand] : NULL};
    return record.found ? empty(context, report) : BLKSP_OK;
}
