// grad_x = (h − mean(h) − z·mean(h·z)) / deviation, where z is the standardised x and h =
// grad_y·weight. Without centring there is no mean(h). The inputs are x and grad_y, and each row's
// value receives its moments.
//
// Options: those of kernel.h, which also says what a thread owns.
#include "kernels/rows/moments.h"

#define ENTRY row_norm_backward
#define INPUTS 2
#define WEIGHTED 1
#define SUMS 4
#define SUM_H 2
#define SUM_HD 3
#define WRITES_ROWS 1

typedef struct row_factors {
    row_moments moments;
    real mean_h, mean_hz;
} row_factors;

FUNCTION void add_element(const row_call *call, row_summary *summary, row_element element) {
    real h = element.second * element.weight;
    add_to_moments(summary, element.first);
    summary->sums[SUM_H] += h;
    summary->sums[SUM_HD] += h * (element.first - summary->centre);
}

FUNCTION void add_part(const row_call *call, row_summary *summary, row_summary part, real length) {
    join_moments(summary, part, length);
    summary->sums[SUM_H] += part.sums[SUM_H];
    summary->sums[SUM_HD] += part.sums[SUM_HD] + (part.centre - summary->centre) * part.sums[SUM_H];
}

FUNCTION row_factors conclude(const row_call *call, const row_piece *piece, row_summary summary) {
    row_moments moments = find_moments(call, piece, summary);
    i64 offset = claim_row_value(call, piece);
    if (offset >= 0)
        *(GLOBAL row_moments *)(call->values + offset) = moments;
    real share = 1 / (real)call->is.geometry.columns, sum_h = summary.sums[SUM_H];
    real sum_hz = (summary.sums[SUM_HD] - moments.shift * sum_h) * moments.inverse_deviation;
    row_factors factors = {moments, is_centred(call) ? sum_h * share : 0, sum_hz * share};
    return factors;
}

FUNCTION real result(const row_call *call, row_factors factors, row_element element) {
    real h = element.second * element.weight, z = standardise(factors.moments, element.first);
    return (h - factors.mean_h - z * factors.mean_hz) * factors.moments.inverse_deviation;
}

#include "kernels/rows/kernel.h"
