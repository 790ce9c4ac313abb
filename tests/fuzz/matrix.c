// Any bytes give a sound matrix or one line of plain text, whichever reader gets them.
#include "files/matrix.h"

#include "base/outcome.h"
#include "fuzz.h"

#include <math.h>

static void check_matrix(const matrix *m, size_t file_bytes) {
    DEMAND(m->rows >= 0 && m->rows <= MOST_ROWS && m->columns >= 0 && m->columns <= MOST_ROWS);
    DEMAND(m->count <= file_bytes);
    for (size_t i = 0; i < m->count; i++) {
        const entry *e = &m->entries[i];
        DEMAND(e->row >= 0 && e->row < m->rows && e->column >= 0 && e->column < m->columns);
        DEMAND(isfinite(e->value) && e->value != 0);
        DEMAND(i == 0 || compare_entries(e - 1, e) < 0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    matrix m;
    // A compressed file may hold more entries than it has bytes.
    bool is_plain = bytes == 0 || data[0] == '%' || data[0] == 0x93;
    if (matrix_read(input_file(data, bytes), &m))
        check_matrix(&m, is_plain ? bytes : SIZE_MAX);
    else
        for (const char *c = last_message(); *c; c++)
            DEMAND(*c >= ' ' && *c <= '~');
    DEMAND(!is_plain || m.capacity <= 1024 + 2 * bytes);
    matrix_free(&m);
    return 0;
}
