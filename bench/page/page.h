// The report: one HTML page that loads nothing and runs no script.
#ifndef BENCH_PAGE_PAGE_H
#define BENCH_PAGE_PAGE_H

#include "page/runs.h"

#include <stdio.h>

#define PAGE_TITLE "<title>blksp benchmark report</title>"

void put_page(FILE *out, const runs *all);

#endif
