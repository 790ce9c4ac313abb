// y = 2^(rate·(t − max t)) / the row's sum of that, with t = sign·x. The first scalar is the sign
// of the scale, and the second the rate, |scale|·log2(e). Scaling after the subtraction keeps large
// scores exact.
//
// Options: those of kernel.h, which also says what a thread owns.
#include "kernels/common/quick_math.h"
#include "kernels/rows/values.h"

#define ENTRY softmax
#define INPUTS 1
#define CENTRE MAXIMUM
#define SUMS 1
#define WRITES_ROWS 1

typedef struct row_factors {
    real maximum, inverse_sum;
} row_factors;

// 0 for a score of −inf, even where that is the maximum: other parts of the row may hold more.
FUNCTION real weigh(const row_call *call, real score, real maximum) {
    return quick_exp2(scalar(call, 1) * (score - (maximum == -REAL_INFINITY ? 0 : maximum)));
}

FUNCTION real centre_term(const row_call *call, row_element element) {
    return scalar(call, 0) * element.first;
}

FUNCTION void add_element(const row_call *call, row_summary *summary, row_element element) {
    summary->sums[0] += weigh(call, centre_term(call, element), summary->centre);
}

FUNCTION void add_part(const row_call *call, row_summary *summary, row_summary part, real length) {
    summary->sums[0] += part.sums[0] * weigh(call, part.centre, summary->centre);
}

FUNCTION row_factors conclude(const row_call *call, const row_piece *piece, row_summary summary) {
    bool is_zero = summary.sums[0] == 0 && call->is.zero_masked_rows;
    row_factors factors = {summary.centre, is_zero ? 0 : 1 / summary.sums[0]};
    return factors;
}

FUNCTION real result(const row_call *call, row_factors factors, row_element element) {
    return weigh(call, centre_term(call, element), factors.maximum) * factors.inverse_sum;
}

#include "kernels/rows/kernel.h"
