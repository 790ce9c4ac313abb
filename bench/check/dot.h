// One element of a product, at the cost of its present blocks alone.
#ifndef BENCH_CHECK_DOT_H
#define BENCH_CHECK_DOT_H

#include "data/operand.h"

// The row or column of an operand that the element reads.
typedef struct factor {
    const operand *of;
    int64_t batch, number;
    bool is_row;
} factor;

typedef struct dot_product {
    double sum, magnitude; // Of the terms, and of their absolute values.
    double terms;          // Those that are not 0.
} dot_product;

dot_product dot_of(factor x, factor y);

#endif
