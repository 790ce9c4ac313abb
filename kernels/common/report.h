// Noting a bad index, length or document without making the host wait.
#ifndef COMMON_REPORT_H
#define COMMON_REPORT_H

#include "kernels/common/dialect.h"

#include "kernels/common/report_record.h"

// The first thread to get here writes the whole record. `report` may be NULL.
FUNCTION void file_report(GLOBAL bad_index_record *report, bad_index_record record) {
    if (!report || *(volatile GLOBAL i32 *)&report->found || atomic_xchg(&report->found, 1))
        return;
    report->operand = record.operand;
    report->value = record.value;
    report->axis = record.axis;
    report->extent = record.extent;
    report->batch = record.batch;
    report->row = record.row;
    report->column = record.column;
}

#endif
