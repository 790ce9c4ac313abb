// The type in which elements of the floating DTYPE are computed: double for f64, and otherwise
// float. REAL(0.1) is a literal of that type.
#ifndef COMMON_REAL_H
#define COMMON_REAL_H

#include "kernels/common/half.h"

#if DTYPE == DTYPE_F64
typedef double real;
#define REAL(literal) literal
#else
typedef float real;
#define REAL(literal) literal##f
#endif

#define REAL_INFINITY ((real)as_float(0x7f800000u))
#define REAL_NAN ((real)as_float(0x7fc00000u))

#endif
