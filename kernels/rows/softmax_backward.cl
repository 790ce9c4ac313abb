// grad_x = scale·y·(grad_y − Σ grad_y·y). The inputs are y and grad_y, and the first scalar is the
// scale.
//
// Options: those of kernel.h, which also says what a thread owns.
#include "kernels/rows/values.h"

#define ENTRY softmax_backward
#define INPUTS 2
#define SUMS 1
#define WRITES_ROWS 1

typedef real row_factors;

FUNCTION void add_element(const row_call *call, row_summary *summary, row_element element) {
    summary->sums[0] += element.first * element.second;
}

FUNCTION void add_part(const row_call *call, row_summary *summary, row_summary part, real length) {
    summary->sums[0] += part.sums[0];
}

FUNCTION row_factors conclude(const row_call *call, const row_piece *piece, row_summary summary) {
    return summary.sums[0];
}

FUNCTION real result(const row_call *call, row_factors expected, row_element element) {
    return scalar(call, 0) * element.first * (element.second - expected);
}

#include "kernels/rows/kernel.h"
