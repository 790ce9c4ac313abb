// Writing HTML and SVG, in which whatever a file says stays text.
#ifndef BENCH_PAGE_MARKUP_H
#define BENCH_PAGE_MARKUP_H

#include "base/outcome.h"
#include "page/runs.h"

// The scope owns each text that these functions make.
PRINTF_LIKE(1) const char *formatted(const char *format, ...);

// For an element's content or a quoted attribute. Control characters and bytes that are no UTF-8
// become U+FFFD.
const char *escaped(const char *text);

// "16", or "2 x 5".
const char *block_name(const record *r);

// Three significant digits, and no exponent.
const char *three_digits(double value);

// Of a peer or backend: "cuBLAS" for "cublas-dense", and so on.
const char *title_of(const char *name);

// The device and backend, and a number if another column has the same.
const char *column_title(const runs *all, int column);
const char *column_colour(int column);

#endif
