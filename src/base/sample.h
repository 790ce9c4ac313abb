// Bounds on a sum that would take seconds to count, from a stratified random sample.
//
// The sum is of weight · share over a list of items, where weights are cheap, and shares are costly
// and from 0 to 1. The caller walks the items once, and gives the share at each point that falls on
// one. Each bound is wrong with a chance below 10^-13, and the same input gives the same bounds.
#ifndef BSP_SAMPLE_H
#define BSP_SAMPLE_H

#include <stdint.h>

typedef struct bsp_sample {
    double total_weight, spacing;
    double next; // From the start of the present item to the next point.
    int64_t taken;
    double sum, squares; // Of the shares.
} bsp_sample;

typedef struct bsp_bounds {
    double least, most;
} bsp_bounds;

bsp_sample bsp_sample_start(double total_weight, int points);

// How far into the present item the next point lies. If it lies beyond, gives -1 and moves on to
// the next item.
static inline double bsp_sample_point(bsp_sample *sample, double weight) {
    if (sample->next < weight)
        return sample->next;
    sample->next -= weight;
    return -1;
}

// Must follow each point.
void bsp_sample_add(bsp_sample *sample, double share);

bsp_bounds bsp_sample_bounds(const bsp_sample *sample);

#endif
