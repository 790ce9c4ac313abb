// What the sweep holds a product against. Each is measured once, in the same run.
#ifndef BENCH_SWEEP_YARDSTICKS_H
#define BENCH_SWEEP_YARDSTICKS_H

#include "measure/session.h"
#include "sweep/cases.h"

enum {
    DTYPE_PLACES = BLKSP_F64 + 1 // Of an array that the floating dtypes index.
};

typedef struct dense_time {
    overrides of; // Its shape and dtype count.
    double ms;    // 0 if no vendor's library takes it.
} dense_time;

typedef struct yardsticks {
    double copy_gbs;
    double peak_tflops[DTYPE_PLACES]; // 0 for a dtype that no case has.
    dense_time *vendor_times;
    int vendor_count;
} yardsticks;

bool yardsticks_measure(session *s, preset size, const sweep_case *cases, int count,
                        yardsticks *out);

// The time of the vendor's dense product in the shape of a case, or 0.
double vendor_ms(const yardsticks *known, const sweep_case *c);

#endif
