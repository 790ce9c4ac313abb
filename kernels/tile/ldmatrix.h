// NVIDIA's load of four 8 x 8 matrices of 16-bit elements from local memory.
#ifndef TILE_LDMATRIX_H
#define TILE_LDMATRIX_H

#include "kernels/common/dialect.h"

// Lane l gives the shared address of row l % 8 of matrix l / 8. Word m of its result holds
// elements 2 (l % 4) and the next of row l / 4 of matrix m, or of that column if `transposed`.
FUNCTION uint4 ldmatrix(u32 row, bool transposed) {
    u32 a, b, c, d;
    if (transposed)
        __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                         : "r"(row)
                         : "memory");
    else
        __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                         : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                         : "r"(row)
                         : "memory");
    return make_uint4(a, b, c, d);
}

#endif
