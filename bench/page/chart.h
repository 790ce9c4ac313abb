// Speed against density, as SVG.
#ifndef BENCH_PAGE_CHART_H
#define BENCH_PAGE_CHART_H

#include "page/runs.h"

#include <stdio.h>

#define IMAGE_START "<svg xmlns='http://www.w3.org/2000/svg' y="

// Whether any sweep has a curve to draw.
bool has_charts(const runs *all);

// An image for each sweep.
void put_charts(FILE *out, const runs *all);

// The same in one image, one below the other, as a file of its own.
void put_chart_file(FILE *out, const runs *all);

#endif
