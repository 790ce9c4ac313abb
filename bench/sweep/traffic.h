// The bytes that a product must move, however it is computed.
#ifndef BENCH_SWEEP_TRAFFIC_H
#define BENCH_SWEEP_TRAFFIC_H

#include "measure/product.h"

// All of C, and each element of A and B that some term of C reads, once.
bool product_traffic(const product *p, double *bytes);

#endif
