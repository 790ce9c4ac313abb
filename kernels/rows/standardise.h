// What the norms know of a row.
#ifndef ROWS_STANDARDISE_H
#define ROWS_STANDARDISE_H

#include "kernels/common/floats.h"

// The mean is centre + shift, which is more exact than one real. MOMENT_REALS counts the fields.
typedef struct row_moments {
    real centre, shift, inverse_deviation;
} row_moments;

FUNCTION real standardise(row_moments moments, real x) {
    return (x - moments.centre - moments.shift) * moments.inverse_deviation;
}

#endif
