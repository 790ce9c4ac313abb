#include "base/sample.h"

#include "base/host.h"

#include <math.h>

// Where in its stratum a point lies, from 0 up to 1.
static double jitter(int64_t point) {
    return (double)(bsp_hash(0, &point, sizeof point) >> 11) * 0x1p-53;
}

bsp_sample bsp_sample_start(double total_weight, int points) {
    double spacing = total_weight / points;
    return (bsp_sample){total_weight, spacing, .next = jitter(0) * spacing};
}

void bsp_sample_add(bsp_sample *sample, double share) {
    sample->sum += share;
    sample->squares += share * share;
    sample->next += (1 - jitter(sample->taken) + jitter(sample->taken + 1)) * sample->spacing;
    sample->taken++;
}

// The empirical Bernstein inequality, for a chance of 2e^-32.
bsp_bounds bsp_sample_bounds(const bsp_sample *sample) {
    double spread = sample->squares - sample->sum * sample->sum / (double)bsp_max(1, sample->taken);
    double margin = 8 * sqrt(fmax(0, spread)) + 75;
    return (bsp_bounds){fmax(0, sample->sum - margin) * sample->spacing,
                        fmin(sample->total_weight, (sample->sum + margin) * sample->spacing)};
}
