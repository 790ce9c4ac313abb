// What the page derives from the measurements.
#ifndef BENCH_PAGE_FIGURES_H
#define BENCH_PAGE_FIGURES_H

#include "page/runs.h"

#define PEAK_PREFIX "peak-"

// Whether `r` is of a workload that goes through the densities of a curve.
bool is_of_curve(const record *r);

typedef enum peak_kind {
    PEAK_HALF,
    PEAK_TF32,
    PEAK_F32,
    PEAK_F64,
    PEAK_COPY,
    PEAK_KINDS
} peak_kind;

typedef struct peak {
    double rate; // TFLOP/s or GB/s. 0 if it was not measured.
    const record *by;
} peak;

// The peak that a measurement is held against.
peak_kind peak_kind_of(const record *r);

// The best rate that blksp or a peer reached on the column's card.
peak find_peak(const runs *all, int column, peak_kind kind);

enum {
    MOST_POINTS = 64
};

// One library on one device, over the densities of a sweep.
typedef struct curve {
    const record *first, *dense;
    int count;
    struct point {
        double density, speedup, ms;
    } points[MOST_POINTS]; // By rising density.
} curve;

// False unless `r` is the first point of a curve that has a dense product to be compared with.
bool curve_from(const runs *all, const record *r, curve *out);

// The density at which the curve first falls to the dense product's speed, by interpolation on
// logarithmic scales. 0 if it starts below, and 1 if it stays above.
double curve_break_even(const curve *c);

#endif
