// value = sign·Σ x, where the first scalar is the sign.
//
// Options: those of kernel.h, which also says what a thread owns.
#include "kernels/rows/values.h"

#define ENTRY row_sum
#define INPUTS 1
#define SUMS 1
#define WRITES_ROWS 0

FUNCTION void add_element(const row_call *call, row_summary *summary, row_element element) {
    summary->sums[0] += element.first;
}

FUNCTION void add_part(const row_call *call, row_summary *summary, row_summary part, real length) {
    summary->sums[0] += part.sums[0];
}

FUNCTION void conclude(const row_call *call, const row_piece *piece, row_summary summary) {
    store_row_value(call, piece, scalar(call, 0) * summary.sums[0]);
}

#include "kernels/rows/kernel.h"
