#include "files/matrix.h"

#include "base/outcome.h"
#include "base/scope.h"
#include "files/archive.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

bool matrix_add(matrix *m, int64_t row, int64_t column, double value) {
    if (value == 0)
        return true;
    // The list grows with what is really there, never by what a header claims.
    if (m->count == m->capacity) {
        size_t capacity = m->capacity ? 2 * m->capacity : 1024;
        entry *grown = realloc(m->entries, capacity * sizeof *grown);
        if (!grown)
            return FAIL("no host memory for %zu entries", capacity);
        m->entries = grown;
        m->capacity = capacity;
    }
    m->entries[m->count++] = (entry){(int32_t)row, (int32_t)column, value};
    return true;
}

bool check_announced(int64_t entries) {
    return entries <= MOST_ENTRIES ||
           FAIL("the header announces %" PRId64 " values, but a file may hold at most %" PRId64,
                entries, MOST_ENTRIES);
}

int compare_entries(const void *left, const void *right) {
    const entry *a = left, *b = right;
    if (a->row != b->row)
        return a->row < b->row ? -1 : 1;
    return (a->column > b->column) - (a->column < b->column);
}

static bool sum_repeats(matrix *m) {
    if (m->count > 1)
        qsort(m->entries, m->count, sizeof *m->entries, compare_entries);
    size_t kept = 0;
    for (size_t i = 0; i < m->count;) {
        entry sum = m->entries[i];
        while (++i < m->count && compare_entries(&sum, &m->entries[i]) == 0)
            sum.value += m->entries[i].value;
        if (!isfinite(sum.value))
            return FAIL("the entries at row %d, column %d add up to more than f64 can hold",
                        sum.row + 1, sum.column + 1);
        if (sum.value != 0)
            m->entries[kept++] = sum;
    }
    m->count = kept;
    return true;
}

static bool read_by_contents(FILE *file, matrix *out) {
    return ungetc(getc(file), file) == 0x93 ? npy_read(file, out) : market_read(file, out);
}

bool matrix_read(const char *path, matrix *out) {
    *out = (matrix){0};
    scope own = scope_begin();
    bool ok = read_unpacked(path, read_by_contents, out) && sum_repeats(out);
    scope_end(own);
    return ok || FAIL("%s: %s", path, last_message());
}

void matrix_free(matrix *m) {
    free(m->entries);
    *m = (matrix){0};
}
