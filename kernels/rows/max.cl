// value = max x, or NaN if any x is.
//
// Options: those of kernel.h, which also says what a thread owns.
#include "kernels/rows/values.h"

#define ENTRY row_max
#define INPUTS 1
#define CENTRE MAXIMUM
#define WRITES_ROWS 0

FUNCTION real centre_term(const row_call *call, row_element element) {
    return element.first;
}

FUNCTION void conclude(const row_call *call, const row_piece *piece, row_summary summary) {
    store_row_value(call, piece, summary.centre);
}

#include "kernels/rows/kernel.h"
