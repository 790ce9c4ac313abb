// A matrix from a file, as the list of its entries that are not 0.
#ifndef BENCH_FILES_MATRIX_H
#define BENCH_FILES_MATRIX_H

#include "blksp/status.h"

#include <stdio.h>

// A layout takes memory for each block row, so a file of a few bytes could otherwise cost
// gigabytes.
#define MOST_ROWS INT64_C(100000000) // And columns.
#define MOST_ENTRIES INT64_C(2000000000)

typedef struct entry {
    int32_t row, column; // From 0.
    double value;
} entry;

typedef struct matrix {
    int64_t rows, columns;
    entry *entries; // Finite, and in order of row and column.
    size_t count, capacity;
    bool is_dense; // The file spelled out every element.
} matrix;

// Reads Matrix Market or .npy, whichever the contents are, packed or not. Repeated entries are
// summed. Call matrix_free() whether or not this works.
bool matrix_read(const char *path, matrix *out);
void matrix_free(matrix *m);

// For the readers. They add entries in any order, and leave the file's name out of their messages.
bool matrix_add(matrix *m, int64_t row, int64_t column, double value);
bool check_announced(int64_t entries);
int compare_entries(const void *left, const void *right);
bool market_read(FILE *file, matrix *out);
bool npy_read(FILE *file, matrix *out);

#endif
