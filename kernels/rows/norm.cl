// y = (x − mean) / √(variance + epsilon) · weight + bias.
//
// Options: those of kernel.h, which also says what a thread owns.
#include "kernels/rows/moments.h"

#define ENTRY row_norm
#define INPUTS 1
#define WEIGHTED 1
#define SUMS 2
#define WRITES_ROWS 1

typedef row_moments row_factors;

FUNCTION void add_element(const row_call *call, row_summary *summary, row_element element) {
    add_to_moments(summary, element.first);
}

FUNCTION void add_part(const row_call *call, row_summary *summary, row_summary part, real length) {
    join_moments(summary, part, length);
}

FUNCTION row_factors conclude(const row_call *call, const row_piece *piece, row_summary summary) {
    return find_moments(call, piece, summary);
}

FUNCTION real result(const row_call *call, row_factors moments, row_element element) {
    return standardise(moments, element.first) * element.weight + element.bias;
}

#include "kernels/rows/kernel.h"
