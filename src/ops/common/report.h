// The record on the device in which kernels note a bad index, length or document.
#ifndef BSP_REPORT_H
#define BSP_REPORT_H

#include "blksp/index.h"
#include "runtime/context.h"

#include "kernels/common/report_record.h"

// The memory of a report, which must be this context's. NULL gives NULL.
blksp_status bsp_index_report_memory(const blksp_context *context, const blksp_index_report *report,
                                     bsp_memory *out);

#endif
