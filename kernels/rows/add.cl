// y = x + sign·value, where x may be left out. The first scalar is the sign, and the second stands
// for a value that is absent.
//
// Options: those of kernel.h, which also says what a thread owns.
#include "kernels/rows/values.h"

#define ENTRY row_add
#define INPUTS 1
#define WRITES_ROWS 1

typedef real row_factors;

FUNCTION row_factors conclude(const row_call *call, const row_piece *piece, row_summary summary) {
    return scalar(call, 0) * load_row_value(call, piece, scalar(call, 1));
}

FUNCTION real result(const row_call *call, row_factors addend, row_element element) {
    return call->is.has_first ? element.first + addend : addend;
}

#include "kernels/rows/kernel.h"
