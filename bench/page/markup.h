// Writing HTML and SVG, in which whatever a file says stays text.
#ifndef BENCH_PAGE_MARKUP_H
#define BENCH_PAGE_MARKUP_H

#include "base/outcome.h"
#include "page/runs.h"

#include <stdio.h>

// Formats, then escapes, for an element's content or a quoted attribute. Control characters and
// bytes that are no UTF-8 become U+FFFD.
PRINTF_LIKE(2) void put_text(FILE *out, const char *format, ...);

typedef struct short_text {
    char text[160];
} short_text;

// Three significant digits, and no exponent.
short_text three_digits(double value);

// Of a peer or backend: "cuBLAS" for "cublas-dense", and so on.
const char *title_of(const char *name);

// The device and backend, and a number if another column has the same.
short_text column_title(const runs *all, int column);
const char *column_colour(int column);

#endif
