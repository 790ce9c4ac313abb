// grad_x = value / (how many x equal the maximum) where x does, and 0 elsewhere; all NaN if the
// maximum is.
//
// Options: those of kernel.h, which also says what a thread owns.
#include "kernels/rows/values.h"

#define ENTRY row_max_backward
#define INPUTS 1
#define CENTRE MAXIMUM
#define SUMS 1
#define WRITES_ROWS 1

typedef struct row_factors {
    real maximum, share;
} row_factors;

FUNCTION real centre_term(const row_call *call, row_element element) {
    return element.first;
}

FUNCTION void add_element(const row_call *call, row_summary *summary, row_element element) {
    summary->sums[0] += element.first == summary->centre ? 1 : 0;
}

FUNCTION void add_part(const row_call *call, row_summary *summary, row_summary part, real length) {
    summary->sums[0] += part.centre == summary->centre ? part.sums[0] : 0;
}

FUNCTION row_factors conclude(const row_call *call, const row_piece *piece, row_summary summary) {
    real gradient = load_row_value(call, piece, 0), ties = summary.sums[0];
    row_factors factors = {summary.centre, ties > 1    ? gradient / ties
                                           : ties == 1 ? gradient
                                                       : REAL_NAN};
    return factors;
}

FUNCTION real result(const row_call *call, row_factors factors, row_element element) {
    return element.first < factors.maximum ? 0 : factors.share;
}

#include "kernels/rows/kernel.h"
